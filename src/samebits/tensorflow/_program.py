"""Compiles a graph into straight-line Python: one call a node, with each value dropped after its last use."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

import samebits.tensorflow._ops  # noqa: F401  (fills the table)
from samebits._errors import UnsupportedError
from samebits._ops.arrays import Array
from samebits.tensorflow import _fusion, _internals, _lstm_loop
from samebits.tensorflow._graph import Graph, Node, Value
from samebits.tensorflow._ops import control
from samebits.tensorflow._table import Kernel, Unsupported, kernel_for

# Sees each op after it ran, with its inputs and outputs. It must not write to them.
Observer: TypeAlias = Callable[[Node, Sequence[Array], Sequence[Array]], None]

_WAY_OUT = "Move it out of the function."
_NODES = "nodes_by_line"


def compile_graph(graph: Graph, observer: Observer | None = None) -> Kernel:
    """A function from the graph's inputs to a tuple of its outputs. To an observer, no op is fused."""
    if observer is None:
        for node in graph.nodes:
            if not node.graphs:
                _kernel(node, None)  # fusing must not hide a reason to refuse it
        graph = _fusion.fuse(graph)
    scope: dict[str, Any] = {}
    names = {value: f"v{i}" for i, value in enumerate(graph.inputs)}

    def listed(values: Sequence[Value]) -> str:
        for value in values:
            if value not in names:
                names[value] = f"v{len(names)}"
                if value.constant is not None:
                    scope[names[value]] = value.constant
        return "".join(f"{names[value]}, " for value in values)

    last_use = {value: node for node in graph.nodes for value in (*node.inputs, *node.outputs)}
    lines = [f"def run({listed(graph.inputs)}):"]
    for i, node in enumerate(graph.nodes):
        scope[f"k{i}"] = _kernel(node, observer)
        single = len(node.outputs) == 1 and not node.graphs
        targets = listed(node.outputs).rstrip(", ") if single else listed(node.outputs)
        line = f"{targets}{' = ' if targets else ''}k{i}({listed(node.inputs)})"
        dead = [
            value
            for value in dict.fromkeys((*node.inputs, *node.outputs))
            if last_use[value] is node and value.constant is None and value not in graph.outputs
        ]
        lines.append(f"    {line}; del {listed(dead)}" if dead else f"    {line}")
    lines.append(f"    return ({listed(graph.outputs)})")
    scope[_NODES] = dict(enumerate(graph.nodes, start=2))
    exec(compile("\n".join(lines), "<samebits program>", "exec"), scope)  # holds no text from the graph
    return scope["run"]


def execute(program: Kernel, inputs: Sequence[Array]) -> Sequence[Array]:
    """Bad arguments raise TensorFlow's own error, with the op that met them."""
    try:
        with np.errstate(all="ignore"):
            return program(*inputs)
    except (ValueError, IndexError, OverflowError) as error:
        node, trace = None, error.__traceback__
        while trace:
            node = trace.tb_frame.f_globals.get(_NODES, {}).get(trace.tb_lineno, node)
            trace = trace.tb_next
        if node is None:
            raise
        raise tf.errors.InvalidArgumentError(None, None, f"{node.op.type}{node.place}: {error}") from error


def _kernel(node: Node, observer: Observer | None) -> Kernel:
    if node.graphs:
        flow = control.FLOW[node.type]([compile_graph(graph, observer) for graph in node.graphs])
        return flow if observer else _lstm_loop.speed_up(node, flow)
    try:
        kernel = _fusion.FUSED.get(node.type, kernel_for)(node)
    except Unsupported as problem:
        what, _, way_out = str(problem).partition(". ")
        error = UnsupportedError(f"{node.op.type} {what}{node.place}. {way_out or _WAY_OUT}")
        raise _internals.keep_type_through_autograph(error) from None
    if observer is None:
        return kernel

    def observed(*inputs: Array) -> Any:
        result = kernel(*inputs)
        observer(node, inputs, [result] if len(node.outputs) == 1 else result or [])
        return result

    return observed
