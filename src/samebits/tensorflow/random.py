"""Named noise for TensorFlow, with the bits of `samebits.random`."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from samebits import random
from samebits.random._arguments import as_words, checked_name, checked_step
from samebits.tensorflow._callback import callback

__all__ = ["Stream"]


class Stream:
    """As `samebits.random.Stream`, but the step, the rows, the shape and the parameters may be tensors.

    It works eagerly, in `tf.function`, in `Dataset.map` and in `samebits.tensorflow.function`. No gradient
    flows to the parameters: for that, scale a standard draw yourself.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._stream = random.Stream(seed)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._seed,)

    def uniform(
        self,
        name: str,
        shape: Any,
        *,
        step: Any,
        rows: Any = None,
        low: Any = 0.0,
        high: Any = 1.0,
        dtype: Any = tf.float32,
    ) -> tf.Tensor:
        """Can return `low`, and never `high` unless they are equal."""
        return _draw(self._stream.uniform, name, shape, step, rows, dtype, low=low, high=high)

    def normal(
        self,
        name: str,
        shape: Any,
        *,
        step: Any,
        rows: Any = None,
        mean: Any = 0.0,
        std: Any = 1.0,
        dtype: Any = tf.float32,
    ) -> tf.Tensor:
        return _draw(self._stream.normal, name, shape, step, rows, dtype, mean=mean, std=std)


def _draw(
    method: Callable[..., Any], name: str, shape: Any, step: Any, rows: Any, dtype: Any, **parameters: Any
) -> tf.Tensor:
    checked_name(name)
    dtype = tf.as_dtype(dtype)
    if dtype not in (tf.float32, tf.float64):
        raise TypeError(f"dtype must be float32 or float64, not {dtype.name}")
    if not tf.is_tensor(step):
        checked_step(step)
    elif not step.dtype.is_integer or step.shape.rank not in (0, None):
        raise TypeError(f"step must be one integer, not {step.dtype.name} of shape {step.shape}")
    if rows is not None and not any(map(tf.is_tensor, tf.nest.flatten(rows))):
        rows = as_words("rows", rows)
    if isinstance(shape, tf.TensorShape):
        shape = shape.as_list()
    if any(size is None for size in tf.nest.flatten(shape)):
        raise ValueError(f"shape {shape} has unknown sizes; pass tf.shape(x) instead of x.shape")
    sizes = tf.convert_to_tensor(shape, dtype_hint=tf.int64)
    if sizes.shape.rank == 0:
        sizes = tf.reshape(sizes, [1])

    # What is not a tensor stays as it is, since conversion would round a Python float to float32.
    arguments = {"step": step, "rows": rows, **parameters}
    tensors = {
        key: tf.convert_to_tensor(value)
        for key, value in arguments.items()
        if any(map(tf.is_tensor, tf.nest.flatten(value)))
    }
    constants, keys = {key: value for key, value in arguments.items() if key not in tensors}, list(tensors)

    def body(found: Any, *values: Any) -> list[Any]:
        return [method(name, found, dtype=dtype.name, **constants, **dict(zip(keys, values, strict=True)))]

    (result,) = callback(body, [sizes, *tensors.values()], [dtype])
    if not tf.executing_eagerly():
        result.set_shape(tf.zeros(sizes, tf.bool).shape)  # TensorFlow works out which sizes are static
    return tf.stop_gradient(result)
