"""The NumPy front end: NumPy 2's broadcasting, promotion and axis rules around the definitions in `_ops`."""

from collections.abc import Callable
from numbers import Real
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike, NDArray

from samebits._ops import primitives, reduce
from samebits._ops.arrays import DType, as_array
from samebits._support import labels
from samebits._support.errors import UnsupportedError
from samebits._support.labels import Operand

Axis: TypeAlias = int | tuple[int, ...] | None

_FLOATS = {"e": DType.float16, "f": DType.float32, "d": DType.float64}
_OVERLAP_EFFORT = 100_000  # candidate solutions that np.shares_memory may try


def _float_code(dtype: np.dtype[Any]) -> DType | None:
    return _FLOATS.get(dtype.char) or (
        DType.bfloat16 if dtype.kind == "V" and dtype.name == "bfloat16" else None
    )


def _array(x: ArrayLike) -> NDArray[Any]:
    array = as_array(x)
    if array.dtype.kind not in "biu" and _float_code(array.dtype) is None:
        if array.dtype.kind in "cf":
            raise UnsupportedError(
                f"{array.dtype} has no invariant kernels; use float64, float32 or a half type"
            )
        raise TypeError(f"expected numbers, not an array of dtype {array.dtype}")
    return array


def _float_result(x: NDArray[Any]) -> DType:
    """The dtype of NumPy's own exp(x): the smallest float that holds x."""
    return _float_code(x.dtype) or _FLOATS[np.promote_types(x.dtype, np.float16).char]


def _statistic_result(x: NDArray[Any]) -> DType:
    return _float_code(x.dtype) or DType.float64


def _axes(x: ArrayLike, array: NDArray[Any], axis: Axis) -> tuple[int, ...]:
    """Those along which the values of `x`, read as `array`, are combined."""
    if isinstance(axis, bool):  # probably meant for keepdims
        raise TypeError(f"axis must be an integer, a tuple of integers or None, not {axis}")
    axes = tuple(range(array.ndim)) if axis is None else normalize_axis_tuple(axis, array.ndim, "axis")
    labels.check_along(Operand(x, array.ndim), axes)
    return axes


def _checked_ddof(ddof: float) -> float:
    if not isinstance(ddof, Real):
        raise TypeError(f"ddof must be a number, not {ddof!r}")
    return ddof


def _scalar_if_0d(result: NDArray[Any]) -> Any:
    return result[()] if result.ndim == 0 else result


def matmul(a: ArrayLike, b: ArrayLike, accumulate: Literal["float64"] | None = None) -> Any:
    """Like `np.matmul`. With `accumulate="float64"` the chains run in float64 and are rounded once."""
    if accumulate is not None and accumulate not in ("float64", np.float64):
        raise ValueError(f"accumulate must be None or 'float64', not {accumulate!r}")
    if type(a) is np.ndarray and type(b) is np.ndarray and a.dtype is b.dtype and a.dtype.char in _FLOATS:
        # With one row, the checks below would take a twentieth of the time.
        return _scalar_if_0d(primitives.matmul(a, b, wide=accumulate is not None))
    left, right = _array(a), _array(b)
    labels.check_matmul(Operand(a, left.ndim), Operand(b, right.ndim))
    dtype = np.promote_types(left.dtype, right.dtype)
    code = _float_code(dtype)
    if code is None:
        return np.matmul(left, right)  # integers are exact in any order
    if left.dtype != right.dtype:
        left, right = (x if x.dtype == dtype else primitives.identity(x, dtype=code) for x in (left, right))
    return _scalar_if_0d(primitives.matmul(left, right, wide=accumulate is not None))


def _pair(a: ArrayLike, b: ArrayLike) -> tuple[list[Any], np.dtype[Any]]:
    """The operands of an elementwise function, and the dtype of its result."""
    operands: list[Any] = [x if type(x) in (int, float, bool) else _array(x) for x in (a, b)]
    arrays = [x for x in operands if isinstance(x, np.ndarray)]
    if len(arrays) == 2:
        labels.check_elementwise(Operand(a, arrays[0].ndim), Operand(b, arrays[1].ndim))
    # A number never widens a float. NumPy would ask ml_dtypes about bfloat16, whose answer has changed.
    lone_float = len(arrays) == 1 and _float_code(arrays[0].dtype) is not None
    dtype = np.result_type(*(arrays if lone_float else operands))
    # NumPy rounds a Python number to a half type first.
    if dtype.itemsize == 2 and _float_code(dtype) is not None:
        operands = [x if isinstance(x, np.ndarray) else np.asarray(x, dtype) for x in operands]
    return operands, dtype


def multiply(a: ArrayLike, b: ArrayLike, out: NDArray[Any] | None = None) -> Any:
    """Like `np.multiply`. `out` may be `a` or `b` itself, but may not overlap either in any other way."""
    operands, dtype = _pair(a, b)
    if out is not None:
        _check_out(out, dtype, operands)
    code = _float_code(dtype)
    if code is None:
        return np.multiply(operands[0], operands[1], out=out)
    if out is None:
        return _scalar_if_0d(primitives.multiply(operands[0], operands[1], dtype=code))
    if out.dtype.isnative and out.flags.aligned:
        return primitives.multiply(operands[0], operands[1], out, code)
    out[...] = primitives.multiply(
        operands[0], operands[1], np.empty(out.shape, out.dtype.newbyteorder("=")), code
    )
    return out


