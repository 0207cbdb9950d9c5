"""An ONNX model as a function, whose nodes it shows to the search that finds the first one at fault."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from samebits._audit.experiments.bits import as_array
from samebits._audit.experiments.locating import Listener, locate_with
from samebits._audit.experiments.precision import PrecisionWatch
from samebits._audit.experiments.trace import Event, Operand, Site, see, signature
from samebits._ops.table import Kind
from samebits._support.wording import count, listing
from samebits.onnx._node import Node
from samebits.onnx._session import InferenceSession, Runner, runner_for
from samebits.onnx._table import ENTRIES
from samebits.onnx._translate import Observer
from samebits.onnx._types import numpy_dtype
from samebits.reports import Report

_READ_ONLY_SIZES = ("Shape", "Size")
_MOVES = {"If", "Where"} | {
    name
    for name, entry in ENTRIES.items()
    if entry.kind is Kind.EXACT and entry.family in ("movement", "indexing", "sequences")
}
WHOSE_RUN = "The model ran under samebits. In another runtime, its rounding may follow the batch too."


def locate(model: Any, x: Any, *, axis: int = 0) -> Report:
    """Names the first node whose inputs agree for a row and whose output does not.

    `model` is a session, or an ONNX file's path or bytes. `x` is a feed, or the inputs in order. Padding is
    varied if `x` holds a mask.
    """
    model = Model.of(model)
    report = locate_with(model, model, model.feed(x), axis)
    report.notes.append(WHOSE_RUN)
    return report


class Input(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int | None, ...]


class Model:
    """It takes a feed, and gives the outputs by name. It is its own tracer."""

    def __init__(self, session: InferenceSession) -> None:
        self._source, self._runner = session._source, session._runner
        self._listener: Listener | None = None
        self.inputs = [
            Input(x.name, numpy_dtype(x.dtype).name, x.type.sizes or ())  # type: ignore[arg-type]
            for x in self._runner.inputs
        ]

    @staticmethod
    def of(model: Any) -> "Model":
        if isinstance(model, Model):
            return model
        return Model(model if isinstance(model, InferenceSession) else InferenceSession(model))

    def feed(self, x: Any) -> Any:
        if isinstance(x, Mapping):
            return x
        arrays, names = x if isinstance(x, tuple) else (x,), [each.name for each in self.inputs]
        if len(arrays) != len(names):
            raise ValueError(
                f"the model takes {count(len(names), 'input')}; give a dict with {listing(names)}"
            )
        return dict(zip(names, arrays, strict=True))

    @cached_property
    def _observed(self) -> Runner:
        return runner_for(self._source, self._hear)

    def __call__(self, x: Any, /) -> dict[str, Any]:
        return self._run(self._runner if self._listener is None else self._observed, x)

    def observed_by(self, observer: Observer) -> Callable[[Any], dict[str, Any]]:
        return partial(self._run, runner_for(self._source, observer))

    def _run(self, runner: Runner, x: Any) -> dict[str, Any]:
        results = runner.run(None, self.feed(x))
        return {output.name: result for output, result in zip(runner.outputs, results, strict=True)}

    def operand(self, value: Any) -> Operand | None:
        """A plan reuses memory, so only its values identify an array."""
        if not isinstance(value, np.ndarray):
            return None
        return Operand(values := as_array(value), signature(values))

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        self._listener = listener
        try:
            yield
        finally:
            self._listener = None

    def _operands(self, values: Sequence[Any]) -> list[Operand]:
        flat = (item for value in values for item in (value if isinstance(value, tuple) else [value]))
        return [operand for item in flat if (operand := self.operand(item))]

    def _hear(self, node: Node, inputs: Sequence[Any], outputs: Sequence[Any], constants: Any) -> None:
        site, after = Site(node.type, node.name, None), self._operands(outputs)
        before = [] if node.type in _READ_ONLY_SIZES else self._operands(inputs)
        if isinstance(self._listener, PrecisionWatch):
            self._listener.has_half_weights = self._runner.has_half_weights
            self._listener.observe(site, [x.values for x in before], [x.values for x in after])
        elif self._listener is not None:
            self._listener(Event(site, [*map(see, before)], after, node.type in _MOVES))
