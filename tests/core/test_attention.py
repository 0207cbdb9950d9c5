"""Attention and its gradients."""

import numpy as np
import pytest
from bits import assert_same_bits
from core.support import arrays, assert_close, everywhere, normal, stored, wide
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import attention as reference

from samebits._ops import primitives

# (batch, heads, key heads, queries, keys, depth)
LARGE = {
    "several query blocks": (2, 4, 2, 203, 203, 24),
    "more queries than keys": (1, 1, 1, 270, 37, 17),
    "one query": (3, 6, 2, 1, 401, 64),
    "blocks shrunk by many keys": (1, 1, 1, 130, 9001, 4),
    "keys past one block": (1, 1, 1, 2, 65601, 2),
}


@st.composite
def problems(draw, dtype):
    """The gradient of the result, and the arguments of attention."""
    batch, key_heads, group = (draw(st.integers(1, 2)) for _ in range(3))
    queries, keys = draw(st.integers(0, 6)), draw(st.integers(0, 19))
    depth, value_depth = draw(st.integers(1, 18)), draw(st.integers(1, 18))
    q, grad = (draw(arrays((batch, key_heads * group, queries, n), dtype)) for n in (depth, value_depth))
    k, v = (draw(arrays((batch, key_heads, keys, n), dtype)) for n in (depth, value_depth))
    mask = None
    if kind := draw(st.sampled_from([None, "boolean", "additive"])):
        shape = draw(st.sampled_from([(queries, keys), (batch, 1, 1, keys), (*q.shape[:3], keys)]))
        mask = draw(arrays(shape, dtype))
        mask = stored(mask > -0.5, steps=[-1] * len(shape)) if kind == "boolean" else mask
    # The causal flag skips what it hides, so it equals a mask only on moderate values.
    moderate = all((np.abs(wide(x)) < 100).all() for x in (grad, q, k, v, q if mask is None else mask))
    causal = moderate and draw(st.booleans())
    return grad, (q, k, v, mask, causal, draw(st.sampled_from([None, 0.3, 1.0, -2.0])))


def in_float64(grad, q, k, v, causal):
    """The result and the three gradients, from the textbook formulas."""
    grad, q = wide(grad), wide(q)
    k, v = (np.repeat(wide(x), q.shape[1] // x.shape[1], 1) for x in (k, v))
    scale = q.shape[-1] ** -0.5
    e = np.exp(q @ k.mT * scale) * (np.tri(q.shape[2], k.shape[2]) if causal else 1)
    p = e / e.sum(-1, keepdims=True)
    ds = p * (grad @ v.mT - (grad * (p @ v)).sum(-1, keepdims=True)) * scale
    return p @ v, ds @ k, ds.mT @ q, p.mT @ grad


@settings(max_examples=30)
@given(data=st.data())
def test_attention_and_its_gradients_match_the_reference(dtype, data):
    grad, arguments = data.draw(problems(dtype))
    assert_same_bits(everywhere(primitives.attention, *arguments), reference.attention(*arguments))
    got = everywhere(primitives.attention_backward, grad, *arguments)
    for gradient, expected in zip(got, reference.attention_backward(grad, *arguments), strict=True):
        assert_same_bits(gradient, expected)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("case", LARGE)
def test_large_attention_matches_the_reference_and_float64(case, causal, dtype, rng):
    batch, heads, key_heads, queries, keys, depth = LARGE[case]
    q, grad = (stored(normal(rng, (batch, heads, queries, depth), dtype), (0, 2, 1, 3)) for _ in range(2))
    # A few distinct keys keep the reference's exp quick.
    k = rng.choice(normal(rng, (batch, key_heads, 150, depth), dtype), keys, axis=2)
    v = normal(rng, k.shape, dtype)
    got = everywhere(primitives.attention, q, k, v, None, causal)
    last = np.s_[-1:, -1:, : queries if causal else keys]
    assert_same_bits(got[-1:, -1:, -1:], reference.attention(q[-1:, -1:, -1:], k[last], v[last]))
    gradients = everywhere(primitives.attention_backward, grad, q, k, v, None, causal)
    for result, exact in zip((got, *gradients), in_float64(grad, q, k, v, causal), strict=True):
        if np.abs(exact).max() > 1e-3:  # not zero, nor subnormal in float16
            assert_close(result, exact, 1.05 if dtype.itemsize == 2 else 300)


@pytest.mark.parametrize("causal", [False, True])
def test_gradient_chains_run_on_across_query_blocks(causal, dtype, rng):
    q, grad, k, v = (normal(rng, (1, 1, n, 3), dtype) for n in (261, 261, 7, 7))
    got = everywhere(primitives.attention_backward, grad, q, k, v, None, causal)
    for gradient, expected in zip(
        got, reference.attention_backward(grad, q, k, v, None, causal), strict=True
    ):
        assert_same_bits(gradient, expected)


def test_log_sums_are_those_of_the_scores(rng):
    q, k = normal(rng, (2, 2, 150, 9), np.float32), normal(rng, (2, 2, 31, 9), np.float32)
    result, log_sums = everywhere(primitives.attention_with_log_sums, q, k, k)
    assert_same_bits(result, primitives.attention(q, k, k))
    assert_close(log_sums, np.log(np.exp(wide(q) @ wide(k).mT / 3).sum(-1)), 8)


def test_a_fully_masked_row_gives_plus_zero(dtype, rng):
    q = normal(rng, (1, 1, 5, 4), dtype)
    assert_same_bits(everywhere(primitives.attention, q, q, q, np.zeros((5, 5), bool)), np.zeros_like(q))
