"""Softmax and the norms."""

import numpy as np
import pytest
from bits import assert_same_bits
from core.support import arrays, assert_close, everywhere, normal, optional, wide
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import rowwise as reference

from samebits._ops import primitives
from samebits._selftest.kernel_cases import rms_norm

SOFTMAXES = ["softmax", "safe_softmax", "log_softmax"]
NORMS = {"layer_norm": primitives.layer_norm, "rms_norm": rms_norm}

shapes = st.tuples(st.integers(0, 2), st.integers(1, 3), st.integers(0, 50))


def scores(rng, shape, dtype):
    """Widely spread, and partly masked."""
    return np.where(rng.random(shape) < 0.2, -np.inf, rng.choice([1, 30]) * rng.normal(size=shape)).astype(
        dtype
    )


@pytest.mark.parametrize("name", SOFTMAXES)
@settings(max_examples=20)
@given(shape=shapes, axis=st.sampled_from([-1, -1, 0, 1]), data=st.data())
def test_softmax_matches_the_reference(name, dtype, shape, axis, data):
    x = data.draw(arrays(shape, dtype, scores))
    assert_same_bits(everywhere(getattr(primitives, name), x, axis), getattr(reference, name)(x, axis))


@pytest.mark.parametrize("name", SOFTMAXES)
@pytest.mark.parametrize(
    ("shape", "axis"), [((2, 3, 4133), 1), ((2, 37, 150), 1), ((300, 19), 0), ((900, 5), 1)]
)
def test_softmax_of_neighbouring_rows_in_one_vector_is_that_of_each_alone(name, shape, axis, dtype, rng):
    x = scores(rng, shape, dtype)
    rows = np.moveaxis(x, axis, -1)
    first = rows[(0,) * (x.ndim - 2)]
    first[0], first[1], first[2, 0], first[3, -1] = -np.inf, -np.inf, np.inf, np.nan
    first[1, 1] = np.nan
    got = np.moveaxis(everywhere(getattr(primitives, name), x, axis), axis, -1)
    assert_same_bits(got[..., :5, :], getattr(reference, name)(rows[..., :5, :], -1))
    # Masked scores at the end change no bit, and make each row long enough to be taken alone.
    padded = np.pad(rows, [(0, 0)] * (x.ndim - 1) + [(0, 16)], constant_values=-np.inf)
    assert_same_bits(got, getattr(primitives, name)(np.ascontiguousarray(padded), -1)[..., :-16])


@pytest.mark.parametrize("name", NORMS)
@settings(max_examples=25)
@given(shape=shapes, eps=st.sampled_from([1e-5, 1e-12, 0.0]), data=st.data())
def test_norms_match_the_reference(name, dtype, shape, eps, data):
    x = data.draw(arrays(shape, dtype))
    weight, bias = (data.draw(optional(arrays(shape[-1:], dtype))) for _ in range(2))
    got = everywhere(NORMS[name], x, weight, bias, eps)
    assert_same_bits(got, getattr(reference, name)(x, weight, bias, eps))


def test_layer_norm_gives_its_statistics_in_the_compute_type(dtype, rng):
    x = normal(rng, (300, 210), dtype)
    got = everywhere(primitives.layer_norm_with_statistics, x, None, None, 1e-5)
    for part, expected in zip(
        got, reference.layer_norm_with_statistics(x[-3:], None, None, 1e-5), strict=True
    ):
        assert_same_bits(part[-3:], expected)


@pytest.mark.parametrize("shape", [(400, 301), (3, 70001)], ids=["many rows", "past one block"])
def test_large_rows_match_the_reference_and_float64(shape, dtype, rng):
    # A few distinct values keep the reference's exp quick on a long row.
    x = rng.choice(normal(rng, 200, dtype), shape)
    weight, bias = normal(rng, shape[1], dtype), normal(rng, shape[1], dtype)
    w = wide(x)
    weights = np.exp(w) / np.exp(w).sum(1, keepdims=True)
    deviations = (w - w.mean(1, keepdims=True)) / np.sqrt(w.var(1, keepdims=True) + 1e-5)
    cases = {
        "softmax": ([-1], weights),
        "log_softmax": ([-1], np.log(weights)),
        "layer_norm": ([weight, bias, 1e-5], deviations * wide(weight) + wide(bias)),
        "rms_norm": ([weight, None, 1e-5], w / np.sqrt((w * w).mean(1, keepdims=True) + 1e-5) * wide(weight)),
    }
    for name, (arguments, exact) in cases.items():
        got = everywhere(NORMS.get(name) or getattr(primitives, name), x, *arguments)
        assert_same_bits(got[-1], getattr(reference, name)(x[-1], *arguments), name)
        # float64 has no wider type to sum in, so a long row costs it more roundoffs.
        assert_close(got, exact, {2: 1.01, 4: 12, 8: 500}[dtype.itemsize])


@settings(max_examples=25)
@given(before=st.integers(0, 40), after=st.integers(0, 40))
def test_masked_scores_at_either_end_change_nothing(dtype, before, after):
    x = normal(np.random.default_rng(before), (20, 29), dtype)
    padded = np.pad(x, [(0, 0), (before, after)], constant_values=-np.inf)
    assert_same_bits(primitives.softmax(padded, 1)[:, before : before + 29], primitives.softmax(x, 1))


def test_only_the_safe_softmax_of_a_masked_row_is_zero(dtype):
    x = np.full(19, -np.inf).astype(dtype)
    assert_same_bits(everywhere(primitives.safe_softmax, x, 0), np.zeros(19, dtype))
    assert np.isnan(wide(everywhere(primitives.softmax, x, 0))).all()
