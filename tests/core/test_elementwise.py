"""Arithmetic, broadcasting, and conversion to and from the half types."""

from functools import partial

import numpy as np
import pytest
from bits import BFLOAT16, assert_same_bits
from core.support import arrays, everywhere, normal, special_values, stored
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from reference.elementary.formulas import evaluate
from reference.rounding import round_to, rounded

from samebits._core import DType
from samebits._ops import primitives


def maximum(a, b):
    return np.where(a == b, np.where(np.signbit(a), b, a), np.maximum(a, b))


UNARY = {
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "square": lambda x: x * x,
    "relu": lambda x: maximum(x, np.zeros_like(x)),
    **{name: partial(evaluate, name) for name in ("exp", "log", "tanh", "sigmoid", "gelu", "silu")},
}
BINARY = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "maximum": maximum,
    "minimum": lambda a, b: -maximum(-a, -b),
}

both_halves = pytest.mark.parametrize("half", [np.dtype("float16"), BFLOAT16], ids=str)


def values(rng, dtype):
    return np.concatenate([special_values(dtype), normal(rng, 40, dtype)])


@pytest.mark.parametrize("name", UNARY)
def test_unary_functions_match_the_reference(name, dtype, rng):
    x = values(rng, dtype)
    assert_same_bits(everywhere(getattr(primitives, name), x), rounded(UNARY[name], x))


@pytest.mark.parametrize("name", BINARY)
def test_every_pair_of_values_matches_the_reference(name, dtype, rng):
    a, b = values(rng, dtype)[:, None], values(rng, dtype)
    assert_same_bits(everywhere(getattr(primitives, name), a, b), rounded(BINARY[name], a, b))


@settings(max_examples=40)
@given(shapes=mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=9, max_dims=3), data=st.data())
def test_any_broadcast_and_layout_matches_the_reference(dtype, shapes, data):
    a, b = (data.draw(arrays(shape, dtype)) for shape in shapes.input_shapes)
    assert_same_bits(everywhere(primitives.subtract, a, b), rounded(np.subtract, a, b))


@pytest.mark.parametrize(
    "shape", [(150001,), (30001, 3), (70, 2051)], ids=["chunks", "gathered", "long rows"]
)
def test_large_arrays_and_outputs_in_any_layout(shape, dtype, rng):
    a, b = normal(rng, shape, dtype), normal(rng, shape[-1], dtype)
    assert_same_bits(everywhere(primitives.multiply, a, b), a * b)
    out = stored(np.zeros_like(a), steps=[-2] * a.ndim)
    assert_same_bits(everywhere(lambda: primitives.multiply(a, b, out).copy()), a * b)


def test_an_output_that_overlaps_an_input_gets_the_results_of_the_old_values(rng):
    x = normal(rng, 5000, np.float32)
    expected = x[:-1] + x[1:]
    assert_same_bits(primitives.add(x[:-1], x[1:], x[1:]), expected)


@both_halves
def test_every_half_value_widens_exactly(half):
    x = np.arange(2**16, dtype=np.uint16).view(half)
    assert_same_bits(everywhere(primitives.identity, x, None, DType.float32), x.astype(np.float32))
    assert_same_bits(everywhere(primitives.identity, x, None, DType.float64), x.astype(np.float64))


@both_halves
def test_every_tie_and_its_neighbours_round_to_the_nearest_even(half):
    exact = np.arange(2**15, dtype=np.uint16).view(half).astype(np.float64)
    exact = exact[np.isfinite(exact)]
    gaps = np.diff(exact)
    ties = (exact + np.append(gaps, gaps[-1]) / 2).astype(np.float32)
    nans = np.array([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF], np.uint32).view(np.float32)
    x = np.concatenate([ties, -ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), nans])
    expected = round_to(x, half)
    assert_same_bits(x.astype(half), expected)
    assert_same_bits(everywhere(primitives.identity, x, None, DType[half.name]), expected)


def test_float64_reaches_a_half_type_by_way_of_float32():
    x = np.array([1 + 2.0**-11 + 2.0**-40])
    assert everywhere(primitives.identity, x, None, DType.float16) == round_to(x, np.float16) == 1
    assert x.astype(np.float16) > 1
