"""Finds the dilated convolutions that TensorFlow spells with three ops."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from samebits._ops.arrays import A, Array, move_axes
from samebits._ops.convolution import Geometry
from samebits.tensorflow._graph import Graph, Node, Value
from samebits.tensorflow._ops import convolution
from samebits.tensorflow._table import Kernel

Makers: TypeAlias = Mapping[Value, Node]

# A tuple is an op type and its inputs; a string names a value.
_DILATED = ("BatchToSpaceND", "result", "blocks again", "crops")
_SPREAD = ("SpaceToBatchND", "x", "blocks", "paddings")


def with_dilated_convolutions(graph: Graph) -> Graph:
    makers = {value: node for node in graph.nodes for value in node.outputs}
    nodes = [_find_dilated_convolution(node, makers) or node for node in graph.nodes]
    result = Graph(graph.inputs, nodes, graph.outputs)
    result.prune()
    return result


def _match(pattern: Any, value: Value, makers: Makers, found: dict[str, Value]) -> bool:
    if isinstance(pattern, str):
        found[pattern] = value
        return True
    node = makers.get(value)
    if node is None or node.type != pattern[0]:
        return False
    return all(_match(*pair, makers, found) for pair in zip(pattern[1:], node.inputs, strict=True))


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


def dilated(node: Node) -> Kernel:
    def run(x: A, filters: Array, blocks: Any, paddings: Any, crops: Any) -> A:
        rates = blocks.tolist()
        before, after = (
            [
                more - less
                for more, less in zip(paddings[:, end].tolist(), crops[:, end].tolist(), strict=True)
            ]
            for end in (0, 1)
        )
        geometry = Geometry([1] * len(rates), rates, before, after)
        filters = filters.reshape(filters.shape[1:]) if len(rates) == 1 else filters
        y = convolution.convolve(node, move_axes(x, [-1], [1]), filters, geometry, channels_last=True)
        return move_axes(y, [1], [-1])

    return run
