"""Gathers, and scatters that take their updates in order."""

import math
import operator
from typing import Any

import numpy as np

from samebits._ops import movement, primitives, shapes
from samebits._ops.arrays import DType, along, cast, dtype_of, require_shape
from samebits._ops.graph import Value, require
from samebits._ops.table import Kind
from samebits.onnx._node import Node
from samebits.onnx._table import Family, in_numpy
from samebits.onnx._values import (
    axis_of,
    from_the_start,
    is_float,
    operand,
    positions,
    reshaped,
    single,
    sized,
    sliced,
)

family = Family("indexing")


@family.exact("Gather")
def gather(node: Node, x: Any, indices: Any, *, axis: int) -> Any:
    axis = axis_of(x, axis)
    sizes = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if (
        isinstance(x, Value)
        and x.elements is not None
        and isinstance(indices, np.ndarray)
        and indices.ndim <= 1
    ):
        picked = [x.elements[index] for index in shapes.fixed(indices)]
        return shapes.tensor_of(picked if indices.ndim else picked[0])
    if indices.ndim == 0:
        return sized(primitives.pick(x, axis, indices.tolist()), sizes)
    return sized(movement.take(x, from_the_start(indices, x.shape[axis]), axis), sizes)


@family.exact("GatherElements")
def gather_elements(node: Node, x: Any, indices: Any, *, axis: int) -> Any:
    axis = axis_of(x, axis)
    if indices.ndim != x.ndim:
        raise ValueError(f"the indices must be {x.ndim}-d as the data is, not {indices.ndim}-d")
    for other, (count, size) in enumerate(zip(indices.shape, x.shape, strict=True)):
        if other != axis and count is not size:
            require(
                count <= size, lambda *n: f"{n[0]} indices do not fit an axis of size {n[1]}", count, size
            )
            x = sliced(x, other, 0, count)
    return sized(primitives.gather(x, axis, from_the_start(indices, x.shape[axis])), indices.shape)


def _rows(places: list[Any], sizes: tuple[int, ...]) -> Any:
    """The row-major position of each tuple of indices."""
    rows = np.zeros((), np.int64)
    for indices, size in zip(places, sizes, strict=True):
        if indices.size and not -size <= indices.min() <= indices.max() < size:
            bad = indices.min() if indices.min() < -size else indices.max()
            raise IndexError(f"index {bad} is out of range for an axis of size {size}")
        rows = rows * size + np.where(indices < 0, indices.astype(np.int64) + size, indices)
    return rows


def _depth(x: Any, indices: Any, batch: int = 0) -> int:
    """How many axes of x the batch and a tuple along the last axis of `indices` take up."""
    if not 0 <= batch < indices.ndim or batch + operator.index(indices.shape[-1]) > x.ndim:
        raise ValueError(f"the {indices.ndim}-d indices do not fit {x.ndim}-d data with {batch} batch axes")
    return batch + indices.shape[-1]


def _as_rows(x: Any, indices: Any) -> tuple[Any, Any]:
    """x with its indexed axes merged, and the row that each tuple picks."""
    depth = _depth(x, indices)
    rows = np.broadcast_to(_rows([*np.moveaxis(indices, -1, 0)], x.shape[:depth]), indices.shape[:-1])
    return x.reshape(math.prod(x.shape[:depth]), *x.shape[depth:]), rows


@family.exact("GatherND")
def gather_tuples(node: Node, x: Any, indices: Any, *, batch_dims: int = 0) -> Any:
    depth, outer = _depth(x, indices, batch_dims), indices.shape[:-1]
    rows, indexed = primitives.broadcast_to(operand(0), outer), x.shape[batch_dims:depth]
    for i, size in enumerate(indexed):
        # Taking them from the axis's own positions checks their range.
        places = movement.take(positions(size), from_the_start(indices[..., i], size), 0)
        rows = primitives.integer_add(primitives.integer_multiply(rows, operand(size)), places)
    table = reshaped(x, [*x.shape[:batch_dims], math.prod(indexed), *x.shape[depth:]])
    return sized(movement.take(table, sized(rows, outer), batch_dims, batch_dims), (*outer, *x.shape[depth:]))


