"""Layers that Keras spells with several ops, and that one kernel computes with the same bits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from samebits import _core
from samebits._ops.arrays import Array
from samebits._ops.convolution import Geometry
from samebits.tensorflow._graph import Graph, Node, Value
from samebits.tensorflow._ops import convolution
from samebits.tensorflow._table import Builder, Kernel

Makers: TypeAlias = Mapping[Value, Node]

_LARGEST_LAYER = 1 << 16  # features that the core's recurrent layer takes

# A tuple is an op type and its inputs; a string names a value.
_CELL = (
    "AddV2",
    ("Mul", ("Sigmoid", "f"), "c"),
    ("Mul", ("Sigmoid", "i"), ("Tanh", "g")),
)
_HIDDEN = ("Mul", ("Sigmoid", "o"), ("Tanh", "next c"))
_GATES = ("Split", "axis", ("BiasAdd", ("AddV2", ("MatMul", "x", "w"), ("MatMul", "h", "u")), "b"))
_DILATED = ("BatchToSpaceND", "result", "blocks again", "crops")
_SPREAD = ("SpaceToBatchND", "x", "blocks", "paddings")


def replace_layers(graph: Graph) -> Graph:
    """A layer takes the place of the first of the nodes that made its results."""
    makers = {value: node for node in graph.nodes for value in node.outputs}
    layers: dict[Value, Node] = {}
    for node in graph.nodes:
        layer = _find_lstm_cell(node, makers) or _find_dilated_convolution(node, makers)
        if layer and layers.keys().isdisjoint(layer.outputs):
            layers.update(dict.fromkeys(layer.outputs, layer))
    nodes = dict.fromkeys(layers.get(node.outputs[0], node) if node.outputs else node for node in graph.nodes)
    result = Graph(graph.inputs, list(nodes), graph.outputs)
    result.prune()
    return result


def _match(pattern: Any, value: Value, makers: Makers, found: dict[str, Value]) -> bool:
    if isinstance(pattern, str):
        found[pattern] = value
        return True
    node = makers.get(value)
    if node is None or node.type != pattern[0] or node.get("transpose_a") or node.get("transpose_b"):
        return False
    return all(_match(*pair, makers, found) for pair in zip(pattern[1:], node.inputs, strict=True))


def _find_lstm_cell(node: Node, makers: Makers) -> Node | None:
    found: dict[str, Value] = {}
    if node.type != "Mul" or node.outputs[0].dtype not in (tf.float32, tf.float64):
        return None
    if not (
        _match(_HIDDEN, node.outputs[0], makers, found)
        and _match(_CELL, found["next c"], makers, found)
        and _match(_GATES, found["i"], makers, found)
        and makers[found["i"]].outputs == [found[gate] for gate in "ifgo"]
        and found["axis"].constant in (1, -1)
    ):
        return None
    inputs, hidden = found["w"].shape.with_rank(2)[0], found["u"].shape.with_rank(2)[0]
    if not inputs or not hidden or max(inputs, hidden) > _LARGEST_LAYER:
        return None
    if found["u"].shape[1] != 4 * hidden or found["w"].shape[1] != 4 * hidden or found["c"].shape.rank != 2:
        return None
    values = [found[name] for name in "xhcwub"]
    return replace(
        makers[found["next c"]], type="LstmCell", inputs=values, outputs=[*node.outputs, found["next c"]]
    )


def _lstm_cell(x: Array, h: Array, c: Array, w: Array, u: Array, bias: Array) -> Sequence[Array]:
    if h.shape != c.shape or len(x) != len(h):  # the separate ops would broadcast
        rows = np.broadcast_shapes((len(x),), (len(h),), (len(c),))[0]
        x, h, c = (np.broadcast_to(v, (rows, n)) for v, n in ((x, len(w)), (h, len(u)), (c, len(u))))
    return _core.recurrent(x[None], np.empty((1, *h.shape), h.dtype), h, c, w.T, u.T, bias=bias)


def _find_dilated_convolution(node: Node, makers: Makers) -> Node | None:
    """TensorFlow deals the positions out over the batch, convolves, and gathers them again."""
    found: dict[str, Value] = {}
    if not node.outputs or not _match(_DILATED, node.outputs[0], makers, found):
        return None
    inner = makers.get(found["result"])
    is_1d = inner is not None and inner.type == "Squeeze" and inner["squeeze_dims"] in ([1], [-3])
    inner = makers.get(inner.inputs[0]) if inner and is_1d else inner
    if inner is None or inner.type not in ("Conv2D", "DepthwiseConv2dNative"):
        return None
    if not (
        _match(("ExpandDims", _SPREAD, "axis") if is_1d else _SPREAD, inner.inputs[0], makers, found)
        and (not is_1d or found["axis"].constant in (1, -3))
        and np.shape(found["blocks"].constant) == (1 if is_1d else 2,)
        and np.array_equal(found["blocks"].constant, found["blocks again"].constant)
        and (inner["padding"], inner["data_format"]) == ("VALID", "NHWC")
        and {*inner["strides"], *inner["dilations"]} == {1}
    ):
        return None
    inputs = [found["x"], inner.inputs[1], *(found[name] for name in ("blocks", "paddings", "crops"))]
    return replace(inner, type="Dilated", inputs=inputs, outputs=node.outputs)


def _dilated(node: Node) -> Kernel:
    def run(x: Array, filters: Array, blocks: Array, paddings: Array, crops: Array) -> Array:
        geometry = Geometry([1] * len(blocks), blocks.tolist(), *(paddings - crops).T.tolist())
        filters = filters.squeeze(0) if len(blocks) == 1 else filters
        return np.moveaxis(convolution.convolve(node, np.moveaxis(x, -1, 1), filters, geometry, True), 1, -1)

    return run


KERNELS: dict[str, Builder] = {"LstmCell": lambda node: _lstm_cell, "Dilated": _dilated}
