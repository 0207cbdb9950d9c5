"""Every distribution of the random streams."""

from functools import partial
from typing import Any

import numpy as np

from samebits._ops import distribution_gradients, distributions, primitives
from samebits._selftest.case import Case, Recipe, family
from samebits._selftest.inputs import FULL_FLOATS, Inputs
from samebits.random import Stream
from samebits.random._draw import Draw
from samebits.random._tokens import draw_token

_STREAM = Stream(2024)
_SHAPES = [(), (1,), (1031,), (67, 1), (37, 259), (3, 5, 2, 19)]


def _in_every_shape(method: str, x: Inputs, **parameters: Any) -> Any:
    """With the default ids, and with ids from the whole 64-bit range."""
    draw = partial(getattr(_STREAM, method), "noise", step=7, **parameters)
    shapes = _SHAPES[method == "permutation" :]
    return [(draw(shape), draw(shape, rows=x.words(shape[0])) if shape else None) for shape in shapes]


def _typed(method: str, **parameters: Any) -> Recipe:
    return lambda x: _in_every_shape(method, x, dtype=x.dtype, **parameters)


def _keys(x: Inputs) -> Any:
    keys = [(0, "", 0), (-1, "a/b", 1), (2**70, "größe \U0001f3b2", 2**64), (1, "\ud800", 12)]
    return [Stream(seed).bits(name, 5, step=step, dtype=x.dtype) for seed, name, step in keys]


def _array_parameters(x: Inputs) -> Any:
    shape, common = (5, 67), {"step": 0, "dtype": x.dtype}
    low, high = x.small(67), x.positive(5, 1, low=0, high=3)
    return (
        _STREAM.uniform("a", shape, low=low, high=high, **common),  # type: ignore[arg-type]
        _STREAM.normal("a", shape, mean=low, std=high, **common),  # type: ignore[arg-type]
        _STREAM.bernoulli("a", shape, step=0, p=x.positive(67, high=0)),
        _STREAM.categorical("a", shape, step=0, weights=x.positive(5, 19)),
    )


def _seeded_draw(x: Inputs) -> Draw:
    """As `seeded` draws: with a call index, and with positions that differ by row."""
    return Draw(2024, "layer.0", 7, 3, (5, 67), (x.words(5), x.words(5, 67)))


_FLOAT_DRAWS: dict[str, Recipe] = {
    "uniform": _typed("uniform"),
    "uniform_scaled": _typed("uniform", low=-0.3, high=1.7),
    "uniform_narrow": _typed("uniform", low=1, high=1.0000003),
    "normal": _typed("normal"),
    "normal_scaled": _typed("normal", mean=0.3, std=1.7),
    "truncated_normal": _typed("truncated_normal"),
    "truncated_normal_tail": _typed("truncated_normal", mean=0.3, std=1.7, low=3, high=np.inf),
    "array_parameters": _array_parameters,
}


def _tokens(x: Inputs) -> Any:
    weights = x.indices(9, 1031) * 0.25
    requests = [(seed, position, copy) for seed in (7, -1, 2**70) for position in (1, 40) for copy in (0, 3)]
    return np.array([draw_token(weights, *request) for request in requests], np.int64)


_INTEGER_DRAWS: dict[str, Recipe] = {
    "integers": partial(_in_every_shape, "integers", low=-3, high=1000),
    "integers_redrawn": partial(_in_every_shape, "integers", low=-(2**62), high=2**62 + 1),
    "categorical": partial(_in_every_shape, "categorical", weights=[0.1, 0, 3, 0.7, 0]),
    "permutation": partial(_in_every_shape, "permutation"),
    "tokens": _tokens,
    "without_replacement": lambda x: _seeded_draw(x).without_replacement(x.indices(9, 5, 67) * 0.25, 11),
}


def _by_tickets(name: str, x: Inputs, *parameters: Any) -> Any:
    return getattr(distributions, name)(_seeded_draw(x).tickets(name), *parameters)


def _sizes(x: Inputs, reach: int) -> Any:
    """Three rows where the methods meet, and two from 2^-14 to 2^reach."""
    return np.concatenate([x.positive(3, 67, low=-2, high=6), x.positive(2, 67, low=-14, high=reach)])


def _gamma(x: Inputs) -> Any:
    concentration = _sizes(x, 40)
    draws = _by_tickets("gamma", x, concentration, 2.0**-1022)
    return draws, distribution_gradients.gamma_gradient(concentration, draws)


def _dirichlet(x: Inputs) -> Any:
    pairs = np.stack([_sizes(x, 40), _sizes(x, 40)], -1)
    draws = distributions.dirichlet(x.words(5, 67, 2), pairs, 2.0**-1022, 1 - 2.0**-53)
    slopes = distribution_gradients.dirichlet_gradient(draws, pairs, primitives.sum(pairs, [-1], True))
    return draws, slopes, _by_tickets("dirichlet", x, _sizes(x, 6), 2.0**-126, 1 - 2.0**-24)


_TICKET_DRAWS: dict[str, Recipe] = {
    "gamma": _gamma,
    "dirichlet": _dirichlet,
    "poisson": lambda x: _by_tickets("poisson", x, _sizes(x, 42)),
    "binomial": lambda x: _by_tickets("binomial", x, _sizes(x, 42), x.positive(5, 67, low=-4, high=0)),
}

CASES: list[Case] = [
    *family("random", {"keys": _keys, "bits": _typed("bits")}, ("uint32", "uint64")),
    *family("random", _FLOAT_DRAWS, FULL_FLOATS),
    *family("random", {"exponential": lambda x: _seeded_draw(x).exponential()}, ["float64"]),
    *family("random", _TICKET_DRAWS, ["float64"]),
    *family("random", {"bernoulli": partial(_in_every_shape, "bernoulli", p=0.3)}, ["bool"]),
    *family("random", _INTEGER_DRAWS, ["int64"]),
]
