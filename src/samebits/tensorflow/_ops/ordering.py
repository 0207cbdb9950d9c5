"""Comparisons and selection. They are ours because TensorFlow's own treat subnormals as zero."""

import operator
from typing import Any

import numpy as np
import tensorflow as tf

from samebits._ops.arrays import Array
from samebits.tensorflow._graph import Node
from samebits.tensorflow._table import Family, Kernel, Kind

family = Family("ordering")


def _select(test: Array, a: Array, b: Array) -> Array:
    if a.shape != b.shape or test.shape not in ((), a.shape[:1], a.shape):
        raise ValueError(f"a condition of shape {test.shape} cannot pick from shapes {a.shape} and {b.shape}")
    return np.where(test.reshape(test.shape + (1,) * (a.ndim - test.ndim)), a, b)


family.plain(
    Kind.EXACT,
    Less=operator.lt,
    LessEqual=operator.le,
    Greater=operator.gt,
    GreaterEqual=operator.ge,
    LogicalAnd=operator.and_,
    LogicalOr=operator.or_,
    LogicalNot=operator.invert,
    IsNan=np.isnan,
    IsInf=np.isinf,
    IsFinite=np.isfinite,
    Select=_select,
    SelectV2=np.where,
    Where=lambda x: np.argwhere(x).astype(np.int64),
)


@family.exact("Equal NotEqual")
def equality(node: Node) -> Kernel:
    compare = operator.eq if node.type == "Equal" else operator.ne
    if node["incompatible_shape_error"]:
        return compare

    def run(a: Array, b: Array) -> Array:
        fits = all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False))
        return compare(a, b) if fits else np.bool_(node.type == "NotEqual")

    return run


def _sortable(x: Array) -> Array:
    """NumPy's bfloat16 does not put NaN last."""
    return x.astype(np.float32) if x.dtype.kind == "V" else x


@family.exact("ArgMax ArgMin")
def position(node: Node) -> Kernel:
    find: Any = np.argmax if node.type == "ArgMax" else np.argmin
    dtype = node.dtype
    return lambda x, axis: find(_sortable(x), int(axis)).astype(dtype)


@family.exact("TopKV2")
def top(node: Node) -> Kernel:
    """Of equal values, the one with the lower index comes first. NaN is the largest."""
    dtype = node.outputs[1].dtype.as_numpy_dtype

    def run(x: Array, k: Array) -> tuple[Array, Array]:
        if not 0 <= k <= x.shape[-1]:
            raise ValueError(f"k = {k} is out of range for shape {x.shape}")
        order = x.shape[-1] - 1 - np.argsort(_sortable(x)[..., ::-1], kind="stable")[..., ::-1][..., : int(k)]
        return np.take_along_axis(x, order, -1), order.astype(dtype)

    return run


def _in_top(scores: Array, targets: Array, k: Array) -> Array:
    """Ties count as inside. A row that is not finite, or whose target is out of range, does not."""
    if targets.shape != scores.shape[:-1]:
        raise ValueError(f"scores of shape {scores.shape} need one target a row, not shape {targets.shape}")
    chosen = targets[:, None] == np.arange(scores.shape[-1])
    own = np.where(chosen, scores, -np.inf).max(-1, keepdims=True, initial=-np.inf)
    return chosen.any(-1) & np.isfinite(scores).all(-1) & ((scores > own).sum(-1) < k)


family.plain(Kind.EXACT, InTopKV2=_in_top)


@family.exact("Bucketize")
def bucketize(node: Node) -> Kernel:
    bounds = np.array(node["boundaries"], np.float32)
    compared = (
        np.float64 if node.inputs[0].dtype == tf.float64 else np.float32
    )  # integers too, as in TensorFlow
    return lambda x: np.searchsorted(bounds, x.astype(compared), "right").astype(np.int32)


@family.exact("LowerBound UpperBound")
def search(node: Node) -> Kernel:
    side: Any = "left" if node.type == "LowerBound" else "right"

    def run(rows: Array, values: Array) -> Array:
        found = [np.searchsorted(row, wanted, side) for row, wanted in zip(rows, values, strict=True)]
        return np.array(found, node.dtype).reshape(values.shape)

    return run
