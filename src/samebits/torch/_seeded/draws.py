"""torch's random ops, from streams. These run under the dispatch mode, so their arithmetic is the core's."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from samebits._ops import primitives
from samebits._ops.random import scale_and_shift
from samebits._ops.table import Unsupported
from samebits.random._draw import Draw
from samebits.torch._bridge import CPU, FLOATS, HALVES, WIDE
from samebits.torch._devices import require, upload
from samebits.torch._ops.distributions import SAMPLERS
from samebits.torch._ops.random import write_mask
from samebits.torch._seeded import on_gpu
from samebits.torch._seeded.layout import Arrangement
from samebits.torch._table import ORDINARY_ROUTE


class Source(NamedTuple):
    """A stream for one tensor. `draw` has the rows first, and `back` gives its values the tensor's layout."""

    draw: Draw
    arrangement: Arrangement
    back: Callable[[Any], Any]


class Opener(Protocol):
    def __call__(self, distribution: str, shape: tuple[int, ...]) -> Source: ...


def _fill(x: Tensor, open: Opener, distribution: str, values: Callable[[Draw], NDArray[Any]]) -> Tensor:
    source = open(distribution, tuple(x.shape))
    return _store(x, source.back(np.asarray(values(source.draw))))


def _store(x: Tensor, values: NDArray[Any]) -> Tensor:
    tensor = torch.from_numpy(values)
    return x.copy_(upload(tensor.to(x.dtype).contiguous(), x.device) if x.is_cuda else tensor)


def _is_drawn_in_place(x: Tensor) -> bool:
    """A NumPy array would be drawn on samebits' own threads, which compete with torch's spinning ones.

    A CPU tensor with other strides may overlap itself, and `copy_` then decides which value stays.
    """
    if x.is_cuda:
        return x.dtype in FLOATS
    return x.dtype in WIDE and x.layout is torch.strided and x.is_contiguous()


def _fill_in_place(x: Tensor, open: Opener, distribution: str, values: Callable[[Draw], Any]) -> Tensor:
    """As `_fill`, for values that the tensor's own device and threads can draw."""
    if not _is_drawn_in_place(x):
        return _fill(x, open, distribution, values)
    source = open(distribution, tuple(x.shape))
    return primitives.identity(source.back(values(source.draw._replace(like=x))), out=x)


def _compute_type(x: Tensor) -> str:
    if x.dtype not in FLOATS:
        raise Unsupported(f"has no named stream for {x.dtype}")
    return "float64" if x.dtype is torch.float64 else "float32"


def _as_float64(x: Tensor) -> NDArray[np.float64]:
    return x.detach().double().numpy()


def uniform_(open: Opener, x: Tensor, low: float = 0.0, high: float = 1.0) -> Tensor:
    _fill_in_place(x, open, "uniform", lambda draw: draw.uniform(_compute_type(x), low, high))
    if x.dtype in HALVES:  # rounding may have reached the open end
        last = torch.nextafter(*torch.tensor([high, low], dtype=x.dtype, device=CPU)).item()
        x.masked_fill_(x > last, last)
    return x


