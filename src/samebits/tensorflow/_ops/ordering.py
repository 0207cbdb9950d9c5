"""Comparisons and selection. They are ours because TensorFlow's own treat subnormals as zero."""

import operator
from typing import Any

import numpy as np
import tensorflow as tf

from samebits._ops import arithmetic, primitives
from samebits._ops.arrays import A, Array, DType, cast, dtype_of, same_shape, scalar
from samebits._ops.graph import require
from samebits._ops.table import Kind
from samebits.tensorflow._graph import Node
from samebits.tensorflow._table import Family, Kernel, OnHost
from samebits.tensorflow._tensors import DTYPES

family = Family("ordering")


def _select(test: A, a: Array, b: Array) -> A:
    shapes = test.shape, a.shape, b.shape

    def misfit(*sizes: int) -> str:
        first, second = sizes[test.ndim : test.ndim + a.ndim], sizes[test.ndim + a.ndim :]
        return f"a condition of shape {sizes[: test.ndim]} cannot pick from shapes {first} and {second}"

    picks = same_shape(test.shape, a.shape[: test.ndim] if test.ndim < 2 else a.shape)
    require(picks & same_shape(a.shape, b.shape), misfit, *(size for shape in shapes for size in shape))
    return primitives.where(test[(..., *[None] * (a.ndim - test.ndim))], a, b)


def _against_infinity(compare: Kernel) -> Kernel:
    return lambda x: compare(arithmetic.absolute(x), scalar(np.inf, dtype_of(x)))


family.plain(
    Kind.EXACT,
    Less=primitives.less,
    LessEqual=primitives.less_equal,
    Greater=lambda a, b: primitives.less(b, a),
    GreaterEqual=lambda a, b: primitives.less_equal(b, a),
    LogicalAnd=primitives.integer_minimum,
    LogicalOr=primitives.integer_maximum,
    LogicalNot=lambda x: primitives.equal(x, scalar(0, DType.boolean)),
    IsNan=lambda x: primitives.not_equal(x, x),
    IsInf=_against_infinity(primitives.equal),
    IsFinite=_against_infinity(primitives.less),
    Select=_select,
    SelectV2=primitives.where,
    Where=OnHost(np.argwhere),
)


@family.exact("Equal NotEqual")
def equality(node: Node) -> Kernel | OnHost:
    is_equal, must_fit = node.type == "Equal", node["incompatible_shape_error"]
    if must_fit and node.inputs[0].dtype in DTYPES:
        return primitives.equal if is_equal else primitives.not_equal

    def run(a: Any, b: Any) -> Any:
        fits = all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False))
        return (
            (operator.eq if is_equal else operator.ne)(a, b) if fits or must_fit else np.bool_(not is_equal)
        )

    return OnHost(run)


@family.exact("ArgMax ArgMin")
def position(node: Node) -> Kernel:
    find = primitives.argmax if node.type == "ArgMax" else primitives.argmin
    return lambda x, axis: cast(find(x, axis.tolist()), DTYPES[node.outputs[0].dtype])


@family.exact("TopKV2")
def top(node: Node) -> Kernel:
    """Of equal values, the one with the lower index comes first. NaN is the largest."""

    def run(x: A, count: Any) -> tuple[A, A]:
        k, size = count.tolist(), x.shape[-1]
        require((k >= 0) & (k <= size), lambda k, n: f"k = {k} is out of range for rows of {n}", k, size)
        order = primitives.argsort(x, -1, descending=True)[..., :k]
        return primitives.gather(x, -1, order), cast(order, DTYPES[node.outputs[1].dtype])

    return run


def _in_top(scores: Any, targets: Any, k: Any) -> Any:
    """Ties count as inside. A row that is not finite, or whose target is out of range, does not."""
    if targets.shape != scores.shape[:-1]:
        raise ValueError(f"scores of shape {scores.shape} need one target a row, not shape {targets.shape}")
    chosen = targets[:, None] == np.arange(scores.shape[-1])
    own = np.where(chosen, scores, -np.inf).max(-1, keepdims=True, initial=-np.inf)
    return chosen.any(-1) & np.isfinite(scores).all(-1) & ((scores > own).sum(-1) < k)


family.plain(Kind.EXACT, InTopKV2=OnHost(_in_top))


@family.exact("Bucketize")
def bucketize(node: Node) -> OnHost:
    bounds = np.array(node["boundaries"], np.float32)
    # Integers are compared in float32 too, as in TensorFlow.
    compared = np.float64 if node.inputs[0].dtype == tf.float64 else np.float32
    return OnHost(lambda x: np.searchsorted(bounds, x.astype(compared), "right"))


@family.exact("LowerBound UpperBound")
def search(node: Node) -> OnHost:
    side: Any = "left" if node.type == "LowerBound" else "right"

    def run(rows: Any, values: Any) -> Any:
        found = [np.searchsorted(row, wanted, side) for row, wanted in zip(rows, values, strict=True)]
        return np.array(found, node.dtype).reshape(values.shape)

    return OnHost(run)
