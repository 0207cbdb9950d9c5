"""Products of one row and one column, past one block of terms."""

import numpy as np
import pytest
from bits import assert_same_bits, same_bits
from core.support import everywhere, normal, stored
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import matmul as reference

from samebits._ops import primitives

BLOCK = reference.BLOCK


def test_a_long_dot_matches_the_reference(dtype, rng):
    a, b = normal(rng, (1, 4 * BLOCK + 1031), dtype), normal(rng, (4 * BLOCK + 1031, 1), dtype)
    bias = normal(rng, 1, dtype)
    assert_same_bits(everywhere(primitives.matmul, a, b, bias), reference.matmul(a, b, bias))


@settings(max_examples=8)
@given(
    batch=st.integers(1, 3),
    blocks=st.integers(1, 6),
    rest=st.sampled_from([1, 17, 1024, 1025, 3000, BLOCK - 1, BLOCK]),
    step=st.sampled_from([1, 1, -1, 2]),
    is_wide=st.booleans(),
)
def test_a_long_dot_is_one_output_of_a_larger_product(dtype, batch, blocks, rest, step, is_wide):
    rng, terms = np.random.default_rng(rest), blocks * BLOCK + rest
    a, b = stored(normal(rng, (batch, 1, terms), dtype), steps=[1, 1, step]), normal(rng, (2, terms), dtype).T
    expected = primitives.matmul(a, b, None, is_wide)[..., :1]
    assert_same_bits(
        everywhere(primitives.matmul, a, np.stack([b.T] * batch).swapaxes(1, 2)[..., :1], None, is_wide),
        expected,
    )


@pytest.mark.parametrize("special", [np.inf, np.nan])
def test_a_special_value_in_the_last_block_counts_once(special):
    a = np.ones(2 * BLOCK + 5, np.float32)
    a[-1] = special
    assert_same_bits(everywhere(primitives.matmul, a, a), np.array(special, np.float32))


def test_the_start_of_each_block_shows_in_these_inputs(rng):
    a, b = normal(rng, (2, 4 * BLOCK + 1031), np.float32)
    assert not same_bits(primitives.matmul(np.pad(a, (8, 0)), np.pad(b, (8, 0))), primitives.matmul(a, b))
