"""One trace of a function: its plan, the variables that it reads and writes, and its gradient."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import tensorflow as tf

from samebits._ops.graph import Plan
from samebits._support.errors import UnsupportedError
from samebits.tensorflow import _internals
from samebits.tensorflow._callback import callback
from samebits.tensorflow._graph import read_graph
from samebits.tensorflow._ops import variables
from samebits.tensorflow._translate import Observer, execute, plan_for

_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Shows the observer each op of the traces that are called eagerly, in their loops too."""
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


class Trace:
    """The plan is pure: variables go in as values, and those that it assigns come out as more results."""

    def __init__(self, fn: Callable[..., Any], specs: Sequence[tf.TensorSpec]) -> None:
        self._specs = specs
        with _internals.einsum_left_to_right():
            self._concrete = tf.function(fn, autograph=False).get_concrete_function(*specs)
        self._gradients: dict[tuple[int, ...], Trace] = {}
        graph = read_graph(self._concrete.graph)
        self._variables: dict[int, tf.DType] = {}
        self._assigned: list[int] = []
        for i, value in enumerate(graph.inputs):
            users = list(graph.users(i)) if value.dtype == tf.resource else []
            if dtype := variables.dtype_used(users):
                self._variables[i] = dtype
            if any(node.type in variables.WRITERS for node in users):
                self._assigned.append(i)
        self._variable_codes = [dtype.as_datatype_enum for dtype in self._variables.values()]
        self.plan = plan_for(graph, self._variables, self._assigned)
        self._results = [*graph.outputs]
        if any(value.dtype in (tf.resource, tf.variant) for value in self._results):
            raise UnsupportedError("a resource, dataset or TensorArray cannot be returned; return tensors")
        self._dtypes = [value.dtype for value in self._results] + [self._variables[i] for i in self._assigned]
        self._structure = self._concrete.structured_outputs
        self._leaves = tf.nest.flatten(self._structure, expand_composites=True)

    def __call__(self, arguments: Sequence[tf.Tensor]) -> Any:
        observer = _observer.get() if tf.executing_eagerly() else None
        plan = self.plan
        if observer:
            plan = plan_for(read_graph(self._concrete.graph), self._variables, self._assigned, observer)
        inputs = [*arguments, *self._concrete.captured_inputs]
        if _internals.is_recording():
            _internals.note_access(self._concrete.variables)
        results = self._run(plan, self._read(inputs))
        for i, value in zip(self._assigned, results[len(self._results) :], strict=True):
            tf.raw_ops.AssignVariableOp(resource=inputs[i], value=value)
        if isinstance(self._structure, tf.Tensor):
            return results[0]
        remaining = iter(results)
        leaves = [None if leaf is None else next(remaining) for leaf in self._leaves]
        return tf.nest.pack_sequence_as(self._structure, leaves, expand_composites=True)

    def assigns(self, variable: Any) -> bool:
        captured = self._concrete.captured_inputs
        return any(captured[i - len(self._specs)] is variable.handle for i in self._assigned)

    def _read(self, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        values = list(inputs)
        if self._variables and tf.executing_eagerly() and not _internals.is_recording():
            found = _internals.read_variables([inputs[i] for i in self._variables], self._variable_codes)
        else:
            found = [
                tf.raw_ops.ReadVariableOp(resource=inputs[i], dtype=t) for i, t in self._variables.items()
            ]
        for i, value in zip(self._variables, found, strict=True):
            values[i] = value
        return values

    def _run(self, plan: Plan, values: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        body = partial(execute, plan)
        if tf.executing_eagerly() and not _internals.is_recording():
            return callback(body, values, self._dtypes)
        values = [*map(tf.convert_to_tensor, values)]
        floats = [i for i, value in enumerate(values) if value.dtype.is_floating]

        def forward(*_: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., Any]]:
            results = callback(body, values, self._dtypes)
            if not tf.executing_eagerly():
                for result, value in zip(results, self._results, strict=False):
                    result.set_shape(value.shape)
            return results, lambda *grads: self._backward(values, floats, grads)

        if not floats or not self._dtypes:
            return forward()[0]
        return list(tf.custom_gradient(forward)(*(values[i] for i in floats)))

    def _backward(
        self, values: Sequence[tf.Tensor], floats: Sequence[int], grads: Sequence[Any]
    ) -> list[tf.Tensor | None]:
        """Runs the function again under a tape, on the values that its variables had the first time."""
        given = tuple(i for i, v in enumerate(self._results) if v.dtype.is_floating and grads[i] is not None)
        if given not in self._gradients:
            self._gradients[given] = self._trace_gradient(floats, given)
        gradient = self._gradients[given]
        count = len(self._specs)
        earlier = dict(zip(map(id, self._concrete.captured_inputs), values[count:], strict=True))
        captured = [earlier.get(id(tensor), tensor) for tensor in gradient._concrete.captured_inputs]
        inputs = [*values[:count], *(tf.convert_to_tensor(grads[i]) for i in given), *captured]
        results = iter(gradient._run(gradient.plan, inputs))
        return [None if leaf is None else next(results) for leaf in gradient._leaves]

    def _trace_gradient(self, floats: Sequence[int], given: Sequence[int]) -> "Trace":
        count = len(self._specs)

        def gradient(*tensors: tf.Tensor) -> list[tf.Tensor | None]:
            graph = tf.compat.v1.get_default_graph()
            inputs = [*tensors[:count], *map(graph.capture, self._concrete.captured_inputs)]
            results = _internals.call_flat(self._concrete, inputs)
            sources = [inputs[i] for i in floats]
            grads = tf.gradients([results[i] for i in given], sources, tensors[count:]) if given else []
            return [
                None if grad is None else tf.convert_to_tensor(grad) for grad in grads or [None] * len(floats)
            ]

        specs = [tf.TensorSpec(self._results[i].shape, self._results[i].dtype) for i in given]
        return Trace(gradient, [*self._specs, *specs])
