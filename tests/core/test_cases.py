"""Faults that were reported against stock libraries."""

import numpy as np
import pytest
from bits import assert_same_bits
from core.support import everywhere, wide
from reference import matmul as reference

import samebits as sb


def test_copies_of_a_forecasters_row_get_one_answer():
    row = np.array([[0.6, -0.8, -0.3, 0]], np.float32)
    weights = np.array([[8, 1], [6, 4], [-9, 1], [0, 0]], np.float32)
    expected = reference.matmul(row, weights)
    np.testing.assert_allclose(expected, [[2.7, -2.9]], rtol=1e-6)
    for n in range(1, 34):
        assert_same_bits(everywhere(sb.matmul, np.tile(row, (n, 1)), weights), np.tile(expected, (n, 1)))


@pytest.mark.parametrize("cols", [2, 1])
@pytest.mark.parametrize("rows", [1, 15, 16, 17, 25])
def test_each_slice_of_a_batched_product_is_the_unbatched_product(rows, cols):
    random = np.random.RandomState(0)
    x, c = (random.uniform(-1, 1, shape).astype(np.float32) for shape in [(1, rows, 5), (5, cols)])
    alone = everywhere(sb.matmul, x[0], c)
    assert np.abs(alone - wide(x[0]) @ wide(c)).max() < 1e-6
    assert_same_bits(everywhere(sb.matmul, x, c), alone[None])
    for right in (c, np.stack([c, c])):
        assert_same_bits(everywhere(sb.matmul, np.tile(x, (2, 1, 1)), right), np.stack([alone, alone]))


def test_a_long_float32_mean_does_not_stall():
    ones = np.ones((2**25, 2), np.float32)
    assert sb.mean(ones, 0).tolist() == [1, 1]


def test_a_long_float32_norm_does_not_stall():
    assert sb.norm(np.broadcast_to(np.float32(1), 2**28)) == 16384
