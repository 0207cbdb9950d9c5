"""The core's scatter against its definition, and torch's ops where indices repeat."""

import numpy as np
import pytest
import torch
from bits import assert_same_bits, same_bits
from hypothesis import given
from hypothesis import strategies as st
from pytorch.support import normal, torch_threads
from variation import ISAS, using

import samebits.torch as sbt
from samebits._ops import primitives

KERNELS = {"add": np.add, "multiply": np.multiply, "maximum": np.maximum, "minimum": np.minimum}


def reference(combine, out, axis, index, source):
    running = out.astype(np.float64)
    for place in np.ndindex(source.shape):
        target = (*place[:axis], np.broadcast_to(index, source.shape)[place], *place[axis + 1 :])
        running[target] = combine(running[target], np.float64(source[place]))
    return (running.astype(np.float32) if out.dtype == np.float16 else running).astype(out.dtype)


@given(
    name=st.sampled_from(list(KERNELS)),
    shape=st.lists(st.sampled_from([1, 2, 9]), min_size=1, max_size=3),
    size=st.sampled_from([1, 3, 200]),
    dtype=st.sampled_from([np.float16, np.float32, np.float64]),
    shared=st.booleans(),
    order=st.sampled_from("CF"),
    isa=st.sampled_from(ISAS),
    seed=st.integers(0, 99),
)
def test_scatter_follows_its_definition(name, shape, size, dtype, shared, order, isa, seed):
    random, axis = np.random.default_rng(seed), seed % len(shape)
    source = random.normal(size=shape).astype(dtype)[::-1]
    out = random.normal(size=[*shape[:axis], size, *shape[axis + 1 :]]).astype(dtype, order=order)
    index = random.integers(size, size=[n if i == axis or not shared else 1 for i, n in enumerate(shape)])
    expected = reference(KERNELS[name], out, axis, index, source)
    with using(isa):
        assert_same_bits(getattr(primitives, f"scatter_{name}")(out, axis, index, source), expected)


@pytest.mark.parametrize("columns", [3, 700])
def test_threads_do_not_change_the_order(columns):
    random = np.random.default_rng(0)
    source, index = random.normal(size=(3000, columns)), random.integers(40, size=3000)
    expected = np.zeros((40, columns))
    np.add.at(expected, index, source)
    with using(threads=3):
        assert_same_bits(primitives.scatter_add(np.zeros((40, columns)), 0, index[:, None], source), expected)
        backwards = primitives.scatter_add(np.zeros((40, columns)), 0, index[::-1, None], source[::-1])
    assert not same_bits(backwards, expected)


def test_a_long_sum_does_not_saturate():
    ones = np.broadcast_to(np.float32(1), 2**24 + 2)
    assert primitives.scatter_add(np.zeros(1, np.float32), 0, np.zeros(1, np.int64), ones) == 2**24 + 2


def test_bad_arguments_change_nothing():
    out, source = np.zeros(3), np.ones(2)
    for index, error in [
        ([0, 3], IndexError),
        ([0, -1], IndexError),
        ([0, 1, 2], ValueError),
        ([0.0], TypeError),
    ]:
        with pytest.raises(error):
            primitives.scatter_add(out, 0, np.array(index), source)
    with pytest.raises(ValueError, match="shares memory"):
        primitives.scatter_add(out, 0, np.array([0, 1]), out[1:])
    assert not out.any()


WRITES = {
    "index_put": lambda x, index, values: x.index_put((index,), values),
    "negative": lambda x, index, values: x.index_put((index - len(x) * (values > 0),), values),
    "index_copy": lambda x, index, values: x.index_copy(0, index, values),
    "scatter": lambda x, index, values: x.scatter(0, index, values),
    "put": lambda x, index, values: x.put(index, values),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_the_last_write_wins(write, dtype):
    index, values = torch.randint(50, (200_000,)), (normal(200_000) * 1e6).to(dtype)
    expected = dict(zip(index.tolist(), values.tolist(), strict=True))
    with torch_threads(2), sbt.invariant():
        assert write(torch.zeros(50, dtype=dtype), index, values).tolist() == [expected[i] for i in range(50)]


SUMS = {
    "index_put": lambda x, index, values: x.index_put((index,), values, accumulate=True),
    "index_add": lambda x, index, values: x.index_add(0, index.int(), values),
    "scatter_add": lambda x, index, values: x.scatter_add(0, index[:, None].repeat(1, 16), values),
    "embedding": lambda x, index, values: torch.autograd.grad(torch.embedding(x, index), x, values)[0],
    "index": lambda x, index, values: torch.autograd.grad(x[index], x, values)[0],
}


@pytest.mark.parametrize("total", SUMS.values(), ids=SUMS)
def test_every_spelling_of_a_sum_agrees(total):
    index, values = torch.randint(7, (20_000,)), normal(20_000, 16)
    expected = np.zeros((7, 16))
    np.add.at(expected, index.numpy(), values.double().numpy())
    with torch_threads(2), sbt.invariant():
        assert_same_bits(
            total(torch.zeros(7, 16, requires_grad=True), index, values), expected.astype(np.float32)
        )


@given(st.lists(st.sampled_from(["all", "vector", "column", "mask"]), min_size=1, max_size=4), st.booleans())
def test_index_put_places_values_as_stock_does(kinds, accumulate):
    choices = {
        "all": None,
        "vector": torch.tensor([2, -1, 0]),
        "column": torch.tensor([[1], [1]]),
        "mask": torch.tensor([False, True, False]),
    }
    indices = [choices[kind] for kind in [*kinds[:-1], "vector" if kinds[-1] == "all" else kinds[-1]]]
    x = torch.arange(81.0).view(3, 3, 3, 3).permute(2, 0, 3, 1)
    picked = torch.ops.aten.index(x, indices)
    values = torch.arange(float(picked.numel())).view(picked.shape)
    expected = x.numpy().copy()
    key = tuple(slice(None) if index is None else index.numpy() for index in indices)
    np.add.at(expected, key, values.numpy()) if accumulate else expected.__setitem__(key, values.numpy())
    with sbt.invariant():
        assert_same_bits(torch.ops.aten.index_put(x, indices, values, accumulate), expected)
