"""Maxima of windows, where a vector holds neighbouring outputs or channels."""

import itertools

import numpy as np
import pytest
from bits import assert_same_bits
from core.support import everywhere, stored
from hypothesis import given, settings
from hypothesis import strategies as st

from samebits._ops import pooling

# Few values, so that most windows hold a tie.
VALUES = [-np.inf, -1, -0.0, 0.0, 1, np.inf, np.nan]
SHARES = [0.3, 0.2, 0.2, 0.2, 0.04, 0.02, 0.04]


def winners(x, windows, last_of_ties=False):
    """The place of the first largest value of each window, or of its last NaN."""
    places = np.arange(np.prod(x.shape[2:])).reshape(x.shape[2:])
    result = np.zeros((*x.shape[:2], *map(len, windows)), np.int64)
    for at in itertools.product(*map(range, result.shape[2:])):
        own = [axis[i] for axis, i in zip(windows, at, strict=True)]
        inside = places[np.ix_(*(w.start + w.step * np.arange(w.length) for w in own))].ravel()
        values = x.reshape(*x.shape[:2], -1)[..., inside]
        from_the_end = len(inside) - 1 - values[..., ::-1].argmax(-1)
        result[..., *at] = inside[
            np.where(np.isnan(values).any(-1) | last_of_ties, from_the_end, values.argmax(-1))
        ]
    return result


@st.composite
def axes(draw, sizes):
    size = draw(st.integers(*sizes))
    if draw(st.integers(0, 5)) == 0:
        return size, pooling.adaptive(size, draw(st.integers(1, 2 * size)))
    taps, stride, dilation = draw(st.integers(1, 3)), draw(st.integers(1, 3)), draw(st.integers(1, 2))
    return size, pooling.sliding(size, taps, stride, dilation, taps // 2, taps // 2, draw(st.booleans()))


@pytest.mark.parametrize("real", [np.float32, np.float64])
@pytest.mark.parametrize("channels_last", [False, True])
@settings(max_examples=25)
@given(outer=st.lists(axes((4, 6)), max_size=2), inner=axes((4, 70)), channels=st.integers(1, 21))
def test_ties_zeros_and_nan_follow_the_contract(real, channels_last, outer, inner, channels):
    sizes, windows = zip(*outer, inner, strict=True)
    x = np.random.default_rng(channels).choice(VALUES, (2, channels, *sizes), p=SHARES).astype(real)
    x = stored(x, (0, *range(2, x.ndim), 1) if channels_last else None)
    values, places = everywhere(pooling.maximum_with_indices, x, windows, channels_last)
    assert np.array_equal(places, winners(x, windows))
    expected = np.take_along_axis(x.reshape(2, channels, -1), places.reshape(2, channels, -1), 2)
    assert_same_bits(values, expected.reshape(values.shape))
    assert_same_bits(everywhere(pooling.maximum, x, windows, channels_last), values)


def test_the_order_of_ties_shows_in_these_values(rng):
    x, windows = rng.choice(VALUES, (2, 3, 40), p=SHARES), [pooling.sliding(40, 2, 2)]
    assert not np.array_equal(pooling.maximum_with_indices(x, windows)[1], winners(x, windows, True))
