"""Sums, extremes and running totals."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from samebits._ops import primitives, reduce, shapes
from samebits._ops.arrays import DType, cast, dtype_of
from samebits._ops.table import Handler
from samebits.onnx._node import Node
from samebits.onnx._ops.arithmetic import absolute, converted, divide, multiply
from samebits.onnx._table import Family, in_numpy
from samebits.onnx._values import axes_of, is_float, listed, operand, sized

family = Family("reduce")

family.by_function_body("LogCumSumExp")


def _integer_mean(x: Any, axes: Sequence[int], keepdims: bool) -> Any:
    wide = DType.uint64 if dtype_of(x) is DType.uint64 else DType.int64
    total = primitives.integer_sum(cast(x, wide), axes, keepdims)
    return cast(divide(total, cast(operand(reduce.count(x, axes)), wide)), dtype_of(x))


def _extreme(fold: Handler) -> tuple[Handler, Handler]:
    """As in torch, a result of zero is +0."""
    return lambda *arguments: primitives.add(fold(*arguments), 0.0), fold


def _in_floats(function: Handler) -> tuple[Handler, Handler]:
    return function, lambda x, *rest: converted(function(cast(x, DType.float64), *rest), dtype_of(x))


# For floats, and for integers and booleans.
_REDUCTIONS: dict[str, tuple[Handler, Handler]] = {
    "ReduceSum": (primitives.sum, primitives.integer_sum),
    "ReduceMean": (reduce.mean, _integer_mean),
    "ReduceProd": (reduce.product, primitives.integer_product),
    "ReduceMax": _extreme(primitives.amax),
    "ReduceMin": _extreme(primitives.amin),
    "ReduceL1": (
        lambda x, *rest: reduce.norm_of_order(x, 1, *rest),
        lambda x, *rest: primitives.integer_sum(absolute(x), *rest),
    ),
    "ReduceSumSquare": (
        lambda x, axes, keepdims: primitives.sum(x, axes, keepdims, centre=0.0),
        lambda x, *rest: primitives.integer_sum(multiply(x, x), *rest),
    ),
    "ReduceL2": _in_floats(reduce.norm),
    "ReduceLogSum": _in_floats(lambda *arguments: primitives.log(primitives.sum(*arguments))),
    "ReduceLogSumExp": _in_floats(reduce.log_sum_exp),
}


@family.kernel(" ".join(_REDUCTIONS))
def reduction(node: Node, x: Any, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Any:
    if axes is None or not listed(axes):
        axes = [] if noop_with_empty_axes else list(range(x.ndim))
    axes = sorted({axis for given in listed(axes) for axis in axes_of([given], x.ndim)})
    result = _REDUCTIONS[node.type][not is_float(x)](x, axes, bool(keepdims))
    return sized(result, [1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes])


@in_numpy
def _integer_running_product(x: Any, axis: int) -> Any:
    return np.cumprod(x, axis, x.dtype)


@family.kernel("CumSum CumProd")
def running(node: Node, x: Any, axis: Any, *, exclusive: int, reverse: int) -> Any:
    is_product = node.type == "CumProd"
    product: Handler = primitives.cumprod if is_float(x) else _integer_running_product
    scan: Handler = product if is_product else reduce.running_sum
    return sized(
        reduce.running(scan, int(is_product), x, shapes.one(axis), bool(exclusive), bool(reverse)), x.shape
    )
