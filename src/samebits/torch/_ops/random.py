"""torch's own seeded random ops, with the same bits on every CPU.

The generator's uniform draws are exact everywhere. What torch does with them is not, so we do that part, in
torch's way where we can: a seed then gives stock's values within rounding. Draws fill a tensor in row-major
order, whatever its memory layout.
"""

import math
from typing import Any

import torch
from torch import Generator, Tensor

from samebits import _core
from samebits._ops.formula import formula
from samebits.torch._bridge import CPU
from samebits.torch._ops.common import Number
from samebits.torch._table import Family

family = Family("random")

family.exact("rand randint randperm")

_BLOCK = 16  # torch turns uniform draws into normal ones this many at a time


def _uniform(shape: Any, dtype: torch.dtype, generator: Generator | None) -> Tensor:
    return torch.rand(shape, dtype=dtype, device=CPU, generator=generator)


def _compute_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype is torch.float64 else torch.float32


_affine = formula(lambda x, scale, shift: x * scale + shift)


def _box_muller(for_radius: Tensor, for_angle: Tensor) -> Tensor:
    radius = _core.sqrt(_core.multiply(_core.log(_core.subtract(1.0, for_radius)), -2.0))
    angle = _core.multiply(for_angle, 2 * math.pi)
    return torch.stack([_core.multiply(radius, wave(angle)) for wave in (_core.cos, _core.sin)], 1).view(-1)


