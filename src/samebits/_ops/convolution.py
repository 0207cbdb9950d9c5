"""Convolution on [batch, channels, *space], with weights [out channels, channels / groups, *taps].

Each output is one product over (channel, taps row-major), whatever the memory layout.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from samebits import _core
from samebits._ops.arrays import Array, empty_in_order, flip

# Images with fewer output positions than this share one product, so that its tiles are full.
_FEW_POSITIONS = 256


class Geometry(NamedTuple):
    """One value a spatial axis. `before` and `after` are the zeros added at each end."""

    stride: Sequence[int]
    dilation: Sequence[int]
    before: Sequence[int]
    after: Sequence[int]

    def steps(self, taps: Sequence[int]) -> list[tuple[int, int, int, int, int]]:
        """As the core takes it."""
        return [
            (n, stride, dilation, before, 1)
            for n, stride, dilation, before, _ in zip(taps, *self, strict=True)
        ]

    def output_sizes(self, sizes: Sequence[int], taps: Sequence[int]) -> list[int]:
        if min(*self.stride, *self.dilation, *taps) < 1:
            raise ValueError(f"kernel sizes {list(taps)}, strides and dilations must be positive in {self}")
        result = [
            (size + before + after - dilation * (n - 1) - 1) // stride + 1
            for size, n, stride, dilation, before, after in zip(sizes, taps, *self, strict=True)
        ]
        if min(result) < 1:
            raise ValueError(
                f"a kernel of size {list(taps)} does not fit an input of size {list(sizes)} with {self}"
            )
        return result


def convolve(
    x: Array, weight: Array, bias: Array, geometry: Geometry, groups: int = 1, channels_last: bool = False
) -> Array:
    """`channels_last` picks the memory layout of the result, not its shape."""
    _check_channels(x, weight, weight.shape[1] * groups)
    sizes = geometry.output_sizes(x.shape[2:], weight.shape[2:])
    return _run(x, weight, bias, sizes, geometry.steps(weight.shape[2:]), groups, channels_last)


def convolve_transposed(
    x: Array,
    weight: Array,
    bias: Array,
    geometry: Geometry,
    sizes: Sequence[int],
    groups: int = 1,
    channels_last: bool = False,
) -> Array:
    """The gradient of `convolve` for an input of spatial size `sizes`, where x is that of its result."""
    _check_channels(x, weight, weight.shape[0])
    outs, ins, *taps = weight.shape
    turned = weight.reshape(groups, outs // groups, ins, *taps).swapaxes(1, 2)
    turned = flip(turned.reshape(groups * ins, outs // groups, *taps), range(2, weight.ndim))
    steps = [
        (n, 1, dilation, dilation * (n - 1) - before, stride)
        for n, stride, dilation, before, _ in zip(taps, *geometry, strict=True)
    ]
    return _run(x, turned, bias, sizes, steps, groups, channels_last)


def weight_gradient(x: Array, grad: Array, geometry: Geometry, taps: Sequence[int], groups: int = 1) -> Array:
    """Each weight's gradient is one product over (image, output positions row-major)."""
    shape = (grad.shape[1], x.shape[1] // groups, *taps)
    flat = _core.empty(x, (shape[0], math.prod(shape[1:])), _core.dtype_of(x))
    by_channel = grad.swapaxes(0, 1)
    # Going through one axis copies the gradient only if its images and positions do not merge already.
    merged = by_channel.reshape(shape[0], math.prod(by_channel.shape[1:])).reshape(by_channel.shape)
    _core.convolution_weight_gradient(x, flat, merged.swapaxes(0, 1), geometry.steps(taps), groups)
    return flat.reshape(shape)


def _check_channels(x: Array, weight: Array, channels: int) -> None:
    if x.ndim != weight.ndim or x.shape[1] != channels:
        raise ValueError(
            f"a weight of shape {tuple(weight.shape)} needs a {weight.ndim}-d input "
            f"with {channels} channels, not shape {tuple(x.shape)}"
        )


def _run(
    x: Array,
    weight: Array,
    bias: Array,
    sizes: Sequence[int],
    steps: Sequence[tuple[int, int, int, int, int]],
    groups: int,
    channels_last: bool,
) -> Array:
    shape = (x.shape[0], weight.shape[0], *sizes)
    space = range(2, len(shape))
    channels_first = not channels_last and shape[0] > 1 and math.prod(sizes) < _FEW_POSITIONS
    order = (1, 0, *space) if channels_first else (0, *space, 1) if channels_last else (0, 1, *space)
    out = empty_in_order(x, shape, order)
    _core.convolution(x, weight.reshape(shape[1], math.prod(weight.shape[1:])), bias, out, steps, groups)
    return _core.identity(out, _core.empty(x, shape, _core.dtype_of(x))) if channels_first else out
