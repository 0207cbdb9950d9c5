"""`function`: traces like `tf.function`, and runs the graph on our kernels."""

import functools
import inspect
import threading
import types
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, overload

import tensorflow as tf

from samebits._support.errors import UnsupportedError
from samebits.tensorflow import _internals
from samebits.tensorflow._arguments import Arguments, cast_arrays, declared_dtypes, is_dead
from samebits.tensorflow._trace import Trace

_OWN_GRAPHS: weakref.WeakSet[tf.Graph] = weakref.WeakSet()


def is_tracing() -> bool:
    """Whether ops made now go straight into one of our traces. A `tf.function` in between may be reused."""
    return not tf.executing_eagerly() and _internals.function_graph() in _OWN_GRAPHS


def traced(fn: Callable[..., Any], arguments: Arguments, specs: Sequence[Any], autograph: bool) -> Trace:
    """With a spec for each of the arguments' tensors."""

    def flat(*tensors: tf.Tensor) -> Any:
        _OWN_GRAPHS.add(tf.compat.v1.get_default_graph())
        args, kwargs = pending[0].rebuild(tensors)
        return _internals.call_traced(fn, args, kwargs, autograph)

    pending = [arguments]  # emptied afterwards, so that the trace does not keep the arguments alive
    try:
        return Trace(flat, specs)
    finally:
        pending.clear()


class Function:
    def __init__(
        self, fn: Callable[..., Any], input_signature: Sequence[Any] | None, autograph: bool
    ) -> None:
        if not callable(fn) or isinstance(fn, type):
            hint = '; try its .signatures["serving_default"]' if hasattr(fn, "signatures") else ""
            raise TypeError(f"function takes a function, a model or a signature, not {fn!r}{hint}")
        if input_signature is not None and not (
            isinstance(input_signature, list | tuple)
            and all(isinstance(spec, tf.TensorSpec) for spec in tf.nest.flatten(input_signature))
        ):
            raise TypeError(f"input_signature must be a list of tf.TensorSpec, not {input_signature!r}")
        functools.update_wrapper(self, fn, updated=())
        self._fn = fn
        self._signature = None if input_signature is None else tuple(input_signature)
        self._autograph = autograph
        self._dtypes = declared_dtypes(fn)
        # None marks arguments for which the function has to know the batch size.
        self._traces: dict[Hashable, Trace | None] = {}
        self._lock = threading.RLock()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if it decorates a module's function; otherwise as a new one, without the traces."""
        name = getattr(self._fn, "__qualname__", "")
        if getattr(inspect.getmodule(self._fn), name, None) is self:
            return name
        again = functools.partial(function, input_signature=self._signature, autograph=self._autograph)
        return again, (self._fn,)

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._signature is not None:
            args, kwargs = self._conform(self._signature, args, kwargs)
        elif self._dtypes:
            args, kwargs = cast_arrays((args, kwargs), self._dtypes)
        arguments = Arguments(args, kwargs)
        if is_tracing():
            args, kwargs = arguments.rebuild([*map(tf.convert_to_tensor, arguments.tensors)])
            return _internals.call_traced(self._fn, args, kwargs, self._autograph)
        trace = self._trace(arguments, any_batch=True) or self._trace(arguments, any_batch=False)
        assert trace is not None
        return trace(arguments.tensors)

    def _trace(self, arguments: Arguments, any_batch: bool) -> Trace | None:
        specs = None if self._signature is None else tf.nest.flatten(self._signature)
        key = arguments.key(any_batch) if specs is None else arguments.fixed
        if key in self._traces:
            return self._traces[key]
        with self._lock:
            if key not in self._traces:
                self._traces = {old: trace for old, trace in self._traces.items() if not is_dead(old)}
                try:
                    self._traces[key] = traced(
                        self._fn, arguments, specs or arguments.specs(any_batch), self._autograph
                    )
                except UnsupportedError:
                    raise
                except Exception:
                    if specs is not None or not any_batch or arguments.specs(True) == arguments.specs(False):
                        raise
                    self._traces[key] = None
            return self._traces[key]

    def _conform(
        self, signature: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        is_method = bool(args) and self in _members(type(args[0]))
        if kwargs or len(args) - is_method < len(signature):
            bound = inspect.signature(self._fn).bind(*args, **kwargs)
            for parameter in [*bound.signature.parameters.values()][: len(signature) + is_method]:
                if parameter.default is not parameter.empty:
                    bound.arguments.setdefault(parameter.name, parameter.default)
            args, kwargs = bound.args, bound.kwargs
        if len(args) - is_method != len(signature):
            raise TypeError(f"input_signature has {len(signature)} arguments, but {len(args)} were given")
        return (*args[:is_method], *map(_conform_argument, signature, args[is_method:])), kwargs


def _members(cls: type) -> list[Function]:
    return [member for base in cls.__mro__ for member in vars(base).values() if isinstance(member, Function)]


def _conform_argument(spec: Any, value: Any) -> Any:
    if not isinstance(spec, tf.TensorSpec):
        tf.nest.assert_same_structure(spec, value, check_types=False)
        return tf.nest.pack_sequence_as(spec, [*map(_conform_argument, *map(tf.nest.flatten, (spec, value)))])
    tensor = tf.convert_to_tensor(value, dtype_hint=spec.dtype)
    if not spec.is_compatible_with(tensor):
        raise TypeError(f"a {tensor.dtype.name} tensor of shape {tensor.shape} does not fit {spec}")
    return tensor


@overload
def function(
    fn: Callable[..., Any], *, input_signature: Sequence[Any] | None = None, autograph: bool = True
) -> Function: ...
@overload
def function(
    *, input_signature: Sequence[Any] | None = None, autograph: bool = True
) -> Callable[[Callable[..., Any]], Function]: ...
def function(fn: Any = ..., *, input_signature: Sequence[Any] | None = None, autograph: bool = True) -> Any:
    """Like `tf.function`, on any callable, Keras model or SavedModel signature, with invariant results.

    The first axis of each tensor is traced as unknown, so a new batch size needs no new trace. Variables stay
    live. An op without an invariant kernel raises `UnsupportedError` when the function is traced.
    """
    if fn is ...:
        return functools.partial(function, input_signature=input_signature, autograph=autograph)
    return Function(fn, input_signature, autograph)
