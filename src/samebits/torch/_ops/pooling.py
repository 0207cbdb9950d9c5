"""Max, average and adaptive pooling, and unpooling. torch spells the 1-d forms with the 2-d ones."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits._ops import pooling
from samebits._ops.pooling import Windows
from samebits._ops.table import Handler
from samebits.torch._devices import require
from samebits.torch._ops.common import image_format
from samebits.torch._table import Family

family = Family("pooling")

# The caller's samples place these windows, and picking from one has a single result.
family.stock("fractional_max_pool2d fractional_max_pool3d")


def _for_each_rank(names: str, handler: Handler) -> None:
    for rank in (2, 3):
        family.kernel(names.replace("{}", str(rank)))(partial(handler, rank))


def _batched(rank: int, x: Tensor) -> Tensor:
    if x.ndim not in (rank + 1, rank + 2) or 0 in x.shape[-rank:]:
        raise RuntimeError(
            f"{rank}-d pooling needs a {rank + 1}-d or {rank + 2}-d input with no empty spatial axis, "
            f"not shape {list(x.shape)}"
        )
    return x if x.ndim == rank + 2 else x[None]


def _like(x: Tensor, result: Tensor) -> Tensor:
    return result if result.ndim == x.ndim else result[0].contiguous()


def _channels_last(x: Tensor) -> bool:
    return image_format(x) is not torch.contiguous_format


def _per_axis(rank: int, values: Sequence[int] | int) -> Sequence[int]:
    values = [values] if isinstance(values, int) else values
    if len(values) not in (1, rank):
        raise RuntimeError(f"{rank}-d pooling takes 1 or {rank} values for each setting, not {list(values)}")
    return list(values) * rank if len(values) == 1 else values


def _sliding(
    rank: int,
    x: Tensor,
    taps: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] | int = 0,
    dilation: Sequence[int] | int = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Windows:
    settings = (_per_axis(rank, values) for values in (taps, stride or taps, dilation, padding))
    windows = []
    for size, n, step, gap, pad in zip(x.shape[-rank:], *settings, strict=True):
        if pad > n // 2:
            raise RuntimeError(f"pad should be at most half of the kernel size, but they are {pad} and {n}")
        windows.append(pooling.sliding(size, n, step, gap, pad, pad, ceil_mode, count_include_pad))
    return windows


def _averaging(
    rank: int,
    x: Tensor,
    taps: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] | int = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Windows:
    if divisor_override == 0:
        raise RuntimeError("divisor must be not zero")
    windows = _sliding(rank, x, taps, stride, padding, 1, ceil_mode, count_include_pad)
    return pooling.with_divisor(windows, divisor_override) if divisor_override else windows


def _adaptive(rank: int, x: Tensor, sizes: Sequence[int]) -> Windows:
    return [pooling.adaptive(*pair) for pair in zip(x.shape[-rank:], _per_axis(rank, sizes), strict=True)]


def _average(place: Handler, rank: int, x: Tensor, *settings: object) -> Tensor:
    batch = _batched(rank, x)
    return _like(x, pooling.average(batch, place(rank, x, *settings), _channels_last(batch)))


def _average_backward(place: Handler, rank: int, grad: Tensor, x: Tensor, *settings: object) -> Tensor:
    batch = _batched(rank, x)
    if grad.numel() == 0:
        return torch.zeros_like(x)
    windows = place(rank, x, *(settings or [grad.shape[-rank:]]))
    return _like(
        x, pooling.average_gradient(_batched(rank, grad), windows, x.shape[-rank:], _channels_last(batch))
    )


def _maximum(place: Handler, rank: int, x: Tensor, *settings: object) -> tuple[Tensor, Tensor]:
    batch = _batched(rank, x)
    values, indices = pooling.maximum_with_indices(batch, place(rank, x, *settings), _channels_last(batch))
    return _like(x, values), _like(x, indices)


def maximum_alone(rank: int, x: Tensor, *settings: Any) -> Tensor:
    return _like(x, pooling.maximum(_batched(rank, x), _sliding(rank, x, *settings), _channels_last(x)))


def _maximum_backward(rank: int, grad: Tensor, x: Tensor, *settings: Tensor) -> Tensor:
    if grad.numel() == 0:
        return torch.zeros_like(x)
    indices = settings[-1]
    return _like(x, pooling.maximum_gradient(_batched(rank, grad), _batched(rank, indices), x.shape[-rank:]))


def _unpool(rank: int, x: Tensor, indices: Tensor, sizes: Sequence[int], *unused: object) -> Tensor:
    """Where an index repeats, the last value wins. Stock leaves that to a race between threads."""
    _batched(rank, x)
    if indices.shape != x.shape or indices.dtype is not torch.int64 or len(sizes) != rank:
        raise RuntimeError(
            f"unpooling shape {list(x.shape)} needs int64 indices of that shape and {rank} sizes, "
            f"not {indices.dtype} of shape {list(indices.shape)} and {list(sizes)}"
        )
    values, targets = x.flatten(-rank), indices.flatten(-rank)
    shape = (*x.shape[:-rank], math.prod(sizes))
    fits = (targets >= 0) & (targets < shape[-1])
    require(fits, f"Found an invalid max index for an output of size {list(sizes)}", RuntimeError)
    order = torch.arange(values.shape[-1], device=x.device).expand_as(targets)
    last = targets.new_full(shape, -1).scatter_reduce_(-1, targets, order, "amax")
    return values.gather(-1, last.clamp(min=0)).masked_fill_(last < 0, 0).view(*shape[:-1], *sizes)


_for_each_rank("avg_pool{}d", partial(_average, _averaging))
_for_each_rank("avg_pool{}d_backward", partial(_average_backward, _averaging))
_for_each_rank("_adaptive_avg_pool{}d", partial(_average, _adaptive))
_for_each_rank("_adaptive_avg_pool{}d_backward", partial(_average_backward, _adaptive))
_for_each_rank("max_pool{}d_with_indices", partial(_maximum, _sliding))
_for_each_rank("adaptive_max_pool{}d", partial(_maximum, _adaptive))
_for_each_rank(
    "max_pool{}d_with_indices_backward adaptive_max_pool{}d_backward fractional_max_pool{}d_backward",
    _maximum_backward,
)
_for_each_rank("max_unpool{}d", _unpool)
