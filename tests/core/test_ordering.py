"""Sorting, extremes and the totals of integers, against NumPy."""

import numpy as np
import pytest
from bits import assert_same_bits
from core.exact_arrays import DISCRETE, any_arrays, assert_identical, axes_of, is_float, plain
from core.support import everywhere
from hypothesis import given
from hypothesis import strategies as st

from samebits._ops import primitives


@st.composite
def some_axes(draw, x):
    axes = draw(st.permutations(range(x.ndim)))[: draw(st.integers(0, x.ndim))]
    return tuple(axis - x.ndim * draw(st.booleans()) for axis in axes)


@given(any_arrays(least_rank=1), st.booleans(), st.data())
def test_argsort_is_stable_in_both_directions(x, descending, data):
    axis = data.draw(axes_of(x))
    ranks = np.unique(plain(x).ravel(), return_inverse=True)[1].reshape(x.shape)  # all NaNs share the last
    expected = np.argsort(-ranks if descending else ranks, axis, stable=True)
    assert_identical(everywhere(primitives.argsort, x, axis, descending), expected)


@pytest.mark.parametrize("name", ["argmax", "argmin"])
@given(any_arrays(least_rank=1), st.data())
def test_the_position_of_an_extreme_is_numpys(name, x, data):
    axis = data.draw(axes_of(x))
    if x.shape[axis] == 0:
        with pytest.raises(ValueError, match="is empty, so it has no extreme"):
            getattr(primitives, name)(x, axis)
    else:
        assert_identical(everywhere(getattr(primitives, name), x, axis), getattr(np, name)(plain(x), axis))


def ends_of(dtype):
    if is_float(dtype):
        return -np.inf, np.inf
    return (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


@pytest.mark.parametrize("name", ["amax", "amin"])
@given(any_arrays(), st.booleans(), st.data())
def test_an_extreme_is_numpys_with_minus_zero_below_zero(name, x, keepdims, data):
    axes, numbers, lowest = data.draw(some_axes(x)), plain(x), name == "amin"
    expected = getattr(np, name)(numbers, axes, keepdims=keepdims, initial=ends_of(x.dtype)[lowest])
    if is_float(x.dtype):  # NumPy gives either zero
        wins = np.any((numbers == 0) & (np.signbit(numbers) == lowest), axes, keepdims=keepdims)
        expected = np.where(expected == 0, np.where(wins == lowest, -0.0, 0.0), expected)
    assert_same_bits(everywhere(getattr(primitives, name), x, axes, keepdims), expected.astype(x.dtype))


@pytest.mark.parametrize(("name", "reference"), [("integer_sum", np.sum), ("integer_product", np.prod)])
@given(any_arrays(DISCRETE), st.booleans(), st.data())
def test_integer_totals_wrap_around_as_numpys_do(name, reference, x, keepdims, data):
    axes = data.draw(some_axes(x))
    if name == "integer_product" and x.dtype != bool:
        x = x | 1  # or else most products would be 0
    expected = reference(plain(x), axes, x.dtype, keepdims=keepdims)
    assert_identical(everywhere(getattr(primitives, name), x, axes, keepdims), expected)


@given(any_arrays(DISCRETE, least_rank=1), st.data())
def test_running_integer_sums_are_numpys(x, data):
    axis = data.draw(axes_of(x))
    assert_identical(everywhere(primitives.integer_cumsum, x, axis), np.cumsum(plain(x), axis, np.int64))


@pytest.mark.parametrize("size", [1, 2, 3, 1023, 1024, 1025, 2049])
def test_an_extreme_is_found_at_every_place(size):
    x = np.eye(size, dtype=np.float32)
    for rows in (x, x.T):
        assert primitives.amax(rows, [1]).tolist() == [1] * size
        assert primitives.argmax(rows, 1).tolist() == list(range(size))
        assert primitives.integer_sum(rows.astype(np.int8), [1]).tolist() == [1] * size


@pytest.mark.slow
def test_a_total_counts_more_than_32_bits_of_terms():
    ones = np.broadcast_to(np.int64(1), (2, 2**31 + 5))
    assert primitives.integer_sum(ones, [1]).tolist() == [2**31 + 5] * 2


def test_a_row_that_no_memory_holds_is_an_error():
    with pytest.raises(MemoryError):
        primitives.argmax(np.broadcast_to(np.int8(1), 2**61), 0)
