"""Records an ONNX model's nodes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samebits._audit.experiments.trace import Site
from samebits._audit.locate.onnx import Model
from samebits._audit.trace import recorder
from samebits.onnx._node import Node


def _flat(values: Sequence[Any]) -> list[Any]:
    items = (item for value in values for item in (value if isinstance(value, tuple) else [value]))
    return [item for item in items if item is not None]


class Recorder(recorder.Recorder):
    def run(self, call: Callable[[Any], Any], x: Any) -> Any:
        self.devices.add("cpu")
        return Model.of(call).observed_by(self._hear)(x)

    def _hear(self, node: Node, inputs: Sequence[Any], outputs: Sequence[Any], constants: Any) -> None:
        for x in _flat(constants):
            # Single numbers, sizes and indices are how an exporter spells a step.
            if isinstance(x, np.ndarray) and x.size > 1 and x.dtype != np.int64:
                self.add_weight(recorder.value_of(x), node.name)
        site = Site(node.type, node.name, None)
        self.add_pure(site, node.attributes, _flat([*inputs, *constants]), _flat(outputs))
