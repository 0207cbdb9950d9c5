"""Medians and unique values, by sorting. CUDA's kernels pick another one among values that are equal."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits._ops import primitives
from samebits._ops.table import NO_KERNEL, Unsupported
from samebits.torch._ops.ordering import pick, sort, sorted_along
from samebits.torch._table import CUDA_ENTRIES, Family

family = Family("ordering", CUDA_ENTRIES)


def _median_along(x: Tensor, dim: int, keepdim: bool = False, *, skips_nan: bool) -> tuple[Tensor, ...]:
    """The lower of two middle values. NaN sorts last, so the first one follows the numbers."""
    if x.dtype is torch.bool:
        raise TypeError("booleans have no median")
    axis, parts = sorted_along(x, dim)
    size = parts[0].shape[axis]
    numbers = size - parts[0].isnan().sum(axis, keepdim=True)
    if skips_nan:
        place = (numbers.where(numbers > 0, size) - 1) // 2
    else:
        place = numbers.where(numbers < size, (size - 1) // 2)
    return pick(parts, axis, place, keepdim and x.ndim > 0)


def _median(x: Tensor, *, skips_nan: bool) -> Tensor:
    if x.numel() == 0 and x.is_floating_point():
        return x.new_full((), math.nan)
    value = _median_along(x.reshape(-1), 0, skips_nan=skips_nan)[0]
    return primitives.add(value, 0.0) if x.is_floating_point() else value


for _name in ("median", "nanmedian"):
    family.kernel(f"{_name}.dim", integers=True)(partial(_median_along, skips_nan=_name != "median"))
    family.kernel(f"{_name}.default", integers=True)(partial(_median, skips_nan=_name != "median"))


def _runs(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Of equal neighbours in a vector: the first of each, the run of each value, and the lengths."""
    starts = values != values.roll(1)
    starts[:1].fill_(True)
    runs = starts.cumsum(0) - 1
    return values[starts], runs, runs.bincount()


def _if(wanted: bool, result: Tensor) -> Tensor:
    return result if wanted else result.new_empty(0)


@family.kernel("_unique2")
def unique(
    x: Tensor, ordered: bool = True, inverse: bool = False, counts: bool = False
) -> tuple[Tensor, ...]:
    if inverse and x.isnan().sum() > 1:  # the CPU numbers them as its unstable sort leaves them
        raise Unsupported(f"{NO_KERNEL} for the inverse of several NaNs on CUDA")
    values, places = sort(primitives.add(x, 0.0).reshape(-1))
    values, runs, lengths = _runs(values)
    run_of_each = torch.empty_like(runs).scatter_(0, places, runs).view(x.shape)
    return values, _if(inverse or counts, run_of_each), _if(counts, lengths)


family.kernel("_unique")(lambda *args: unique(*args)[:2])


@family.kernel("unique_consecutive")
def unique_consecutive(
    x: Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None
) -> tuple[Tensor, ...]:
    if dim is not None and x.ndim > 1:
        unique_slices_in_a_row()
    values, runs, lengths = _runs(x.reshape(-1))
    return values, _if(inverse, runs.view(x.shape)), _if(counts, lengths)


@family.kernel("unique_dim_consecutive")
def unique_slices_in_a_row(*args: Any) -> Any:
    raise Unsupported(f"{NO_KERNEL} for slices of floats on CUDA")


@family.kernel("unique_dim")
def unique_slices(x: Tensor, *args: Any) -> Any:
    """The values' ranks stand in for them, and sort as they do."""
    if x.isnan().any():
        raise Unsupported(f"{NO_KERNEL} for slices with a NaN on CUDA")
    values, ranks, _ = unique(x, inverse=True)
    slices, *rest = torch.ops.aten.unique_dim(ranks, *args)
    return values[slices], *rest
