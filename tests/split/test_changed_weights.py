"""Weights that change during a micro-batch would follow the rank, however they are written."""

import zlib

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import samebits as sb
import samebits.torch as sbt
from samebits._ops import runtime
from samebits.torch.distributed._model import _checksum

# With 1,024 weights, doubling or negating them all leaves the 32-bit sum of their bits alone.
WRITES = {
    "data": lambda layer: layer.weight.data.add_(1),
    "doubled": lambda layer: layer.weight.data.mul_(2),
    "negated, and back in the next": lambda layer: layer.weight.data.neg_(),
    "reordered": lambda layer: setattr(layer.weight, "data", layer.weight.data.roll(1, 0)),
    "foreach": lambda layer: torch._foreach_mul_([layer.weight], 0.5),
    "foreach on data": lambda layer: torch._foreach_add_([layer.weight.data], 1),
    "numpy": lambda layer: layer.weight.detach().numpy().fill(1),
    "a buffer, doubled": lambda layer: layer.scale.data.mul_(2),
}


@pytest.mark.parametrize("function", [sbt.distributed.backward, sbt.distributed.predict])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_is_refused(function, write):
    layer = nn.Linear(32, 32)
    layer.register_buffer("scale", torch.ones(1024))

    def run(ids):
        with torch.no_grad():
            WRITES[write](layer)
        y = layer(torch.ones(len(ids), 32))
        return y if function is sbt.distributed.predict else (y.sum(), len(ids))

    with pytest.raises(sb.UnsupportedError, match=r"(parameter weight|buffer scale) changed"):
        function(layer, run, range(4), 2)
    assert layer.weight.grad is None


def swap(x, i, j):
    x[[i, j]] = x[[j, i]]


SMALL_WRITES = {
    "negate a run": lambda x, i, j: x[i:j].neg_(),
    "double a run": lambda x, i, j: x[i:j].mul_(2),
    "negate two": lambda x, i, j: x[i : j + 1 : j - i].neg_(),
    "swap two": swap,
}


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from(list(SMALL_WRITES)),
    st.sampled_from([torch.float32, torch.float64]),
    st.integers(0, 130_000),
    st.sampled_from([1, 2, 32, 1021, 2042, 4084, 61 * 1021, 122 * 1021]),  # the checksum's own strides too
)
def test_a_small_write_to_a_large_weight_is_refused(write, dtype, start, distance):
    model = nn.ParameterList([torch.arange(1, 260_000, dtype=dtype)])

    def run(ids):
        SMALL_WRITES[write](model[0].data, start, start + distance)
        return torch.zeros(len(ids))

    with pytest.raises(sb.UnsupportedError, match="parameter 0 changed"):
        sbt.distributed.predict(model, run, range(1), 1)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 9), st.sampled_from([0, 1, 5]), st.integers(0, 20_000))
def test_the_checksum_that_checkpoints_store(offset, tables, rest):
    size = tables * 61 * 1021 * 8
    data = np.random.default_rng(rest).integers(0, 256, offset + size + rest, np.uint8)
    expected = zlib.crc32(data[offset + size :])
    for table in data[offset : offset + size].copy().view(np.uint64).reshape(-1, 61, 1021):
        expected = zlib.crc32(np.concatenate([table.sum(0), table.sum(1)]), expected)
    assert _checksum(torch.from_numpy(data)[offset:]) == expected


@pytest.mark.parametrize(
    "tables", [np.zeros((2, 8), "u1"), np.zeros((1, 2, 9), "u1"), np.zeros((1, 2, 16), "u1")[..., ::2]]
)
def test_table_sums_reads_only_whole_dense_words(tables):
    with pytest.raises(ValueError, match="dense bytes"):
        runtime.table_sums(tables)


def test_a_write_between_steps_is_used():
    layer = nn.Linear(1, 1, bias=False)
    for value in (2.0, 3.0):
        layer.weight.data.fill_(value)
        loss = sbt.distributed.backward(
            layer, lambda _: (layer(torch.ones(1)).square().sum(), 1), range(4), 1
        )
        assert (loss.item(), layer.weight.grad.item()) == (value**2, 2 * value)
