"""torch's own seeded random ops, with the same bits on every CPU.

The generator's uniform draws are exact everywhere. What torch does with them is not, so we do that part, in
torch's way where we can: a seed then gives stock's values within rounding. Draws fill a tensor in row-major
order, whatever its memory layout.
"""

from typing import Any

import torch
from torch import Generator, Tensor

from samebits._ops import primitives, random
from samebits._ops.arrays import DType
from samebits._ops.formula import formula
from samebits._ops.table import Unsupported
from samebits.random._draw import Draw
from samebits.torch._bridge import CPU, FLOATS
from samebits.torch._casts import cast
from samebits.torch._devices import refuse_capture, require, upload
from samebits.torch._ops.common import Number, core_type
from samebits.torch._state import training_steps
from samebits.torch._table import STOCK_IS_EXACT, Family

family = Family("random")

family.stock("rand randint randperm")

_BLOCK = 16  # torch turns uniform draws into normal ones this many at a time

_is_below = formula(lambda words, chance: words < chance * 2.0**32)


def on_host(generator: Generator | None) -> Generator | None:
    if generator is not None and generator.device.type != "cpu":
        raise Unsupported(
            "cannot draw from a CUDA generator, whose values follow the GPU's launch shape; "
            "pass torch.Generator(), which serves CUDA tensors too"
        )
    return generator


def _uniform(shape: Any, dtype: torch.dtype, generator: Generator | None) -> Tensor:
    return torch.rand(shape, dtype=dtype, device=CPU, generator=on_host(generator))


def _compute_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype is torch.float64 else torch.float32


