"""Convolution: plain, grouped, depthwise and transposed, with its gradients."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from samebits._ops import convolution, shapes
from samebits._ops.arrays import A, Array, move_axes, require_shape
from samebits._ops.convolution import Geometry
from samebits._ops.table import NO_KERNEL, Unsupported
from samebits.tensorflow._graph import Node
from samebits.tensorflow._table import Family, Kernel

family = Family("convolution")


class Layout:
    """An op's data format, strides and padding, for `samebits._ops`, where channels come second."""

    def __init__(self, node: Node) -> None:
        data_format = node["data_format"]
        if data_format not in ("NHWC", "NDHWC", "NCHW", "NCDHW"):
            raise Unsupported(f"{NO_KERNEL} for data_format={data_format!r}")
        self.channels_last, self._padding = data_format.endswith("C"), node["padding"]
        self._stride = self.setting("strides", node["strides"])
        self._dilation = self.setting("dilations", node.get("dilations", [1] * len(node["strides"])))
        amounts = node.get("explicit_paddings") or [0, 0] * len(node["strides"])
        self._explicit = [self.setting("explicit_paddings", amounts[side::2], 0) for side in (0, 1)]

    def setting(self, name: str, values: Sequence[int], neutral: int = 1) -> list[int]:
        """The spatial part of an attribute that has one value for each axis."""
        if values[0] != neutral or values[-1 if self.channels_last else 1] != neutral:
            raise Unsupported(f"{NO_KERNEL} for {name} across rows or channels")
        return self.spatial(values)

    def spatial(self, values: Sequence[Any]) -> list[Any]:
        return list(values[1:-1] if self.channels_last else values[2:])

    def inward(self, x: A) -> A:
        return move_axes(x, [-1], [1]) if self.channels_last else x

    def outward(self, x: A) -> A:
        return move_axes(x, [1], [-1]) if self.channels_last else x

    def geometry(self, sizes: Sequence[int], taps: Sequence[int]) -> Geometry:
        before, after = self._explicit
        if self._padding == "SAME":
            totals = [
                convolution.padding_to_keep(*axis)
                for axis in zip(sizes, taps, self._stride, self._dilation, strict=True)
            ]
            before, after = [total // 2 for total in totals], [total - total // 2 for total in totals]
        return Geometry(self._stride, self._dilation, before, after)


def _weight(node: Node, filters: Array, channels: int) -> tuple[Array, int]:
    """From [*taps, in, out], or a depthwise [*taps, in, multiplier], to our layout and the group count."""
    channels, *shape = map(operator.index, (channels, *filters.shape))
    if node.op.type.startswith("Depthwise"):
        if shape[-2] != channels:
            raise ValueError(f"filters of shape {tuple(shape)} do not fit an input with {channels} channels")
        filters = filters.reshape(*shape[:-2], 1, math.prod(shape[-2:]))
    return move_axes(filters, (-1, -2), (0, 1)), max(channels // max(filters.shape[-2], 1), 1)


def convolve(node: Node, x: A, filters: Array, geometry: Geometry, channels_last: bool) -> A:
    weight, groups = _weight(node, filters, x.shape[1])
    return convolution.convolve(x, weight, None, geometry, groups, channels_last)


@family.kernel("Conv2D Conv3D DepthwiseConv2dNative")
def forward(node: Node) -> Kernel:
    layout = Layout(node)

    def run(x: Array, filters: Array) -> Array:
        x = layout.inward(x)
        geometry = layout.geometry(x.shape[2:], filters.shape[:-2])
        return layout.outward(convolve(node, x, filters, geometry, layout.channels_last))

    return run


@family.kernel("Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput")
def transposed(node: Node) -> Kernel:
    layout = Layout(node)

    def run(shape: Any, filters: Array, grad: Array) -> Array:
        sizes, grad = shape.tolist(), layout.inward(grad)
        if len(sizes) == grad.ndim:
            sizes, channels = layout.spatial(sizes), sizes[-1 if layout.channels_last else 1]
        else:  # the spatial sizes alone
            channels = filters.shape[-2]
        weight, groups = _weight(node, filters, channels)
        geometry = layout.geometry(sizes, weight.shape[2:])
        require_shape("the input", grad, (*grad.shape[:2], *geometry.output_sizes(sizes, weight.shape[2:])))
        return layout.outward(
            convolution.convolve_transposed(grad, weight, None, geometry, sizes, groups, layout.channels_last)
        )

    return run


@family.kernel("Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter")
def filter_gradient(node: Node) -> Kernel:
    layout = Layout(node)

    def run(x: Array, shape: Any, grad: Array) -> Array:
        x, (*taps, inputs, _) = layout.inward(x), shapes.fixed(shape)
        groups = inputs if node.op.type.startswith("Depthwise") else operator.index(x.shape[1]) // inputs
        geometry = layout.geometry(x.shape[2:], taps)
        result = convolution.weight_gradient(x, layout.inward(grad), geometry, taps, groups)
        return move_axes(result, (0, 1), (-1, -2)).reshape(shape.tolist())

    return run
