"""Refuses a callback that feeds stock arithmetic into training, as a schedule with `tf.exp` would."""

import copy
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from samebits._support.errors import UnsupportedError
from samebits.tensorflow._training.stock import hearing_stock

# A callback list looks for these by their classes. They change no variable.
_REPORTERS = (keras.callbacks.History, keras.callbacks.ProgbarLogger)


class _Watched:
    def __init__(self, callback: Any, model: Any) -> None:
        self._callback = callback
        self._trained = model

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._callback, name)
        return self._watching(found) if name.startswith("on_") else found

    def _watching(self, hook: Callable[..., Any]) -> Callable[..., None]:
        def run(*args: Any, **kwargs: Any) -> None:
            with hearing_stock() as heard:
                hook(*args, **kwargs)
            for variable in (
                (*self._trained.weights, *self._trained.optimizer.variables) if heard.written else ()
            ):
                if any(variable.handle is handle for handle in heard.written):
                    raise UnsupportedError(
                        f"{type(self._callback).__name__} ran {heard.inexact[0]} on stock TensorFlow and "
                        f"then set {variable.path}. Compute that value inside samebits.tensorflow.function, "
                        "or with samebits' NumPy functions."
                    )

        return run


def watched(callbacks: Any, model: Any) -> Any:
    if isinstance(callbacks, keras.callbacks.CallbackList):
        callbacks = copy.copy(callbacks)
        callbacks.callbacks = watched(callbacks.callbacks, model)
        return callbacks
    return [
        callback if isinstance(callback, _REPORTERS) else _Watched(callback, model)
        for callback in tf.nest.flatten(callbacks or [])
    ]
