"""The gradients of ops that copy one value to several places. Each scatters along the op's own indices."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from samebits import _core
from samebits.torch._ops.common import along, widen
from samebits.torch._table import Family, Handler

family = Family("scatter")


def gather_back(grad: Tensor, axis: int, sources: Tensor, size: int) -> Tensor:
    """The gradient of `x.index_select(axis, sources)`, where x has `size` slices."""
    result = grad.new_zeros(*grad.shape[:axis], size, *grad.shape[axis + 1 :])
    return _core.scatter_add(result, axis, along(sources, axis, grad.ndim), grad)


def _padding_gradient(mode: str) -> Handler:
    def backward(grad: Tensor, x: Tensor, padding: Sequence[int]) -> Tensor:
        grad = widen(grad)
        for i in range(len(padding) // 2):
            axis = x.ndim - 1 - i
            places = torch.arange(x.shape[axis])[None]
            grad = gather_back(grad, axis, F.pad(places, padding[2 * i : 2 * i + 2], mode), x.shape[axis])
        return grad.to(x.dtype)

    return backward


for _rank in (1, 2, 3):
    family.kernel(f"reflection_pad{_rank}d_backward")(_padding_gradient("reflect"))
    family.kernel(f"replication_pad{_rank}d_backward")(_padding_gradient("replicate"))


@family.kernel("unfold_backward")
def unfold_backward(grad: Tensor, shape: Sequence[int], dim: int, size: int, step: int) -> Tensor:
    if not shape:
        return _core.sum(grad, range(grad.ndim))
    axis = dim % len(shape)
    sources = torch.arange(shape[axis]).unfold(0, size, step)
    return gather_back(grad.movedim(-1, axis + 1).flatten(axis, axis + 1), axis, sources, shape[axis])


@family.kernel("col2im")
def fold(columns: Tensor, size: Sequence[int], kernel: Sequence[int], *geometry: Sequence[int]) -> Tensor:
    # Places count from 1, so that 0 collects what falls on the padding.
    places = torch.arange(1, math.prod(size) + 1).double().view(1, *size)
    sources = torch.ops.aten.im2col(places, kernel, *geometry).long()
    taps, blocks = sources.shape
    if columns.ndim not in (2, 3) or columns.shape[-2] % taps or columns.shape[-1] != blocks:
        raise ValueError(
            f"expected {blocks} blocks of a multiple of {taps} values, not {list(columns.shape)}"
        )
    by_channel = columns.reshape(*columns.shape[:-2], columns.shape[-2] // taps, taps * blocks)
    sums = gather_back(by_channel, columns.ndim - 1, sources, places.numel() + 1)
    return sums[..., 1:].unflatten(-1, size).contiguous()
