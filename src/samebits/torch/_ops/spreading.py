"""The gradients of ops that copy one value to several places. Each scatters along the op's own indices."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from samebits._ops import primitives
from samebits._ops.scatter import padding_gradient, take_gradient
from samebits.torch._casts import cast
from samebits.torch._table import Family

family = Family("scatter")


def _padding_backward(grad: Tensor, x: Tensor, padding: Sequence[int], *, reflect: bool) -> Tensor:
    amounts = [padding[i : i + 2] for i in reversed(range(0, len(padding), 2))]
    result = padding_gradient(grad, amounts, reflect=reflect)
    if result.shape != x.shape:
        raise ValueError(f"a gradient of shape {list(grad.shape)} does not fit {list(x.shape)}, padded")
    return cast(result, x.dtype)


for _rank in (1, 2, 3):
    family.kernel(f"reflection_pad{_rank}d_backward")(partial(_padding_backward, reflect=True))
    family.kernel(f"replication_pad{_rank}d_backward")(partial(_padding_backward, reflect=False))


@family.kernel("unfold_backward")
def unfold_backward(grad: Tensor, shape: Sequence[int], dim: int, size: int, step: int) -> Tensor:
    if not shape:
        return primitives.sum(grad, range(grad.ndim))
    axis = dim % len(shape)
    sources = torch.arange(shape[axis], device=grad.device).unfold(0, size, step)
    return take_gradient(grad.movedim(-1, axis + 1).flatten(axis, axis + 1), axis, sources, shape[axis])


@family.kernel("col2im")
def fold(columns: Tensor, size: Sequence[int], kernel: Sequence[int], *geometry: Sequence[int]) -> Tensor:
    # Places count from 1, so that 0 collects what falls on the padding.
    places = torch.arange(1, math.prod(size) + 1, device=columns.device).double().view(1, *size)
    sources = torch.ops.aten.im2col(places, kernel, *geometry).long()
    taps, blocks = sources.shape
    if columns.ndim not in (2, 3) or columns.shape[-2] % taps or columns.shape[-1] != blocks:
        raise ValueError(
            f"expected {blocks} blocks of a multiple of {taps} values, not {list(columns.shape)}"
        )
    by_channel = columns.reshape(*columns.shape[:-2], columns.shape[-2] // taps, taps * blocks)
    sums = take_gradient(by_channel, columns.ndim - 1, sources, places.numel() + 1)
    return sums[..., 1:].unflatten(-1, size).contiguous()