def normal_(open: Opener, x: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    return _fill_in_place(x, open, "normal", lambda draw: draw.normal(_compute_type(x), mean, std))


def exponential_(open: Opener, x: Tensor, lambd: float = 1.0) -> Tensor:
    if not lambd > 0:
        raise ValueError(f"lambd must be above 0, not {lambd}")
    _fill_in_place(x, open, "exponential", lambda draw: primitives.divide(draw.exponential(), float(lambd)))
    least = torch.finfo(torch.float16).tiny
    return x.masked_fill_(x < least, least) if x.dtype is torch.float16 else x


def bernoulli_(open: Opener, x: Tensor, p: Tensor | float = 0.5) -> Tensor:
    source = open("bernoulli", tuple(x.shape))
    is_one_chance = not isinstance(p, Tensor) and 0 <= p <= 1  # `Draw.bernoulli` names a bad one
    if x.is_cuda or (is_one_chance and _is_drawn_in_place(x)):
        require((p >= 0) & (p <= 1), "p must be from 0 to 1")
        return write_mask(x, source.back(source.draw._replace(like=x).words_for_bernoulli()), p)
    chance = source.arrangement.to_rows_first(_as_float64(p)) if isinstance(p, Tensor) else p
    return x.copy_(torch.from_numpy(source.back(source.draw.bernoulli(chance)).view(np.uint8)))


def log_normal_(open: Opener, x: Tensor, mean: float = 1.0, std: float = 2.0) -> Tensor:
    return _fill_in_place(
        x, open, "normal", lambda draw: primitives.exp(draw.normal(_compute_type(x), mean, std))
    )


def cauchy_(open: Opener, x: Tensor, median: float = 0.0, sigma: float = 1.0) -> Tensor:
    if not sigma > 0:
        raise ValueError(f"sigma must be above 0, not {sigma}")

    def values(draw: Draw) -> NDArray[np.float64]:
        return scale_and_shift(
            primitives.tan(draw.uniform("float64", -math.pi / 2, math.pi / 2)), sigma, median
        )

    return _fill(x, open, "uniform", values)


def geometric_(open: Opener, x: Tensor, p: float) -> Tensor:
    if not 0 < p < 1:
        raise ValueError(f"p must be between 0 and 1, not {p}")
    rate = -primitives.log1p(np.array(-p))
    return _fill(x, open, "exponential", lambda draw: np.ceil(draw.exponential() / rate))


def random_(open: Opener, x: Tensor, *bounds: Any) -> Tensor:
    if not bounds or bounds[-1] is None:
        raise Unsupported("has no named stream without an upper bound")
    low, high = (0, *map(int, bounds))[-2:]
    return _fill(x, open, "integers", lambda draw: draw.integers(low, high))


def rrelu_with_noise(
    open: Opener, x: Tensor, noise: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> Tensor:
    """Draws a slope for every value, where torch draws for the negative ones only."""
    if not training:
        return ORDINARY_ROUTE
    return primitives.multiply(x, uniform_(open, noise, lower, upper).masked_fill_(x > 0, 1))


def rrelu_with_noise_(open: Opener, x: Tensor, *args: Any) -> Tensor:
    result = rrelu_with_noise(open, x, *args)
    return result if result is ORDINARY_ROUTE else x.copy_(result)


def multinomial(open: Opener, weights: Tensor, num_samples: int, replacement: bool = False) -> Tensor:
    if weights.ndim not in (1, 2) or num_samples < 1:
        raise ValueError(f"cannot draw {num_samples} samples from weights of shape {tuple(weights.shape)}")
    matrix = torch.atleast_2d(weights.detach().double())
    is_race = num_samples > 1 and not replacement
    # Counted with the distribution whose words it takes, or it could share them with another draw.
    source = open("exponential" if is_race else "categorical", tuple(matrix.shape))
    shape, apart = source.arrangement[:2]
    samples = source.arrangement._replace(shape=(*shape[:-1], num_samples), apart=(*apart[:-1], num_samples))
    if weights.is_cuda:
        found = on_gpu.multinomial(source, samples, matrix, num_samples, is_race)
        return found.reshape(*weights.shape[:-1], num_samples).clone(memory_format=torch.contiguous_format)
    table = source.arrangement.to_rows_first(matrix.numpy())
    if is_race:
        chosen = source.draw.without_replacement(table, num_samples)
    else:
        chosen = source.draw._replace(shape=(*table.shape[:-1], num_samples)).categorical(table)
    return torch.from_numpy(samples.from_rows_first(chosen)).reshape(*weights.shape[:-1], -1).clone()


def _randperm(open: Opener, x: Tensor, args: tuple[Any, ...]) -> Tensor:
    source = open("permutation", (len(x),))
    if source.draw.coordinates:
        raise Unsupported('would mix the rows; if it orders something else, declare its layout "shared"')
    return _store(x, source.draw.permutation())


def _by_tickets(sampler: Callable[..., Tensor], open: Opener, *args: Any) -> Tensor:
    tensors = [x for x in args if isinstance(x, Tensor)]
    if any(x.dtype not in FLOATS or x.layout is not torch.strided or x.is_nested for x in tensors):
        return ORDINARY_ROUTE  # which says what is wrong

    def tickets(distribution: str, shape: tuple[int, ...]) -> NDArray[np.uint64]:
        source = open(distribution, shape)
        return source.back(source.draw.tickets(distribution))

    return sampler(tickets, *tensors)


# These take the op's own arguments. The mode spells the other random ops, such as randn, with them.
HANDLERS: dict[str, Callable[..., Tensor]] = {
    handler.__name__: handler
    for handler in (
        uniform_,
        normal_,
        log_normal_,
        cauchy_,
        exponential_,
        geometric_,
        bernoulli_,
        random_,
        multinomial,
        rrelu_with_noise,
        rrelu_with_noise_,
    )
} | {name: partial(_by_tickets, sampler) for name, sampler in SAMPLERS.items()}

# torch makes the tensor, with all its options, and these draw its values anew.
REFILLS: dict[str, Callable[[Opener, Tensor, tuple[Any, ...]], Tensor]] = {
    "rand": lambda open, x, args: uniform_(open, x),
    "randint": lambda open, x, args: random_(open, x, *args[:-1]),
    "randperm": _randperm,
}
