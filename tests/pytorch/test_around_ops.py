"""Version counters, autocast, lazy bits, vmap and boolean bytes. tests/coverage/around.py sweeps them."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from bits import assert_same_bits
from pytorch.support import normal

import samebits as sb
import samebits.torch as sbt


@pytest.mark.parametrize(
    ("grad_mode", "write"),
    [
        (torch.enable_grad, lambda b: torch._foreach_mul_([b], 0.5)),
        (torch.no_grad, lambda b: torch._foreach_zero_([b])),
        (torch.inference_mode, lambda b: torch._foreach_add_([b], [b])),
        (torch.inference_mode, lambda b: b.square_()),
        (torch.inference_mode, lambda b: b.expand_as(b).mul_(2)),
        (torch.no_grad, lambda b: torch.split_with_sizes_copy(torch.ones(1), [1], out=[b])),
    ],
)
def test_a_write_to_a_saved_tensor_stops_the_backward_pass(grad_mode, write):
    w, b = torch.ones(1, requires_grad=True), torch.tensor([2.0])
    with sbt.invariant():
        y = w * b
        with grad_mode():
            write(b)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.backward()


@pytest.mark.parametrize(
    "product",
    [
        lambda a: torch.einsum("ij,jk->ik", a, a),
        lambda a: torch.tensordot(a, a, 1),
        lambda a: torch.linalg.multi_dot([a, torch.eye(5), a]),
    ],
    ids=["einsum", "tensordot", "multi_dot"],
)
@pytest.mark.parametrize("grad_mode", [torch.no_grad, torch.inference_mode])
def test_autocast_reaches_the_parts_of_a_composite(product, grad_mode):
    a = normal(5, 5)
    with sbt.invariant():
        with grad_mode(), torch.autocast("cpu", torch.bfloat16):
            result = product(a)
        assert result.dtype is torch.bfloat16
        assert_same_bits(result, a.bfloat16() @ a.bfloat16())


def test_lazy_bits_count_inside_a_composite():
    z = torch.tensor([1 + 2j, 3 - 1j])
    negated = z.conj().imag
    with sbt.invariant(), torch.inference_mode():
        assert negated[0].half().item() == -2
        assert negated.bool().all()
        assert torch.linalg.vecdot(z[None], z[None]).tolist() == [15]


def test_lazy_bits_count_inside_an_allowed_op():
    z = torch.complex(normal(3, 3), normal(3, 3))
    with sbt.invariant(allow=["linalg_pinv"]):
        inverse = torch.linalg.pinv(z)
    assert torch.equal(inverse, torch.linalg.pinv(z))


def test_a_mapped_loss_has_the_value_and_gradient_of_each_row():
    x, target = normal(2, 3, 33).requires_grad_(), torch.rand(33)

    def loss(row):
        return F.binary_cross_entropy_with_logits(row, target, reduction="none")

    with sbt.invariant():
        mapped, plain = torch.vmap(torch.vmap(loss), 1, 1)(x), torch.stack([*map(loss, x.flatten(0, 1))])
        assert_same_bits(mapped.flatten(0, 1), plain)
        assert_same_bits(*(torch.autograd.grad(y.sum(), x)[0] for y in (mapped, plain)))


@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.no_grad])
@pytest.mark.parametrize("repeats", [1, 40])
def test_any_byte_but_zero_is_one(grad_mode, repeats):
    mask = torch.tensor([255, 0, 2] * repeats, dtype=torch.uint8).view(torch.bool)
    with sbt.invariant(), grad_mode():
        assert (torch.ones(len(mask)) * mask).tolist() == [1, 0, 1] * repeats
        assert (torch.ones(1, dtype=torch.float64) * mask[::3]).tolist() == [1] * repeats


def test_any_byte_but_zero_is_one_in_numpy():
    mask = np.array([255, 0, 2] * 40, np.uint8).view(bool)
    assert sb.sum(mask) == 80
    assert_same_bits(sb.exp(mask), sb.exp(mask.view(np.uint8) != 0))
