"""Inside a trainer's step: dropout's keyed masks, and the calls that cross the dispatch mode less often."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import samebits as sb
import samebits.torch as sbt
from samebits.torch import _training
from samebits.torch._trainers import training_step_scope


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.integers(0, 9), max_size=4).map(tuple),
    st.sampled_from([torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.bool, torch.int64]),
    st.floats(0, 1),
    st.booleans(),
)
def test_masks_are_the_documented_streams_in_any_dtype_and_layout(shape, dtype, p, transposed):
    torch.manual_seed(5)
    keys = [int(torch.empty((), dtype=torch.int64).random_()) for _ in range(2)]
    x = torch.empty(shape[::-1], dtype=dtype).permute(tuple(range(len(shape)))[::-1])
    x = x if transposed else x.contiguous()
    torch.manual_seed(5)
    for key in keys:
        with training_step_scope(), sbt.invariant():
            x.bernoulli_(p)
        assert x.tolist() == sb.random.Stream(key).bernoulli("samebits.mask", shape, step=0, p=p).tolist()


def test_no_other_draw_changes():
    def draws():
        torch.manual_seed(0)
        with sbt.invariant():
            own = torch.empty(99).bernoulli_(0.5, generator=torch.Generator().manual_seed(1))
            found = [own, torch.bernoulli(torch.full((99,), 0.5)), torch.randn(99)]
            with sbt.seeded(nn.Identity(), 1, step=0, rows=[0]):
                found.append(F.dropout(torch.ones(1, 99)))
            return [x.tolist() for x in (*found, F.dropout(torch.ones(99)))]

    *before, dropped_before = draws()
    with training_step_scope():
        *inside, dropped_inside = draws()
    assert inside == before and dropped_inside != dropped_before == draws()[-1]


@pytest.mark.parametrize("how", ["reentrant", "checkpoint", "compiled"])
def test_recomputed_and_compiled_models_get_the_same_masks(how):
    model = nn.Sequential(nn.Linear(9, 9), nn.Dropout(), nn.Linear(9, 9), nn.Dropout())
    x = torch.randn(4, 9, requires_grad=True)

    def gradient(run, seed=0):
        torch.manual_seed(seed)
        model.zero_grad()
        with training_step_scope(), sbt.invariant():
            run(x).sum().backward()
        return sb.digest(model[0].weight.grad)

    def recomputed(x):
        return checkpoint(model, x, use_reentrant=how == "reentrant")

    assert gradient(sbt.compile(model) if how == "compiled" else recomputed) == gradient(model)
    assert gradient(model, seed=1) != gradient(model)


def test_a_checkpoint_on_another_thread_is_recomputed_with_its_masks():
    x = torch.ones(99, requires_grad=True)

    def forward():
        with sbt.invariant():
            return checkpoint(F.dropout, x, use_reentrant=False)

    with ThreadPoolExecutor(1) as pool, training_step_scope(), sbt.invariant():
        y = pool.submit(forward).result()
        y.sum().backward()
    assert x.grad.tolist() == y.tolist()


def test_linear_takes_all_of_torchs_keywords():
    x, weight, bias, out = torch.randn(2, 3, 4), torch.randn(5, 4), torch.randn(5), torch.empty(2, 3, 5)
    with training_step_scope(), sbt.invariant():
        expected = F.linear(x, weight, bias).tolist()
        assert F.linear(x, weight, bias, out=out) is out
        assert out.tolist() == F.linear(x=x, weight=weight, bias=bias).tolist() == expected


def nodes_of(y):
    found, waiting = set(), [y.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in found:
            found.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return [type(node).__name__ for node in found]


def derivatives(rows, dtype, frozen, mask, scale, order):
    """Of two layers that share their weights, and a loss that holds the lower derivatives."""
    torch.manual_seed(order)
    x = torch.randn(rows, 5, 6, dtype=dtype, requires_grad=True)
    layer = nn.Linear(6, 6, dtype=dtype)
    for name in frozen:
        getattr(layer, name).requires_grad_(False)
    mask = mask and (torch.randn(rows, 1, 5, 5) + 0.5).relu().to(mask if mask is torch.bool else dtype)
    leaves, y = [x, *(p for p in layer.parameters() if p.requires_grad)], x
    with training_step_scope(), sbt.invariant():
        for _ in range(2):
            q, k, v = (z.view(rows, 5, 2, 3).transpose(1, 2) for z in (layer(y), layer(y.sin()), y))
            mixed = F.scaled_dot_product_attention(q, k, v, mask, 0.25, scale=scale)
            y = layer(mixed.transpose(1, 2).contiguous().reshape(y.shape)).tanh_() + y
        loss = y.square().mean()
        for _ in range(order - 1):
            lower = torch.autograd.grad(loss, leaves, create_graph=True)
            loss = loss + sum(part.square().sum() for part in lower)
        return [y, *torch.autograd.grad(loss, leaves)], nodes_of(y)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    st.sampled_from([1, 3]),
    st.sampled_from([torch.float32, torch.float64]),
    st.sets(st.sampled_from(["weight", "bias"])),
    st.sampled_from([None, torch.bool, torch.float32]),
    st.sampled_from([None, 0.3]),
    st.integers(1, 3),
)
def test_the_quick_calls_have_the_ordinary_bits_in_every_derivative(rows, dtype, frozen, mask, scale, order):
    found, nodes = derivatives(rows, dtype, frozen, mask, scale, order)
    with mock.patch.dict(_training.CALLS, clear=True):
        expected, ordinary_nodes = derivatives(rows, dtype, frozen, mask, scale, order)
    assert [(sb.digest(x), x.stride()) for x in found] == [(sb.digest(x), x.stride()) for x in expected]
    assert all(x.isfinite().all() and x.any() for x in found)
    assert (nodes.count("_AffineBackward"), nodes.count("_ProductsBackward")) == (6, 4)
    assert (ordinary_nodes.count("AddmmBackward0"), ordinary_nodes.count("BmmBackward0")) == (6, 4)


def test_a_backward_pass_after_the_block_is_covered():
    layer, x = nn.Linear(70, 70), torch.randn(3, 50, 70)
    with training_step_scope(), sbt.invariant():
        (expected,) = torch.autograd.grad(layer(F.gelu(layer(x))), layer.weight, x)
        y = layer(F.gelu(layer(x)))
    assert "_AffineBackward" in nodes_of(y)
    assert sb.digest(torch.autograd.grad(y, layer.weight, x)[0]) == sb.digest(expected)
    assert sb.digest(torch.autograd.grad(layer(F.gelu(layer(x))), layer.weight, x)[0]) != sb.digest(expected)


@pytest.mark.parametrize(
    "watcher",
    [
        lambda: torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x),
        lambda: torch.autocast("cpu"),
        lambda: torch.device("cpu"),
        lambda: FlopCounterMode(display=False),
    ],
)
def test_whatever_watches_the_ops_gets_torchs_own(watcher):
    layer = nn.Linear(3, 3)
    with watcher(), training_step_scope(), sbt.invariant():
        assert "AddmmBackward0" in nodes_of(layer(torch.ones(2, 2, 3)))
