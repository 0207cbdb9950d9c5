"""Calls for which torch picks another route on CUDA have the bits of the CPU's route, in both passes."""

import itertools
from contextlib import nullcontext
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from bits import assert_same_bits, same_bits
from cuda.front_end import stand_in
from cuda.front_end.support import assert_as_on_cpu, indices, values
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import samebits as sb
import samebits.torch as sbt
from samebits.torch._cuda.functions import cpu_would_fuse


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout(dtype):
    def function(x):
        plain = F.dropout(x, 0.3), torch.dropout(x, 0.3, True), F.dropout(input=x * 1, p=0.3, inplace=True)
        return plain, torch.native_dropout(x, 0.3, True)

    assert_as_on_cpu(function, values(5, 9, dtype=dtype), gradients=True)


def test_the_two_forms_of_dropout_do_differ():
    x = values(99, dtype=torch.bfloat16)
    with sbt.invariant():
        torch.manual_seed(0)
        plain = F.dropout(x, 0.3)
        torch.manual_seed(0)
        assert not same_bits(plain, torch.native_dropout(x, 0.3, True)[0])


_MASK = indices(4, 5, 7) > 0
_ATTENTION = {
    "causal": (2, 8, {"is_causal": True}),
    "boolean mask": (2, 8, {"attn_mask": _MASK}),
    "learnt mask": (2, 8, {"attn_mask": values(1, 2, 5, 7).requires_grad_(), "scale": -0.3}),
    "narrow values": (2, 3, {"attn_mask": _MASK}),
    "shared keys": (1, 8, {"enable_gqa": True}),
    "dropout": (2, 8, {"dropout_p": 0.3, "attn_mask": _MASK}),
    "dropout on shared keys": (1, 8, {"dropout_p": 0.3, "enable_gqa": True, "is_causal": True}),
}


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.bfloat16, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", _ATTENTION)
def test_attention(name, dtype):
    heads, depth, options = _ATTENTION[name]
    options = dict(options)
    masks = [options.pop("attn_mask")] if "attn_mask" in options else []
    inputs = [values(*shape, dtype=dtype) for shape in ((2, 2, 5, 8), (2, heads, 7, 8), (2, heads, 7, depth))]
    inputs[2] = inputs[2].flip(2)
    assert_as_on_cpu(partial(F.scaled_dot_product_attention, **options), *inputs, *masks, gradients=True)


@pytest.mark.parametrize("backend", [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION])
def test_a_choice_of_cudas_attention_kernel_changes_nothing(backend):
    def function(x):
        with sdpa_kernel(backend) if x.is_cuda else nullcontext():
            return [F.scaled_dot_product_attention(x, x, x, dropout_p=p) for p in (0, 0.3)]

    assert_as_on_cpu(function, values(2, 2, 5, 8), gradients=True)


def test_attention_is_fused_where_torch_fuses_it_on_the_cpu():
    q, choices = values(2, 4, 5, 8), []
    keys = [values(*shape) for shape in ((2, 4, 7, 8), (2, 2, 7, 8), (1, 4, 7, 8), (4, 7, 8))]
    keys += [values(2, 4, 8, 7).mT]
    masks = [values(*shape) for shape in ((5, 7), (1, 1, 1, 7), (4, 5, 7), (2, 4, 5, 1))]
    masks += [None, values(7, 5).T, values(5, 7).requires_grad_()]
    for k, depth, mask, shares in itertools.product(keys, (8, 3), masks, (False, True)):
        choice = torch._fused_sdp_choice(q, k, k[..., :depth], mask, enable_gqa=shares)
        choices.append(cpu_would_fuse(q, k, k[..., :depth], mask, shares))
        assert choices[-1] == (choice == SDPBackend.FLASH_ATTENTION.value)
    assert 10 < sum(choices) < len(choices) / 2


@pytest.mark.parametrize("need_weights", [False, True])
def test_the_calls_inside_multi_head_attention(need_weights):
    layer = nn.MultiheadAttention(8, 2, dropout=0.3)
    function = lambda layer, x: layer(x, x, x, need_weights=need_weights)  # noqa: E731
    assert_as_on_cpu(function, layer, values(5, 3, 8), gradients=True)


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm(training):
    def function(layer, x):
        return layer(x), layer.running_mean, layer.running_var

    assert_as_on_cpu(function, nn.BatchNorm2d(3).train(training), values(2, 3, 4, 5), gradients=True)


def test_rms_norm():
    assert_as_on_cpu(lambda x, w: F.rms_norm(x, [9], w), values(4, 9), values(9), gradients=True)
    with sbt.invariant(), pytest.raises(RuntimeError, match="shape"):
        F.rms_norm(values(4, 9).cuda(), [4])


def test_renorm():
    function = lambda x: [x.renorm(2, -1, 1.9), (x * 1).renorm_(2, 0, 3)]  # noqa: E731
    assert_as_on_cpu(function, values(4, 9), gradients=True)
    with sbt.invariant(), pytest.raises(sb.UnsupportedError, match="renorm has no invariant kernel on CUDA"):
        values(4, 9).cuda().requires_grad_().renorm(3, 0, 1)


