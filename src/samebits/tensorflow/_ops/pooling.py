"""Max and average pooling, with their gradients."""

from collections.abc import Callable, Sequence
from typing import Any

from samebits._ops import pooling
from samebits._ops.arrays import Array
from samebits._ops.pooling import Windows
from samebits.tensorflow._graph import Node
from samebits.tensorflow._ops.convolution import Layout
from samebits.tensorflow._table import Family, Kernel

family = Family("pooling")


def _placement(node: Node) -> tuple[Layout, Callable[[Sequence[int]], Windows]]:
    """The layout, and the windows for an input's spatial sizes."""
    layout = Layout(node)
    taps = layout.setting("ksize", node["ksize"])

    def windows(sizes: Sequence[int]) -> Windows:
        return [
            pooling.sliding(*axis) for axis in zip(sizes, taps, *layout.geometry(sizes, taps), strict=True)
        ]

    return layout, windows


@family.kernel("MaxPool MaxPool3D AvgPool AvgPool3D")
def forward(node: Node) -> Kernel:
    layout, windows = _placement(node)
    pool = pooling.maximum if node.type.startswith("Max") else pooling.average
    return lambda x: layout.outward(
        pool(layout.inward(x), windows(layout.spatial(x.shape)), layout.channels_last)
    )


@family.kernel("AvgPoolGrad AvgPool3DGrad")
def average_gradient(node: Node) -> Kernel:
    layout, windows = _placement(node)

    def run(shape: Any, grad: Array) -> Array:
        sizes = layout.spatial(shape.tolist())
        return layout.outward(
            pooling.average_gradient(layout.inward(grad), windows(sizes), sizes, layout.channels_last)
        )

    return run


@family.kernel("MaxPoolGrad MaxPool3DGrad")
def maximum_gradient(node: Node) -> Kernel:
    layout, windows = _placement(node)

    def run(x: Array, y: Array, grad: Array) -> Array:
        sizes = layout.spatial(x.shape)
        _, indices = pooling.maximum_with_indices(layout.inward(x), windows(sizes))
        return layout.outward(pooling.maximum_gradient(layout.inward(grad), indices, sizes))

    return run
