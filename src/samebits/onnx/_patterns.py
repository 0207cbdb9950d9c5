"""Layer norm, GELU, SiLU and attention, where an exporter has spelled them out in simpler ops.

They run as the primitives, and so have the bits that they had in torch. That is decided once, at load, by the
nodes, the constants, the dtype and the ranks; never by a size, or by what else reads a value. The nodes
inside a pattern are recorded too, and the plan drops those that nothing reads.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from samebits._ops import primitives
from samebits._ops.arrays import DType
from samebits._ops.graph import Extent, Type
from samebits.onnx._node import Graph, Node
from samebits.onnx._ops.activation import as_written
from samebits.onnx._values import are_equal, broadcast_size, sized, type_of, whatever_its_rank

# A name stands for any value, and a float for that constant. A tuple is an op and its inputs, and a list
# offers alternatives.
_Pattern: TypeAlias = "str | float | tuple[Any, ...] | list[Any]"

_CENTRED = ("Sub", "x", ("ReduceMean", "x"))
_VARIANCE = ("ReduceMean", [("Pow", _CENTRED, 2.0), ("Mul", _CENTRED, _CENTRED)])
_STANDARDISED = ("Div", _CENTRED, ("Sqrt", ("Add", _VARIANCE, "eps")))
_LAYER_NORM = [("Add", ("Mul", _STANDARDISED, "weight"), "bias"), _STANDARDISED]

_TWICE_PHI = ("Add", ("Erf", [("Div", "x", math.sqrt(2)), ("Mul", "x", math.sqrt(0.5))]), 1.0)
_GELU = [
    ("Mul", ("Mul", "x", _TWICE_PHI), 0.5),
    ("Mul", ("Mul", "x", 0.5), _TWICE_PHI),
    ("Mul", ("Mul", _TWICE_PHI, 0.5), "x"),
]

_SILU = ("Mul", "x", ("Sigmoid", "x"))

_PRODUCTS = ("MatMul", "q", "k")
_SCORES = [("Div", _PRODUCTS, "divisor"), ("Mul", _PRODUCTS, "factor"), _PRODUCTS]
_ATTENTION = ("MatMul", ("Softmax", [("Add", _SCORES, "mask"), *_SCORES]), "v")

_FULL_FLOATS = ({DType.float32}, {DType.float64})


class Match(NamedTuple):
    inputs: list[Any]
    result: Any


def _number(x: Any) -> float | None:
    is_number = isinstance(x, np.ndarray) and x.size == 1 and x.ndim <= 1 and x.dtype.kind in "fiu"
    return x.item() if is_number else None


def _is(x: Any, number: float) -> bool:
    return _number(x) in (number, float(np.float32(number)))


def _rank(x: Any) -> int | None:
    sizes = type_of(x).sizes
    return None if sizes is None else len(sizes)


def _layer_norm(x: Any, eps: Any, weight: Any = None, bias: Any = None) -> Any:
    """With a weight or a bias of another shape, the next alternative has the same bits."""
    if (number := _number(eps)) is None or not _rank(x):
        return None
    for each in (weight, bias):
        if each is not None and not (_rank(each) == 1 and are_equal(each.shape[0], x.shape[-1])):
            return None
    number = as_written(number) if number == float(np.float32(number)) else number
    return sized(primitives.layer_norm(x, weight, bias, number), x.shape)


def _gelu(x: Any) -> Any:
    """The constants may be vectors of one value, which would give a 0-d input an axis."""
    return sized(primitives.gelu(x), x.shape) if _rank(x) else None


def _silu(x: Any) -> Any:
    return whatever_its_rank(lambda x: sized(primitives.silu(x), x.shape), x, Type(type_of(x).dtype))


def _scale(divisor: Any, factor: Any) -> float | None:
    """A constant that is the rounded root of a whole number, or its reciprocal, stands for that."""
    given = factor if divisor is None else divisor
    number = 1.0 if given is None else _number(given)
    if number is None or not 2.0**-30 < number < 2.0**30:
        return None
    scale = number if divisor is None else 1 / number
    root = math.sqrt(round(scale**-2))
    return 1 / root if root and _is(given, 1 / root if divisor is None else root) else scale


def _spread(x: Any, sizes: list[Extent]) -> Any:
    return x if all(map(are_equal, x.shape, sizes)) else primitives.broadcast_to(x, sizes)


def _attention(q: Any, k: Any, v: Any, mask: Any = None, divisor: Any = None, factor: Any = None) -> Any:
    scale = _scale(divisor, factor)
    if scale is None or {*map(_rank, (q, k, v))} != {4} or not (mask is None or _rank(mask) in range(5)):
        return None
    # The primitive broadcasts only its mask.
    of_mask = (1, 1, 1, 1, *(() if mask is None else mask.shape))[-4:]
    rows, heads = (broadcast_size(*(x.shape[axis] for x in (q, k, v)), of_mask[axis]) for axis in (0, 1))
    queries, keys = broadcast_size(q.shape[2], of_mask[2]), broadcast_size(k.shape[3], of_mask[3])
    result = primitives.attention(
        _spread(q, [rows, heads, queries, q.shape[3]]),
        _spread(k.swapaxes(2, 3), [rows, heads, keys, k.shape[2]]),
        _spread(v, [rows, heads, *v.shape[2:]]),
        mask,
        scale=scale,
    )
    return sized(result, [rows, heads, queries, v.shape[3]])


# Each function takes the pattern's values by name, and gives None if they do not suit it.
_FUSED: list[tuple[_Pattern, Callable[..., Any]]] = [
    (_LAYER_NORM, _layer_norm),
    (_GELU, _gelu),
    (_SILU, _silu),
    (_ATTENTION, _attention),
]


class Patterns:
    """Of one graph. `known` has its values by name, and fills as the graph is recorded."""

    def __init__(self, graph: Graph, known: Mapping[str, Any]) -> None:
        self._makers = {node.outputs[0]: node for node in graph.nodes if node.schema and node.outputs}
        self._known = known

    def ending_in(self, node: Node) -> Match | None:
        if node.type not in ("Add", "Div", "MatMul", "Mul"):
            return None
        if {type_of(self._known[name]).dtype for name in node.inputs} not in _FULL_FLOATS:
            return None
        for pattern, function in _FUSED:
            for names in self._bindings(pattern, node.outputs[0], {}):
                values = {role: self._known[name] for role, name in names.items()}
                if (result := function(**values)) is not None:
                    return Match(list(values.values()), result)
        return None

    def _bindings(self, pattern: _Pattern, name: str, names: dict[str, str]) -> Iterator[dict[str, str]]:
        """Each way in which the value of this name fits, given the names that are already bound."""
        if isinstance(pattern, str):
            if names.get(pattern, name) == name:
                yield names | {pattern: name}
        elif isinstance(pattern, float):
            if _is(self._known.get(name), pattern):
                yield names
        elif isinstance(pattern, list):
            for alternative in pattern:
                yield from self._bindings(alternative, name, names)
        elif (node := self._makers.get(name)) and node.type == pattern[0] and self._is_by_row(node):
            orders = (node.inputs, node.inputs[::-1]) if node.type in ("Add", "Mul") else (node.inputs,)
            for inputs in orders:
                for found in self._bindings(pattern[1], inputs[0], names):
                    yield from self._bindings(pattern[2], inputs[1], found) if pattern[2:] else (found,)

    def _is_by_row(self, node: Node) -> bool:
        """Whether a mean or a softmax is along the last axis alone."""
        if node.type not in ("ReduceMean", "Softmax"):
            return True
        axes = node.attributes.get("axis", node.attributes.get("axes"))
        if len(node.inputs) > 1:
            axes = self._known.get(node.inputs[1])
        rank = _rank(self._known[node.inputs[0]])
        if not (rank and isinstance(axes, int | list | np.ndarray) and node.attributes.get("keepdims", 1)):
            return False
        return np.ravel(axes).tolist() in ([-1], [rank - 1])
