"""Data movement that works on NumPy arrays and on tensors."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from samebits import _core
from samebits._core import DType

Array: TypeAlias = Any


def as_array(x: Any) -> NDArray[Any]:
    """A user's argument as a plain array."""
    if type(x) is not np.ndarray and any(kind.__name__ == "MaskedArray" for kind in type(x).__mro__):
        raise TypeError("samebits would ignore the mask of a masked array; pass x.filled(value)")
    array = np.asarray(x)
    # NumPy takes any byte but 0 for True, and Pillow's are 255. The core would read that as a number.
    if array.dtype.kind == "b" and array.view(np.uint8).max(initial=0) > 1:
        return np.asarray(array.view(np.uint8) != 0)
    return array


def cast(x: Array, dtype: DType) -> Array:
    """x as a floating dtype; x itself if it already is."""
    return x if _core.dtype_of(x) is dtype else _core.identity(x, None, dtype)


def widen(x: Array) -> Array:
    """x in the type that it is computed in."""
    return x if _core.dtype_of(x) is DType.float64 else cast(x, DType.float32)


def permute(x: Array, order: Sequence[int]) -> Array:
    return x.transpose(order) if isinstance(x, np.ndarray) else x.permute(order)


def flip(x: Array, axes: Sequence[int]) -> Array:
    return np.flip(x, tuple(axes)) if isinstance(x, np.ndarray) else x.flip(tuple(axes))


def empty_in_order(like: Array, shape: Sequence[int], order: Sequence[int]) -> Array:
    """An array of `like`'s kind and dtype whose axes lie in memory in the given order, outermost first."""
    stored = _core.empty(like, [shape[axis] for axis in order], _core.dtype_of(like))
    return permute(stored, [list(order).index(axis) for axis in range(len(shape))])
