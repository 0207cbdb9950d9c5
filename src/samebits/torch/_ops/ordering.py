"""Extremes and sorting. Ties go to the lower index."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits._ops import primitives
from samebits._ops.arrays import along
from samebits.torch._ops.common import axis_of
from samebits.torch._table import Family

family = Family("ordering")

family.stock("argmax argmin max.dim min.dim cummax cummin searchsorted bucketize")
family.stock("median.dim nanmedian.dim unique_consecutive unique_dim_consecutive")


def _with_positive_zero(stock: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Between -0 and +0, the stock op's answer depends on the vector width."""

    def extreme(*args: Any) -> Tensor:
        result = stock(*args)
        return primitives.add(result, 0.0, out=result)

    return extreme


family.kernel("amax")(_with_positive_zero(torch.ops.aten.amax.default))
family.kernel("amin")(_with_positive_zero(torch.ops.aten.amin.default))
family.kernel("max.default")(_with_positive_zero(torch.ops.aten.max.default))
family.kernel("min.default")(_with_positive_zero(torch.ops.aten.min.default))
family.kernel("median.default")(_with_positive_zero(torch.ops.aten.median.default))
family.kernel("nanmedian.default")(_with_positive_zero(torch.ops.aten.nanmedian.default))


@family.kernel("aminmax")
def aminmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> tuple[Tensor, ...]:
    return tuple(primitives.add(part, 0.0, out=part) for part in torch.aminmax(x, dim=dim, keepdim=keepdim))


def _on_positive_zeros(stock: Callable[..., Any]) -> Callable[..., Any]:
    """Which zero stands for both would depend on how the stock op sorts."""
    return lambda x, *args: stock(primitives.add(x, 0.0), *args)


for _name in ("_unique", "_unique2", "unique_dim"):
    family.kernel(_name)(_on_positive_zeros(getattr(torch.ops.aten, _name).default))


@family.kernel("sort", integers=True)
def sort(
    x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> tuple[Tensor, ...]:
    if not x.is_cuda:
        return tuple(torch.sort(x, dim=dim, descending=descending, stable=True))
    # CUDA's radix sort goes by the bits, so the keys have one zero and one NaN.
    keys = x.to(torch.uint8) if x.dtype is torch.bool else x
    if x.is_floating_point():
        keys = primitives.add(x, 0.0).masked_fill_(x.isnan(), math.nan)
    indices = torch.sort(keys, dim=dim, descending=descending, stable=True).indices
    return x.gather(dim, indices), indices


@family.kernel("topk", integers=True)
def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, ordered: bool = True) -> tuple[Tensor, ...]:
    size = x.size(dim) if x.ndim else 1
    if not 0 <= k <= size:
        raise ValueError(f"k = {k} is out of range for a dimension of size {size}")
    if k < size and x.ndim and not x.is_cuda:
        # One more value shows whether any tie matters. If none does, there is only one answer.
        values, indices = torch.topk(x, k + 1, dim, largest)
        ahead, behind = values.narrow(dim, 0, k), values.narrow(dim, 1, k)
        if (ahead > behind if largest else ahead < behind).all():
            return ahead.contiguous(), indices.narrow(dim, 0, k).contiguous()
    return tuple(part.narrow(dim, 0, k).contiguous() if x.ndim else part for part in sort(x, dim, largest))


def pick(parts: tuple[Tensor, ...], axis: int, place: Tensor, keepdim: bool) -> tuple[Tensor, ...]:
    picked = (part.gather(axis, place) for part in parts)
    return tuple(part if keepdim else part.squeeze(axis) for part in picked)


def sorted_along(x: Tensor, dim: int) -> tuple[int, tuple[Tensor, ...]]:
    axis, x = axis_of(x, dim), torch.atleast_1d(x)
    if x.shape[axis] == 0:
        raise IndexError(f"Expected reduction dim {dim} to have non-zero size.")
    return axis, sort(x, axis)


@family.kernel("kthvalue", integers=True)
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    axis, parts = sorted_along(x, dim)
    if not 1 <= k <= parts[0].shape[axis]:
        raise ValueError(f"k = {k} is out of range for a dimension of size {parts[0].shape[axis]}")
    return pick(parts, axis, torch.full_like(parts[1].narrow(axis, 0, 1), k - 1), keepdim and x.ndim > 0)


@family.kernel("mode", integers=True)
def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    """The smallest of the commonest values, and, as in stock torch for short rows, its last index."""
    axis, parts = sorted_along(x, dim)
    places = along(torch.arange(parts[0].shape[axis], device=x.device), axis, parts[0].ndim)
    run_starts = torch.where(parts[0] != parts[0].roll(1, axis), places, 0).cummax(axis).values
    return pick(parts, axis, (places - run_starts).argmax(axis, keepdim=True), keepdim and x.ndim > 0)
