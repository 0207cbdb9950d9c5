"""Gathers, and scatters that add their updates in order."""

import math
from collections.abc import Callable

import numpy as np

from samebits import _core
from samebits._ops.arrays import Array
from samebits.tensorflow._graph import Node
from samebits.tensorflow._table import Family, Kernel, Kind

family = Family("indexing")


def _check(indices: Array, size: int) -> None:
    if indices.size and (indices.min() < 0 or indices.max() >= size):
        bad = indices.min() if indices.min() < 0 else indices.max()
        raise IndexError(f"index {bad} is not in [0, {size})")


def gather(x: Array, indices: Array, axis: int, batch: int) -> Array:
    _check(indices, x.shape[axis])
    if batch == 0:
        return np.asarray(np.take(x, indices, axis), x.dtype)
    axis, batch = axis % x.ndim, batch + indices.ndim if batch < 0 else batch
    if x.shape[:batch] != indices.shape[:batch]:
        raise ValueError(f"shapes {x.shape} and {indices.shape} differ in their first {batch} axes")
    rows, picks = math.prod(x.shape[:batch]), math.prod(indices.shape[batch:])
    blocks = x.reshape(rows, math.prod(x.shape[batch:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))
    taken = np.take_along_axis(blocks, indices.reshape(rows, 1, picks, 1), 2)
    return taken.reshape(x.shape[:axis] + indices.shape[batch:] + x.shape[axis + 1 :])


def _as_rows(x: Array, indices: Array) -> tuple[Array, Array]:
    """x with its indexed axes merged, and the row that each index tuple picks."""
    depth = indices.shape[-1]
    rows = np.zeros(indices.shape[:-1], np.int64)
    for axis in range(depth):
        _check(indices[..., axis], x.shape[axis])
        rows = rows * x.shape[axis] + indices[..., axis]
    return x.reshape(math.prod(x.shape[:depth]), *x.shape[depth:]), rows


def gather_nd(x: Array, indices: Array) -> Array:
    table, rows = _as_rows(x, indices)
    return np.asarray(np.take(table, rows, 0), x.dtype)


def _add_rows(table: Array, rows: Array, updates: Array) -> None:
    if table.dtype.kind in "iu":
        np.add.at(table, rows, updates)
    else:
        _core.scatter_add(table, 0, rows.reshape(-1, *[1] * (table.ndim - 1)), updates)


def _set_rows(table: Array, rows: Array, updates: Array) -> None:
    """Of several updates to one row, the last wins."""
    targets, last = np.unique(rows[::-1], return_index=True)
    table[targets] = updates[::-1][last]


def _scatter(write: Callable[[Array, Array, Array], None]) -> Kernel:
    def run(x: Array, indices: Array, updates: Array) -> Array:
        table, rows = _as_rows(np.array(x, order="C"), indices)
        if updates.shape != rows.shape + table.shape[1:]:
            raise ValueError(f"updates must have shape {rows.shape + table.shape[1:]}, not {updates.shape}")
        write(table, rows.reshape(-1), updates.reshape(rows.size, *table.shape[1:]))
        return table.reshape(x.shape)

    return run


scatter_add = _scatter(_add_rows)
SCATTERS: dict[str, Kernel] = {
    "Add": scatter_add,
    "Sub": lambda x, indices, updates: scatter_add(x, indices, -updates),
    "Update": _scatter(_set_rows),
}


@family.exact("GatherV2")
def gather_along(node: Node) -> Kernel:
    batch = node["batch_dims"]
    return lambda x, indices, axis: gather(x, indices, int(axis), batch)


def _segment_sum(x: Array, ids: Array, count: Array) -> Array:
    kept = ids >= 0
    zeros = np.zeros((int(count), *x.shape[ids.ndim :]), x.dtype)
    return scatter_add(zeros, ids[kept][:, None], x[kept])


def _sorted_segment_sum(x: Array, ids: Array) -> Array:
    if (np.diff(ids, prepend=0) < 0).any():
        raise ValueError("segment ids must be sorted, and cannot be negative")
    return _segment_sum(x, ids, ids.max(initial=-1) + 1)


family.plain(
    Kind.EXACT,
    Gather=lambda x, indices: gather(x, indices, 0, 0),
    GatherNd=gather_nd,
    TensorScatterUpdate=SCATTERS["Update"],
)
family.plain(
    Kind.KERNEL,
    TensorScatterAdd=scatter_add,
    TensorScatterSub=SCATTERS["Sub"],
    ScatterNd=lambda indices, x, shape: scatter_add(np.zeros(shape.tolist(), x.dtype), indices, x),
    UnsortedSegmentSum=_segment_sum,
    SegmentSum=_sorted_segment_sum,
)


@family.kernel("SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN")
def segments_of_rows(node: Node) -> Kernel:
    """As `tf.nn.embedding_lookup_sparse` combines embeddings."""

    def run(x: Array, indices: Array, ids: Array) -> Array:
        sums = _sorted_segment_sum(gather(x, indices, 0, 0), ids)
        if node.type.endswith("Sum"):
            return sums
        counts = np.maximum(np.bincount(ids), 1).astype(np.float64).reshape(-1, *[1] * (x.ndim - 1))
        return _core.divide(sums, counts if node.type.endswith("Mean") else _core.sqrt(counts))

    return run


@family.kernel("Bincount DenseBincount")
def count(node: Node) -> Kernel:
    binary, dtype = node.get("binary_output"), node.dtype

    def run(values: Array, size: Array, weights: Array) -> Array:
        by_row = node.type == "DenseBincount" and values.ndim == 2
        rows = values if by_row else values.reshape(1, -1)
        if (rows < 0).any():
            raise ValueError(f"values to count cannot be negative, as {rows.min()} is")
        kept = rows < size
        terms = weights.reshape(rows.shape) if weights.size and not binary else np.ones(rows.shape, dtype)
        places = np.stack([np.nonzero(kept)[0], rows[kept]], -1)
        counts = SCATTERS["Update" if binary else "Add"](
            np.zeros((len(rows), size), dtype), places, terms[kept]
        )
        return counts if by_row else counts[0]

    return run
