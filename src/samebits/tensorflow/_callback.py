"""Our own NumPy code as a TensorFlow op. Inside `function`, it is the only Python callback that may run."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import tensorflow as tf

from samebits._ops.runtime import FloatEnvironment
from samebits._support.errors import UnsupportedError
from samebits.tensorflow import _internals
from samebits.tensorflow._tensors import to_array, to_tensor

Body: TypeAlias = Callable[..., Sequence[Any]]


@dataclass(frozen=True)
class Recordable:
    """A body that calls only the op layer, so that a plan can record it in place of calling back."""

    body: Body

    def __call__(self, *arrays: Any) -> Sequence[Any]:
        return self.body(*arrays)


# By the token of the op that calls it. TensorFlow keeps each body alive for as long as its graph.
BODIES: weakref.WeakValueDictionary[bytes, Body] = weakref.WeakValueDictionary()


def callback(body: Body, inputs: Sequence[tf.Tensor], dtypes: Sequence[tf.DType]) -> list[tf.Tensor]:
    """`body(*arrays)`, eagerly or in a graph, where the results' shapes are left for the caller to set.

    The body runs with standard rounding. It must be invariant, and must not write to its arguments.
    """

    def run(*tensors: tf.Tensor) -> list[tf.Tensor]:
        with FloatEnvironment():
            results = body(*map(to_array, tensors))
        return [to_tensor(result, dtype, give=True) for result, dtype in zip(results, dtypes, strict=True)]

    if tf.executing_eagerly():
        return run(*inputs)
    if _internals.is_saving():
        raise _internals.keep_type_through_autograph(
            UnsupportedError(
                "a SavedModel cannot hold samebits' kernels. Save the stock model, and pass it to "
                "samebits.tensorflow.function after loading it."
            )
        )

    def in_graph(*tensors: tf.Tensor) -> list[Any]:
        try:
            return [*run(*tensors), True]  # one more result, so that there is an op to find even without any
        except tf.errors.InvalidArgumentError as error:
            # A graph turns a ValueError into InvalidArgumentError, but that itself into UnknownError.
            raise ValueError(error.message) from None

    *results, done = tf.py_function(in_graph, list(inputs), [*dtypes, tf.bool], name="samebits")
    BODIES[done.op.get_attr("token")] = body
    return results
