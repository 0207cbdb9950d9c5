"""Copies and views that take more than one primitive. They work on any dtype."""

import math
from collections.abc import Sequence

from numpy.lib.array_utils import normalize_axis_index

from samebits._ops import primitives
from samebits._ops.arrays import A, Array, require_shape
from samebits._ops.graph import Extent, require


def with_axis(x: A, axis: int) -> A:
    """With a new axis of size 1 at that place."""
    return x[(slice(None),) * normalize_axis_index(axis, x.ndim + 1) + (None, ...)]


def stack(parts: Sequence[A], axis: int) -> A:
    return primitives.concatenate([with_axis(part, axis) for part in parts], axis)


def split(x: A, axis: int, sizes: Sequence[Extent]) -> list[A]:
    """As views."""
    before = (slice(None),) * normalize_axis_index(axis, x.ndim)
    fits = sum(sizes) == x.shape[axis]
    for size in sizes:
        fits = fits & (size >= 0)
    require(
        fits,
        lambda whole, *parts: f"axis {axis} of size {whole} cannot be split into sizes {list(parts)}",
        x.shape[axis],
        *sizes,
    )
    parts: list[A] = []
    start: Extent = 0
    for size in sizes:
        parts.append(x[(*before, slice(start, start := start + size))])
    return parts


def tile(x: A, counts: Sequence[Extent]) -> A:
    pairs = list(zip(counts, x.shape, strict=True))
    spread = x.reshape([size for _, own in pairs for size in (1, own)])
    repeated = primitives.broadcast_to(spread, [size for pair in pairs for size in pair])
    return repeated.reshape([count * size for count, size in pairs])


def pad(x: A, amounts: Sequence[Sequence[Extent]], value: Array) -> A:
    """With a 0-d value, before and after along each axis."""
    for axis, ends in zip(range(x.ndim), amounts, strict=True):
        if any(type(size) is not int or size for size in ends):
            before, after = (
                primitives.broadcast_to(value, (*x.shape[:axis], size, *x.shape[axis + 1 :])) for size in ends
            )
            x = primitives.concatenate([before, x, after], axis)
    return x


def take(x: A, indices: Array, axis: int, batch: int = 0) -> A:
    """The indices replace the axis. Their first `batch` axes are those of x, each with its own indices."""
    axis = normalize_axis_index(axis, x.ndim)
    lead, picked, rest = x.shape[:axis], indices.shape[batch:], x.shape[axis + 1 :]
    require_shape("the indices", indices, (*lead[:batch], *picked))
    index = indices.reshape(*lead[:batch], *[1] * (axis - batch), math.prod(picked), *[1] * len(rest))
    return primitives.gather(x, axis, index).reshape((*lead, *picked, *rest))
