"""The trainers' dropout: one word of torch's generator seeds a stream for each mask."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

import samebits as sb
import samebits.torch as sbt
from samebits.torch._trainers import keyed_masks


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
        with keyed_masks(), sbt.invariant():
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
    with keyed_masks():
        *inside, dropped_inside = draws()
    assert inside == before and dropped_inside != dropped_before == draws()[-1]


@pytest.mark.parametrize("how", ["reentrant", "checkpoint", "compiled"])
def test_recomputed_and_compiled_models_get_the_same_masks(how):
    model = nn.Sequential(nn.Linear(9, 9), nn.Dropout(), nn.Linear(9, 9), nn.Dropout())
    x = torch.randn(4, 9, requires_grad=True)

    def gradient(run, seed=0):
        torch.manual_seed(seed)
        model.zero_grad()
        with keyed_masks(), sbt.invariant():
            run(x).sum().backward()
        return sb.digest(model[0].weight.grad)

    def recomputed(x):
        return checkpoint(model, x, use_reentrant=how == "reentrant")

    assert gradient(sbt.compile(model) if how == "compiled" else recomputed) == gradient(model)
    assert gradient(model, seed=1) != gradient(model)
