"""Integer arithmetic, comparisons, selection and casts, against NumPy and Python's integers."""

import math

import numpy as np
import pytest
from bits import assert_same_bits
from core.exact_arrays import (
    DISCRETE,
    EVERY_DTYPE,
    INTEGERS,
    any_arrays,
    as_bits,
    assert_identical,
    is_float,
    operands,
    plain,
)
from core.support import DTYPES, everywhere, special_values
from hypothesis import given, settings
from hypothesis import strategies as st
from variation import using

from samebits._ops import primitives
from samebits._ops.arrays import DType, dtype_of

ARITHMETIC = ["add", "subtract", "multiply", "floor_divide", "remainder", "maximum", "minimum"]


def code_of(dtype):
    return dtype_of(np.empty(0, dtype))


def pairs(dtypes):
    return st.sampled_from(dtypes).flatmap(lambda dtype: operands(dtype, dtype))


@pytest.mark.parametrize("name", ARITHMETIC)
@settings(max_examples=60)
@given(pairs(DISCRETE))
def test_integer_arithmetic_is_numpys(name, pair):
    a, b = pair
    if name in ("floor_divide", "remainder"):
        b = np.where(plain(b) == 0, np.ones((), b.dtype), b)
    numbers = (plain(x).astype(np.int8) if x.dtype == bool else x for x in (a, b))
    expected = getattr(np, name)(*numbers).astype(a.dtype)
    assert_identical(everywhere(getattr(primitives, f"integer_{name}"), a, b), expected)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_division_at_the_ends_of_a_dtype_is_pythons(dtype):
    limits = np.iinfo(dtype)
    ends = [n for n in (limits.min, limits.min + 1, -2, -1, 1, 2, limits.max) if n >= limits.min and n]
    a = np.array(ends, dtype)
    for function, exact in (("floor_divide", int.__floordiv__), ("remainder", int.__mod__)):
        wrapped = [[(exact(x, y) - limits.min) % 2**limits.bits + limits.min for y in ends] for x in ends]
        assert getattr(primitives, f"integer_{function}")(a[:, None], a).tolist() == wrapped


@pytest.mark.parametrize("function", [primitives.integer_floor_divide, primitives.integer_remainder])
@pytest.mark.parametrize("threads", [1, 3])
def test_division_by_zero_is_an_error_on_any_thread(function, threads):
    divisors = np.arange(100_000)[::-1]
    with using(threads=threads), pytest.raises(ValueError, match="integer division by zero"):
        function(divisors, divisors)


@pytest.mark.parametrize("name", ["equal", "not_equal", "less", "less_equal"])
@settings(max_examples=60)
@given(pairs(EVERY_DTYPE))
def test_comparisons_are_numpys(name, pair):
    assert_identical(everywhere(getattr(primitives, name), *pair), getattr(np, name)(*map(plain, pair)))


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_large_integers_are_not_compared_as_floats(dtype):
    a = np.array([2**62, np.iinfo(dtype).max - 1], dtype)
    assert primitives.less(a, a + 1).all() and not primitives.equal(a, a + 1).any()


@given(st.sampled_from(EVERY_DTYPE).flatmap(lambda dtype: operands(np.dtype(bool), dtype, dtype)))
def test_where_moves_every_bit(arrays):
    test, yes, no = arrays
    expected = np.where(plain(test), as_bits(yes), as_bits(no)).view(yes.dtype)
    assert_identical(everywhere(primitives.where, test, yes, no), expected)


def saturated(value, dtype):
    limits = np.iinfo(dtype)
    return 0 if math.isnan(value) else int(max(min(value, limits.max), limits.min))


def converted(x, dtype):
    """A half type is reached through float32, as the contract says."""
    if is_float(dtype):
        return plain(x).astype(np.float64 if dtype == np.float64 else np.float32).astype(dtype)
    if is_float(x.dtype) and dtype.kind != "b":
        return np.array([saturated(value, dtype) for value in plain(x).ravel().tolist()], dtype).reshape(
            x.shape
        )
    return plain(x).astype(dtype)


@pytest.mark.parametrize("dtype", EVERY_DTYPE, ids=str)
@settings(max_examples=30)
@given(x=any_arrays())
def test_convert_is_numpys_where_that_is_defined(dtype, x):
    assert_same_bits(everywhere(primitives.convert, x, code_of(dtype)), converted(x, dtype))


@pytest.mark.parametrize("source", DTYPES, ids=str)
@pytest.mark.parametrize("dtype", DISCRETE, ids=str)
def test_a_float_saturates_at_the_ends_of_an_integer(source, dtype):
    powers = 2.0 ** np.array([0, 7, 8, 15, 16, 31, 32, 63, 64])
    near = as_bits(np.concatenate([powers, -powers]).astype(source))
    x = np.concatenate([*(bits.view(source) for bits in (near - 1, near, near + 1)), special_values(source)])
    assert_identical(everywhere(primitives.convert, x, code_of(dtype)), converted(x, dtype))


def test_results_keep_the_memory_order_of_their_inputs():
    x = np.arange(24).reshape(2, 3, 4).transpose(2, 0, 1)
    for result in (primitives.integer_add(x, x), primitives.convert(x, DType.float64)):
        assert result.strides == x.strides
