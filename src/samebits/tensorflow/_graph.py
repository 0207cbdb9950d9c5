"""A traced graph as a list of nodes, with calls inlined and with nothing that no result needs."""

import os
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from samebits._ops.arrays import as_array
from samebits._ops.graph import Type
from samebits.tensorflow import _internals
from samebits.tensorflow._tensors import to_array, to_tensor, type_of

SHAPE_OPS = frozenset({"Shape", "ShapeN", "Size", "Rank"})

_CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
_ALIASES = frozenset({"Identity", "IdentityN", "StopGradient", "PreventGradient", "Snapshot", "DeepCopy"})
_BRANCHES = {
    "While": ("cond", "body"),
    "If": ("then_branch", "else_branch"),
    "Case": ("branches",),
}
_ONLY_READS = frozenset({"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "Shape"})
_LIBRARIES = (
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")),
    *(os.path.dirname(path) + os.sep for path in (tf.__file__, keras.__file__, os.path.dirname(__file__))),
    "<frozen",
)


def user_line(frames: Iterable[tuple[str, int]]) -> str:
    """The first of these files and line numbers that is the user's, as "model.py:41", or ""."""
    own = (f"{os.path.basename(file)}:{line}" for file, line in frames if not file.startswith(_LIBRARIES))
    return next(own, "")


@dataclass(eq=False)
class Value:
    dtype: tf.DType
    shape: tf.TensorShape
    constant: Any = None

    @property
    def type(self) -> Type:
        return type_of(self.dtype, self.shape)


@dataclass(eq=False)
class Node:
    """One op. `caller` is the call, loop or branch that it is inside."""

    type: str
    op: tf.Operation
    caller: "Node | None"
    inputs: list[Value]
    outputs: list[Value]
    graphs: list["Graph"] = field(default_factory=list)
    # The attributes that have been read.
    consulted: set[str] = field(default_factory=set)

    def __str__(self) -> str:
        return f"{self.op.type}{self.place}"

    def __getitem__(self, attribute: str) -> Any:
        self.consulted.add(attribute)
        value = self.op.get_attr(attribute)
        return value.decode() if isinstance(value, bytes) else value

    def get(self, attribute: str, default: Any = None) -> Any:
        return self[attribute] if attribute in _internals.attribute_names(self.op.type) else default

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of the first result."""
        return np.dtype(self.outputs[0].dtype.as_numpy_dtype)

    @property
    def layer(self) -> str:
        """The name scope, which in Keras is the path of layers, such as "sequential/lstm/lstm_cell"."""
        scope = self.op.name.rpartition("/")[0]
        outer = self.caller.layer if self.caller else ""
        return scope if scope.startswith(outer) else f"{outer}/{scope}".rstrip("/")

    @property
    def source(self) -> str:
        """The innermost line of the user's code that made the op, or ""."""
        frames = ((frame.filename, frame.lineno) for frame in reversed(list(self.op.traceback or ())))
        return user_line(frames) or (self.caller.source if self.caller else "")

    @property
    def place(self) -> str:
        parts = ", ".join(part for part in (self.layer, self.source) if part)
        return f" (in {parts})" if parts else ""

    @property
    def has_effect(self) -> bool:
        if self.graphs:
            return any(node.has_effect for graph in self.graphs for node in graph.nodes)
        return self.type not in _ONLY_READS and _internals.is_stateful(self.op.type)

    def run_stock(self, *inputs: Any) -> Any:
        """TensorFlow's own kernel, on arrays. It gives a list unless the op has exactly one result."""
        attributes = []
        for name in _internals.attribute_names(self.op.type):
            attributes += [name, self.op.get_attr(name)]
        tensors = [to_tensor(x, value.dtype) for x, value in zip(inputs, self.inputs, strict=True)]
        results = [*map(to_array, _internals.run_op(self.op.type, len(self.outputs), tensors, attributes))]
        return results[0] if len(results) == 1 else results


@dataclass(eq=False)
class Graph:
    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]

    def prune(self) -> None:
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs) or node.has_effect:
                needed.update(node.inputs)
                kept.append(node)
        self.nodes = kept[::-1]

    def users(self, position: int) -> Iterator[Node]:
        """The nodes that take an input, here and in loops and branches."""
        aliases = {self.inputs[position]}
        for node in self.nodes:
            for index, value in enumerate(node.inputs):
                if value not in aliases:
                    continue
                if not node.graphs:
                    yield node
                for graph in node.graphs:
                    yield from graph.users(index if node.type == "While" else index - 1)
                if node.type == "While":
                    aliases.add(node.outputs[index])
                elif node.graphs:
                    aliases.update(result for result in node.outputs if result.dtype == tf.resource)


def read_graph(graph: Any, caller: Node | None = None) -> Graph:
    inputs = [Value(tensor.dtype, tensor.shape) for tensor in graph.inputs]
    nodes: list[Node] = []
    result = Graph(inputs, nodes, _inline(graph, inputs, caller, nodes))
    result.prune()
    return result


def _inline(graph: Any, inputs: Sequence[Value], caller: Node | None, nodes: list[Node]) -> list[Value]:
    values = {tensor.name: value for tensor, value in zip(graph.inputs, inputs, strict=True)}
    for op in _in_order(graph.get_operations()):
        if op.type == "NoOp" or (op.outputs and op.outputs[0].name in values):
            continue
        results = [Value(tensor.dtype, tensor.shape) for tensor in op.outputs]
        plain = op.type.removeprefix("Stateless")
        arguments = [values[tensor.name] for tensor in op.inputs]
        node = Node(plain if plain in _BRANCHES else op.type, op, caller, arguments, results)
        if op.type == "Const":
            results[0].constant = as_array(tf.make_ndarray(op.get_attr("value")))
        elif op.type in _ALIASES:
            results = arguments
        elif op.type in _CALLS:
            results = _inline(_internals.called_graph(op, node["f"].name), arguments, node, nodes)
        else:
            for attribute in _BRANCHES.get(node.type, ()):
                functions = node[attribute] if attribute == "branches" else [node[attribute]]
                node.graphs += [read_graph(_internals.called_graph(op, f.name), node) for f in functions]
            nodes.append(node)
        values.update(zip((tensor.name for tensor in op.outputs), results, strict=False))
    return [values[tensor.name] for tensor in graph.outputs]


def _in_order(ops: Sequence[tf.Operation]) -> Iterator[tf.Operation]:
    """As they were made, but that a gradient can give a loop new inputs afterwards."""
    done: set[str] = set()
    stack = list(reversed(ops))
    while stack:
        op = stack.pop()
        if op.name in done:
            continue
        before = (*(tensor.op for tensor in op.inputs), *op.control_inputs)
        if waiting := [other for other in before if other.name not in done]:
            stack += [op, *waiting]
        else:
            done.add(op.name)
            yield op
