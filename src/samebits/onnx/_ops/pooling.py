"""Pooling. A plan calls back for one whose image has open sizes, since the windows follow from those."""

import math
import operator
from typing import Any

import numpy as np

from samebits._ops import arithmetic, pooling, primitives, reduce, shapes
from samebits._ops.arrays import DType, cast, dtype_of, require_shape
from samebits._ops.pooling import Windows
from samebits.onnx._node import Node
from samebits.onnx._ops.convolution import AUTO_PADS, GEOMETRY, geometry_of
from samebits.onnx._ops.indexing import scattered
from samebits.onnx._table import Family, in_numpy
from samebits.onnx._values import is_float, operand, positions, sized

family = Family("pooling")

family.choices("AveragePool LpPool MaxPool", auto_pad=AUTO_PADS)
_WINDOWS = f"{GEOMETRY} ceil_mode"


def _windows(node: Node, x: Any, count_padding: bool = False) -> Windows:
    sizes, taps = [*map(operator.index, x.shape[2:])], node.attributes["kernel_shape"]
    ceil = bool(node.attributes.get("ceil_mode")) and node.attributes["auto_pad"] == "NOTSET"
    axes = zip(sizes, taps, *geometry_of(node, sizes, taps), strict=True)
    return [pooling.sliding(*axis, ceil, count_padding) for axis in axes]


def _has_channels_last(x: Any) -> bool:
    """An image of open size is pooled outside the plan, and should keep the layout of its convolutions."""
    return isinstance(x, np.ndarray) and x.shape[1] > 1 and x.strides[1] == x.itemsize


def _pooled(result: Any, x: Any, windows: Windows) -> Any:
    return sized(result, [*x.shape[:2], *map(len, windows)])


@family.kernel("AveragePool")
@family.reading(_WINDOWS)
def average(node: Node, x: Any, *, count_include_pad: int) -> Any:
    windows = _windows(node, x, bool(count_include_pad))
    return _pooled(pooling.average(x, windows, _has_channels_last(x)), x, windows)


@family.kernel("LpPool")
@family.reading(_WINDOWS)
def norms(node: Node, x: Any, *, p: int) -> Any:
    """In float64."""
    windows = pooling.with_divisor(_windows(node, x), 1)
    totals = pooling.average(primitives.pow(arithmetic.absolute(x), p, dtype=DType.float64), windows)
    return _pooled(cast(primitives.pow(totals, 1 / p), dtype_of(x)), x, windows)


@family.exact("MaxPool")
@family.reading(_WINDOWS)
def maximum(node: Node, x: Any, *, storage_order: int = 0) -> Any:
    windows, values = _windows(node, x), x if is_float(x) else cast(x, DType.float32)
    if not node.gives(1):
        return _pooled(cast(pooling.maximum(values, windows, _has_channels_last(x)), dtype_of(x)), x, windows)
    y, indices = pooling.maximum_with_indices(values, windows)
    sizes, planes = x.shape[2:], x.shape[0] * x.shape[1]
    if storage_order:
        column_major = np.arange(math.prod(sizes)).reshape(sizes[::-1]).T.reshape(-1)
        indices = primitives.reshape(primitives.gather(column_major, 0, indices.reshape(-1)), indices.shape)
    # An index counts through the whole batch.
    starts = primitives.integer_multiply(positions(planes), operand(math.prod(sizes)))
    indices = primitives.integer_add(indices, primitives.reshape(starts, [*x.shape[:2], *[1] * len(sizes)]))
    return [_pooled(cast(y, dtype_of(x)), x, windows), _pooled(indices, x, windows)]


@family.exact("MaxUnpool")
@family.reading(GEOMETRY)
@in_numpy
def unpool(node: Node, x: Any, indices: Any, output_shape: Any = None) -> Any:
    taps = node.attributes["kernel_shape"]
    sizes: Any = geometry_of(node, x.shape[2:], taps).transposed_sizes(x.shape[2:], taps, [0] * len(taps))
    shape = [*x.shape[:2], *sizes] if output_shape is None else shapes.fixed(output_shape)
    require_shape("the indices", indices, x.shape)
    if indices.size and not 0 <= indices.min() <= indices.max() < math.prod(shape):
        raise IndexError(f"an index is out of range for an output of shape {shape}")
    return scattered(np.zeros(math.prod(shape), x.dtype), indices, x, "none").reshape(shape)


@family.kernel("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def over_the_image(node: Node, x: Any, *, p: int = 2) -> Any:
    if x.ndim < 2:
        raise ValueError(f"it needs rows and channels, not a {x.ndim}-d input")
    axes = range(2, x.ndim)
    if node.type == "GlobalLpPool":
        result = reduce.norm(x, axes, True) if p == 2 else reduce.norm_of_order(x, p, axes, True)
    else:
        result = (reduce.mean if node.type == "GlobalAveragePool" else primitives.amax)(x, axes, True)
    return sized(result, [*x.shape[:2], *[1] * len(axes)])
