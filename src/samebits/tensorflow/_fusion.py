"""Replaces groups of nodes with one kernel call that has the same bits, and finds memory to reuse."""

from collections import Counter
from dataclasses import replace

import numpy as np

from samebits import _core
from samebits._ops.arrays import Array
from samebits.tensorflow import _patterns
from samebits.tensorflow._graph import SHAPE_OPS, Graph, Node, Value
from samebits.tensorflow._ops import arithmetic, matmul
from samebits.tensorflow._table import ENTRIES, Builder, Kernel
from samebits.tensorflow._tensors import FLOATS, LARGE

_FORMULA_INPUTS = 8
_VIEWS = frozenset({"Reshape", "Squeeze", "ExpandDims", "Transpose"})


def fuse(graph: Graph) -> Graph:
    graph = _patterns.replace_layers(graph)
    uses = Counter([*graph.outputs, *(value for node in graph.nodes for value in node.inputs)])
    private: dict[Value, Node] = {}  # the maker of each value that only one node takes
    nodes = []
    for original in graph.nodes:
        node = _with_product(original, private) or _with_steps(original, private) or replace(original)
        private.update({value: node for value in node.outputs if uses[value] == 1})
        nodes.append(node)
    fused = Graph(graph.inputs, nodes, graph.outputs)
    fused.prune()
    _find_spare_inputs(fused)
    return fused


def _with_product(node: Node, private: dict[Value, Node]) -> Node | None:
    if node.type != "BiasAdd" or not _is_step(node):
        return None
    product = private.get(node.inputs[0])
    if product is None or product.type != "MatMul" or product["transpose_a"] or product["transpose_b"]:
        return None
    return replace(product, type="Dense", inputs=[*product.inputs, node.inputs[1]], outputs=node.outputs)


def _is_step(node: Node) -> bool:
    if node.type == "BiasAdd":  # whose shapes TensorFlow has checked, if it knows them
        x, bias = (value.shape for value in node.inputs)
        if node["data_format"] != "NHWC" or not x.rank or x[-1] is None or not bias.is_fully_defined():
            return False
    return node.type in arithmetic.STEPS and node.outputs[0].dtype in FLOATS


def _with_steps(node: Node, private: dict[Value, Node]) -> Node | None:
    """An elementwise node joined with those that feed it, unless that would repeat them over a broadcast."""
    if not _is_step(node):
        return None
    fused, shape = replace(node, type="Formula", parts=[node]), node.outputs[0].shape
    for value in node.inputs:
        maker = private.get(value)
        if maker and (maker.parts or _is_step(maker)) and shape.rank and value.shape == shape:
            inputs = [
                *dict.fromkeys([*maker.inputs, *(other for other in fused.inputs if other is not value)])
            ]
            if len(inputs) <= _FORMULA_INPUTS:
                fused.inputs, fused.parts = inputs, [*(maker.parts or [maker]), *fused.parts]
    return fused if len(fused.parts) > 1 else None


def _formula(node: Node) -> Kernel:
    numbers = {value: i for i, value in enumerate(node.inputs)}
    steps: list[float | tuple[str, list[int]]] = []
    for part in node.parts:
        steps.append((arithmetic.STEPS[part.type], [numbers[value] for value in part.inputs]))
        numbers[part.outputs[0]] = len(numbers)
    formula, spare = _core.Formula(len(node.inputs), steps, True), node.spare

    def run(*inputs: Array) -> Array:
        for x in inputs:
            if x.size >= LARGE:
                out = arithmetic.memory_for(inputs, spare)
                return formula(*(_repeated(other, x.shape) for other in inputs), out=out)
        return formula(*inputs)

    return run


def _repeated(x: Array, shape: tuple[int, ...]) -> Array:
    """A bias, repeated along the axis before its own, lets a formula take a run of rows at a time."""
    if len(shape) > 2 and x.shape[-1:] == shape[-1:] == (x.size,) and shape[-2] * x.size < LARGE:
        return np.tile(x, (shape[-2], 1))
    return x


FUSED: dict[str, Builder] = {"Dense": lambda node: matmul.product, "Formula": _formula, **_patterns.KERNELS}


def _find_spare_inputs(graph: Graph) -> None:
    """An input is spare at its last use if it was new, and no earlier user can have kept a view of it."""
    last_use = {value: node for node in graph.nodes for value in node.inputs}
    owned: set[Value] = set()
    for node in graph.nodes:
        node.spare = [
            i
            for i, value in enumerate(node.inputs)
            if value in owned and last_use[value] is node and value not in graph.outputs
        ]
        if node.type in FUSED or (node.type in ENTRIES and ENTRIES[node.type].fresh):
            owned.update(value for value in node.outputs if value.dtype in FLOATS)
        elif node.type in _VIEWS and 0 in node.spare:
            owned.update(node.outputs)
        elif node.type not in SHAPE_OPS:
            owned.difference_update(node.inputs)
