"""`wrap`: a Keras model whose inference runs on our kernels."""

import functools
import threading
from typing import Any, TypeVar

import keras
import tensorflow as tf

from samebits.tensorflow._function import function, is_tracing

_M = TypeVar("_M")

# The methods after which a model computes something else.
_CHANGES = ("compile", "add", "pop", "quantize")

_fitting = threading.local()


def wrap(model: _M) -> _M:
    """Makes the model's call, `predict` and `evaluate` invariant, and returns the same model.

    The training steps of `fit` stay on stock TensorFlow. A saved file holds the stock model.
    """
    _check(model)
    if not hasattr(type(model), "_samebits_wrapped"):
        vars(object)["__class__"].__set__(model, _subclass(model))
    return model


def _check(model: Any) -> None:
    if not isinstance(model, keras.Model):
        raise TypeError(
            f"wrap takes a keras.Model, not {model!r}; samebits.tensorflow.function takes any callable"
        )
    if (backend := keras.backend.backend()) != "tensorflow":
        hint = "; call the model inside samebits.torch.invariant()" if backend == "torch" else ""
        raise TypeError(f"Keras is running on {backend}, not on TensorFlow{hint}")


def _masks(tensors: Any) -> list[Any]:
    return [getattr(tensor, "_keras_mask", None) for tensor in tf.nest.flatten(tensors)]


def _with_masks(tensors: Any, masks: list[Any]) -> Any:
    for tensor, mask in zip(tf.nest.flatten(tensors), masks, strict=True):
        if mask is not None:
            tensor._keras_mask = mask
    return tensors


def _subclass(model: Any) -> type:
    """One class for each model, which holds that model's traces."""
    base: Any = type(model)
    traced: dict[str, Any] = {}

    def stock_call(model: Any, args: Any, kwargs: Any, masks: list[Any]) -> tuple[Any, list[Any]]:
        _with_masks((args, kwargs), masks)
        result = base.__call__(model, *args, **kwargs)
        return result, _masks(result)

    def forget_traces(model: Any) -> None:
        model.predict_function = model.test_function = None
        traced["call"] = function(stock_call)
        traced.update({name: function(getattr(base, name)) for name in ("predict_step", "test_step")})

    def then_retrace(method: Any) -> Any:
        @functools.wraps(method)
        def run(model: Any, *args: Any, **kwargs: Any) -> Any:
            forget_traces(model)
            return method(model, *args, **kwargs)

        return run

    class Wrapped(base):  # type: ignore[misc]
        _samebits_wrapped = True
        # Saving looks the class up in registries, by identity.
        __class__ = property(lambda self: base)
        # XLA cannot call our kernels.
        jit_compile = property(lambda self: False, lambda self, value: None)

        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            symbolic = any(isinstance(x, keras.KerasTensor) for x in tf.nest.flatten((args, kwargs)))
            if symbolic or is_tracing() or getattr(_fitting, "active", False):
                return base.__call__(self, *args, **kwargs)
            return _with_masks(*traced["call"](self, args, kwargs, _masks((args, kwargs))))

        def predict_step(self, data: Any) -> Any:
            return traced["predict_step"](self, data)

        def test_step(self, data: Any) -> Any:
            return traced["test_step"](self, data)

        def train_step(self, data: Any) -> Any:
            before, _fitting.active = getattr(_fitting, "active", False), True
            try:
                return base.train_step(self, data)
            finally:
                _fitting.active = before

        def __reduce__(self) -> tuple[Any, ...]:
            return _restore, base.__reduce__(self)

    forget_traces(model)
    for name in _CHANGES:
        if hasattr(base, name):
            setattr(Wrapped, name, then_retrace(getattr(base, name)))
    for name in ("__name__", "__qualname__", "__module__"):
        setattr(Wrapped, name, getattr(base, name))
    return Wrapped


def _restore(load: Any, arguments: tuple[Any, ...]) -> Any:
    return wrap(load(*arguments))
