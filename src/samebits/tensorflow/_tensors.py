"""Values inside a plan, and how they pass to and from TensorFlow's tensors."""

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from samebits._ops.arrays import DType, as_array
from samebits._ops.graph import Type
from samebits.tensorflow import _internals

FLOATS = {
    tf.float32: DType.float32,
    tf.float64: DType.float64,
    tf.float16: DType.float16,
    tf.bfloat16: DType.bfloat16,
}
DTYPES = FLOATS | {
    tf.bool: DType.boolean,
    **{
        tf.as_dtype(f"{sign}int{bits}"): DType[f"{sign}int{bits}"]
        for sign in ("", "u")
        for bits in (8, 16, 32, 64)
    },
}

# From this many elements on, a result is worth handing to TensorFlow without a copy.
LARGE = 1 << 16

_ALIGNMENT = 64  # TensorFlow's kernels abort on less


def type_of(dtype: tf.DType, shape: tf.TensorShape) -> Type:
    """What a plan may take for granted."""
    if dtype not in DTYPES:
        return Type()
    return Type(DTYPES[dtype], None if shape.rank is None else tuple(shape))


def to_array(tensor: Any) -> Any:
    """Without a copy. Handles and variants, which only stock ops can read, stay tensors."""
    if type(tensor) is np.ndarray:
        return tensor
    dtype = tensor.dtype
    if dtype is tf.resource or dtype is tf.variant:
        return tensor
    if dtype is tf.bool:  # TensorFlow keeps bytes other than 0 and 1 as they came
        return as_array(_internals.borrow(tensor))
    return np.asarray(_internals.borrow(tensor), object if dtype is tf.string else None)


def to_tensor(value: Any, dtype: tf.DType, give: bool = False) -> tf.Tensor:
    """With `give`, the tensor may take over the memory of a writable array."""
    if isinstance(value, tf.Tensor):
        return value
    array = np.asarray(value, dtype.as_numpy_dtype)
    if give and array.size >= LARGE and _can_give(array):
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    if dtype not in DTYPES:
        return tf.constant(array, dtype)
    return _internals.eager_tensor(array if give and array.flags.writeable else array.copy())


def _can_give(array: NDArray[Any]) -> bool:
    flags = array.flags
    return (
        array.dtype.kind == "f"
        and flags.writeable
        and flags.c_contiguous
        and array.ctypes.data % _ALIGNMENT == 0
    )
