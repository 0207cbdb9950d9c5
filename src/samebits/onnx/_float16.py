"""float16 values stay in float32 from node to node, as they do in ONNX Runtime on a CPU.

Models are converted to float16 on that understanding: a layer norm that is spelled out would overflow in its
squares. A value is rounded where it is cast to another type, quantised or put in a sequence, and where it
enters or leaves a graph or a function.
"""

from collections.abc import Callable
from typing import Any

from samebits._ops.arrays import DType, cast
from samebits._ops.graph import Type
from samebits._ops.table import Kind
from samebits.onnx._node import Node
from samebits.onnx._table import ENTRIES
from samebits.onnx._values import sized, type_of, whatever_its_rank

_READ_THE_DTYPE = frozenset({"Cast", "CastLike", "BitCast", "EyeLike"})
_FAMILIES_THAT_ROUND = ("quantised", "sequences")


class Unrounded:
    """The float32 forms of one graph's float16 values. The plan drops each rounding that nothing reads."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def run(self, node: Node, arguments: list[Any], apply: Callable[[list[Any]], list[Any]]) -> list[Any]:
        halves = {
            i: name for i, name in enumerate(node.inputs) if type_of(arguments[i]).dtype is DType.float16
        }
        entry, is_cast = ENTRIES[node.type], node.type in ("Cast", "CastLike")
        if is_cast and node.inputs[0] in self._values:
            results = apply(arguments)
            if results[0] is arguments[0]:  # to the type that it has
                self._values[node.outputs[0]] = self._values[node.inputs[0]]
            return results
        if (
            not halves
            or not entry.handler
            or entry.family in _FAMILIES_THAT_ROUND
            or node.type in _READ_THE_DTYPE
        ):
            return apply(arguments)
        if entry.kind is Kind.EXACT and self._values.keys().isdisjoint(halves.values()):
            return apply(arguments)  # which spares a float32 copy of an embedding
        wide = list(arguments)
        for i, name in halves.items():
            wide[i] = self._values[name] if name in self._values else _cast(arguments[i], DType.float32)
        results, schema = apply(wide), node.schema
        assert schema is not None
        groups = {_group(schema.inputs, i) for i in halves}
        for i, name in enumerate(node.outputs):
            if name and _group(schema.outputs, i) in groups:
                self._values[name], results[i] = results[i], _cast(results[i], DType.float16)
        return results


def _cast(x: Any, dtype: DType) -> Any:
    return whatever_its_rank(lambda x: sized(cast(x, dtype), x.shape), x, Type(dtype))


def _group(parameters: Any, position: int) -> str:
    """Inputs and outputs of one group have one type."""
    return parameters[min(position, len(parameters) - 1)].type_str
