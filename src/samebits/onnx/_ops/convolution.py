"""Convolution: plain, grouped and transposed."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from samebits._ops import convolution, primitives, shapes
from samebits._ops.arrays import larger, require_shape
from samebits._ops.convolution import Geometry
from samebits._ops.graph import Extent
from samebits.onnx._node import Node
from samebits.onnx._ops.indexing import scattered
from samebits.onnx._table import Family, in_numpy
from samebits.onnx._values import sized

family = Family("convolution")

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
family.choices("Conv ConvTranspose", auto_pad=AUTO_PADS)
family.by_function_body("CausalConvWithState")


def _setting(node: Node, name: str, count: int, default: int) -> list[int]:
    values = node.attributes.get(name) or [default] * count
    if len(values) != count or min(values, default=default) < default:
        raise ValueError(f"{name} must be {count} numbers from {default} up, not {values}")
    return values


def _halves(totals: Sequence[Extent], auto_pad: str) -> tuple[list[Extent], list[Extent]]:
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def _explicit_geometry(node: Node, rank: int) -> Geometry:
    is_explicit = node.attributes.get("auto_pad", "NOTSET") == "NOTSET"
    pads = _setting(node, "pads", 2 * rank, 0) if is_explicit else [0] * 2 * rank
    strides, dilations = (_setting(node, name, rank, 1) for name in ("strides", "dilations"))
    return Geometry(strides, dilations, pads[:rank], pads[rank:])


def geometry_of(node: Node, sizes: Sequence[Extent], taps: Sequence[int]) -> Geometry:
    """From the attributes that convolutions and pools share."""
    if len(sizes) != len(taps) or not taps:
        raise ValueError(f"a {len(taps)}-d kernel does not fit an input with {len(sizes)} spatial axes")
    geometry, auto_pad = _explicit_geometry(node, len(taps)), node.attributes.get("auto_pad", "")
    if not auto_pad.startswith("SAME"):
        return geometry
    axes = zip(sizes, taps, geometry.stride, geometry.dilation, strict=True)
    before, after = _halves([convolution.padding_to_keep(*axis) for axis in axes], auto_pad)
    return geometry._replace(before=before, after=after)


def _taps(node: Node, weight: Any) -> list[int]:
    taps = [*map(operator.index, weight.shape[2:])]
    if (node.attributes.get("kernel_shape") or taps) != taps or node.attributes["group"] < 1:
        raise ValueError(f"kernel_shape and group do not fit a weight with the taps {taps}")
    return taps


def convolve(node: Node, x: Any, weight: Any, bias: Any = None) -> Any:
    taps = _taps(node, weight)
    geometry = geometry_of(node, x.shape[2:], taps)
    result = convolution.convolve(x, weight, bias, geometry, node.attributes["group"])
    return sized(result, [x.shape[0], weight.shape[0], *geometry.output_sizes(x.shape[2:], taps)])


GEOMETRY = "auto_pad dilations kernel_shape pads strides"


@family.kernel("Conv")
@family.reading(f"{GEOMETRY} group")
def forward(node: Node, x: Any, weight: Any, bias: Any = None) -> Any:
    return convolve(node, x, weight, bias)


@family.kernel("ConvTranspose")
@family.reading(f"{GEOMETRY} output_padding")
def transposed(
    node: Node, x: Any, weight: Any, bias: Any = None, *, group: int, output_shape: list[int] | None = None
) -> Any:
    taps, auto_pad = _taps(node, weight), node.attributes["auto_pad"]
    rank = len(taps)
    if x.ndim != weight.ndim or not rank:
        raise ValueError(f"a {weight.ndim}-d weight does not fit a {x.ndim}-d input")
    geometry, extra = _explicit_geometry(node, rank), _setting(node, "output_padding", rank, 0)
    sizes = geometry.transposed_sizes(x.shape[2:], taps, extra)
    if output_shape or auto_pad.startswith("SAME"):
        whole = geometry._replace(before=[0] * rank, after=[0] * rank).transposed_sizes(
            x.shape[2:], taps, extra
        )
        kept = [size * stride for size, stride in zip(x.shape[2:], geometry.stride, strict=True)]
        sizes = list(output_shape[-rank:]) if output_shape else kept
        before, after = _halves([larger(a - b, 0) for a, b in zip(whole, sizes, strict=True)], auto_pad)
        geometry = geometry._replace(before=before, after=after)
    result = convolution.convolve_transposed(x, weight, bias, geometry, sizes, group)
    return sized(result, [x.shape[0], weight.shape[1] * group, *sizes])


@family.kernel("Col2Im")
@family.reading(GEOMETRY)
@in_numpy
def fold(node: Node, x: Any, image_shape: Any, block_shape: Any) -> Any:
    """Each pixel adds its terms in float64, in order of the taps."""
    sizes, taps = shapes.fixed(image_shape), shapes.fixed(block_shape)
    geometry = geometry_of(node, sizes, taps)
    counts: Any = geometry.output_sizes(sizes, taps)
    if x.ndim != 3:
        raise ValueError(f"the input must be 3-d, not {x.ndim}-d")
    images, channels = len(x), x.shape[1] // int(np.prod(taps))
    require_shape("the input", x, (images, channels * int(np.prod(taps)), int(np.prod(counts))))
    grid = np.indices((*taps, *counts)).reshape(2, len(taps), -1)
    stride, dilation, before, _ = (np.array(values)[:, None] for values in geometry)
    places = grid[0] * dilation + grid[1] * stride - before
    inside = ((places >= 0) & (places < np.array(sizes)[:, None])).all(0)
    terms = x.reshape(images * channels, len(inside)).T[inside]
    pixels = np.zeros((int(np.prod(sizes)), images * channels), x.dtype)
    result = scattered(pixels, np.ravel_multi_index(tuple(places[:, inside]), sizes), terms, "add")
    return primitives.reshape(result.T, (images, channels, *sizes))
