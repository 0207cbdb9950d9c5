"""Products."""

import numpy as np
import pytest
from bits import assert_same_bits, same_bits
from core.support import arrays, everywhere, normal, optional, roundoff, sampled_indices, stored, wide
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import matmul as reference
from reference.rounding import compute_type

from samebits._ops import primitives

ROWS, COLUMNS = (0, 1), (1, 0)

# (rows, terms, columns, the layout of a, that of b), named for the path in native/cpu/drivers/product.cpp.
PATHS = {
    "thin, one row": (1, 1031, 1029, ROWS, COLUMNS),
    "thin, few rows": (4, 301, 531, ROWS, COLUMNS),
    "thin, copied rows": (7, 301, 531, COLUMNS, COLUMNS),
    "in place, narrow": (5, 3001, 19, ROWS, ROWS),
    "in place, several column blocks": (3, 70, 4203, ROWS, ROWS),
    "packed": (101, 131, 203, ROWS, ROWS),
    "packed, several column blocks": (50, 601, 470, ROWS, COLUMNS),
    "packed, copied rows": (101, 67, 150, COLUMNS, ROWS),
    "several depth blocks": (17, 8301, 70, ROWS, ROWS),
    "several depth blocks, copied rows": (50, 8301, 33, COLUMNS, ROWS),
    "several depth and row blocks": (701, 1601, 33, ROWS, ROWS),
    "separate chains, several depth and column blocks": (67, 2103, 290, ROWS, ROWS),
    "separate chains, several row blocks": (301, 4091, 130, ROWS, COLUMNS),
    "one whole block": (9, 65536, 3, ROWS, ROWS),
    "turned, one column": (1001, 300, 1, ROWS, ROWS),
    "turned, few columns": (530, 130, 3, COLUMNS, ROWS),
    "turned, large weights": (13, 300, 801, ROWS, COLUMNS),
    "several held blocks": (801, 9, 601, ROWS, ROWS),
    "past one block": (1, 65537, 1, ROWS, ROWS),
    "past two blocks, thin": (2, 131077, 17, ROWS, COLUMNS),
    "past one block, packed": (9, 70001, 18, ROWS, ROWS),
}


def assert_within_the_published_bound(got, a, b, bias):
    a, b, bias = wide(a), wide(b), wide(bias)
    product = a @ b
    chains = (min(a.shape[-1], 65536) / 4 + 2) * roundoff(compute_type(got.dtype)) * (np.abs(a) @ np.abs(b))
    roundings = 2.01 * roundoff(got.dtype) * (np.abs(product) + np.abs(bias))
    assert (np.abs(wide(got) - (product + bias)) <= 2 * chains + roundings).all()  # NumPy errs too


@settings(max_examples=60)
@given(data=st.data())
def test_any_shape_and_layout_matches_the_reference(dtype, data):
    rows, terms, cols = (data.draw(st.integers(0, most)) for most in (10, 40, 36))
    batch_a, batch_b = data.draw(st.sampled_from([((), ()), ((2,), ()), ((), (2,)), ((2, 1), (1, 2))]))
    a, b = (
        data.draw(arrays((*batch_a, rows, terms), dtype)),
        data.draw(arrays((*batch_b, terms, cols), dtype)),
    )
    bias, is_wide = data.draw(optional(arrays((cols,), dtype))), data.draw(st.booleans())
    assert_same_bits(
        everywhere(primitives.matmul, a, b, bias, is_wide), reference.matmul(a, b, bias, is_wide)
    )