def test_a_softmax_that_widens():
    function = partial(F.softmax, dim=1, dtype=torch.float32)
    assert_as_on_cpu(function, values(4, 9, dtype=torch.float16), gradients=True)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN, partial(nn.RNN, nonlinearity="relu")])
def test_recurrent_layers(kind, packed):
    def function(layer, x):
        layer.flatten_parameters()
        y, state = layer(sbt.rnn.pack(x, [2, 0, 4]) if packed else x)
        return y.data if packed else y, state

    layer = kind(5, 3, 2, batch_first=True, bidirectional=True, dropout=0.3)
    assert_as_on_cpu(function, layer, values(3, 4, 5), gradients=True)


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_recurrent_cells(kind):
    assert_as_on_cpu(lambda cell, x: cell(x), kind(5, 3), values(3, 5), gradients=True)


@pytest.mark.slow
def test_sampling_and_ctc():
    sample = partial(F.grid_sample, align_corners=True)
    assert_as_on_cpu(sample, values(1, 2, 4, 5), values(1, 3, 3, 2), gradients=True)
    targets = torch.tensor([1, 2, 2, 3], dtype=torch.int32)  # on the host, as cuDNN takes them
    ctc = lambda x: F.ctc_loss(x.log_softmax(2), targets, [6, 6], [3, 1])  # noqa: E731
    assert_as_on_cpu(ctc, values(6, 2, 4), gradients=True, waits=True)


@pytest.mark.parametrize(
    "function",
    [
        partial(F.interpolate, size=(5, 7), mode="bilinear"),
        partial(F.pad, pad=(2, 2, 1, 3), mode="replicate"),
        partial(F.max_pool3d, kernel_size=2, stride=1, return_indices=True),
    ],
)
def test_deterministic_algorithms_change_nothing(deterministic_algorithms, function):
    assert_as_on_cpu(function, values(1, 2, 3, 4), gradients=True)


@pytest.mark.parametrize(
    ("owner", "flag", "value"),
    [
        (torch.backends.cuda.matmul, "allow_tf32", True),
        (torch.backends.cudnn, "allow_tf32", False),
        (torch.backends.cudnn, "benchmark", True),
        (torch.backends.cudnn, "enabled", False),
    ],
)
def test_flags_change_nothing(set_flag, owner, flag, value):
    set_flag(owner, flag, value)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(24, 2))
    assert_as_on_cpu(lambda model, x: model(x), model, values(2, 3, 4, 5), gradients=True)


@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_autocast_has_the_bits_of_its_casts(grad_mode):
    x, w = values(1, 2, 5, 8), values(8, 8)
    with sbt.invariant(), grad_mode():
        y = F.linear(x.bfloat16(), w.bfloat16())
        y = F.scaled_dot_product_attention(y, x.bfloat16(), y)
        expected = torch.einsum("abcd,de->abce", y, w.bfloat16()).float().softmax(-1)
        x, w = x.cuda(), w.cuda()
        with torch.autocast("cuda", torch.bfloat16):
            y = F.linear(x, w)
            found = torch.einsum("abcd,de->abce", F.scaled_dot_product_attention(y, x, y), w).softmax(-1)
    assert_same_bits(found.cpu(), expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_script_that_reaches_such_a_route_is_refused():
    script = torch.jit.CompilationUnit("def f(x):\n    return torch.dropout(x, 0.3, True)\n")
    x = values(5).cuda()
    with sbt.invariant(), pytest.raises(RuntimeError, match=r"torch\.dropout"):  # TorchScript drops our words
        script.f(x)
    with sbt.invariant(allow=["native_dropout"]) as block, stand_in.stock_bits():
        script.f(x)
    assert block.stock_ops == {"native_dropout": 1}


def test_a_direct_call_of_such_a_route_is_refused():
    x = values(1, 1, 3, 8).cuda()
    with sbt.invariant(), pytest.raises(sb.UnsupportedError, match="flash_attention is CUDA's own route"):
        torch.ops.aten._scaled_dot_product_flash_attention(x, x, x)


def test_skip_masked_is_refused_by_name():
    x = values(1, 2, 5, 8).cuda()
    layer = nn.MultiheadAttention(8, 2).cuda()
    hidden = (indices(2, 5, 2) > 0).cuda()
    with sbt.invariant(skip_masked=True):
        F.scaled_dot_product_attention(x, x, x)  # with no mask, there is nothing to skip
        with pytest.raises(sb.UnsupportedError, match="skip_masked=True does not cover attention on a GPU"):
            F.scaled_dot_product_attention(x, x, x, is_causal=True)
        with pytest.raises(sb.UnsupportedError, match="skip_masked=True does not cover attention on a GPU"):
            layer(x[0], x[0], x[0], key_padding_mask=hidden)
