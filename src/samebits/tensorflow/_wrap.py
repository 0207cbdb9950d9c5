"""`wrap`: a second handle to a Keras model, whose inference, and if asked training, run on our kernels."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import keras
import tensorflow as tf

from samebits._support.errors import UnsupportedError
from samebits.random._arguments import integer
from samebits.tensorflow import _internals
from samebits.tensorflow._function import function, is_tracing
from samebits.tensorflow._snapshot import Snapshot
from samebits.tensorflow._training.trainer import Trainer

_M = TypeVar("_M")

_MARK = "_samebits_wrapped"


def wrap(model: _M, *, train: bool = False, seed: int = 0) -> _M:
    """The same model, with an invariant call, `predict` and `evaluate`.

    The result shares all state with `model`, which itself keeps stock behaviour. A saved file holds the stock
    model. With `train`, `fit` and `train_on_batch` are invariant too, and `seed` decides their shuffles and
    draws; weights that still hold their initial values then move within rounding, to those of every CPU.
    """
    if not isinstance(model, keras.Model):
        raise TypeError(
            f"wrap takes a keras.Model, not {model!r}; samebits.tensorflow.function takes any callable"
        )
    if (backend := keras.backend.backend()) != "tensorflow":
        hint = "; call the model inside samebits.torch.invariant()" if backend == "torch" else ""
        raise TypeError(f"Keras is running on {backend}, not on TensorFlow{hint}")
    if not isinstance(train, bool):
        raise TypeError(f"train must be True or False, not {train!r}")
    seed = integer("seed", seed)
    if seed and not train:
        raise ValueError("seed decides the draws of training, so it needs train=True")
    stock, earlier_seed = getattr(type(model), _MARK, (model, None))
    if stock is not model and (not train or seed == earlier_seed):
        return model
    wrapped: _M = object.__new__(_subclass(stock, seed if train else None))
    object.__setattr__(wrapped, "__dict__", vars(stock))
    return wrapped


class _Traces:
    """One model's traces. Stock Keras runs a call eagerly, so they last until its Python state changes."""

    def __init__(self, model: Any, trains: bool) -> None:
        self._model = model
        self._trains = trains
        self._snapshot: Snapshot | None = None
        self._is_about_to_test = self._metrics_are_from_test = False
        self._outdated: set[str] = set()
        self._forget()

    def is_outdated(self, name: str, force: bool) -> bool:
        """Whether Keras has to make its function of this name again, as it is about to."""
        self._refresh(force)
        self._is_about_to_test = name == "test"
        outdated = name in self._outdated
        self._outdated.discard(name)
        return outdated

    def step(self, method: Callable[[Any], Any], data: Any) -> Any:
        self._refresh()
        return self._step(method, data)

    def reset_metrics(self, method: Callable[[], None]) -> None:
        """To evaluate, Keras makes its test function and then resets. Any other reset is for training."""
        self._metrics_are_from_test = self._is_about_to_test
        self._is_about_to_test = False
        method()

    def metrics_result(self, method: Callable[[], Any]) -> Any:
        """`evaluate` drops its last step's results, and computes them again from the metrics' variables."""
        if not (self._metrics_are_from_test or self._trains):
            return method()
        self._refresh()
        return self._step(method)

    def call(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if _stays_stock((args, kwargs)):
            return method(*args, **kwargs)
        if _internals.in_stateless_scope():
            raise _internals.keep_type_through_autograph(
                UnsupportedError(
                    "a wrapped model cannot run in a stateless scope. "
                    "Use samebits.tensorflow.function(model.stateless_call)."
                )
            )
        self._refresh()
        inherited, masks = _internals.inherited_arguments(), _internals.masks((args, kwargs))
        result, masks, losses = self._call(method, args, kwargs, masks, inherited)
        _internals.set_masks(result, masks)
        _internals.add_losses(self._model, losses, clear=inherited is None and method is self._model)
        return result

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """For a trace that is kept elsewhere."""
        self._refresh()
        yield
        self._settle()

    def _forget(self) -> None:
        self._call = function(self._stock_call)
        self._step = function(self._stock_step)
        self._outdated = {"predict", "test", "train", "validation"}

    @_internals.never_converted
    def _refresh(self, force: bool = False) -> None:
        if force or self._snapshot is None or not self._snapshot.is_current():
            self._forget()
            self._settle()

    def _stock_step(self, method: Any, *data: Any) -> Any:
        result = method(*data)
        self._settle()
        return result

    def _stock_call(self, method: Any, args: Any, kwargs: Any, masks: Any, inherited: Any) -> Any:
        _internals.set_masks((args, kwargs), masks)
        with _internals.isolated_call(self._model, inherited) as losses:
            result = method(*args, **kwargs)
        self._settle()
        return result, _internals.masks(result), losses

    @_internals.never_converted
    def _settle(self) -> None:
        """What the model sets on itself as it runs is no reason to trace it again."""
        self._snapshot = Snapshot(self._model)


def _stays_stock(arguments: Any) -> bool:
    """While Keras only works out shapes, and inside a trace of ours."""
    symbolic = any(isinstance(x, keras.KerasTensor) for x in tf.nest.flatten(arguments))
    return symbolic or _internals.in_symbolic_scope() or is_tracing()


def _through(run: Callable[..., Any], model: Any, name: str) -> property:
    """The model's method, handed to `run`. As a property, it also covers one that is set on the instance."""

    def look_up(_: Any) -> Any:
        method = getattr(model, name)
        return functools.wraps(method, updated=())(lambda *args, **kwargs: run(method, *args, **kwargs))

    return property(look_up, lambda _, method: setattr(model, name, method))


def _unshared(model: Any, name: str) -> property:
    """One of the functions that Keras caches, of which each handle needs its own. None clears both."""
    cached = None

    def store(_: Any, value: Any) -> None:
        nonlocal cached
        cached = value
        if value is None:
            setattr(model, name, None)

    return property(lambda _: cached, store)


def _subclass(model: Any, seed: int | None) -> type:
    """One class for each wrapped model, which holds all that it does not share. With a seed, it trains."""
    base: Any = type(model)
    traces = _Traces(model, trains=seed is not None)

    class Wrapped(base):  # type: ignore[misc]
        # Saving looks the class up in registries, by identity.
        __class__ = property(lambda self: base)
        # XLA cannot call our kernels, so the setting is left to the training steps.
        jit_compile = property(lambda self: False, lambda self, value: setattr(model, "jit_compile", value))
        call = _through(traces.call, model, "call")
        predict_step = _through(traces.step, model, "predict_step")
        test_step = _through(traces.step, model, "test_step")
        reset_metrics = _through(traces.reset_metrics, model, "reset_metrics")
        get_metrics_result = _through(traces.metrics_result, model, "get_metrics_result")
        predict_function = _unshared(model, "predict_function")
        test_function = _unshared(model, "test_function")

        def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
            if _stays_stock((args, kwargs)):  # through this handle, so that a model built on it holds it
                return base.__call__(self, *args, **kwargs)
            return traces.call(model, *args, **kwargs)

        def make_predict_function(self, force: bool = False) -> Any:
            return base.make_predict_function(self, traces.is_outdated("predict", force))

        def make_test_function(self, force: bool = False) -> Any:
            return base.make_test_function(self, traces.is_outdated("test", force))

        def make_train_function(self, force: bool = False) -> Any:
            return model.make_train_function(force)

        def __reduce__(self) -> tuple[Any, ...]:
            return wrap if seed is None else functools.partial(wrap, train=True, seed=seed), (model,)

    result = Wrapped if seed is None else _with_training(Wrapped, model, traces, seed)
    setattr(result, _MARK, (model, seed))
    for name in ("__name__", "__qualname__", "__module__"):
        setattr(result, name, getattr(base, name))
    return result


def _with_training(wrapped: Any, model: Any, traces: _Traces, seed: int) -> type:
    trainer = Trainer(model, seed, traces.tracing)

    def prepare(force: bool = False) -> None:
        trainer.prepare(in_training=True, is_outdated=traces.is_outdated("train", force))

    def step(method: Callable[[Any], Any], data: Any) -> Any:
        if is_tracing():
            return method(data)
        prepare()
        return trainer.train_step(data)

    class Fitting(keras.Model):  # type: ignore[misc]
        """It comes after the model's own class, whose `fit` may still want the user's arguments."""

        @functools.wraps(keras.Model.fit)
        def fit(self, /, *args: Any, **kwargs: Any) -> Any:
            return trainer.fit(super().fit, *args, **kwargs)

    class Training(wrapped, Fitting):  # type: ignore[misc]
        train_step = _through(step, model, "train_step")
        # Setting it, as `compile` does, is for the stock handle.
        train_function = property(
            lambda _: trainer.train_function, lambda self, value: vars(self).update(train_function=value)
        )
        test_function = property(
            lambda self: trainer.test_function if trainer.is_fitting else wrapped.test_function.fget(self),
            wrapped.test_function.fset,
        )

        def make_train_function(self, force: bool = False) -> None:
            prepare(force)

        def make_test_function(self, force: bool = False) -> Any:
            if not trainer.is_fitting:
                return wrapped.make_test_function(self, force)
            return trainer.prepare(in_training=False, is_outdated=traces.is_outdated("validation", force))

    return Training