def _normal_in_pairs(count: int, generator: Generator | None) -> Tensor:
    pairs = _uniform(((count + 1) // 2, 2), torch.float64, generator)
    return random.box_muller(pairs[:, 1], pairs[:, 0]).view(-1)[:count]


def _standard_normal(count: int, dtype: torch.dtype, generator: Generator | None) -> Tensor:
    if count < _BLOCK:
        return _normal_in_pairs(count, generator)
    values = _uniform((count,), _compute_type(dtype), generator)
    whole = count - count % _BLOCK
    for part in values[:whole].split(1 << 20):  # in pieces, to bound the temporaries
        halves = part.view(-1, 2, _BLOCK // 2)
        halves.copy_(random.box_muller(halves[:, 0], halves[:, 1]))
    if whole < count:
        values[-_BLOCK:] = _standard_normal(_BLOCK, dtype, generator)
    return values


@family.kernel("uniform_")
def uniform_(x: Tensor, low: float = 0.0, high: float = 1.0, generator: Generator | None = None) -> Tensor:
    if not 0 <= high - low <= torch.finfo(x.dtype).max:
        raise ValueError(f"expected a range [from, to) that fits {x.dtype}, not [{low}, {high})")
    random.scale_and_shift(_uniform(x.shape, _compute_type(x.dtype), generator), high - low, low, out=x)
    return x.masked_fill_(x == high, low)  # rounding may reach the open end


@family.kernel("normal_")
def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    if not std >= 0:
        raise ValueError(f"std must be at least 0, not {std}")
    draws = _standard_normal(x.numel(), x.dtype, generator)
    return x.copy_(random.scale_and_shift(draws, std, mean, out=draws).view(x.shape))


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
    require(std >= 0, "std must be at least 0")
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
        return STOCK_IS_EXACT
    return x.copy_(x.new_empty(x.shape).random_(*bounds, generator=generator))


@family.kernel("exponential_")
def exponential_(x: Tensor, rate: float = 1.0, generator: Generator | None = None) -> Tensor:
    if not rate > 0:
        raise ValueError(f"lambda must be positive, not {rate}")
    return primitives.identity(random.exponential(_uniform(x.shape, torch.float64, generator), rate), out=x)


@family.kernel("cauchy_")
def cauchy_(x: Tensor, median: float = 0.0, scale: float = 1.0, generator: Generator | None = None) -> Tensor:
    if not scale > 0:
        raise ValueError(f"sigma must be positive, not {scale}")
    return primitives.identity(
        random.cauchy(_uniform(x.shape, torch.float64, generator), median, scale), out=x
    )


@family.kernel("geometric_", integers=True)
def geometric_(x: Tensor, p: float, generator: Generator | None = None) -> Tensor:
    if not 0 < p < 1:
        raise ValueError(f"p must be between 0 and 1, not {p}")
    return x.copy_(cast(random.geometric(_uniform(x.shape, torch.float64, generator), p), x.dtype))


@family.kernel("log_normal_")
def log_normal_(x: Tensor, mean: float = 1.0, std: float = 2.0, generator: Generator | None = None) -> Tensor:
    if not std > 0:
        raise ValueError(f"std must be positive, not {std}")
    return primitives.identity(
        primitives.exp(random.scale_and_shift(_normal_in_pairs(x.numel(), generator), std, mean)).view(
            x.shape
        ),
        out=x,
    )


def is_keyed(p: Tensor | float, generator: Generator | None) -> bool:
    return bool(training_steps) and generator is None and not isinstance(p, Tensor)


def write_mask(x: Tensor, words: Any, p: Tensor | float) -> Tensor:
    """From a stream's words for `bernoulli`."""
    if x.dtype in FLOATS and (x.is_cuda or x.is_contiguous()):
        return _is_below(words, p, out=x, dtype=DType.float64)
    return x.copy_(_is_below(words, p, dtype=DType.float64) != 0)


@family.kernel("bernoulli_", integers=True)
def bernoulli_(x: Tensor, p: Tensor | float = 0.5, generator: Generator | None = None) -> Tensor:
    """Stock draws these from MKL on some CPUs, and from the generator, as here, on the others."""
    require((p >= 0) & (p <= 1), "probabilities must be from 0 to 1")
    if is_keyed(p, generator):
        refuse_capture(x.device)
        key = int(torch.empty((), dtype=torch.int64, device=CPU).random_())
        words = Draw(key, "samebits.mask", 0, 0, tuple(x.shape), like=x).words_for_bernoulli()
        return write_mask(x, words, p)
    precise = not isinstance(p, Tensor) or p.dtype is torch.float64
    draws = _uniform(x.shape, torch.float64 if precise else torch.float32, generator)
    return x.copy_(upload(draws, x.device) < p)


@family.decomposition("bernoulli bernoulli.out", integers=True)
def bernoulli(
    x: Tensor, p: Tensor | float | None = None, generator: Generator | None = None, out: Tensor | None = None
) -> Tensor:
    """Unlike other results, these draws fit an `out` of any dtype."""
    if out is None:
        out = x.new_empty(x.shape)
    elif out.shape != x.shape:
        out.resize_(x.shape)
    return out.bernoulli_(x if p is None else p, generator=generator)


def plain_dropout(x: Tensor, p: float) -> Tensor:
    """`F.dropout` in training, as torch spells it on the CPU. Call it above autograd."""
    if not (x.is_cuda and 0 < p < 1 and x.numel()):
        return torch.nn.functional.dropout(x, p)
    return x * torch.empty_like(x, memory_format=torch.contiguous_format).bernoulli_(1 - p).div_(1 - p)


@family.decomposition("native_dropout")
def dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = torch.empty_like(x, dtype=torch.bool).bernoulli_(1 - p)
    return dropout_backward(x, kept, 0.0 if p == 1 else 1 / (1 - p)), kept


@family.kernel("native_dropout_backward")
def dropout_backward(grad: Tensor, kept: Tensor, scale: float) -> Tensor:
    return random.dropout(grad, kept, scale, dtype=core_type(grad, kept))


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
    slopes = x.new_empty(int(below.sum()), dtype=torch.float64).uniform_(low, high, generator=generator)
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
    require(
        (weights.isfinite() & (weights >= 0)).all() & (weights > 0).any(-1).all(),
        "probability tensor contains either `inf`, `nan` or element < 0, or a row of zeros",
    )
    if count == 1 or not replacement:
        scores = weights / torch.empty_like(weights).exponential_(generator=generator)
        return scores.argmax(-1, keepdim=True) if count == 1 else scores.topk(count).indices
    bounds = weights.cumsum(-1, dtype=torch.float64)
    draws = _uniform((*weights.shape[:-1], count), torch.float64, generator)
    return torch.searchsorted(bounds / bounds[..., -1:], upload(draws, weights.device), right=True)
