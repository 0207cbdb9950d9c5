"""Comparisons, logic, selection and sorting."""

import functools
import math
from typing import Any

import numpy as np

from samebits._ops import movement, primitives
from samebits._ops.arrays import DType, cast, dtype_of, flip, require_shape, scalar
from samebits._ops.graph import require
from samebits._ops.table import Handler, Kind
from samebits.onnx._node import Node
from samebits.onnx._table import Family, in_numpy
from samebits.onnx._values import axis_of, elementwise, operand, single, sized, sliced, with_size

family = Family("ordering")

_ELEMENTWISE: dict[str, Handler] = {
    "Equal": primitives.equal,
    "Less": primitives.less,
    "LessOrEqual": primitives.less_equal,
    "Greater": lambda a, b: primitives.less(b, a),
    "GreaterOrEqual": lambda a, b: primitives.less_equal(b, a),
    "And": primitives.integer_minimum,
    "Or": primitives.integer_maximum,
    "Xor": primitives.not_equal,
    "Not": lambda x: primitives.equal(x, np.array(False)),
    "IsNaN": lambda x: primitives.not_equal(x, x),
    "Where": primitives.where,
}
family.plain(
    Kind.EXACT, **{name: functools.partial(elementwise, each) for name, each in _ELEMENTWISE.items()}
)


@family.exact("IsInf")
def is_infinite(node: Node, x: Any, *, detect_negative: int, detect_positive: int) -> Any:
    ends = -math.inf if detect_negative else math.nan, math.inf if detect_positive else math.nan
    low, high = (primitives.equal(x, scalar(end, dtype_of(x))) for end in ends)
    return sized(primitives.integer_maximum(low, high), x.shape)


@family.exact("ArgMax ArgMin")
def position(node: Node, x: Any, *, axis: int, keepdims: int, select_last_index: int = 0) -> Any:
    axis, find = axis_of(x, axis), primitives.argmax if node.type == "ArgMax" else primitives.argmin
    if select_last_index:
        found = primitives.integer_subtract(operand(x.shape[axis] - 1), find(flip(x, [axis]), axis))
    else:
        found = find(x, axis)
    found = sized(found, x.shape[:axis] + x.shape[axis + 1 :])
    return movement.with_axis(found, axis) if keepdims else found


@family.exact("TopK")
def top(node: Node, x: Any, k: Any, *, axis: int, largest: int = 1, sorted: int = 1) -> Any:
    """Always sorted. Of equal values, the one with the lower index comes first."""
    axis, k = axis_of(x, axis), single(k)
    size = x.shape[axis]
    require((k >= 0) & (k <= size), lambda k, n: f"k = {k} is out of range for an axis of size {n}", k, size)
    order = sliced(primitives.argsort(x, axis, descending=bool(largest)), axis, 0, k)
    return [sized(y, with_size(x.shape, axis, k)) for y in (primitives.gather(x, axis, order), order)]


@family.exact("Unique")
@in_numpy
def unique(node: Node, x: Any, *, sorted: int, axis: int | None = None) -> Any:
    """Equal values, such as 0 and -0, are represented by the first."""
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis_of(x, axis))
    keys = cast(x, DType.float32) if dtype_of(x) is DType.bfloat16 else x
    _, firsts, groups, counts = np.unique(keys, True, True, True, axis if x.ndim > 1 else None)
    order = np.arange(len(firsts)) if sorted else np.argsort(firsts)
    return [x.take(firsts[order], axis), firsts[order], np.argsort(order)[groups.reshape(-1)], counts[order]]


def _overlaps(low: Any, high: Any, box: int, others: Any) -> Any:
    """Intersection over union, which is 0 or NaN for boxes that do not meet."""
    sides = np.maximum(np.minimum(high[box], high[others]) - np.maximum(low[box], low[others]), 0)
    own, theirs = high[box] - low[box], high[others] - low[others]
    shared = sides[:, 0] * sides[:, 1]
    return shared / (own[0] * own[1] + theirs[:, 0] * theirs[:, 1] - shared)


@family.kernel("NonMaxSuppression")
@in_numpy
def suppress(
    node: Node,
    boxes: Any,
    scores: Any,
    most: Any = None,
    edge: Any = None,
    least: Any = None,
    *,
    center_point_box: int,
) -> Any:
    """Of equal scores, the box with the lower index comes first."""
    if scores.ndim != 3:
        raise ValueError(f"the scores must be [images, classes, boxes], not {scores.ndim}-d")
    require_shape("the boxes", boxes, (len(scores), scores.shape[2], 4))
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    most, edge = (0 if x is None else single(x) for x in (most, edge))
    chosen = []
    for image, kind in np.ndindex(scores.shape[:2]):
        left = primitives.argsort(scores[image, kind], 0, descending=True)
        left = left if least is None else left[scores[image, kind, left] > single(least)]
        for _ in range(min(most, len(left))):
            if len(left):
                chosen.append((image, kind, left[0]))
                left = left[1:][~(_overlaps(low[image], high[image], left[0], left[1:]) > edge)]
    return np.array(chosen, np.int64).reshape(-1, 3)
