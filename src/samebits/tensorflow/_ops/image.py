"""Resizing."""

import operator
from typing import Any

from samebits._ops import resize, shapes
from samebits._ops.arrays import A
from samebits.tensorflow._graph import Node
from samebits.tensorflow._table import Family, Kernel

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
