"""Statistics. Each is worked out in float64 and rounded once, to `dtype`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from samebits._ops import arithmetic, movement, primitives
from samebits._ops.arrays import FLOATS, A, Array, DType, cast, dtype_of, flip, full, scalar, spent, widen
from samebits._ops.formula import formula, where

_power_of_size = formula(lambda x, order: x.abs().pow(order))
_zero_if_infinite = formula(lambda x: where(x.abs().equal(math.inf), 0, x))


def count(x: Array, axes: Sequence[int]) -> Any:
    shape, total = x.shape, 1
    for axis in axes:
        total *= shape[axis]
    return total


def mean(x: A, axes: Sequence[int], keepdims: bool = False, dtype: DType | None = None) -> A:
    return primitives.sum(x, axes, keepdims, dtype, divisor=count(x, axes))


def var(x: A, axes: Sequence[int], keepdims: bool = False, dtype: DType | None = None, ddof: float = 0) -> A:
    centre = mean(x, axes, keepdims=True, dtype=DType.float64)
    divisor = max(count(x, axes) - float(ddof), 0.0) if ddof else count(x, axes)
    return primitives.sum(x, axes, keepdims, dtype, divisor=divisor, centre=centre)


def std(x: A, axes: Sequence[int], keepdims: bool = False, dtype: DType | None = None, ddof: float = 0) -> A:
    return _root(var(x, axes, keepdims, DType.float64, ddof), dtype or dtype_of(x))


def norm(x: A, axes: Sequence[int], keepdims: bool = False, dtype: DType | None = None) -> A:
    return _root(primitives.sum(x, axes, keepdims, DType.float64, centre=0.0), dtype or dtype_of(x))


def norm_of_order(x: A, order: float, axes: Sequence[int], keepdims: bool = False) -> A:
    """For a finite order other than 2. Order 0 counts the values that are not 0."""
    if order in (0, 1):
        terms = arithmetic.absolute(x) if order else cast(x, DType.boolean)
        return primitives.sum(terms, axes, keepdims, dtype_of(x))
    total = primitives.sum(_power_of_size(x, order, dtype=DType.float64), axes, keepdims)
    return cast(primitives.pow(total, 1 / order), dtype_of(x))


def product(x: A, axes: Sequence[int], keepdims: bool = False) -> A:
    """The last value of `cumprod`, an axis at a time, last first."""
    result = x
    for axis in sorted(axes, reverse=True):
        if result.shape[axis] == 0:
            result = full(x, (*result.shape[:axis], 1, *result.shape[axis + 1 :]), 1, DType.float64)
        result = primitives.cumprod(result, axis, DType.float64)[(slice(None),) * axis + (slice(-1, None),)]
    shape = [size for axis, size in enumerate(result.shape) if keepdims or axis not in axes]
    return primitives.identity(result.reshape(shape), out=primitives.empty(x, shape, dtype_of(x)))


def log_sum_exp(x: A, axes: Sequence[int], keepdims: bool = False) -> A:
    """Unlike the others, each step is in the compute type."""
    peak = _zero_if_infinite(primitives.amax(widen(x), axes, keepdims=True))
    sums = primitives.sum(primitives.exp(primitives.subtract(widen(x), peak)), axes, keepdims)
    return cast(primitives.add(primitives.log(sums), primitives.reshape(peak, sums.shape)), dtype_of(x))


def running_sum(x: A, axis: int) -> A:
    """Of any dtype, which it keeps."""
    dtype = dtype_of(x)
    return primitives.cumsum(x, axis) if dtype in FLOATS else cast(primitives.integer_cumsum(x, axis), dtype)


def running(scan: Callable[[A, int], A], first: int, x: A, axis: int, exclusive: bool, reverse: bool) -> A:
    """`scan`, from either end. An exclusive one starts with `first`, and lags one value behind."""
    axis = normalize_axis_index(axis, x.ndim)
    result = scan(flip(x, [axis] * reverse), axis)
    if exclusive:
        amounts = [(int(i == axis), 0) for i in range(x.ndim)]
        result = primitives.slice_axis(
            movement.pad(result, amounts, scalar(first, dtype_of(x))), axis, 0, -1, 1
        )
    return flip(result, [axis] * reverse)


def _root(squares: A, dtype: DType) -> A:
    return cast(primitives.sqrt(squares, out=spent(squares)), dtype)
