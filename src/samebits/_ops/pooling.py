"""Pooling on [batch, channels, *space], with one list of windows a spatial axis.

An average is the contract's sum over its window, divided in float64, so a global pool has the bits of `mean`.
A maximum is the first largest value in row-major order, or the last NaN. Gradients add in float64.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from samebits import _core
from samebits._core import DType
from samebits._ops.arrays import Array, cast, permute, widen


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
        divisor = min(taps, size + after - first) if count_padding else length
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


def _result(x: Array, windows: Windows, dtype: DType, channels_last: bool) -> Array:
    images, channels, sizes = x.shape[0], x.shape[1], [len(axis) for axis in windows]
    if not channels_last:
        return _core.empty(x, (images, channels, *sizes), dtype)
    return permute(_core.empty(x, (images, *sizes, channels), dtype), (0, x.ndim - 1, *range(1, x.ndim - 1)))


def _sum(x: Array, windows: Windows, dtype: DType, channels_last: bool) -> Array:
    out = _result(x, windows, dtype if dtype is DType.float64 else DType.float32, channels_last)
    _core.pool_average(x, windows, out)
    return cast(out, dtype)


def average(x: Array, windows: Windows, channels_last: bool = False) -> Array:
    """`channels_last` picks the memory layout of the result, not its shape."""
    return _sum(widen(x), windows, _core.dtype_of(x), channels_last)


def average_gradient(
    grad: Array, windows: Windows, sizes: Sequence[int], channels_last: bool = False
) -> Array:
    """Each input sums grad / divisor over the windows that hold it, which are neighbours along each axis."""
    if list(grad.shape[2:]) != [len(axis) for axis in windows]:
        raise ValueError(f"a gradient of shape {tuple(grad.shape)} does not fit the result of this pool")
    own = [[Window(i, 1, 1, window.divisor) for i, window in enumerate(axis)] for axis in windows]
    shares = _sum(widen(grad), own, DType.float64, channels_last)
    holders = [_holders(tuple(axis), size) for axis, size in zip(windows, sizes, strict=True)]
    return _sum(shares, holders, _core.dtype_of(grad), channels_last)


@functools.lru_cache(maxsize=256)
def _holders(windows: Sequence[Window], size: int) -> Sequence[Window]:
    positions = np.arange(size)
    firsts = np.searchsorted([window.start + window.length for window in windows], positions, "right")
    ends = np.searchsorted([window.start for window in windows], positions, "right")
    bounds = zip(firsts.tolist(), ends.tolist(), strict=True)
    return tuple(Window(min(first, len(windows) - 1), end - first) for first, end in bounds)


def maximum(x: Array, windows: Windows, channels_last: bool = False, indices: Array = None) -> Array:
    wide = widen(x)
    out = _result(x, windows, _core.dtype_of(wide), channels_last)
    _core.pool_max(wide, windows, out, indices)
    return cast(out, _core.dtype_of(x))


def maximum_with_indices(x: Array, windows: Windows, channels_last: bool = False) -> tuple[Array, Array]:
    """An index is a row-major position within a channel."""
    indices = _result(x, windows, DType.int64, channels_last)
    return maximum(x, windows, channels_last, indices), indices


def maximum_gradient(grad: Array, indices: Array, sizes: Sequence[int]) -> Array:
    """Each input adds the gradients of the outputs that picked it, in row-major order."""
    if tuple(grad.shape) != tuple(indices.shape):
        raise ValueError(
            f"a gradient of shape {tuple(grad.shape)} does not fit indices {tuple(indices.shape)}"
        )
    flat = (*grad.shape[:2], math.prod(grad.shape[2:]))
    out = _core.empty(grad, (*flat[:2], math.prod(sizes)), _core.dtype_of(grad))
    out[...] = 0
    return _core.scatter_add(out, 2, indices.reshape(flat), grad.reshape(flat)).reshape(*flat[:2], *sizes)
