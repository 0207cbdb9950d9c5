"""Sums, statistics and scans."""

import numpy as np
import pytest
from bits import assert_same_bits, same_bits
from core.support import arrays, assert_close, cancelling, everywhere, normal, sampled_indices, stored, wide
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import reduce as reference

import samebits as sb
from samebits._ops import primitives

STATISTICS = {
    sb.sum: (reference.total, np.sum),
    sb.mean: (reference.mean, np.mean),
    sb.var: (reference.var, np.var),
    sb.std: (reference.std, np.std),
    sb.norm: (reference.norm, np.linalg.vector_norm),
}

# (shape, axes), named for the path in native/cpu/drivers/reduce.cpp.
PATHS = {
    "rows": ((300, 1031), (1,)),
    "columns, several groups": ((531, 601), (0,)),
    "columns of short rows": ((30001, 5), (1,)),
    "short rows that fold together": ((2051, 27), (1,)),
    "short rows of whole lanes": ((7, 301, 32), (2,)),
    "middle axis": ((7, 131, 270), (1,)),
    "two steps": ((33, 21, 301), (0, 2)),
    "three steps": ((19, 18, 3, 170), (0, 1, 3)),
    "one whole block": ((2, 65536), (1,)),
    "blocks of a row": ((131077,), (0,)),
    "blocks of columns": ((65537, 5), (0,)),
    "blocks outside": ((65600, 2), (0, 1)),
    "blocks inside": ((2, 65600), (0, 1)),
    "huge intermediate": ((301, 1801, 2), (0, 2)),
}

shapes = st.lists(st.sampled_from([0, 1, 2, 3, 5, 8, 16, 17, 37]), max_size=4).filter(
    lambda s: np.prod(s) < 900
)


@pytest.mark.parametrize("function", STATISTICS)
@settings(max_examples=30)
@given(shape=shapes, data=st.data())
def test_any_shape_layout_and_axes_match_the_reference(function, dtype, shape, data):
    x = data.draw(arrays(shape, dtype, cancelling if function in (sb.sum, sb.mean) else normal))
    axes = tuple(axis for axis in data.draw(st.permutations(range(x.ndim))) if data.draw(st.booleans()))
    options = {"ddof": data.draw(st.sampled_from([0, 1, 2.5]))} if function in (sb.var, sb.std) else {}
    got = everywhere(function, x, axes, keepdims=True, **options)
    assert_same_bits(got, STATISTICS[function][0](x, axes, **options))


@pytest.mark.parametrize("function", [sb.sum, sb.var])
@pytest.mark.parametrize("path", PATHS)
def test_every_path_matches_the_reference(path, function, dtype, rng):
    shape, axes = PATHS[path]
    x = (cancelling if function is sb.sum else normal)(rng, shape, dtype)
    got = everywhere(function, x, axes, keepdims=True)
    assert_same_bits(function(np.asfortranarray(x), axes, keepdims=True), got)
    for index in set(sampled_indices(rng, got.shape, 4 if got.size > 10 else 0)):
        part = tuple(slice(None) if axis in axes else slice(i, i + 1) for axis, i in enumerate(index))
        assert_same_bits(got[part], STATISTICS[function][0](x[part], axes))


@pytest.mark.slow
def test_block_sums_too_many_to_hold_at_once_add_in_order(rng):
    # Overlapping windows give 2^18 + 1 different long sums from little memory.
    x = np.lib.stride_tricks.sliding_window_view(normal(rng, 2**18 + 65537, np.float64), 65537)
    got = sb.sum(x, 1, keepdims=True)
    for row in (0, 123456, -1):
        assert_same_bits(got[row], reference.total(x[row], [0]))


@pytest.mark.parametrize("function", STATISTICS)
@pytest.mark.parametrize("axis", [0, 1, None])
def test_values_are_those_of_float64(function, axis, dtype, rng):
    x = (0.1 + normal(rng, (70, 300), np.float64)).astype(dtype)
    exact = STATISTICS[function][1](wide(x), axis=axis, keepdims=True)
    assert_close(function(x, axis, keepdims=True), exact, 20 if dtype == np.float64 else 1.001)


@settings(max_examples=40)
@given(before=st.integers(0, 40), after=st.integers(0, 40), function=st.sampled_from([sb.sum, sb.norm]))
def test_leading_and_trailing_zeros_change_nothing(before, after, function):
    x = normal(np.random.default_rng(before), (30, 53), np.float64)
    padded = np.pad(x, [(after, before), (before, after)])
    assert_same_bits(function(padded, 1)[after : after + 30], function(x, 1))
    assert_same_bits(function(padded), function(x))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_order_of_the_terms_shows_in_these_inputs(dtype, rng):
    x = cancelling(rng, (30, 53), np.dtype(dtype))
    assert not same_bits(sb.sum(rng.permutation(x, 1), 1), sb.sum(x, 1))


def test_variance_survives_a_large_mean(rng):
    x = 1e9 + rng.integers(0, 8, 1024).astype(np.float64)
    assert sb.var(x) == pytest.approx(np.var(x - 1e9), rel=1e-14)


def test_a_mean_that_overflows_gives_one_variance_in_every_layout():
    x = np.full((4, 9), 1e308)
    assert_same_bits(sb.var(x, 1), sb.var(stored(x, (1, 0)), 1))
    assert_same_bits(sb.var(x, 1, keepdims=True), reference.var(x, [1]))


@pytest.mark.parametrize("name", ["cumsum", "cumprod"])
@settings(max_examples=25)
@given(shape=shapes.filter(len), data=st.data())
def test_scans_match_the_reference(name, dtype, shape, data):
    x, axis = data.draw(arrays(shape, dtype)), data.draw(st.integers(-len(shape), len(shape) - 1))
    assert_same_bits(everywhere(getattr(primitives, name), x, axis), getattr(reference, name)(x, axis))


def test_long_scans_match_the_reference_and_float64(dtype, rng):
    x = normal(rng, (2100, 9), dtype)
    got = everywhere(sb.cumsum, x, 0)
    assert_same_bits(got, reference.cumsum(x, 0))
    assert_close(got, np.cumsum(wide(x), 0), 1.001)
