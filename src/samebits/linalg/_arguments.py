"""NumPy's rules for the dtypes and shapes of matrices. All is computed in float64, and rounded at the end."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import ArrayLike, NDArray

from samebits._ops.arrays import DType, as_array, cast
from samebits._support import labels
from samebits._support.errors import UnsupportedError
from samebits._support.labels import Operand


def numbers(x: ArrayLike) -> NDArray[Any]:
    array = as_array(x)
    if array.dtype.kind in "biu" or array.dtype.char in "fd":
        return array
    if array.dtype.kind == "c" or array.dtype.char == "g":
        raise UnsupportedError(f"{array.dtype} has no invariant linear algebra; use float64 or float32")
    raise TypeError(f"array type {array.dtype} is unsupported in linalg; use float64 or float32")


def matrices(x: ArrayLike, *, square: bool = False) -> NDArray[Any]:
    array = numbers(x)
    if array.ndim < 2:
        raise LinAlgError(f"expected a matrix or a stack of them, not an array of shape {array.shape}")
    if square and array.shape[-1] != array.shape[-2]:
        raise LinAlgError(f"the last 2 dimensions must be square, not those of shape {array.shape}")
    labels.check_along(Operand(x, array.ndim), [array.ndim - 2])
    return array


def right_hand_side(a: Operand, b: ArrayLike, *, transposed: bool = False) -> NDArray[Any]:
    """A vector, or matrices, whose rows go with those of `a`."""
    array = numbers(b)
    if array.ndim == 0:
        raise ValueError("the right-hand side must have at least 1 dimension")
    labels.check_matmul(a, Operand(b, array.ndim), -1 if transposed else -2)
    return array


def as_columns(b: NDArray[Any]) -> NDArray[Any]:
    return wide(b[:, None] if b.ndim == 1 else b)


def wide(x: NDArray[Any]) -> NDArray[Any]:
    return cast(x, DType.float64)


def result_type(*arrays: NDArray[Any]) -> DType:
    return DType.float32 if all(x.dtype.char == "f" for x in arrays) else DType.float64


def rounded(result: NDArray[Any], *inputs: NDArray[Any]) -> Any:
    """To the dtype that NumPy gives for these inputs. A single value is a scalar."""
    result = cast(result, result_type(*inputs))
    return result[()] if result.ndim == 0 else result


def refuse_any(failed: NDArray[Any] | np.bool_, message: str) -> None:
    """`failed` has a value for each matrix of a stack. The message goes on to say which is the first."""
    if failed.any():
        place = ", ".join(map(str, np.argwhere(failed)[0])) if failed.ndim else ""
        raise LinAlgError(f"{message} (at [{place}] of the stack)" if place else message)
