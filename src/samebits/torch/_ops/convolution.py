"""Convolution, plain and transposed."""

from collections.abc import Sequence

import torch
from torch import Tensor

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
    sizes = geometry.transposed_sizes(x.shape[2:], weight.shape[2:], _per_axis(output_padding, weight))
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
    return convolution.gradients(
        grad, x, weight, geometry, groups, transposed=transposed, channels_last=last, wanted=wanted
    )
