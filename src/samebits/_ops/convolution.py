"""Convolution on [batch, channels, *space], with weights [out channels, channels / groups, *taps].

Each output is one product over (channel, taps row-major), whatever the memory layout.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from samebits._ops import primitives
from samebits._ops.arrays import A, Array, dtype_of, empty_in_order, flip, larger, smaller
from samebits._ops.graph import Extent, Size, prefers_channels_last, require

# With one tap, images with fewer output positions than this share one product, so that its tiles are full.
_FEW_POSITIONS = 256


_Axis: TypeAlias = tuple[int, int, int, Extent, int]


class Geometry(NamedTuple):
    """One value a spatial axis. `before` and `after` are the zeros added at each end."""

    stride: Sequence[int]
    dilation: Sequence[int]
    before: Sequence[Extent]
    after: Sequence[Extent]

    def steps(self, taps: Sequence[int]) -> list[_Axis]:
        """As the core takes it."""
        return [
            (n, stride, dilation, before, 1)
            for n, stride, dilation, before, _ in zip(taps, *self, strict=True)
        ]

    def output_sizes(self, sizes: Sequence[Extent], taps: Sequence[int]) -> list[Extent]:
        if min(*self.stride, *self.dilation, *taps) < 1:
            raise ValueError(f"kernel sizes {list(taps)}, strides and dilations must be positive in {self}")
        result = [
            (size + before + after - dilation * (n - 1) - 1) // stride + 1
            for size, n, stride, dilation, before, after in zip(sizes, taps, *self, strict=True)
        ]
        rank = len(taps)

        def misfit(*known: int) -> str:
            size, before, after = (list(known[i : i + rank]) for i in range(0, 3 * rank, rank))
            geometry = self._replace(before=before, after=after)
            return f"a kernel of size {list(taps)} does not fit an input of size {size} with {geometry}"

        require(functools.reduce(smaller, result) >= 1, misfit, *sizes, *self.before, *self.after)
        return result

    def transposed_sizes(
        self, sizes: Sequence[Extent], taps: Sequence[int], extra: Sequence[int]
    ) -> list[Extent]:
        """The smallest input with these output sizes, and `extra` more along each axis."""
        return [
            (size - 1) * stride + dilation * (n - 1) + 1 + more - before - after
            for size, n, more, stride, dilation, before, after in zip(sizes, taps, extra, *self, strict=True)
        ]


def padding_to_keep(size: Extent, taps: int, stride: int, dilation: int) -> Any:
    """How many zeros, at both ends together, give an output for each stride that starts inside the input."""
    return larger((size - 1) // stride * stride + (taps - 1) * dilation + 1 - size, 0)


def convolve(
    x: A, weight: Array, bias: Array | None, geometry: Geometry, groups: int = 1, channels_last: bool = False
) -> A:
    """`channels_last` picks the memory layout of the result, not its shape."""
    _check_channels(x, weight, weight.shape[1] * groups)
    sizes = geometry.output_sizes(x.shape[2:], weight.shape[2:])
    channels_last = channels_last or prefers_channels_last()
    return _run(x, weight, bias, sizes, geometry.steps(weight.shape[2:]), groups, channels_last)


def convolve_transposed(
    x: A,
    weight: Array,
    bias: Array | None,
    geometry: Geometry,
    sizes: Sequence[Extent],
    groups: int = 1,
    channels_last: bool = False,
) -> A:
    """The gradient of `convolve` for an input of spatial size `sizes`, where x is that of its result."""
    _check_channels(x, weight, weight.shape[0])
    outs, ins, *taps = weight.shape
    # Reversing the taps in row-major order flips every axis, and a tensor is copied for each flip.
    turned = flip(weight.reshape(groups, outs // groups, ins, math.prod(taps)).swapaxes(1, 2), [3])
    turned = turned.reshape(groups * ins, outs // groups, *taps)
    steps = [
        (n, 1, dilation, dilation * (n - 1) - before, stride)
        for n, stride, dilation, before, _ in zip(taps, *geometry, strict=True)
    ]
    return _run(x, turned, bias, sizes, steps, groups, channels_last)


def weight_gradient(x: A, grad: Array, geometry: Geometry, taps: Sequence[int], groups: int = 1) -> A:
    """Each weight's gradient is one product over (image, output positions row-major)."""
    shape = (grad.shape[1], x.shape[1] // groups, *taps)
    flat = primitives.empty(x, (shape[0], math.prod(shape[1:])), dtype_of(x))
    return primitives.convolution_weight_gradient(x, flat, grad, geometry.steps(taps), groups).reshape(shape)


def gradients(
    grad: A,
    x: A,
    weight: Array,
    geometry: Geometry,
    groups: int = 1,
    *,
    transposed: bool = False,
    channels_last: bool = False,
    wanted: Sequence[bool] = (True, True, True),
) -> tuple[A | None, A | None, A | None]:
    """Of the input, the weight and the bias of `convolve`, or else of `convolve_transposed`."""
    dx = dw = db = None
    if wanted[0] and transposed:
        dx = convolve(grad, weight, None, geometry, groups, channels_last)
        dx = dx[tuple(map(slice, x.shape))]  # a larger result can leave room for one more
    elif wanted[0]:
        dx = convolve_transposed(grad, weight, None, geometry, x.shape[2:], groups, channels_last)
    if wanted[1]:
        source, target = (grad, x) if transposed else (x, grad)
        dw = weight_gradient(source, target, geometry, weight.shape[2:], groups)
    if wanted[2]:
        db = primitives.sum(grad, [0, *range(2, grad.ndim)])
    return dx, dw, db


def _check_channels(x: Array, weight: Array, channels: int) -> None:
    fits = x.ndim == weight.ndim and x.shape[1] == channels
    if fits is not True:
        rank = weight.ndim

        def misfit(needed: int, *sizes: int) -> str:
            return (
                f"a weight of shape {sizes[:rank]} needs a {rank}-d input "
                f"with {needed} channels, not shape {sizes[rank:]}"
            )

        require(fits, misfit, channels, *weight.shape, *x.shape)


def _run(
    x: A,
    weight: Array,
    bias: Array | None,
    sizes: Sequence[Extent],
    steps: Sequence[_Axis],
    groups: int,
    channels_last: bool,
) -> A:
    shape = (x.shape[0], weight.shape[0], *sizes)
    space = range(2, len(shape))
    images, positions = shape[0], math.prod(sizes)
    is_small = not isinstance(positions, Size) and positions < _FEW_POSITIONS
    has_one_tap = all(not isinstance(taps, Size) and taps == 1 for taps in weight.shape[2:])
    shares_product = is_small and has_one_tap and (isinstance(images, Size) or images > 1)
    channels_first = shares_product and not channels_last
    order = (1, 0, *space) if channels_first else (0, *space, 1) if channels_last else (0, 1, *space)
    out = empty_in_order(x, shape, order)
    flat = weight.reshape(shape[1], math.prod(weight.shape[1:]))
    result = primitives.convolution(x, flat, bias, out, steps, groups)
    return primitives.copy(result) if channels_first else result
