"""Every route to one result has the same bits, in every dtype, and those bits are the reference's."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from bits import as_numpy, assert_same_bits
from pytorch.support import every_dtype, normal
from reference import attention, convolution, matmul, recurrent, reduce, rowwise
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import samebits.torch as sbt

GRAD_MODES = [torch.enable_grad, torch.no_grad, torch.inference_mode]

pytestmark = every_dtype
every_grad_mode = pytest.mark.parametrize("grad_mode", GRAD_MODES)


def assert_all_equal(routes, expected):
    for name, result in routes.items():
        assert_same_bits(result, expected, f"by {name}")


def arrays(*tensors):
    return [as_numpy(x) for x in tensors]


@every_grad_mode
@sbt.invariant()
def test_products(dtype, grad_mode):
    a, b = normal(5, 37, dtype=dtype).requires_grad_(), normal(37, 19, dtype=dtype)
    with grad_mode():
        routes = {
            "mm": a.mm(b),
            "bmm": torch.bmm(a[:, None], b.expand(5, -1, -1))[:, 0],
            "mv": torch.stack([a.mv(column) for column in b.T], 1),
            "dot": torch.stack([torch.stack([row.dot(column) for column in b.T]) for row in a]),
            "vector": torch.stack([row @ b for row in a]),
            "turned": (b.T @ a.T).T,
            "broadcast": (a @ b.expand(2, 1, -1, -1))[1, 0],
            "einsum": torch.einsum("ik,kj->ij", a, b),
            "tensordot": torch.tensordot(a, b, 1),
            "out": torch.mm(a.detach(), b, out=torch.empty(0, dtype=dtype)),
            "beta 0": torch.addmm(torch.full((5, 19), torch.nan, dtype=dtype), a, b, beta=0),
        }
    assert_all_equal(routes, matmul.matmul(*arrays(a, b)))


@every_grad_mode
@sbt.invariant()
def test_products_with_a_bias(dtype, grad_mode):
    layer, sequences = nn.Linear(37, 19, dtype=dtype), normal(3, 4, 37, dtype=dtype)
    x, w, bias = sequences[:, -1], layer.weight, layer.bias
    with grad_mode():
        routes = {
            "addmm": torch.addmm(bias, x, w.T),
            "addmm of a matrix": torch.addmm(bias.expand(3, -1), x, w.T),
            "mm then add": x @ w.T + bias,
            "baddbmm": torch.baddbmm(bias, x[None], w.T[None])[0],
            "addmv": torch.stack([torch.addmv(bias, w, row) for row in x]),
            "linear": layer(x),
            "linear of vectors": torch.stack([layer(row) for row in x]),
            "linear of everything": layer(sequences)[:, -1],
            "linear of a slice": layer(sequences[:, -1:])[:, 0],
            "linear of one row's slice": torch.cat([layer(row[:, -1:]) for row in sequences.split(1)])[:, 0],
            "linear of a transpose": layer(sequences.transpose(0, 1))[-1],
            "convolution": F.conv1d(x[..., None], w[..., None], bias)[..., 0],
        }
        assert_same_bits(torch.addmm(bias, x, w.T, beta=0.3, alpha=0.7), (x @ w.T) * 0.7 + bias * 0.3)
    assert_all_equal(routes, matmul.matmul(*arrays(x, w.T, bias)))


@every_grad_mode
@sbt.invariant()
def test_convolution_layouts(dtype, grad_mode):
    layer, x = nn.Conv2d(4, 6, 3, padding=1, groups=2, dtype=dtype), normal(2, 4, 4, 5, dtype=dtype)
    with grad_mode():
        routes = {
            "batch": layer(x),
            "images": torch.stack([layer(image) for image in x]),
            "channels last": layer(x.contiguous(memory_format=torch.channels_last)),
            "padded first": F.conv2d(F.pad(x, [1] * 4), layer.weight, layer.bias, groups=2),
            "same": F.conv2d(x, layer.weight, layer.bias, padding="same", groups=2),
        }
    ones = [1, 1]
    assert_all_equal(
        routes, convolution.convolve(*arrays(x, layer.weight, layer.bias), ones, ones, ones, (4, 5), 2)
    )


@every_grad_mode
@sbt.invariant()
def test_rows_and_statistics(dtype, grad_mode):
    x, w, b = normal(3, 37, dtype=dtype).requires_grad_(), normal(37, dtype=dtype), normal(37, dtype=dtype)
    values, weight, bias = arrays(x, w, b)
    with grad_mode():
        for y in (x, x.T.contiguous().T):
            assert_same_bits(y.softmax(1), rowwise.softmax(values, 1))
            assert_same_bits(y.log_softmax(0), rowwise.log_softmax(values, 0))
            assert_same_bits(F.layer_norm(y, [37], w, b), rowwise.layer_norm(values, weight, bias, 1e-5))
            assert_same_bits(F.rms_norm(y, [37], w, 1e-5), rowwise.rms_norm(values, weight, None, 1e-5))
            assert_same_bits(y.sum(), reduce.total(values, [0, 1])[0, 0])
            assert_same_bits(y.mean(1, True), reduce.mean(values, [1]))
            assert_same_bits(y.var(1, keepdim=True), reduce.var(values, [1], 1))
            assert_same_bits(y.std(0, correction=0, keepdim=True), reduce.std(values, [0]))
            assert_same_bits(y.norm(dim=1, keepdim=True), reduce.norm(values, [1]))
            assert_same_bits(y.cumsum(1), reduce.cumsum(values, 1))


def attention_routes(run, queries, keys, dtype):
    keep = torch.ones(queries, keys, dtype=torch.bool).tril()
    additive = torch.zeros(queries, keys, dtype=dtype).masked_fill(~keep, -torch.inf)
    masks = {
        "causal": {"is_causal": True},
        "boolean": {"attn_mask": keep},
        "additive": {"attn_mask": additive},
        "finite": {"attn_mask": additive.clamp_min(torch.finfo(dtype).min)},
    }
    routes = {}
    for backend in (SDPBackend.FLASH_ATTENTION, SDPBackend.MATH):
        with sdpa_kernel(backend):
            routes |= {f"{backend.name}, {name}": run(**mask) for name, mask in masks.items()}
    return routes


@every_grad_mode
@pytest.mark.parametrize("scale", [None, 0.3])
@sbt.invariant()
def test_attention(dtype, scale, grad_mode):
    q, k, v = (normal(2, heads, n, 12, dtype=dtype).requires_grad_() for heads, n in [(4, 7), (2, 9), (2, 9)])

    def run(**mask):
        return F.scaled_dot_product_attention(q, k, v, scale=scale, enable_gqa=True, **mask)

    with grad_mode():
        routes = attention_routes(run, 7, 9, dtype)
    assert_all_equal(routes, attention.attention(*arrays(q, k, v), causal=True, scale=scale))


@pytest.mark.parametrize(("key_heads", "length"), [(4, 9), (2, 9), (1, 150)])
@sbt.invariant()
def test_attention_gradients(dtype, key_heads, length):
    inputs = [
        normal(2, heads, length, 12, dtype=dtype).requires_grad_() for heads in (4, key_heads, key_heads)
    ]
    grad = normal(2, 4, length, 12, dtype=dtype)

    def run(**mask):
        result = F.scaled_dot_product_attention(*inputs, enable_gqa=True, **mask)
        return torch.cat(torch.autograd.grad(result, inputs, grad), 1)

    routes = attention_routes(run, length, length, dtype)
    assert_all_equal(routes, routes["MATH, additive"])


@sbt.invariant()
def test_a_fully_masked_row_is_zero_on_both_attention_routes(dtype):
    q, keep = normal(1, 2, 3, 8, dtype=dtype), torch.zeros(3, 3, dtype=torch.bool)
    for backend in (SDPBackend.FLASH_ATTENTION, SDPBackend.MATH):
        with sdpa_kernel(backend):
            assert_same_bits(F.scaled_dot_product_attention(q, q, q, keep), torch.zeros_like(q))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@every_grad_mode
@sbt.invariant()
def test_recurrent_layers_and_their_cells(kind, dtype, grad_mode):
    layer, x = kind(5, 19, dtype=dtype), normal(4, 2, 5, dtype=dtype)
    cell = (nn.LSTMCell if kind is nn.LSTM else nn.GRUCell)(5, 19, dtype=dtype)
    cell.load_state_dict({name.removesuffix("_l0"): value for name, value in layer.state_dict().items()})
    by_cell, by_step, cell_state, state = [], [], None, None
    with grad_mode():
        for step in x:
            cell_state = cell(step, cell_state)
            by_cell.append(cell_state[0] if kind is nn.LSTM else cell_state)
            y, state = layer(step[None], state)
            by_step.append(y[0])
        routes = {
            "layer": layer(x)[0],
            "cells": torch.stack(by_cell),
            "single steps": torch.stack(by_step),
            "unbatched": torch.stack([layer(row)[0] for row in x.unbind(1)], 1),
        }
    zeros, weights = as_numpy(torch.zeros(19, dtype=dtype)), arrays(*layer.parameters())
    rows = [
        recurrent.sequence(row, zeros, zeros if kind is nn.LSTM else None, *weights)[0]
        for row in as_numpy(x.transpose(0, 1))
    ]
    assert_all_equal(routes, np.stack(rows, 1))


@pytest.mark.parametrize(
    ("kind", "options"), [(nn.LSTM, {}), (nn.LSTM, {"proj_size": 4}), (nn.GRU, {"bias": False}), (nn.RNN, {})]
)
@every_grad_mode
@sbt.invariant()
def test_packed_and_dense_sequences(kind, options, dtype, grad_mode):
    layer = kind(5, 19, 2, bidirectional=True, batch_first=True, dtype=dtype, **options)
    x, lengths = normal(4, 6, 5, dtype=dtype), [3, 6, 1, 3]
    with grad_mode():
        y, state = layer(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
    padded = pad_packed_sequence(y, batch_first=True)[0]
    for row, length in enumerate(lengths):
        alone, own_state = layer(x[row, :length])
        assert_same_bits(padded[row, :length], alone)
        for part, own in zip(state, own_state, strict=True) if kind is nn.LSTM else [(state, own_state)]:
            assert_same_bits(part[:, row], own)


# Each op's name, how many further tensors it takes, and its other arguments.
UPDATES = [
    *((name, 0, (), {}) for name in ("exp", "log", "sqrt", "rsqrt", "sigmoid", "tanh", "erf", "reciprocal")),
    *((name, 1, (), {}) for name in ("add", "sub", "mul", "div", "pow", "clamp_min")),
    *((name, 0, (0.3,), {}) for name in ("add", "mul", "div", "pow")),
    ("add", 1, (), {"alpha": 0.3}),
    ("sub", 1, (), {"alpha": 0.3}),
    ("addcmul", 2, (), {"value": 0.3}),
    ("addcdiv", 2, (), {"value": 0.3}),
    ("lerp", 1, (0.3,), {}),
    ("lerp", 2, (), {}),
]


@pytest.mark.parametrize(("name", "count", "numbers", "options"), UPDATES, ids=lambda value: str(value))
@sbt.invariant()
def test_in_place_out_and_foreach_forms(name, count, numbers, options, dtype):
    x, *others = (normal(131, dtype=dtype).abs() for _ in range(1 + count))
    function, lists, updated = getattr(torch, name), [[other] for other in others], x.clone()
    getattr(torch, f"_foreach_{name}_")([updated], *lists, *numbers, **options)
    routes = {
        "in place": getattr(x.clone(), f"{name}_")(*others, *numbers, **options),
        "out": function(x, *others, *numbers, **options, out=torch.empty_like(x)),
        "foreach": getattr(torch, f"_foreach_{name}")([x], *lists, *numbers, **options)[0],
        "foreach in place": updated,
    }
    assert_all_equal(routes, function(x, *others, *numbers, **options))


@pytest.mark.parametrize("function", [torch.mul, torch.div, torch.add])
@sbt.invariant()
def test_a_number_and_an_integer_tensor_follow_the_contract(function, dtype):
    x, counts = normal(50, dtype=dtype), torch.arange(2049, 2099)
    wide = torch.promote_types(dtype, torch.float32)
    expected = function(x.to(wide), torch.full((50,), 0.3, dtype=wide)).to(dtype)
    assert_all_equal(
        {"number": function(x, 0.3), "0-d": function(x, torch.tensor(0.3, dtype=wide))}, expected
    )
    singly = torch.cat([function(*pair) for pair in zip(x.split(1), counts.split(1), strict=True)])
    assert_all_equal({"together": function(x, counts), "singly": singly}, function(x, counts.to(dtype)))


@every_grad_mode
@sbt.invariant()
def test_a_chain_of_products_runs_left_to_right_whatever_the_batch(dtype, grad_mode):
    x, a, b = (normal(*shape, dtype=dtype) for shape in [(33, 20), (20, 30), (30, 2)])
    with grad_mode():
        routes = {"multi_dot": torch.linalg.multi_dot([x, a, b]), "einsum": torch.einsum("ij,jk,kl", x, a, b)}
    assert_all_equal(routes, (x @ a) @ b)
