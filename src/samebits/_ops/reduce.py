"""Statistics. Each is worked out in float64 and rounded once, to `dtype`."""

import math
from collections.abc import Sequence

from samebits import _core
from samebits._core import DType
from samebits._ops.arrays import Array, cast


def count(x: Array, axes: Sequence[int]) -> int:
    shape = x.shape
    return math.prod(shape[axis] for axis in axes)


def mean(x: Array, axes: Sequence[int], keepdims: bool = False, dtype: DType | None = None) -> Array:
    return _core.sum(x, axes, keepdims, dtype, count(x, axes))


def var(
    x: Array, axes: Sequence[int], keepdims: bool = False, dtype: DType | None = None, ddof: float = 0
) -> Array:
    centre = mean(x, axes, True, DType.float64)
    return _core.sum(x, axes, keepdims, dtype, max(count(x, axes) - float(ddof), 0.0), centre)


def std(
    x: Array, axes: Sequence[int], keepdims: bool = False, dtype: DType | None = None, ddof: float = 0
) -> Array:
    return _root(var(x, axes, keepdims, DType.float64, ddof), dtype or _core.dtype_of(x))


def norm(x: Array, axes: Sequence[int], keepdims: bool = False, dtype: DType | None = None) -> Array:
    return _root(_core.sum(x, axes, keepdims, DType.float64, 1.0, 0.0), dtype or _core.dtype_of(x))


def product(x: Array, axes: Sequence[int], keepdims: bool = False) -> Array:
    """The last value of `cumprod`, an axis at a time, last first."""
    result = x
    for axis in sorted(axes, reverse=True):
        if result.shape[axis] == 0:
            result = _core.empty(x, (*result.shape[:axis], 1, *result.shape[axis + 1 :]), DType.float64)
            result[...] = 1
        result = _core.cumprod(result, axis, DType.float64)[(slice(None),) * axis + (slice(-1, None),)]
    shape = [size for axis, size in enumerate(result.shape) if keepdims or axis not in axes]
    return _core.identity(result.reshape(shape), _core.empty(x, shape, _core.dtype_of(x)))


def _root(squares: Array, dtype: DType) -> Array:
    return cast(_core.sqrt(squares, squares), dtype)
