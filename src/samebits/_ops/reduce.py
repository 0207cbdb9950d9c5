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


def _root(squares: Array, dtype: DType) -> Array:
    return cast(_core.sqrt(squares, squares), dtype)