def _check_out(out: NDArray[Any], dtype: np.dtype[Any], operands: list[Any]) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    if not np.can_cast(dtype, _array(out).dtype, "same_kind"):
        raise TypeError(f"a {dtype} result cannot be stored in an out of dtype {out.dtype}")
    shape = np.broadcast_shapes(*(np.shape(x) for x in operands))
    if len(shape) > out.ndim or any(
        n not in (1, m) for n, m in zip(shape[::-1], out.shape[::-1], strict=False)
    ):
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if _overlaps_itself(out):
        raise ValueError("the elements of out overlap each other; pass an ordinary array")
    if any(isinstance(x, np.ndarray) and _overlaps_partly(out, x) for x in operands):
        raise ValueError("out overlaps an input without being that input; copy the input first")


def _overlaps_itself(x: NDArray[Any]) -> bool:
    span = x.itemsize
    for stride, size in sorted((abs(stride), size) for stride, size in zip(x.strides, x.shape, strict=True)):
        if size > 1 and stride < span:
            return x.size > 0
        span += stride * (size - 1)
    return False


def _overlaps_partly(out: NDArray[Any], x: NDArray[Any]) -> bool:
    if (out.ctypes.data, out.dtype, out.shape, out.strides) == (x.ctypes.data, x.dtype, x.shape, x.strides):
        return False
    try:
        return np.shares_memory(out, x, max_work=_OVERLAP_EFFORT)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def sum(x: ArrayLike, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """Like `np.sum`, accumulating floats in float64."""
    array = _array(x)
    axes = () if array.ndim == 0 and axis in (0, -1) else _axes(x, array, axis)  # as np.sum, but not np.mean
    if _float_code(array.dtype) is None:
        return np.sum(array, axes, keepdims=keepdims)
    return _scalar_if_0d(primitives.sum(array, axes, bool(keepdims)))


def mean(x: ArrayLike, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """Like `np.mean`. The mean of nothing is NaN."""
    array = _array(x)
    return _scalar_if_0d(reduce.mean(array, _axes(x, array, axis), bool(keepdims), _statistic_result(array)))


def var(x: ArrayLike, axis: Axis = None, ddof: float = 0, *, keepdims: bool = False) -> Any:
    """Like `np.var`, in two passes."""
    array = _array(x)
    return _scalar_if_0d(
        reduce.var(
            array, _axes(x, array, axis), bool(keepdims), _statistic_result(array), _checked_ddof(ddof)
        )
    )


def std(x: ArrayLike, axis: Axis = None, ddof: float = 0, *, keepdims: bool = False) -> Any:
    """Like `np.std`, in two passes."""
    array = _array(x)
    return _scalar_if_0d(
        reduce.std(
            array, _axes(x, array, axis), bool(keepdims), _statistic_result(array), _checked_ddof(ddof)
        )
    )


def norm(x: ArrayLike, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """The 2-norm of the values along the given axes."""
    array = _array(x)
    return _scalar_if_0d(reduce.norm(array, _axes(x, array, axis), bool(keepdims), _statistic_result(array)))


def cumsum(x: ArrayLike, axis: int | None = None) -> NDArray[Any]:
    """Like `np.cumsum`, accumulating floats in float64."""
    array = _array(x)
    if axis is None or array.ndim == 0:
        array = array.reshape(-1)
    along = normalize_axis_index(0 if axis is None else axis, array.ndim)
    labels.check_along(Operand(x, array.ndim), [along])
    return np.cumsum(array, along) if _float_code(array.dtype) is None else primitives.cumsum(array, along)


def softmax(x: ArrayLike, axis: int = -1) -> Any:
    """exp(x - max) over its sum, along one axis."""
    array = _array(x)
    along = normalize_axis_index(axis, max(array.ndim, 1))
    labels.check_along(Operand(x, array.ndim), [along])
    if _float_code(array.dtype) is None:
        array = primitives.identity(array, dtype=DType.float64)
    return _scalar_if_0d(primitives.softmax(array, along))


def _apply(kernel: Callable[..., NDArray[Any]], x: ArrayLike) -> Any:
    array = _array(x)
    return _scalar_if_0d(kernel(array, None, _float_result(array)))


def exp(x: ArrayLike) -> Any:
    """e to the power x."""
    return _apply(primitives.exp, x)


def log(x: ArrayLike) -> Any:
    """The natural logarithm."""
    return _apply(primitives.log, x)


def expm1(x: ArrayLike) -> Any:
    """exp(x) - 1, accurate near 0."""
    return _apply(primitives.expm1, x)


def log1p(x: ArrayLike) -> Any:
    """log(1 + x), accurate near 0."""
    return _apply(primitives.log1p, x)


def power(x: ArrayLike, y: ArrayLike) -> Any:
    """Like `np.power`. An exponent gives the same bits as a number and in an array."""
    operands, dtype = _pair(x, y)
    code = _float_code(dtype)
    if code is None:
        return np.power(operands[0], operands[1])
    return _scalar_if_0d(primitives.pow(operands[0], operands[1], dtype=code))


def tanh(x: ArrayLike) -> Any:
    """The hyperbolic tangent."""
    return _apply(primitives.tanh, x)


def sigmoid(x: ArrayLike) -> Any:
    """1 / (1 + exp(-x))."""
    return _apply(primitives.sigmoid, x)


def erf(x: ArrayLike) -> Any:
    """The error function."""
    return _apply(primitives.erf, x)


def sin(x: ArrayLike) -> Any:
    """The sine, of radians."""
    return _apply(primitives.sin, x)


def cos(x: ArrayLike) -> Any:
    """The cosine, of radians."""
    return _apply(primitives.cos, x)