@pytest.mark.parametrize("path", PATHS)
def test_every_path_matches_the_reference(path, dtype, rng):
    rows, terms, cols, order_a, order_b = PATHS[path]
    a, b = (
        stored(normal(rng, (rows, terms), dtype), order_a),
        stored(normal(rng, (terms, cols), dtype), order_b),
    )
    bias = normal(rng, cols, dtype)
    got = everywhere(primitives.matmul, a, b, bias)
    for i, j in sampled_indices(rng, got.shape, min(20, 40000 // terms)):
        assert_same_bits(got[i, j], reference.matmul(a[i : i + 1], b[:, j : j + 1], bias[j : j + 1])[0, 0])
    assert_within_the_published_bound(got, a, b, bias)


@pytest.mark.parametrize("order", [ROWS, COLUMNS])
def test_every_tile_shape_gives_a_corner_of_the_whole(order, dtype, rng):
    a, b = normal(rng, (18, 37), dtype), stored(normal(rng, (37, 70), dtype), order)
    whole = reference.matmul(a, b)

    def corners(multiply):
        return np.concatenate([multiply(m, n).ravel() for m in range(1, 19) for n in range(1, 71)])

    got = everywhere(corners, lambda m, n: primitives.matmul(a[:m], b[:, :n]))
    assert_same_bits(got, corners(lambda m, n: whole[:m, :n]))


@pytest.mark.parametrize(
    "shapes", [((300, 5, 33), (300, 33, 7)), ((3, 70, 90), (3, 90, 80)), ((9, 7, 90), (90, 99))]
)
def test_a_batch_is_its_separate_products(shapes, dtype, rng):
    a, b = (normal(rng, shape, dtype) for shape in shapes)
    each = [primitives.matmul(a[i], b[i] if b.ndim == 3 else b) for i in range(len(a))]
    assert_same_bits(everywhere(primitives.matmul, a, b), np.stack(each))


def test_linear_takes_the_weight_turned(dtype, rng):
    x, weight, bias = (normal(rng, shape, dtype) for shape in [(2, 3, 21), (19, 21), 19])
    assert_same_bits(everywhere(primitives.linear, x, weight, bias), reference.matmul(x, weight.T, bias))


@pytest.mark.parametrize("shape", [(2, 700, 90), (90, 300, 70), (1, 70001, 2)])
def test_wide_chains_are_the_float64_product_rounded(shape, rng):
    a, b = normal(rng, shape[:2], np.float32), normal(rng, shape[1:], np.float32)
    got = everywhere(primitives.matmul, a, b, None, True)
    assert_same_bits(got, primitives.matmul(wide(a), wide(b)).astype(np.float32))
    assert not same_bits(got, primitives.matmul(a, b))


@settings(max_examples=30)
@given(before=st.integers(0, 70), after=st.integers(0, 70))
def test_leading_and_trailing_zeros_change_nothing(dtype, before, after):
    rng = np.random.default_rng(before)
    a, b = normal(rng, (3, 45), dtype), normal(rng, (before + 45 + after, 20), dtype)
    padded = np.pad(a, [(0, 0), (before, after)])
    assert_same_bits(primitives.matmul(padded, b), primitives.matmul(a, b[before : before + 45]))


def test_the_order_of_the_terms_shows_in_these_inputs(rng):
    a, b = normal(rng, (3, 45), np.float32), normal(rng, (45, 20), np.float32)
    assert not same_bits(primitives.matmul(a[:, ::-1], b[::-1]), reference.matmul(a, b))


def test_trailing_zeros_change_nothing_past_one_block(rng):
    a, b = normal(rng, 60000, np.float32), normal(rng, 140000, np.float32)
    assert_same_bits(primitives.matmul(np.pad(a, (0, 80000)), b), primitives.matmul(a, b[:60000]))


@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize("order", [ROWS, COLUMNS])
def test_an_underflowed_product_is_plus_zero(rows, order):
    a, b = np.full((rows, 32), -1e-30, np.float32), stored(np.full((32, 32), 1e-30, np.float32), order)
    assert_same_bits(everywhere(primitives.matmul, a, b), np.zeros((rows, 32), np.float32))


def test_a_long_product_does_not_saturate():
    ones = np.broadcast_to(np.float32(1), 2**26 + 2**20)  # four unblocked chains would stop at 2^26
    assert primitives.matmul(ones, ones) == len(ones)
