"""Which axis of a tensor holds the rows, and how a row-first draw is laid out to match."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from samebits._ops.arrays import A, move_axes

# The names of a tensor's leading axes. An axis has two names where a reshape has merged two.
Layout: TypeAlias = tuple[tuple[str, ...], ...]

ROW, POSITION = ("row",), ("position",)
SHARED: Layout = ()

_AXIS = r"\w+|\(\s*\w+\s+\w+\s*\)"


class Unclear(Exception):
    """A tensor does not fit its layout. The text continues "its shape is ..., and"."""


def parse(text: object) -> Layout:
    if text == "shared":
        return SHARED
    if isinstance(text, str) and not re.sub(_AXIS, "", text).strip():
        layout = tuple(tuple(re.findall(r"\w+", axis)) for axis in re.findall(_AXIS, text))
        one_row = sum(axis.count("row") for axis in layout) == 1
        if one_row and all(len(axis) == 1 or "row" in axis for axis in layout):
            return layout
    raise ValueError(
        f'{text!r} is not a layout. Name the leading axes with "row" once, as in "position row feature" or '
        '"(row head) position position", or write "shared" for noise that all rows share'
    )


def by_convention(ndim: int) -> Layout:
    """Rows first. Positions matter only where the user gave some."""
    return {0: SHARED, 3: (ROW, POSITION), 4: (ROW, ("head",), POSITION, POSITION)}.get(ndim, (ROW,))


def with_rows_as(layout: Layout, others: Sequence[Layout]) -> Layout:
    """`layout`, with its rows merged with another axis if they are in `others`."""
    merged = next((axis for other in others for axis in other if len(axis) > 1), ROW)
    return tuple(merged if axis == ROW else axis for axis in layout)


class Arrangement(NamedTuple):
    """A tensor seen with its merged axes apart, and then with the rows moved to the front."""

    shape: tuple[int, ...]
    apart: tuple[int, ...]
    row_axis: int
    coordinates: tuple[NDArray[np.uint64] | None, ...]

    @property
    def rows_first(self) -> tuple[int, ...]:
        sizes, axis = self.apart, self.row_axis
        return (*sizes[axis : axis + 1], *sizes[:axis], *sizes[axis + 1 :])

    def to_rows_first(self, x: NDArray[Any]) -> NDArray[Any]:
        x = np.broadcast_to(x, self.shape).reshape(self.apart)
        return np.moveaxis(x, self.row_axis, 0) if self.row_axis else x

    def from_rows_first(self, x: A) -> A:
        return (move_axes(x, [0], [self.row_axis]) if self.row_axis else x).reshape(self.shape)


def arrange(
    layout: Layout, shape: tuple[int, ...], rows: NDArray[np.uint64], positions: NDArray[np.uint64] | None
) -> Arrangement:
    if layout == SHARED:
        return Arrangement(shape, shape, 0, ())
    if len(shape) < len(layout):
        raise Unclear(f"it has fewer than {len(layout)} axes")
    names: list[str] = []
    apart: list[int] = []
    for axis, (group, size) in enumerate(zip(layout, shape, strict=False)):
        other = size // max(len(rows), 1)
        sizes = [len(rows) if name == "row" else size if len(group) == 1 else other for name in group]
        if math.prod(sizes) != size:
            raise Unclear(f"axis {axis} does not hold the {len(rows)} rows")
        names += group
        apart += sizes
    coordinates: list[NDArray[np.uint64] | None] = [rows]
    for name, size in zip(names, apart, strict=True):
        if (
            name == "position"
            and positions is not None
            and size == positions.shape[-1] == 1
            and positions.any()
        ):
            raise Unclear("an axis of 1 may be the one position or a broadcast; count the positions from 0")
        if name == "position" and positions is not None and size != 1:  # an axis of 1 is there to broadcast
            if size != positions.shape[-1]:
                raise Unclear(f"an axis of {size} stands where the {positions.shape[-1]} positions should")
            coordinates.append(positions)
        elif name != "row":
            coordinates.append(None)
    return Arrangement(shape, (*apart, *shape[len(layout) :]), names.index("row"), tuple(coordinates))