def _normal_in_pairs(count: int, generator: Generator | None) -> Tensor:
    pairs = _uniform(((count + 1) // 2, 2), torch.float64, generator)
    return _box_muller(pairs[:, 1], pairs[:, 0])[:count]


def _standard_normal(count: int, dtype: torch.dtype, generator: Generator | None) -> Tensor:
    if count < _BLOCK:
        return _normal_in_pairs(count, generator)
    values = _uniform((count,), _compute_type(dtype), generator)
    whole = count - count % _BLOCK
    for part in values[:whole].split(1 << 20):  # in pieces, to bound the temporaries
        halves = part.view(-1, 2, _BLOCK // 2)
        part.copy_(_box_muller(halves[:, 0], halves[:, 1]))
    if whole < count:
        values[-_BLOCK:] = _standard_normal(_BLOCK, dtype, generator)
    return values


@family.kernel("uniform_")
def uniform_(x: Tensor, low: float = 0.0, high: float = 1.0, generator: Generator | None = None) -> Tensor:
    if not 0 <= high - low <= torch.finfo(x.dtype).max:
        raise ValueError(f"expected a range [from, to) that fits {x.dtype}, not [{low}, {high})")
    _affine(_uniform(x.shape, _compute_type(x.dtype), generator), high - low, low, out=x)
    return x.masked_fill_(x == high, low)  # rounding may reach the open end


@family.kernel("normal_")
def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    if not std >= 0:
        raise ValueError(f"std must be at least 0, not {std}")
    draws = _standard_normal(x.numel(), x.dtype, generator)
    return x.copy_(_affine(draws, std, mean, out=draws).view(x.shape))


@family.decomposition("randn", integers=True)
def randn(size: list[int], generator: Generator | None = None, **options: Any) -> Tensor:
    return torch.empty(size, **options).normal_(generator=generator)


@family.decomposition("randn_like")
def randn_like(x: Tensor, generator: Generator | None = None, **options: Any) -> Tensor:
    return torch.empty_like(x, **options).normal_(generator=generator)


@family.decomposition("normal", integers=True)
def normal(
    mean: Any, std: Any = 1.0, size: Any = None, generator: Generator | None = None, **options: Any
) -> Tensor:
    if size is not None:
        return torch.empty(size, **options).normal_(mean, std, generator=generator)
    if not torch.as_tensor(std >= 0).all():
        raise ValueError("std must be at least 0")
    like = torch.broadcast_tensors(*(x for x in (mean, std) if isinstance(x, Tensor)))[0]
    return like.new_empty(like.shape).normal_(generator=generator).mul_(std).add_(mean)


@family.decomposition("rand_like")
def rand_like(x: Tensor, generator: Generator | None = None, **options: Any) -> Tensor:
    return torch.empty_like(x, **options).uniform_(generator=generator)


@family.decomposition("randint_like", integers=True)
def randint_like(x: Tensor, *bounds: Any, generator: Generator | None = None, **options: Any) -> Tensor:
    low, high = (0, *map(int, bounds))[-2:]
    return torch.empty_like(x, **options).random_(low, high, generator=generator)


@family.kernel("random_", integers=True)
def random_(x: Tensor, *bounds: Any, generator: Generator | None = None) -> Tensor:
    if x.is_contiguous():
        return NotImplemented
    return x.copy_(x.new_empty(x.shape).random_(*bounds, generator=generator))


_exponential = formula(lambda u, rate: -(-u).log1p() / rate)
_cauchy = formula(lambda u, median, scale: median + scale * (math.pi * (u - 0.5)).tan())
_geometric = formula(lambda u, p: -(u.log() / -(-p).log1p()).floor())


@family.kernel("exponential_")
def exponential_(x: Tensor, rate: float = 1.0, generator: Generator | None = None) -> Tensor:
    if not rate > 0:
        raise ValueError(f"lambda must be positive, not {rate}")
    return _core.identity(_exponential(_uniform(x.shape, torch.float64, generator), rate), x)


@family.kernel("cauchy_")
def cauchy_(x: Tensor, median: float = 0.0, scale: float = 1.0, generator: Generator | None = None) -> Tensor:
    if not scale > 0:
        raise ValueError(f"sigma must be positive, not {scale}")
    return _core.identity(_cauchy(_uniform(x.shape, torch.float64, generator), median, scale), x)


@family.kernel("geometric_", integers=True)
def geometric_(x: Tensor, p: float, generator: Generator | None = None) -> Tensor:
    if not 0 < p < 1:
        raise ValueError(f"p must be between 0 and 1, not {p}")
    return x.copy_(_geometric(_uniform(x.shape, torch.float64, generator), p))


@family.kernel("log_normal_")
def log_normal_(x: Tensor, mean: float = 1.0, std: float = 2.0, generator: Generator | None = None) -> Tensor:
    if not std > 0:
        raise ValueError(f"std must be positive, not {std}")
    return _core.identity(
        _core.exp(_affine(_normal_in_pairs(x.numel(), generator), std, mean)).view(x.shape), x
    )


@family.kernel("bernoulli_", integers=True)
def bernoulli_(x: Tensor, p: Tensor | float = 0.5, generator: Generator | None = None) -> Tensor:
    """Stock draws these from MKL on some CPUs, and from the generator, as here, on the others."""
    if not torch.as_tensor((p >= 0) & (p <= 1)).all():
        raise ValueError("probabilities must be from 0 to 1")
    precise = not isinstance(p, Tensor) or p.dtype is torch.float64
    return x.copy_(_uniform(x.shape, torch.float64 if precise else torch.float32, generator) < p)


@family.decomposition("bernoulli", integers=True)
def bernoulli(x: Tensor, p: Tensor | float | None = None, generator: Generator | None = None) -> Tensor:
    return x.new_empty(x.shape).bernoulli_(x if p is None else p, generator=generator)


@family.decomposition("native_dropout")
def dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = torch.empty_like(x, dtype=torch.bool).bernoulli_(1 - p)
    return dropout_backward(x, kept, 0.0 if p == 1 else 1 / (1 - p)), kept


@family.decomposition("native_dropout_backward")
def dropout_backward(grad: Tensor, kept: Tensor, scale: float) -> Tensor:
    return grad * kept * scale


@family.decomposition("rrelu_with_noise")
def rrelu(
    x: Tensor,
    noise: Tensor,
    low: Number = 1 / 8,
    high: Number = 1 / 3,
    training: bool = False,
    generator: Generator | None = None,
) -> Tensor:
    if low > high:
        raise ValueError(f"the lower bound {low} is above the upper bound {high}")
    if not training:
        return torch.nn.functional.leaky_relu(x, (low + high) / 2)
    below = x <= 0
    slopes = torch.empty(int(below.sum()), dtype=torch.float64).uniform_(low, high, generator=generator)
    return x * noise.fill_(1).masked_scatter_(below, slopes.to(noise.dtype))


@family.decomposition("rrelu_with_noise_backward")
def rrelu_backward(
    grad: Tensor, x: Tensor, noise: Tensor, low: Number, high: Number, training: bool, is_result: bool
) -> Tensor:
    return (
        grad * noise if training else torch.ops.aten.leaky_relu_backward(grad, x, (low + high) / 2, is_result)
    )


@family.decomposition("multinomial")
def multinomial(
    weights: Tensor, count: int, replacement: bool = False, generator: Generator | None = None
) -> Tensor:
    if weights.ndim not in (1, 2) or count < 1 or (count > weights.shape[-1] and not replacement):
        raise ValueError(f"cannot draw {count} samples from weights of shape {list(weights.shape)}")
    if not (weights.isfinite() & (weights >= 0)).all() or not (weights > 0).any(-1).all():
        raise ValueError("probability tensor contains either `inf`, `nan` or element < 0, or a row of zeros")
    if count == 1 or not replacement:
        scores = weights / torch.empty_like(weights).exponential_(generator=generator)
        return scores.argmax(-1, keepdim=True) if count == 1 else scores.topk(count).indices
    bounds = weights.cumsum(-1, dtype=torch.float64)
    draws = _uniform((*weights.shape[:-1], count), torch.float64, generator)
    return torch.searchsorted(bounds / bounds[..., -1:], draws, right=True)
