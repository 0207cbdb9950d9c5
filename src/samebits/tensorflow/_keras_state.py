"""What a Keras call reads and leaves besides its arguments and results, through Keras's private names."""

import contextlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from keras.src.backend.common import global_state, stateless_scope, symbolic_scope
from keras.src.layers.layer import CallContext

in_stateless_scope = stateless_scope.in_stateless_scope
in_symbolic_scope = symbolic_scope.in_symbolic_scope

_CONTEXT = "current_call_ctx"
# What `fit`, `evaluate` and `predict` note on a model, and no call reads.
_NOTES = frozenset(
    """history train_function test_function predict_function stop_training stop_evaluating stop_predicting
    _eval_epoch_iterator""".split()  # noqa: SIM905
)


def attributes(model: Any) -> list[Any]:
    """The objects that the model and its layers hold, such as each one's activation and trainable flag."""
    layers = model._flatten_layers()
    return [value for layer in layers for name, value in vars(layer).items() if name not in _NOTES]


def masks(tensors: Any) -> list[Any]:
    return [getattr(tensor, "_keras_mask", None) for tensor in tf.nest.flatten(tensors)]


def set_masks(tensors: Any, masks: list[Any]) -> None:
    for tensor, mask in zip(tf.nest.flatten(tensors), masks, strict=True):
        if mask is not None:
            tensor._keras_mask = mask


def inherited() -> dict[str, Any] | None:
    """What an enclosing layer hands down, such as `training`, or None if there is no such layer."""
    context = global_state.get_global_attribute(_CONTEXT)
    return context and {name: value for name, value in vars(context).items() if name != "entry_layer"}


@contextlib.contextmanager
def isolated(model: Any, handed_down: dict[str, Any] | None) -> Iterator[list[list[tf.Tensor]]]:
    """For tracing a call. On leaving, the losses that each layer added are moved into the list."""
    outer, context = global_state.get_global_attribute(_CONTEXT), CallContext(entry_layer=None)
    vars(context).update(handed_down or {})
    global_state.set_global_attribute(_CONTEXT, context)
    earlier = {id(layer): len(layer._losses) for layer in model._flatten_layers()}
    losses: list[list[tf.Tensor]] = []
    try:
        yield losses
    finally:
        global_state.set_global_attribute(_CONTEXT, outer)
        for layer in model._flatten_layers():
            start = earlier.get(id(layer), 0)
            losses.append(list(layer._losses)[start:])
            del layer._losses[start:]


def add_losses(model: Any, losses: list[list[tf.Tensor]], clear: bool) -> None:
    if clear:
        model._clear_losses()
    for layer, own in zip(model._flatten_layers(), losses, strict=True):
        layer._losses.extend(own)
