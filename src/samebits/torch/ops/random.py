"""torch's own seeded random ops, with the same bits on every CPU.

The generator's uniform draws are exact everywhere. What torch does with them is not, so we do that part, in
torch's way where we can: a seed then gives stock's values within rounding.
"""

import math
from typing import Any

import torch
from torch import Generator, Tensor

from samebits import _core
from samebits.torch._bridge import CPU
from samebits.torch._table import Family
from samebits.torch.ops.common import widen

family = Family("random")

family.exact("rand rand_like randint randint_like randperm random_")

_BLOCK = 16  # torch turns uniform draws into normal ones this many at a time


def _uniform(shape: Any, dtype: torch.dtype, generator: Generator | None) -> Tensor:
    return torch.rand(shape, dtype=dtype, device=CPU, generator=generator)


def _box_muller(for_radius: Tensor, for_angle: Tensor, dim: int) -> Tensor:
    radius = _core.sqrt(_core.multiply(_core.log(_core.subtract(1.0, for_radius)), -2.0))
    angle = _core.multiply(for_angle, 2 * math.pi)
    return torch.stack([_core.multiply(radius, wave(angle)) for wave in (_core.cos, _core.sin)], dim).view(-1)


def _standard_normal(count: int, dtype: torch.dtype, generator: Generator | None) -> Tensor:
    if count < _BLOCK:
        pairs = _uniform(((count + 1) // 2, 2), torch.float64, generator)
        return _box_muller(pairs[:, 1], pairs[:, 0], 1)[:count]
    values = _uniform((count,), torch.float64 if dtype is torch.float64 else torch.float32, generator)
    whole = count - count % _BLOCK
    for part in values[:whole].split(1 << 20):  # in pieces, to bound the temporaries
        part.copy_(_box_muller(*part.view(-1, 2, _BLOCK // 2).unbind(1), 1))
    if whole < count:
        values[-_BLOCK:] = _standard_normal(_BLOCK, dtype, generator)
    return values


@family.kernel("uniform_")
def uniform_(x: Tensor, low: float = 0.0, high: float = 1.0, generator: Generator | None = None) -> Tensor:
    if not low <= high:
        raise ValueError(f"expected a range [from, to), but from={low} is above to={high}")
    draws = widen(_uniform(x.shape, x.dtype, generator))
    return x.copy_(_core.add(_core.multiply(draws, high - low, draws), low, draws))


@family.kernel("normal_")
def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    if not std >= 0:
        raise ValueError(f"std must be at least 0, not {std}")
    draws = _standard_normal(x.numel(), x.dtype, generator)
    return x.copy_(_core.add(_core.multiply(draws, std, draws), mean, draws).view(x.shape))


@family.decomposition("randn", integers=True)
def randn(size: list[int], generator: Generator | None = None, **options: Any) -> Tensor:
    return torch.empty(size, **options).normal_(generator=generator)


@family.decomposition("randn_like")
def randn_like(x: Tensor, generator: Generator | None = None, **options: Any) -> Tensor:
    return torch.empty_like(x, **options).normal_(generator=generator)


@family.kernel("bernoulli_", integers=True)
def bernoulli_(x: Tensor, p: Tensor | float = 0.5, generator: Generator | None = None) -> Tensor:
    """Stock draws these from MKL where it has it, and from the generator elsewhere."""
    if not torch.as_tensor((p >= 0) & (p <= 1)).all():
        raise ValueError("probabilities must be from 0 to 1")
    precise = not isinstance(p, Tensor) or p.dtype is torch.float64
    return x.copy_(_uniform(x.shape, torch.float64 if precise else torch.float32, generator) < p)
