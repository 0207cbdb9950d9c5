"""Resizing."""

import numpy as np

from samebits import _core
from samebits._core import DType
from samebits._ops.arrays import Array, cast
from samebits._ops.formula import Term, formula
from samebits.tensorflow._graph import Node
from samebits.tensorflow._table import Family, Kernel

family = Family("image")


@formula
def _between(low: Term, high: Term, share: Term) -> Term:
    return low + (high - low) * share


def _positions(old: int, new: int, corners: bool, centres: bool) -> Array:
    """Where each output lies among the inputs, in float32 as TensorFlow has it."""
    shorter = corners and new > 1
    scale, steps = np.float32(old - shorter) / np.float32(new - shorter), np.arange(new, dtype=np.float32)
    return (steps + 0.5) * scale - 0.5 if centres else steps * scale


@family.kernel("ResizeBilinear", fresh=True)
def bilinear(node: Node) -> Kernel:
    corners, centres = node["align_corners"], node["half_pixel_centers"]

    def run(x: Array, sizes: Array) -> Array:
        if sizes.min() < 1 or 0 in x.shape[1:3]:
            raise ValueError(f"images of shape {x.shape} cannot be resized to {sizes.tolist()}")
        x = cast(x, DType.float32)
        for axis in (2, 1):
            at = _positions(x.shape[axis], int(sizes[axis - 1]), corners, centres)
            ends = (np.take(x, side(at).astype(np.int64), axis, mode="clip") for side in (np.floor, np.ceil))
            x = _between(*ends, _core.subtract(at, np.floor(at)).reshape(-1, *[1] * (3 - axis)))
        return x

    return run
