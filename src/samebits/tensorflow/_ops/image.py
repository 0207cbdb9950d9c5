"""Resizing, and its gradients."""

import operator
from typing import Any

from samebits._ops import resize, shapes
from samebits._ops.arrays import A, Array, cast, move_axes
from samebits.tensorflow._graph import Node
from samebits.tensorflow._table import Family, Kernel
from samebits.tensorflow._tensors import DTYPES

family = Family("image")


@family.kernel("ResizeBilinear")
def bilinear(node: Node) -> Kernel:
    corners, centres = node["align_corners"], node["half_pixel_centers"]

    def run(x: A, size: Any) -> A:
        old, new = [*map(operator.index, x.shape[1:3])], shapes.fixed(size)
        if min(*old, *new) < 1:
            raise ValueError(f"images of size {old} cannot be resized to {new}")
        return resize.bilinear_by_differences(x, new, corners, centres)

    return run


@family.kernel("ResizeBilinearGrad ResizeNearestNeighborGrad")
def gradient(node: Node) -> Kernel:
    corners, centres = node["align_corners"], node["half_pixel_centers"]
    is_linear = node.type == "ResizeBilinearGrad"
    taps_of = resize.linear_in_float32 if is_linear else resize.nearest_in_float32

    def run(grad: Array, source: Any) -> Array:
        """`source` is the image for a bilinear resize, and its size for the other."""
        old = [*map(operator.index, source.shape[1:3])] if is_linear else shapes.fixed(source)
        new = [*map(operator.index, grad.shape[1:3])]
        if min(*old, *new) < 1:
            raise ValueError(f"images of size {old} cannot be resized to {new}")
        taps = [taps_of(resize.Axis(a, b, None, corners), centres) for a, b in zip(old, new, strict=True)]
        result = resize.resize_gradient(move_axes(grad, [3], [1]), taps, old)
        return cast(move_axes(result, [1], [3]), DTYPES[node.outputs[0].dtype])

    return run