# For floats, which combine in float64, and for the rest.
_COMBINE: dict[str, tuple[Any, np.ufunc]] = {
    "add": (primitives.scatter_add, np.add),
    "mul": (primitives.scatter_multiply, np.multiply),
    "max": (primitives.scatter_maximum, np.maximum),
    "min": (primitives.scatter_minimum, np.minimum),
}
family.choices("ScatterElements ScatterND", reduction=("none", "mean", *_COMBINE))


def scattered(table: Any, rows: Any, updates: Any, reduction: str) -> Any:
    """A new table. Without a reduction, the last update to a row wins."""
    require_shape("the updates", updates, (*rows.shape, *table.shape[1:]))
    table, rows, updates = table.copy(), rows.reshape(-1), updates.reshape(rows.size, *table.shape[1:])
    if reduction == "none":
        targets, last = np.unique(rows[::-1], return_index=True)
        table[targets] = updates[::-1][last]
    elif reduction == "mean":
        counts = along(np.bincount(rows, minlength=len(table)) + 1, 0, table.ndim)
        if is_float(table):
            totals = scattered(cast(table, DType.float64), rows, updates, "add")
            return cast(primitives.divide(totals, counts), dtype_of(table))
        totals = table.astype(object)  # Python's integers cannot overflow
        np.add.at(totals, rows, updates.astype(object))
        return (totals // counts.astype(object)).astype(table.dtype)
    elif is_float(table):
        _COMBINE[reduction][0](table, 0, along(rows, 0, table.ndim), updates)
    else:
        _COMBINE[reduction][1].at(table, rows, updates)
    return table


@family.kernel("ScatterND")
@in_numpy
def scatter_tuples(node: Node, x: Any, indices: Any, updates: Any, *, reduction: str = "none") -> Any:
    return scattered(*_as_rows(x, indices), updates, reduction).reshape(x.shape)


@family.kernel("Scatter ScatterElements")
@in_numpy
def scatter(node: Node, x: Any, indices: Any, updates: Any, *, axis: int, reduction: str = "none") -> Any:
    if indices.ndim != x.ndim:
        raise ValueError(f"the indices must be {x.ndim}-d as the data is, not {indices.ndim}-d")
    places = list(np.indices(indices.shape, sparse=True))
    places[axis_of(x, axis)] = indices
    return scattered(x.reshape(-1), _rows(places, x.shape), updates, reduction).reshape(x.shape)


family.choices("TensorScatter", mode=("linear", "circular"))


@family.exact("TensorScatter")
@in_numpy
def write_to_cache(node: Node, cache: Any, update: Any, starts: Any = None, *, mode: str, axis: int) -> Any:
    if (axis := axis_of(cache, axis)) == 0:
        raise ValueError("the steps cannot be on axis 0, which has the rows")
    cache, update = cache.swapaxes(1, axis), update.swapaxes(1, axis)
    starts = np.zeros(len(cache), np.int64) if starts is None else starts
    require_shape("the write indices, one a row,", starts, cache.shape[:1])
    steps = starts[:, None] + np.arange(update.shape[1])
    if mode == "circular":
        steps %= max(cache.shape[1], 1)
    elif starts.min(initial=0) < 0:
        raise IndexError(f"a write index cannot be {starts.min()}")
    indices = np.stack(np.broadcast_arrays(np.arange(len(cache))[:, None], steps), -1)
    return scattered(*_as_rows(cache, indices), update, "none").reshape(cache.shape).swapaxes(1, axis)


@family.exact("OneHot")
def one_hot(node: Node, indices: Any, depth: Any, values: Any, *, axis: int) -> Any:
    count = single(cast(depth, DType.int64))
    require_shape("the values for off and on", values, [2])
    chosen = from_the_start(indices, count) if node.version >= 11 else cast(indices, DType.int64)
    chosen = movement.with_axis(chosen, axis)
    is_on = primitives.equal(chosen, along(positions(count), axis, chosen.ndim))
    return primitives.where(is_on, primitives.pick(values, 0, 1), primitives.pick(values, 0, 0))


@family.exact("Compress")
@in_numpy
def compress(node: Node, x: Any, condition: Any, *, axis: int | None = None) -> Any:
    return np.compress(condition, x, axis)


family.plain(Kind.EXACT, NonZero=in_numpy(lambda x: np.argwhere(cast(x, DType.boolean)).T))
