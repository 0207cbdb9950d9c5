"""`wrap`: a Keras model whose inference runs on our kernels."""

import functools
import inspect
import operator
import threading
import warnings
from typing import Any, TypeVar

import keras
import tensorflow as tf

from samebits._errors import UnsupportedError
from samebits.tensorflow import _internals, _keras_state
from samebits.tensorflow._function import function, is_tracing

_M = TypeVar("_M")

_fitting = threading.local()


def wrap(model: _M) -> _M:
    """Makes the model's call, `predict` and `evaluate` invariant, in place, and returns a handle to it.

    Predicting through both the argument and the result warns, since neither is stock. The training steps of
    `fit` stay on stock TensorFlow. A saved file holds the stock model.
    """
    _check(model)
    if hasattr(type(model), "_samebits_wrapped"):
        return model
    wrapped: Any = _subclass(type(model))
    vars(object)["__class__"].__set__(model, wrapped)
    handle: _M = object.__new__(wrapped)
    object.__setattr__(handle, "__dict__", vars(model))
    return handle


def _check(model: Any) -> None:
    if not isinstance(model, keras.Model):
        raise TypeError(
            f"wrap takes a keras.Model, not {model!r}; samebits.tensorflow.function takes any callable"
        )
    if (backend := keras.backend.backend()) != "tensorflow":
        hint = "; call the model inside samebits.torch.invariant()" if backend == "torch" else ""
        raise TypeError(f"Keras is running on {backend}, not on TensorFlow{hint}")


class _Traces:
    """One model's traces. Stock Keras runs a call eagerly, so they last only until an attribute is set."""

    def __init__(self, base: Any) -> None:
        self._base = base
        self._attributes: list[Any] = []
        self._outdated: set[str] = set()
        self.forget()

    def forget(self) -> None:
        self._call = function(self._stock_call)
        self._steps = {name: function(getattr(self._base, name)) for name in ("predict_step", "test_step")}

    def refresh(self, model: Any) -> None:
        now = _keras_state.attributes(model)
        if len(now) != len(self._attributes) or not all(map(operator.is_, now, self._attributes)):
            self.forget()
            self._outdated = {"predict", "test"}
            self._settle(model)

    def is_outdated(self, model: Any, name: str, force: bool) -> bool:
        """Whether Keras has to make its "predict" or "test" function again, as it is about to."""
        self.refresh(model)
        if force:
            self.forget()
        outdated = force or name in self._outdated
        self._outdated.discard(name)
        return outdated

    def step(self, model: Any, name: str, data: Any) -> Any:
        self.refresh(model)
        result = self._steps[name](model, data)
        self._settle(model)
        return result

    def call(self, model: Any, method: str, args: Any, kwargs: Any) -> Any:
        if _keras_state.in_stateless_scope():
            raise _internals.keep_type_through_autograph(
                UnsupportedError(
                    "a wrapped model cannot run in a stateless scope. "
                    "Use samebits.tensorflow.function(model.stateless_call)."
                )
            )
        self.refresh(model)
        inherited, masks = _keras_state.inherited(), _keras_state.masks((args, kwargs))
        result, masks, losses = self._call(model, method, args, kwargs, masks, inherited)
        _keras_state.set_masks(result, masks)
        _keras_state.add_losses(model, losses, clear=inherited is None and method == "__call__")
        return result

    def _stock_call(self, model: Any, method: str, args: Any, kwargs: Any, masks: Any, inherited: Any) -> Any:
        _keras_state.set_masks((args, kwargs), masks)
        with _keras_state.isolated(model, inherited) as losses:
            result = getattr(self._base, method)(model, *args, **kwargs)
        self._settle(model)
        return result, _keras_state.masks(result), losses

    def _settle(self, model: Any) -> None:
        """What the model sets on itself as it runs is no reason to trace it again."""
        self._attributes = _keras_state.attributes(model)


def _stays_stock(arguments: Any) -> bool:
    """While Keras only works out shapes, in a training step, and inside a trace of ours."""
    symbolic = any(isinstance(x, keras.KerasTensor) for x in tf.nest.flatten(arguments))
    return symbolic or _keras_state.in_symbolic_scope() or getattr(_fitting, "active", False) or is_tracing()


def _subclass(base: Any) -> type:
    """One class for each model, which holds that model's traces."""
    traces = _Traces(base)
    handles: set[int] = set()  # those that the user has predicted through

    def note_use(model: Any) -> None:
        if id(model) not in handles and tf.executing_eagerly() and _keras_state.inherited() is None:
            handles.add(id(model))
            if len(handles) == 2:
                warnings.warn(
                    f"wrap changed {model.name!r} in place, so the model that it was given is not stock. "
                    "To compare with stock, wrap copy.deepcopy(model); otherwise write model = wrap(model).",
                    stacklevel=3,
                )

    class Wrapped(base):  # type: ignore[misc]
        _samebits_wrapped = True
        # Saving looks the class up in registries, by identity.
        __class__ = property(lambda self: base)
        # XLA cannot call our kernels.
        jit_compile = property(lambda self: False, lambda self, value: None)

        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            if _stays_stock((args, kwargs)):
                return base.__call__(self, *args, **kwargs)
            note_use(self)
            return traces.call(self, "__call__", args, kwargs)

        @functools.wraps(base.call, updated=())
        def call(self, *args: Any, **kwargs: Any) -> Any:
            if _stays_stock((args, kwargs)):
                return base.call(self, *args, **kwargs)
            return traces.call(self, "call", args, kwargs)

        def make_predict_function(self, force: bool = False) -> Any:
            note_use(self)
            return base.make_predict_function(self, traces.is_outdated(self, "predict", force))

        def make_test_function(self, force: bool = False) -> Any:
            return base.make_test_function(self, traces.is_outdated(self, "test", force))

        @functools.wraps(base.compile)
        def compile(self, *args: Any, **kwargs: Any) -> Any:
            traces.forget()
            return base.compile(self, *args, **kwargs)

        def predict_step(self, data: Any) -> Any:
            return traces.step(self, "predict_step", data)

        def test_step(self, data: Any) -> Any:
            return traces.step(self, "test_step", data)

        def train_step(self, data: Any) -> Any:
            before, _fitting.active = getattr(_fitting, "active", False), True
            try:
                return base.train_step(self, data)
            finally:
                _fitting.active = before

        def __reduce__(self) -> tuple[Any, ...]:
            load, arguments = base.__reduce__(self)
            # Keras's loader is a class method, and pickle cannot name this class.
            return _restore, (getattr(base, load.__name__) if inspect.ismethod(load) else load, arguments)

    for name in ("__name__", "__qualname__", "__module__"):
        setattr(Wrapped, name, getattr(base, name))
    return Wrapped


def _restore(load: Any, arguments: tuple[Any, ...]) -> Any:
    return wrap(load(*arguments))
