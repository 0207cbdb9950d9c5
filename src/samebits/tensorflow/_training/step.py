"""A model's training or validation step, traced for the shapes of its batches and run as one plan."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import tensorflow as tf

from samebits._support.errors import UnsupportedError
from samebits.random import Stream
from samebits.tensorflow import _internals
from samebits.tensorflow._arguments import Arguments
from samebits.tensorflow._function import traced
from samebits.tensorflow._table import extended
from samebits.tensorflow._trace import Trace
from samebits.tensorflow._training import draws, initial, recurrent

Shapes = tuple[tuple[int | None, ...], ...]


def _shapes_to_trace(tensors: Sequence[Any], specs: Any, in_training: bool) -> Shapes:
    """With fixed sizes, a gradient's shape arithmetic is done while it is recorded, but each needs a trace.

    So where batch sizes may vary, only powers of two are fixed. The choice never depends on earlier batches,
    which a resumed run has not seen.
    """
    shapes = tuple(tuple(x.shape) for x in tensors)
    if specs is None:
        return shapes
    declared = [s.shape for s in tf.nest.flatten(specs) if isinstance(s, tf.TensorSpec)]
    if len(declared) != len(shapes):  # sparse and ragged tensors come in parts, whose lengths vary
        return tuple((None, *shape[1:]) if shape else () for shape in shapes)
    result = []
    is_regular = in_training and all(shape.rank is None or shape[1:].is_fully_defined() for shape in declared)
    for shape, known in zip(shapes, declared, strict=True):
        sizes = list(known) if known.rank is not None and known.is_compatible_with(shape) else list(shape)
        if sizes and sizes[0] in (None, shape[0]):
            sizes[0] = shape[0] if is_regular and shape[0].bit_count() == 1 else None
        result.append(tuple(sizes))
    return tuple(result)


class Step:
    def __init__(
        self,
        model: Any,
        stream: Stream,
        in_training: bool,
        tracing: Callable[[], AbstractContextManager[Any]],
    ) -> None:
        self._model = model
        self._stream = stream
        self._in_training = in_training
        self._tracing = tracing
        self._count = _internals.step_count(model.optimizer)
        # None marks shapes that the model needs to know in full.
        self._traces: dict[Hashable, Trace | None] = {}

    def __call__(self, batch: Any, specs: Any, number: int = 0) -> Any:
        """`number` tells apart the draws of the validation batches, which all come at one step."""
        arguments = Arguments((batch, np.array(number, np.int64)), {})
        *tensors, _ = arguments.tensors
        trace = self._trace(arguments, _shapes_to_trace(tensors, specs, self._in_training))
        trace = trace or self._trace(arguments, _shapes_to_trace(tensors, None, self._in_training))
        assert trace is not None
        logs = trace(arguments.tensors)
        if self._in_training and not trace.assigns(self._count):
            self._count.assign_add(1)
        return logs

    def _trace(self, arguments: Arguments, shapes: Shapes) -> Trace | None:
        key = arguments.fixed, shapes, *(x.dtype.name for x in arguments.tensors)
        if key not in self._traces:
            specs = [tf.TensorSpec(s, x.dtype) for s, x in zip((*shapes, ()), arguments.tensors, strict=True)]
            try:
                self._traces[key] = self._new_trace(arguments, specs)
            except UnsupportedError:
                raise
            except Exception:
                if all(spec.shape.is_fully_defined() for spec in specs):
                    raise
                self._traces[key] = None
        return self._traces[key]

    def _new_trace(self, arguments: Arguments, specs: Sequence[tf.TensorSpec]) -> Trace:
        model = self._model
        with self._tracing(), extended(draws.ENTRIES):
            trace = traced(self._run, arguments, specs, autograph=False)
            # A step with optimizers of its own leaves this one unbuilt, and Keras would not load its count.
            if self._in_training and not model.optimizer.built:
                model.optimizer.build(model.trainable_variables)
        initial.make_portable(model, search=False)  # the trace may have built it
        return trace

    def _run(self, batch: Any, number: tf.Tensor) -> Any:
        purpose = "training" if self._in_training else "validation"
        seeds = draws.Seeds(self._stream, purpose, tf.cast(self._count, tf.int64), number)
        # Validation keeps the loops, which a plan then runs as `evaluate` does.
        with _internals.keras_hooks(seeds, recurrent.fused if self._in_training else None):
            logs = (self._model.train_step if self._in_training else self._model.test_step)(batch)
        seeds.finish()
        return logs
