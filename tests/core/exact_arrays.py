"""Arrays of every dtype in every layout, for the primitives that involve no rounding."""

import numpy as np
from bits import BFLOAT16
from core.support import DTYPES as FLOATS
from core.support import special_values
from hypothesis import strategies as st

INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
DISCRETE = [*INTEGERS, np.dtype(bool)]
EVERY_DTYPE = [*FLOATS, *DISCRETE]

# Around the drivers' short axes, and their runs of 1,024 elements.
_SIZES = [1, 2, 3, 5, 0, 6, 7, 25, 67, 1023, 1025, 2051]


def is_float(dtype):
    return dtype.kind == "f" or dtype == BFLOAT16


def values(rng, shape, dtype):
    """With ties, extremes and both zeros. Half of the floating arrays may hold NaN."""
    if dtype.kind == "b":  # any byte but 0 is True
        return np.asarray(rng.choice(np.array([0, 0, 0, 1, 2, 128, 255], np.uint8), shape)).view(bool)
    if is_float(dtype):
        spread = rng.standard_normal(20) * 2.0 ** rng.integers(-3, rng.choice([4, 70]), 20)
        special = special_values(dtype)[: rng.choice([-1, None])]
        pool = np.concatenate([spread.astype(dtype), special]) if rng.random() < 0.8 else special[[0, 6]]
    else:
        limits = np.iinfo(dtype)
        wild = rng.integers(limits.min, limits.max, 20, dtype) >> rng.integers(0, limits.bits, 20, dtype)
        pool = np.concatenate([wild, np.array([limits.min, limits.max, 0, 1], dtype), ~np.zeros(1, dtype)])
    return np.asarray(pool[rng.integers(len(pool), size=shape)])


def as_bits(x):
    return np.asarray(x).view(f"u{x.dtype.itemsize}")


def plain(x):
    """For NumPy's arithmetic, which knows neither odd booleans nor the order of bfloat16."""
    return as_bits(x) != 0 if x.dtype.kind == "b" else x.astype(np.float64) if is_float(x.dtype) else x


def laid_out(rng, x):
    """The same bits, with the axes in memory in any order, stepped and reversed. Other bits fill the gaps."""
    order, steps = rng.permutation(x.ndim), rng.choice([1, 1, 1, 2, -1, -2], x.ndim)
    memory = np.full([x.shape[axis] * abs(steps[axis]) for axis in order], 0x55, as_bits(x).dtype)
    view = memory.transpose(np.argsort(order))[..., *(slice(None, None, step) for step in steps)]
    view[...] = as_bits(x)
    return view.view(x.dtype)


@st.composite
def shapes(draw, least_rank=0, budget=30_000):
    shape = []
    for _ in range(draw(st.integers(least_rank, 4))):
        shape.append(draw(st.sampled_from([size for size in _SIZES if size <= budget])))
        budget //= max(shape[-1], 1)
    return tuple(draw(st.permutations(shape)))


@st.composite
def arrays(draw, shape, dtype, fill=values):
    """Read-only. A few repeat along an axis."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    stored = [min(size, 1) if rng.random() < 0.05 else size for size in shape]
    return np.broadcast_to(laid_out(rng, fill(rng, stored, dtype)), shape)


@st.composite
def any_arrays(draw, dtypes=EVERY_DTYPE, least_rank=0):
    return draw(arrays(draw(shapes(least_rank)), draw(st.sampled_from(dtypes))))


@st.composite
def operands(draw, *dtypes):
    """Arrays that broadcast together."""
    shape = draw(shapes())

    def narrowed():
        sizes = [draw(st.sampled_from([size, size, size, 1])) for size in shape]
        return sizes[draw(st.sampled_from([0, 0, 0, 1, 4])) :]

    return [draw(arrays(narrowed(), dtype)) for dtype in dtypes]


def axes_of(x):
    return st.integers(-x.ndim, x.ndim - 1)


def assert_identical(got, expected):
    """Down to a NaN's payload, and the byte of a boolean."""
    expected = np.asarray(expected)
    assert (type(got), got.dtype, got.shape) == (np.ndarray, expected.dtype, expected.shape)
    assert np.array_equal(as_bits(got), as_bits(expected)), f"{got!r} is not {expected!r}"
