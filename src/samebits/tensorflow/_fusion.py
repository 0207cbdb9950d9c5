"""Replaces groups of nodes with one kernel call that has the same bits."""

from collections import Counter
from dataclasses import replace

import tensorflow as tf

from samebits import _core
from samebits.tensorflow._graph import Graph, Node
from samebits.tensorflow._table import Builder, Kernel
from samebits.tensorflow._tensors import FLOATS


def fuse(graph: Graph) -> Graph:
    makers = {value: node for node in graph.nodes for value in node.outputs}
    uses = Counter([*graph.outputs, *(value for node in graph.nodes for value in node.inputs)])
    nodes = []
    for node in graph.nodes:
        product = makers.get(node.inputs[0]) if node.type == "BiasAdd" else None
        if product and uses[node.inputs[0]] == 1 and _is_plain_product(product):
            node = replace(
                product, type="Dense", inputs=[*product.inputs, node.inputs[1]], outputs=node.outputs
            )
        nodes.append(node)
    fused = Graph(graph.inputs, nodes, graph.outputs)
    fused.prune()
    return fused


def _is_plain_product(node: Node) -> bool:
    dtype: tf.DType = node.outputs[0].dtype
    return node.type == "MatMul" and dtype in FLOATS and not node["transpose_a"] and not node["transpose_b"]


def _dense(node: Node) -> Kernel:
    return _core.matmul


FUSED: dict[str, Builder] = {"Dense": _dense}
