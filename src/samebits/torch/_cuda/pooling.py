"""Fractional max pooling, with the CPU's windows. CUDA's kernel places them in another precision."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from samebits.torch._table import CUDA_ENTRIES, Family

family = Family("pooling", CUDA_ENTRIES)


def _places(samples: Tensor, size: int, taps: int, count: int) -> Tensor:
    """[images, channels, count, taps] along one axis. Each step rounds to the samples' dtype."""
    steps = torch.arange(count, device=samples.device)
    pitch = samples.new_full((), size - taps) / samples.new_full((), max(count - 1, 1))
    starts = ((steps.to(samples.dtype) + samples) * pitch).long() - (samples * pitch).long()
    starts = starts.where(steps < count - 1, size - taps)
    return starts[..., None] + torch.arange(taps, device=samples.device)


def _pool(
    rank: int, x: Tensor, taps: Sequence[int], counts: Sequence[int], samples: Tensor
) -> tuple[Tensor, ...]:
    batch = x if x.ndim == rank + 2 else x[None]
    sizes = batch.shape[2:]
    if not len(sizes) == len(taps) == len(counts) == rank or any(
        min(n, count) < 1 or count + n - 1 > size for size, n, count in zip(sizes, taps, counts, strict=True)
    ):
        raise ValueError(f"cannot pool shape {list(x.shape)} to {list(counts)} by windows of {list(taps)}")
    if (
        samples.dtype is not x.dtype
        or samples.shape[1:] != (batch.shape[1], rank)
        or len(samples) < len(batch)
    ):
        raise ValueError(f"expected {rank} samples of dtype {x.dtype} for each channel of each image")
    samples = (
        samples[: len(batch)].flip(-1) if rank == 2 else samples[: len(batch)]
    )  # width comes first there
    places = batch.new_zeros((*batch.shape[:2], 1, 1), dtype=torch.int64)  # by output and by tap
    for axis, (size, n, count) in enumerate(zip(sizes, taps, counts, strict=True)):
        along = _places(samples[..., axis, None], size, n, count)
        places = (places[..., None, :, None] * size + along[..., None, :, None, :]).flatten(4).flatten(2, 3)
    values = batch.flatten(2).gather(2, places.flatten(2)).view(places.shape)
    # The first largest value, or the last NaN.
    nans = values.isnan().flip(-1)
    last_nan = places.shape[-1] - 1 - nans.byte().argmax(-1, keepdim=True)
    tap = torch.where(nans.any(-1, keepdim=True), last_nan, values.argmax(-1, keepdim=True))
    return tuple(part.gather(-1, tap).view(*x.shape[:-rank], *counts) for part in (values, places))


for _rank in (2, 3):
    family.decomposition(f"fractional_max_pool{_rank}d")(partial(_pool, _rank))
