"""Gathers, and scatters that add their updates in order."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from samebits._ops import movement, primitives, shapes
from samebits._ops.table import Kind
from samebits.tensorflow._graph import Node
from samebits.tensorflow._table import Family, Kernel, OnHost

family = Family("indexing")


def _check(indices: Any, size: int) -> None:
    if indices.size and (indices.min() < 0 or indices.max() >= size):
        bad = indices.min() if indices.min() < 0 else indices.max()
        raise IndexError(f"index {bad} is not in [0, {size})")


def gather(x: Any, indices: Any, axis: int, batch: int) -> Any:
    return movement.take(x, indices, axis, batch + indices.ndim if batch < 0 else batch)


def _as_rows(x: Any, indices: Any) -> tuple[Any, Any]:
    """x with its indexed axes merged, and the row that each index tuple picks."""
    depth = indices.shape[-1]
    rows = np.zeros(indices.shape[:-1], np.int64)
    for axis in range(depth):
        _check(indices[..., axis], x.shape[axis])
        rows = rows * x.shape[axis] + indices[..., axis]
    return x.reshape(math.prod(x.shape[:depth]), *x.shape[depth:]), rows


def gather_nd(x: Any, indices: Any) -> Any:
    table, rows = _as_rows(x, indices)
    return np.asarray(np.take(table, rows, 0), x.dtype)


def _add_rows(table: Any, rows: Any, updates: Any) -> None:
    if table.dtype.kind in "iu":
        np.add.at(table, rows, updates)
    else:
        primitives.scatter_add(table, 0, rows.reshape(-1, *[1] * (table.ndim - 1)), updates)


def _set_rows(table: Any, rows: Any, updates: Any) -> None:
    """Of several updates to one row, the last wins."""
    targets, last = np.unique(rows[::-1], return_index=True)
    table[targets] = updates[::-1][last]


def _scatter(write: Callable[[Any, Any, Any], None]) -> Kernel:
    def run(x: Any, indices: Any, updates: Any) -> Any:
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
    return lambda x, indices, axis: gather(x, indices, shapes.one(axis), batch)


def _segment_sum(x: Any, ids: Any, count: Any) -> Any:
    kept = ids >= 0
    zeros = np.zeros((int(count), *x.shape[ids.ndim :]), x.dtype)
    return scatter_add(zeros, ids[kept][:, None], x[kept])


def _sorted_segment_sum(x: Any, ids: Any) -> Any:
    if (np.diff(ids, prepend=0) < 0).any():
        raise ValueError("segment ids must be sorted, and cannot be negative")
    return _segment_sum(x, ids, ids.max(initial=-1) + 1)


family.plain(
    Kind.EXACT,
    Gather=lambda x, indices: gather(x, indices, 0, 0),
    GatherNd=OnHost(gather_nd),
    TensorScatterUpdate=OnHost(SCATTERS["Update"]),
)
family.plain(
    Kind.KERNEL,
    TensorScatterAdd=OnHost(scatter_add),
    TensorScatterSub=OnHost(SCATTERS["Sub"]),
    ScatterNd=OnHost(lambda indices, x, shape: scatter_add(np.zeros(shape.tolist(), x.dtype), indices, x)),
    UnsortedSegmentSum=OnHost(_segment_sum),
    SegmentSum=OnHost(_sorted_segment_sum),
)


def _per_count(node: Node, x: Any, ids: Any) -> Any:
    """Each segment's row over its number of terms, or the root of that."""
    if "Sum" in node.type:
        return x
    counts = np.maximum(np.bincount(ids, minlength=len(x)), 1).astype(np.float64)
    counts = counts.reshape(-1, *[1] * (x.ndim - 1))
    return primitives.divide(x, counts if "Mean" in node.type else primitives.sqrt(counts))


@family.kernel("SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN")
def segments_of_rows(node: Node) -> OnHost:
    """As `tf.nn.embedding_lookup_sparse` combines embeddings."""

    def run(x: Any, indices: Any, ids: Any) -> Any:
        return _per_count(node, _sorted_segment_sum(gather(x, indices, 0, 0), ids), ids)

    return OnHost(run)


@family.kernel("SparseSegmentSumGrad SparseSegmentMeanGrad SparseSegmentSqrtNGrad")
def segments_of_rows_gradient(node: Node) -> OnHost:
    def run(grad: Any, indices: Any, ids: Any, rows: Any) -> Any:
        return _segment_sum(gather(_per_count(node, grad, ids), ids, 0, 0), indices, rows)

    return OnHost(run)


@family.kernel("Bincount DenseBincount")
def count(node: Node) -> OnHost:
    binary, dtype = node.get("binary_output"), node.dtype

    def run(values: Any, size: Any, weights: Any) -> Any:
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

    return OnHost(run)
