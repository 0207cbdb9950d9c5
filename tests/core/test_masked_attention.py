"""Attention that leaves masked keys out, and its gradients."""

import numpy as np
import pytest
from bits import assert_same_bits
from core.support import everywhere, normal
from core.test_attention import problems
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import attention as reference

from samebits._ops import primitives

QUERY, KEY = np.ogrid[:203, :211]
AT_THE_ENDS = {
    "padding": (KEY >= 13) & (KEY < 190) & (QUERY >= 0),
    "window": abs(QUERY - KEY) < 21,
    "packed": (QUERY // 50 == KEY // 50) & (QUERY != 7),
}
WITH_GAPS = {
    "shared gap": ((KEY < 30) | (KEY > 36)) & (KEY <= QUERY),
    "window and first keys": (abs(QUERY - KEY) < 21) | (KEY < 3),
}


def check(grad, *arguments):
    assert_same_bits(
        everywhere(primitives.masked_attention, *arguments), reference.masked_attention(*arguments)
    )
    got = everywhere(primitives.masked_attention_backward, grad, *arguments)
    for gradient, expected in zip(got, reference.masked_attention_backward(grad, *arguments), strict=True):
        assert_same_bits(gradient, expected)


def long_problem(rng, dtype):
    """The gradient of the result, q, k and v."""
    return [
        normal(rng, (1, heads, rows, 9), dtype) for heads, rows in [(2, 203), (2, 203), (1, 211), (1, 211)]
    ]


@settings(max_examples=15)
@given(data=st.data())
def test_it_matches_the_reference_on_any_values(dtype, data):
    grad, (q, k, v, mask, _, scale) = data.draw(problems(dtype))
    check(grad, q, k, v, mask, data.draw(st.booleans()), scale, data.draw(st.sampled_from([-np.inf, -0.5])))


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_GAPS)
def test_several_blocks_of_queries_match_the_reference(name, rng):
    grad, q, k, v = long_problem(rng, np.float32)
    k[..., 33, :], v[..., 34, 0], v[..., 180, 1] = np.nan, np.inf, np.nan
    check(grad[:, :1], q[:, :1], k, v, WITH_GAPS[name])


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("name", [*AT_THE_ENDS, *WITH_GAPS])
def test_it_is_plain_attention_unless_there_is_a_gap(name, causal, rng):
    grad, *arguments = *long_problem(rng, np.float64), (AT_THE_ENDS | WITH_GAPS)[name], causal
    got = primitives.masked_attention(*arguments), *primitives.masked_attention_backward(grad, *arguments)
    plain = primitives.attention(*arguments), *primitives.attention_backward(grad, *arguments)
    for a, b in zip(got, plain, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-13)
        assert (a.tobytes() == b.tobytes()) == (name in AT_THE_ENDS)


def test_a_gap_between_long_runs_of_keys_changes_no_bit(dtype, rng):
    grad, q, k, v = long_problem(rng, dtype)
    seen = (KEY[0] % 70 < 61) & (KEY[0] > 1)
    closed = k[:, :, seen], v[:, :, seen]
    k[:, :, ~seen], v[:, :, ~seen] = np.nan, np.inf
    assert_same_bits(everywhere(primitives.masked_attention, q, k, v, seen), primitives.attention(q, *closed))
    dq, dk, dv = primitives.masked_attention_backward(grad, q, k, v, seen)
    expected = primitives.attention_backward(grad, q, *closed)
    for got, gradient in zip((dq, dk[:, :, seen], dv[:, :, seen]), expected, strict=True):
        assert_same_bits(got, gradient)


def test_padding_does_not_move_the_blocks_of_a_long_row(rng):
    q, k, v = (normal(rng, (1, 1, rows, 8), np.float64) for rows in (2, 66_000, 66_000))
    got = primitives.masked_attention(q, k, v, np.arange(66_000) >= np.array([[0], [301]]))
    assert_same_bits(got[:, :, :1], primitives.attention(q[:, :, :1], k, v))
    assert_same_bits(got[:, :, 1:], primitives.attention(q[:, :, 1:], k[:, :, 301:], v[:, :, 301:]))
