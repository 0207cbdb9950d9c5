"""The draws behind torch's gamma, beta, Dirichlet, Student-t, Poisson and binomial distributions.

Each element takes one word, from torch's generator or from a stream. The values are not stock's, whose
elements share one sequence of words and take as many as they need.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
import torch
from torch import Generator, Tensor

from samebits._ops import distribution_gradients, distributions, primitives
from samebits._ops.distributions import Reals, Tickets
from samebits.torch._bridge import CPU
from samebits.torch._devices import refuse_capture, upload
from samebits.torch._ops.random import on_host
from samebits.torch._table import Family, once_refused

family = Family("distributions")

once_refused("_standard_gamma _standard_gamma_grad _sample_dirichlet _dirichlet_grad poisson binomial")

# Gives the tickets for a distribution and a shape.
TicketSource: TypeAlias = Callable[[str, tuple[int, ...]], Tickets]


def _on_host(x: Tensor) -> Reals:
    refuse_capture(x.device)
    return x.detach().to(CPU).double().numpy()


def _like(x: Tensor, values: Reals) -> Tensor:
    result = torch.empty(values.shape, dtype=x.dtype, device=CPU)
    return upload(primitives.identity(torch.from_numpy(values), out=result), x.device)


def _check_alike(first: Tensor, *others: Tensor) -> None:
    for other in others:
        if other.dtype is not first.dtype:
            raise TypeError(f"expected arguments of one dtype, not {first.dtype} and {other.dtype}")


def _gamma(tickets: TicketSource, x: Tensor) -> Tensor:
    least = torch.finfo(x.dtype).tiny
    return _like(x, distributions.gamma(tickets("gamma", tuple(x.shape)), _on_host(x), least))


def _dirichlet(tickets: TicketSource, x: Tensor) -> Tensor:
    concentration, limits = np.atleast_1d(_on_host(x)), torch.finfo(x.dtype)
    words = tickets("dirichlet", concentration.shape)
    values = distributions.dirichlet(words, concentration, limits.tiny, 1 - limits.eps / 2)
    return _like(x, values.reshape(x.shape))


def _poisson(tickets: TicketSource, x: Tensor) -> Tensor:
    rate = _on_host(x)
    if not (rate >= 0).all():
        raise ValueError("invalid Poisson rate, expected rate to be non-negative")
    return _like(x, distributions.poisson(tickets("poisson", rate.shape), rate))


def _binomial(tickets: TicketSource, count: Tensor, p: Tensor) -> Tensor:
    _check_alike(count, p)
    trials, chance = np.broadcast_arrays(_on_host(count), _on_host(p))
    return _like(count, distributions.binomial(tickets("binomial", trials.shape), trials, chance))


# These take the op's tensors, which have to be floating.
SAMPLERS: dict[str, Callable[..., Tensor]] = {
    "_standard_gamma": _gamma,
    "_sample_dirichlet": _dirichlet,
    "poisson": _poisson,
    "binomial": _binomial,
}


def _from_generator(
    sampler: Callable[..., Tensor], *args: Tensor | Generator | None, generator: Generator | None = None
) -> Tensor:
    own = on_host(next((x for x in args if isinstance(x, Generator)), generator))

    def tickets(distribution: str, shape: tuple[int, ...]) -> Tickets:
        words = torch.empty(shape, dtype=torch.int64, device=CPU).random_(generator=own)
        return words.numpy().view(np.uint64)

    return sampler(tickets, *(x for x in args if isinstance(x, Tensor)))


for _name, _sampler in SAMPLERS.items():
    family.kernel(_name)(partial(_from_generator, _sampler))


@family.kernel("_standard_gamma_grad")
def gamma_gradient(concentration: Tensor, draw: Tensor) -> Tensor:
    _check_alike(concentration, draw)
    return distribution_gradients.gamma_gradient(concentration, draw)


@family.kernel("_dirichlet_grad")
def dirichlet_gradient(draw: Tensor, concentration: Tensor, total: Tensor) -> Tensor:
    _check_alike(draw, concentration, total)
    return distribution_gradients.dirichlet_gradient(draw, concentration, total)
