"""Convolution, plain and transposed."""

from collections.abc import Sequence

import torch
from torch import Tensor

from samebits import _core
from samebits._ops import convolution
from samebits._ops.convolution import Geometry
from samebits.torch._ops.common import image_format
from samebits.torch._table import Family

family = Family("convolution")


def _per_axis(values: Sequence[int], weight: Tensor) -> Sequence[int]:
    return list(values) * (weight.ndim - 2) if len(values) == 1 else values


def _geometry(
    weight: Tensor, stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int]
) -> Geometry:
    if min(padding) < 0:
        raise ValueError(f"padding cannot be negative, as {list(padding)} is")
    return Geometry(*(_per_axis(values, weight) for values in (stride, dilation, padding, padding)))


def _channels_last(*tensors: Tensor) -> bool:
    return image_format(*tensors) is not torch.contiguous_format


@family.kernel("convolution _convolution")
def forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    *backend_flags: bool,
) -> Tensor:
    geometry = _geometry(weight, stride, padding, dilation)
    if not transposed:
        return convolution.convolve(x, weight, bias, geometry, groups, _channels_last(x, weight))
    axes = zip(x.shape[2:], weight.shape[2:], _per_axis(output_padding, weight), *geometry, strict=True)
    sizes = [
        (size - 1) * step + gap * (taps - 1) + 1 + extra - before - after
        for size, taps, extra, step, gap, before, after in axes
    ]
    if min(sizes) < 1:
        raise ValueError(
            f"an input of shape {list(x.shape)} gives an output of size {sizes}, which is too small"
        )
    return convolution.convolve_transposed(
        x, weight, bias, geometry, sizes, groups, _channels_last(x, weight)
    )


@family.kernel("convolution_backward")
def backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: Sequence[int] | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    geometry, last = _geometry(weight, stride, padding, dilation), _channels_last(x, weight)
    dx = dw = db = None
    if wanted[0] and transposed:
        dx = convolution.convolve(grad, weight, None, geometry, groups, last)
        dx = dx[(..., *(slice(size) for size in x.shape[2:]))]  # output_padding can leave room for one more
    elif wanted[0]:
        dx = convolution.convolve_transposed(grad, weight, None, geometry, x.shape[2:], groups, last)
    if wanted[1]:
        source, target = (grad, x) if transposed else (x, grad)
        dw = convolution.weight_gradient(source, target, geometry, weight.shape[2:], groups)
    if wanted[2]:
        db = _core.sum(grad, [0, *range(2, grad.ndim)])
    return dx, dw, db
