"""Quantised arithmetic is exact or refused, however torch reaches its kernel."""

import pytest
import torch
from pytorch.support import normal

import samebits as sb
import samebits.torch as sbt

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")

needs_fbgemm = pytest.mark.skipif(
    "fbgemm" not in torch.backends.quantized.supported_engines, reason="this torch has no fbgemm"
)
every_grad_mode = pytest.mark.parametrize(
    "grad_mode", [torch.enable_grad, torch.no_grad, torch.inference_mode]
)


@needs_fbgemm
@every_grad_mode
@pytest.mark.parametrize("owner", [torch, torch.ops.aten], ids=["function", "op"])
def test_fbgemm_is_refused_and_can_be_allowed(owner, grad_mode):
    x, weight, bias = normal(3, 70), torch.fbgemm_pack_gemm_matrix_fp16(normal(5, 70)), normal(5)
    linear = owner.fbgemm_linear_fp16_weight_fp32_activation
    with pytest.raises(sb.UnsupportedError, match="fbgemm_linear_fp16"), sbt.invariant(), grad_mode():
        linear(x, weight, bias)
    with sbt.invariant(allow=["fbgemm_linear_fp16_weight_fp32_activation"]) as block, grad_mode():
        result = linear(x, weight, bias)
    assert torch.equal(result, linear(x, weight, bias))
    assert block.stock_ops.total() == 1


@every_grad_mode
@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("cat", lambda q, x: torch.cat([q, q])),
        ("copy", lambda q, x: q.copy_(x)),
        ("fill", lambda q, x: q.fill_(0.35)),
        ("relu", lambda q, x: q.relu()),
        ("dequantize", lambda q, x: q.dequantize()),
        ("quantized.add", lambda q, x: torch.ops.quantized.add(q, q, 0.1, 0)),
        (
            "choose_qparams_optimized",
            lambda q, x: torch.choose_qparams_optimized(x.flatten(), 8, 20, 0.16, 4),
        ),
        ("int4pack", lambda q, x: torch._convert_weight_to_int4pack_for_cpu(x.int(), 2)),
    ],
)
def test_quantised_arithmetic_is_refused(name, call, grad_mode):
    x = normal(16, 32)
    q = torch.quantize_per_tensor(x, 0.1, 0, torch.qint8)
    with pytest.raises(sb.UnsupportedError, match=name), sbt.invariant(), grad_mode():
        call(q, x)


@pytest.mark.parametrize("rows", [0, 1, 33])
@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8])
def test_the_product_of_bytes_is_exact(rows, dtype):
    a, b = torch.randint(256, (rows, 300)).to(dtype), torch.randint(256, (300, 17)).to(torch.int8)
    with sbt.invariant():
        result = torch._int_mm(a, b)
        assert torch.equal(torch._int_mm(a, b, out=torch.empty_like(result)), result)
    assert result.dtype is torch.int32
    assert torch.equal(result, a.int() @ b.int())
