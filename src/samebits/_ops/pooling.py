"""Pooling on [batch, channels, *space], with one list of windows a spatial axis.

An average is the contract's sum over its window, divided in float64, so a global pool has the bits of `mean`.
A maximum is the first largest value in row-major order, or the last NaN. Gradients add in float64.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from samebits._ops import primitives
from samebits._ops.arrays import A, Array, DType, cast, dtype_of, empty_in_order, full, require_shape, widen
from samebits._ops.graph import prefers_channels_last


class Window(NamedTuple):
    """What one output reads along one axis, without the padding."""

    start: int
    length: int
    step: int = 1
    divisor: int = 1  # this axis's factor of what an average divides by


Windows: TypeAlias = Sequence[Sequence[Window]]


@functools.lru_cache(maxsize=256)
def sliding(
    size: int,
    taps: int,
    stride: int,
    dilation: int = 1,
    before: int = 0,
    after: int = 0,
    ceil: bool = False,
    count_padding: bool = False,
) -> Sequence[Window]:
    """With `ceil`, a last window that starts inside the input may overhang the padding."""
    if min(taps, stride, dilation) < 1 or min(before, after) < 0:
        raise ValueError(
            f"a pool's size, stride and dilation must be positive and its padding not negative, but they are "
            f"{taps}, {stride}, {dilation} and {min(before, after)}"
        )
    count = (size + before + after - dilation * (taps - 1) - 1 + (stride - 1) * ceil) // stride + 1
    if ceil and (count - 1) * stride >= size + before:
        count -= 1
    if count < 1 or size < 1:
        raise ValueError(f"a pool of size {taps} and dilation {dilation} does not fit an axis of size {size}")
    windows = []
    for first in range(-before, count * stride - before, stride):
        start = first if first >= 0 else first % dilation
        length = len(range(start, min(first + taps * dilation, size), dilation))
        divisor = min(taps, len(range(first, size + after, dilation))) if count_padding else length
        windows.append(Window(min(start, size - 1), length, dilation, divisor))
    return tuple(windows)


@functools.lru_cache(maxsize=256)
def adaptive(size: int, count: int) -> Sequence[Window]:
    """`count` windows that cover the axis evenly."""
    if count < 0 or size < 1:
        raise ValueError(f"an axis of size {size} cannot be pooled to size {count}")
    bounds = ((i * size // count, -(-(i + 1) * size // count)) for i in range(count))
    return tuple(Window(start, stop - start, 1, stop - start) for start, stop in bounds)


def with_divisor(windows: Windows, divisor: int) -> Windows:
    """The same windows, each dividing its sum by `divisor`."""
    return [[w._replace(divisor=1 if i else divisor) for w in axis] for i, axis in enumerate(windows)]


def _result(x: A, windows: Windows, dtype: DType, channels_last: bool) -> A:
    shape = (*x.shape[:2], *map(len, windows))
    if not channels_last and not prefers_channels_last():
        return primitives.empty(x, shape, dtype)
    return empty_in_order(x, shape, (0, *range(2, len(shape)), 1), dtype)


def _sum(x: A, windows: Windows, dtype: DType, channels_last: bool) -> A:
    out = _result(x, windows, dtype if dtype is DType.float64 else DType.float32, channels_last)
    return cast(primitives.pool_average(x, windows, out), dtype)


def average(x: A, windows: Windows, channels_last: bool = False) -> A:
    """`channels_last` picks the memory layout of the result, not its shape."""
    return _sum(widen(x), windows, dtype_of(x), channels_last)


def average_gradient(grad: A, windows: Windows, sizes: Sequence[int], channels_last: bool = False) -> A:
    """Each input sums grad / divisor over the windows that hold it, which are neighbours along each axis."""
    require_shape("the gradient of an average", grad, (*grad.shape[:2], *map(len, windows)))
    own = [[Window(i, 1, 1, window.divisor) for i, window in enumerate(axis)] for axis in windows]
    shares = _sum(widen(grad), own, DType.float64, channels_last)
    holders = [_holders(tuple(axis), size) for axis, size in zip(windows, sizes, strict=True)]
    return _sum(shares, holders, dtype_of(grad), channels_last)


@functools.lru_cache(maxsize=256)
def _holders(windows: Sequence[Window], size: int) -> Sequence[Window]:
    positions = np.arange(size)
    firsts = np.searchsorted([window.start + window.length for window in windows], positions, "right")
    ends = np.searchsorted([window.start for window in windows], positions, "right")
    bounds = zip(firsts.tolist(), ends.tolist(), strict=True)
    return tuple(Window(min(first, len(windows) - 1), end - first) for first, end in bounds)


def maximum(x: A, windows: Windows, channels_last: bool = False) -> A:
    wide = widen(x)
    out = _result(x, windows, dtype_of(wide), channels_last)
    return cast(primitives.pool_max(wide, windows, out), dtype_of(x))


def maximum_with_indices(x: A, windows: Windows, channels_last: bool = False) -> tuple[A, A]:
    """An index is a row-major position within a channel."""
    wide = widen(x)
    out, indices = (_result(x, windows, dtype, channels_last) for dtype in (dtype_of(wide), DType.int64))
    out, indices = primitives.pool_max(wide, windows, out, indices)
    return cast(out, dtype_of(x)), indices


def maximum_gradient(grad: A, indices: Array, sizes: Sequence[int]) -> A:
    """Each input adds the gradients of the outputs that picked it, in row-major order."""
    require_shape("the gradient of a maximum", grad, indices.shape)
    flat = (*grad.shape[:2], math.prod(grad.shape[2:]))
    out = full(grad, (*flat[:2], math.prod(sizes)), 0)
    return primitives.scatter_add(out, 2, indices.reshape(flat), grad.reshape(flat)).reshape(
        *flat[:2], *sizes
    )
