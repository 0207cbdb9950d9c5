"""Values inside a program, and how they pass to and from TensorFlow's tensors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from samebits._core import DType
from samebits._ops.arrays import Array
from samebits.tensorflow import _internals

FLOATS = {
    tf.float32: DType.float32,
    tf.float64: DType.float64,
    tf.float16: DType.float16,
    tf.bfloat16: DType.bfloat16,
}

# From this many elements on, a result is worth handing to TensorFlow without a copy.
LARGE = 1 << 16

_ALIGNMENT = 64  # TensorFlow's kernels abort on less


class Variable:
    """A variable's value during one call. Assignment replaces the array, which is never written to."""

    __slots__ = ("value",)

    def __init__(self, value: Array) -> None:
        self.value = value


class _Memory(np.ndarray[Any, Any]):
    """Marks memory that a program allocated, as opposed to an argument's."""


def aligned_empty(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    memory = _Memory(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)


def to_array(tensor: tf.Tensor | Array) -> Array:
    """Without a copy. Handles and variants, which only stock ops can read, stay tensors."""
    if type(tensor) is np.ndarray:
        return tensor
    dtype = tensor.dtype
    if dtype is tf.resource or dtype is tf.variant:
        return tensor
    return np.asarray(_internals.borrow(tensor), object if dtype is tf.string else None)


def to_tensor(value: Array, dtype: tf.DType, give: bool = False) -> tf.Tensor:
    """With `give`, the tensor may take over the array's memory."""
    if isinstance(value, tf.Tensor):
        return value
    array = np.asarray(value, dtype.as_numpy_dtype)
    if give and array.size >= LARGE and _can_give(array):
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    return tf.constant(array, dtype)


def _can_give(array: Array) -> bool:
    owner = array
    while type(owner) is np.ndarray:
        owner = owner.base
    return (
        isinstance(owner, _Memory)
        and owner.size == array.nbytes + _ALIGNMENT
        and array.dtype.kind == "f"
        and array.flags.writeable
        and array.flags.c_contiguous
    )
