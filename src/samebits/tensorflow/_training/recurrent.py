"""An LSTM or GRU layer in a training step: one call of the recurrent kernel each way, and no loop.

Keras offers such a layer to cuDNN before it spells out the loop, and this takes cuDNN's place.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import keras
import tensorflow as tf

from samebits._ops import primitives, recurrent
from samebits._ops.arrays import dtype_of
from samebits._support.errors import UnsupportedError
from samebits.tensorflow import _internals
from samebits.tensorflow._callback import Recordable, callback
from samebits.tensorflow._recurrence import LARGEST_LAYER


def _forward(x: Any, w_x: Any, w_h: Any, bias: Any, h: Any, c: Any = None) -> list[Any]:
    """The outputs, the last states, and what the backward pass needs."""
    y = primitives.empty(x, (x.shape[0], *h.shape), dtype_of(x))
    biases = {"bias_x": bias[0], "bias_h": bias[1]} if c is None else {"bias": bias}
    results = primitives.recurrent(x, y, h, c, w_x.swapaxes(0, 1), w_h.swapaxes(0, 1), **biases, save=True)
    return [result for result in results if result is not None]


def _backward(x: Any, w_x: Any, w_h: Any, saved: Any, dy: Any, dh: Any, dc: Any = None) -> list[Any]:
    """The gradients of `_forward`'s arguments."""
    is_gru = dc is None
    inputs = recurrent.Inputs(x, dh, dc, w_x.swapaxes(0, 1), w_h.swapaxes(0, 1), None, None)
    wanted = recurrent.Inputs(True, True, not is_gru, True, True, True, is_gru)
    found = recurrent.gradients(inputs, saved, dy, dh, dc, wanted=wanted)
    bias = primitives.concatenate([found.bias_x[None], found.bias_h[None]], 0) if is_gru else found.bias_x
    states = [found.h] if is_gru else [found.h, found.c]
    return [found.x, found.w_x.swapaxes(0, 1), found.w_h.swapaxes(0, 1), bias, *states]


_FORWARD, _BACKWARD = Recordable(_forward), Recordable(_backward)


def _op(body: Recordable, inputs: Sequence[tf.Tensor], shapes: Sequence[Any]) -> list[tf.Tensor]:
    results = callback(body, inputs, [inputs[0].dtype] * len(shapes))
    for result, shape in zip(results, shapes, strict=True):
        result.set_shape(shape)
    return results


def _no_second_gradient(*_: Any) -> NoReturn:
    raise UnsupportedError(
        "a fused LSTM or GRU has no gradient of its gradient. Give the layer use_cudnn=False, "
        "which keeps its loop."
    )


def _layer(*inputs: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., Any]]:
    x, w_x, w_h, _, *states = inputs
    shapes = [[*x.shape[:2], w_h.shape[0]], *(state.shape for state in states), [None, None]]
    *results, saved = _op(_FORWARD, inputs, shapes)

    def first_gradient(*tensors: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., Any]]:
        grads = tensors[len(inputs) :]
        return _op(_BACKWARD, [x, w_x, w_h, saved, *grads], [t.shape for t in inputs]), _no_second_gradient

    def gradient(*grads: Any) -> Any:
        pairs = zip(grads, results, strict=True)
        dense = [tf.zeros_like(y) if grad is None else tf.convert_to_tensor(grad) for grad, y in pairs]
        return tf.custom_gradient(first_gradient)(*inputs, *dense)

    return results, gradient


def _reset_gate_first(weights: tf.Tensor) -> tf.Tensor:
    """The kernel saves a GRU's gates only in torch's order."""
    update, reset, fresh = tf.split(weights, 3, -1)
    return tf.concat([reset, update, fresh], -1)


def fused(
    sequences: tf.Tensor,
    *states_and_mask: Any,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any,
    activation: Any,
    recurrent_activation: Any,
    return_sequences: bool,
    go_backwards: bool,
    unroll: bool,
    reset_after: bool = True,
) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor]]:
    """The last output, the outputs and the states. NotImplementedError makes Keras spell out the loop."""
    *states, mask = states_and_mask
    if (
        mask is not None
        or bias is None
        or not reset_after
        or (activation, recurrent_activation) != (keras.activations.tanh, keras.activations.sigmoid)
        or sequences.dtype not in (tf.float32, tf.float64)
        or max(kernel.shape[0], recurrent_kernel.shape[0]) > LARGEST_LAYER
        or not _internals.is_in_function_itself()
    ):
        raise NotImplementedError
    weights = [tf.convert_to_tensor(weight) for weight in (kernel, recurrent_kernel, bias)]
    if len(states) == 1:
        weights = [*map(_reset_gate_first, weights)]
    x = tf.transpose(sequences[:, ::-1] if go_backwards else sequences, [1, 0, 2])
    y, *last = tf.custom_gradient(_layer)(x, *weights, *states)
    return last[0], tf.transpose(y, [1, 0, 2]) if return_sequences else last[0][:, None], last
