"""A product with sparse rows has the bits of the dense one, which test_matmul.py holds to the reference."""

import numpy as np
import pytest
from bits import assert_same_bits, same_bits
from hypothesis import given, settings
from hypothesis import strategies as st
from variation import ISAS, using

from samebits._ops import primitives


def operands(depth, cols, dtype, seed, rows=6, terms=40):
    """The places of a row repeat, and come in any order. The first row is empty."""
    rng = np.random.default_rng(seed)
    edges = np.append([0, 0], np.sort(rng.integers(0, rows * terms, rows - 1)))
    places = rng.integers(0, depth, rows * terms).astype(np.int32 if seed % 2 else np.int64)
    values, a = rng.normal(size=len(places)).astype(dtype), np.zeros((rows, depth), dtype)
    np.add.at(a, (np.repeat(range(rows), np.diff(edges)), places[: edges[-1]]), values[: edges[-1]])
    b = np.asarray(rng.normal(size=(depth, cols)), dtype, order="CF"[seed % 3 == 0])
    return (edges[:-1], edges[1:], places, values), a, b


@settings(max_examples=25)
@given(
    st.sampled_from([(1, 1), (7, 3), (999, 1), (90, 17), (50, 300), (65_537, 1), (140_000, 2)]),
    st.sampled_from([np.float32, np.float64]),
    st.integers(0, 999),
)
def test_it_is_the_dense_product(shape, dtype, seed):
    rows, a, b = operands(*shape, dtype, seed)
    expected = primitives.matmul(a, b)
    for isa in ISAS:
        with using(isa, 3):
            assert_same_bits(primitives.sparse_matmul(*rows, b), expected)


def test_closing_up_the_zeros_would_change_the_bits():
    rows, a, b = operands(999, 8, np.float64, 1)
    closed = np.stack([primitives.matmul(row[row != 0], b[row != 0]) for row in a])
    found = primitives.sparse_matmul(*rows, b)
    np.testing.assert_allclose(found, a @ b, atol=1e-12)
    assert not same_bits(found, closed)


@pytest.mark.parametrize(("start", "end", "place"), [(-1, 1, 0), (0, 2, 0), (0, 1, -1), (0, 1, 3)])
def test_a_bad_index_is_an_error(start, end, place):
    with pytest.raises(IndexError, match="a sparse row"):
        primitives.sparse_matmul(*np.array([[start], [end], [place]]), np.ones(1), np.ones((3, 2)))
