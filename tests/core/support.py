"""Inputs in every memory layout, and runs on every instruction set and thread count."""

import itertools

import ml_dtypes
import numpy as np
from bits import BFLOAT16, assert_same_bits
from hypothesis import strategies as st
from variation import ISAS, using

DTYPES = [np.dtype("float32"), np.dtype("float64"), np.dtype("float16"), BFLOAT16]
THREADS = (1, 2, 5)


def everywhere(function, *args, **kwargs):
    """The result of a call, which must have the same bits on every instruction set and thread count."""
    results = {}
    for isa, threads in itertools.product(ISAS, THREADS):
        with using(isa, threads):
            results[isa, threads] = function(*args, **kwargs)
    first = results[ISAS[0], 1]
    for setting, result in results.items():
        for got, expected in zip(result, first, strict=True) if type(first) is tuple else [(result, first)]:
            if expected is not None:
                assert_same_bits(got, expected, f"on {setting}")
    return first


def normal(rng, shape, dtype):
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def cancelling(rng, shape, dtype):
    """Values whose float64 sum depends on its order even after rounding to a narrow dtype.

    Two huge values of opposite sign lie along the last axis, and swallow whatever is added between them.
    """
    x = normal(rng, shape, dtype)
    if dtype != np.float16 and x.ndim and x.shape[-1] > 2:
        x[..., rng.choice(x.shape[-1], 2, replace=False)] = np.array([2.0**50, -(2.0**50)], dtype)
    return x


def special_values(dtype):
    limits = ml_dtypes.finfo(dtype)
    magnitudes = [0, limits.smallest_subnormal, limits.smallest_normal, 1, limits.max, np.inf]
    return np.array([*magnitudes, *(-float(m) for m in magnitudes), np.nan], np.float64).astype(dtype)


def stored(x, order=None, steps=None):
    """A copy of x with its axes in memory in `order`, `steps` apart. NaN fills the gaps and the margins."""
    order = list(range(x.ndim) if order is None else order)
    steps = steps or [1] * x.ndim
    shape = [x.shape[axis] * abs(steps[axis]) for axis in order]
    memory = np.full(int(np.prod(shape)) + 6, np.nan).astype(x.dtype)
    view = memory[3:-3].reshape(shape).transpose(np.argsort(order).astype(int))
    view = view[..., *(slice(None, None, step) for step in steps)]
    view[...] = x
    return view


@st.composite
def arrays(draw, shape, dtype, fill=normal):
    """Random values in any layout. A few arrays hold a special value or repeat along an axis."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    x = fill(rng, shape, dtype)
    if x.size and rng.random() < 0.1:
        x.flat[rng.integers(x.size)] = rng.choice(special_values(dtype))
    steps = [draw(st.sampled_from([1, 1, 1, 2, -1, -3])) for _ in shape]
    x = stored(x, draw(st.permutations(range(len(shape)))), steps)
    if x.size > 1 and rng.random() < 0.1:
        return np.broadcast_to(x.take([0], rng.integers(x.ndim)), shape)
    return x


def optional(strategy):
    return st.none() | strategy


def sampled_indices(rng, shape, count):
    """The first and the last index, and some between."""
    corners = [(0,) * len(shape), tuple(size - 1 for size in shape)]
    return corners + [tuple(rng.integers(shape).tolist()) for _ in range(count)]


def wide(x):
    return None if x is None else x.astype(np.float64)


def roundoff(dtype):
    return float(ml_dtypes.finfo(dtype).eps) / 2


def assert_close(got, exact, roundoffs):
    """Within so many roundoffs of got's dtype, measured against the largest exact value."""
    assert got.shape == exact.shape
    assert np.abs(wide(got) - exact).max() <= roundoffs * roundoff(got.dtype) * np.abs(exact).max()
