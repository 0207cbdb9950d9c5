"""Records TensorFlow's ops: stock's as they run eagerly, and the nodes of a `function` of ours."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from samebits._audit.experiments.trace import Site
from samebits._audit.locate.tensorflow import current_site, hearing
from samebits._audit.trace import recorder
from samebits.tensorflow._graph import Node

# They hand over a constant, unwritten memory, or the results of a plan of ours, whose nodes are heard.
_NOT_OPS = frozenset({"_EagerConst", "Empty", "EagerPyFunc", "PyFunc"})
_GATHERS = ("ResourceGather", "ResourceGatherNd")


def _flat(values: Sequence[Any]) -> list[Any]:
    return [item for value in values for item in (value if isinstance(value, list | tuple) else [value])]


def _is_handle(x: Any) -> bool:
    return isinstance(x, tf.Tensor) and x.dtype in (tf.resource, tf.variant)


class Recorder(recorder.Recorder):
    def __init__(self) -> None:
        super().__init__()
        self._is_busy = False

    def run(self, call: Callable[[Any], Any], x: Any) -> Any:
        with hearing(self._hear_op, self._hear_node):
            return call(x)

    def environment(self) -> dict[str, str]:
        return {"tensorflow threads": str(tf.config.threading.get_intra_op_parallelism_threads() or "all")}

    def _hear_op(self, op: str, inputs: Any, attributes: Any, outputs: Any) -> None:
        if not self._is_busy and op not in _NOT_OPS:
            self._hear(current_site(op), attributes, inputs, outputs)

    def _hear_node(self, node: Node, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        stated = node.op.node_def.attr
        attributes = {name: stated[name].SerializeToString() for name in stated if not name.startswith("_")}
        self._hear(Site(node.type, node.layer or None, node.source or None), attributes, inputs, outputs)

    def _hear(self, site: Site, attributes: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self._is_busy = True  # deaf to the ops that it runs itself
        try:
            inputs, outputs = _flat(inputs), [x for x in _flat(outputs) if not _is_handle(x)]
            devices = (tf.DeviceSpec.from_string(x.device) for x in outputs if isinstance(x, tf.Tensor))
            self.devices |= {str(device.device_type).lower() for device in devices} or {"cpu"}
            if site.op == "ReadVariableOp":
                self._read(outputs[0], site)
                return
            if site.op in _GATHERS:
                if _is_handle(inputs[0]):
                    inputs[0] = tf.raw_ops.ReadVariableOp(resource=inputs[0], dtype=outputs[0].dtype)
                self._read(inputs[0], site)
            self.add_pure(site, attributes, [None if _is_handle(x) else x for x in inputs], outputs)
        finally:
            self._is_busy = False

    def _read(self, variable: Any, site: Site) -> None:
        if (value := self.value(variable)).source is None:  # else this run assigned it
            self.add_weight(value, site.module)
