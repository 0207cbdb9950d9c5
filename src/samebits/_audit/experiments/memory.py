"""How an array lies in memory. Stock kernels choose their loops, and so their rounding, by that."""

from typing import NamedTuple

import numpy as np

from samebits._audit.experiments.bits import Array


class Layout(NamedTuple):
    order: tuple[int, ...]  # the axes, from the slowest to the fastest
    has_gaps: bool = False  # between neighbours on the fastest axis

    @property
    def is_row_major(self) -> bool:
        return self == row_major(len(self.order))

    def other(self) -> "Layout":
        """Column-major for row-major, and else row-major."""
        return Layout(self.order[::-1]) if self.is_row_major else row_major(len(self.order))

    def copy_of(self, array: Array) -> Array:
        permuted = array.transpose(self.order)
        stored = np.repeat(permuted, 2, axis=-1)[..., ::2] if self.has_gaps else permuted.copy()
        return stored.transpose(np.argsort(self.order))


def row_major(dimensions: int) -> Layout:
    return Layout(tuple(range(dimensions)))


def layout_of(array: Array) -> Layout:
    if array.flags.c_contiguous or 0 in array.strides:
        return row_major(array.ndim)
    order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    fastest = next(axis for axis in reversed(order) if array.shape[axis] > 1)
    return Layout(tuple(order), array.strides[fastest] != array.itemsize)
