"""Gamma, Dirichlet, Poisson and binomial draws, in float64. docs/random.md defines every value.

These take a varying number of random words. So each element is given one word, its ticket, and makes all the
others from that: its value depends on its ticket and its parameters, whatever its neighbours reject. The
loops depend on the values, so they run on the host, on NumPy arrays of one shape.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from samebits._ops import primitives
from samebits._ops.formula import Formula, Term, formula, where

Reals: TypeAlias = NDArray[np.float64]
Tickets: TypeAlias = NDArray[np.uint64]

_AGAIN = -1.0  # what an attempt gives if it has no value
_ATTEMPTS = 64  # each fails less than one time in three
_LARGE_MEAN = 10  # the hats of Hörmann's methods hold from here


def _uniforms(tickets: Tickets, attempt: int) -> tuple[Reals, Reals]:
    pairs = primitives.draw(np.empty((len(tickets), 2)), False, 0, attempt, 0, (tickets, None))
    return pairs[:, 0], pairs[:, 1]


def _normal(tickets: Tickets, attempt: int) -> Reals:
    return primitives.draw(np.empty((len(tickets), 1)), True, 1, attempt, 0, (tickets, None))[:, 0]


def _repeated(attempt: Callable[..., Reals], *vectors: Reals | Tickets) -> Reals:
    """The first value that `attempt(number, *vectors)` gives for each element."""
    values = attempt(0, *vectors)
    places = np.flatnonzero(values == _AGAIN)
    for number in range(1, _ATTEMPTS):
        if not places.size:
            return values
        values[places] = found = attempt(number, *(vector[places] for vector in vectors))
        places = places[found == _AGAIN]
    values[places] = math.nan
    return values


# Gamma and Dirichlet


@formula
def _marsaglia_tsang(concentration: Term, z: Term, u: Term) -> Term:
    d = where(concentration >= 1, concentration, where(concentration > 0, concentration + 1, 1)) - 1 / 3
    t = z / (d.sqrt() * 3)
    root, square = t + 1, t * t
    cube = root * root * root
    # For a large d, the terms of the exact bound cancel.
    series = z * z * square * (t * (1 / 15) - 1 / 12 - square * (1 / 18))
    bound = where(square < 2.0**-20, series, z * z * 0.5 + d * (1 - cube + cube.log()))
    return where((root > 0) * ((1 - u).log() <= bound), d * cube, _AGAIN)


def _gamma_attempt(number: int, tickets: Tickets, concentration: Reals) -> Reals:
    return _marsaglia_tsang(concentration, _normal(tickets, number), _uniforms(tickets, number)[0])


@formula
def _log_shrinkage(concentration: Term, u: Term) -> Term:
    """Finite, so that the difference of two is a number."""
    below_one = where(concentration > 0, (1 - u).log() / concentration, -math.inf)
    return where(concentration >= 1, 0, below_one.maximum(-1e300))


def _gamma_in_parts(tickets: Tickets, concentration: Reals) -> tuple[Reals, Reals | None]:
    """g and e, for the value g exp(e), which a small concentration takes below any float. None is all 0."""
    shape, tickets, concentration = tickets.shape, tickets.ravel(), concentration.ravel()
    g = _repeated(_gamma_attempt, tickets, concentration).reshape(shape)
    if (concentration >= 1).all():
        return g, None
    return g, _log_shrinkage(concentration, _uniforms(tickets, 0)[1]).reshape(shape)


_shrunk = formula(lambda g, e: g * e.exp())
_weight = formula(lambda concentration, g, e, top: where(concentration > 0, g, 1) * (e - top).exp())
_share = formula(lambda x, total, least, most: where((y := x / total) > least, y.minimum(most), least))


def gamma(tickets: Tickets, concentration: Reals, least: float) -> Reals:
    """With a rate of 1. No value is below `least`, which a concentration gives unless it is above 0."""
    g, e = _gamma_in_parts(tickets, concentration)
    return primitives.maximum(g if e is None else _shrunk(g, e, out=g), least, out=g)


def dirichlet(tickets: Tickets, concentration: Reals, least: float, most: float) -> Reals:
    """Along the last axis, kept from `least` to `most`."""
    g, e = _gamma_in_parts(tickets, concentration)
    if e is not None:
        _weight(concentration, g, e, primitives.amax(e, [-1], True), out=g)
    return _share(g, primitives.sum(g, [-1], True), least, most, out=g)


# Poisson and binomial, for a small mean: by inversion


def _inversion(terms: int, last: bool) -> Formula:
    """The mass of k + 1 is that of k times (growth - k drop) / (k + 1)."""

    def count(u: Term, mass: Term, growth: Term, drop: Term) -> Term:
        total, found = mass, mass <= u
        for k in range(terms - 1):
            mass = mass * ((growth - drop * k) / (k + 1))
            total = total + mass
            found = found + (total <= u)
        return found if last else where(found < terms, found, _AGAIN)

    return formula(count)


# The last is the definition. The others spare most elements its length.
_INVERSIONS = (_inversion(8, False), _inversion(20, False), _inversion(48, True))


def _invert(number: int, u: Reals, mass: Reals, growth: Reals, drop: Reals | float = 0.0) -> Reals:
    return _INVERSIONS[number](u, mass, growth, drop)


_poisson_mass_of_zero = formula(lambda rate: (-rate).exp())
_binomial_mass_of_zero = formula(lambda count, p: (count * (-p).log1p()).exp())
_odds = formula(lambda p: p / (1 - p))


def _small_poisson(tickets: Tickets, rate: Reals) -> Reals:
    return _repeated(_invert, _uniforms(tickets, 0)[0], _poisson_mass_of_zero(rate), rate)


def _small_binomial(tickets: Tickets, count: Reals, p: Reals) -> Reals:
    mass, odds = _binomial_mass_of_zero(count, p), _odds(p)
    found = _repeated(_invert, _uniforms(tickets, 0)[0], mass, primitives.multiply(count, odds), odds)
    return primitives.minimum(found, count, out=found)  # the masses may add up to just under 1


# For a large mean: by Hörmann's transformed rejection

# log Gamma(m) less Stirling's formula, for m from 1. Beyond these, its series is exact to 1e-13.
_STIRLING_ERRORS = (
    0.08106146679532726,
    0.0413406959554093,
    0.02767792568499834,
    0.020790672103765093,
    0.016644691189821193,
    0.013876128823070748,
    0.01189670994589177,
    0.010411265261972096,
)


def _stirling_error(m: Term) -> Term:
    w = (m * m).reciprocal()
    error = ((((w * (1 / 1188) - 1 / 1680) * w + 1 / 1260) * w - 1 / 360) * w + 1 / 12) / m
    for whole, known in enumerate(_STIRLING_ERRORS, 1):
        error = where(m.equal(whole), known, error)
    return error


def _log_mass(k: Term, rate: Term) -> Term:
    """The log of a Poisson mass times sqrt(2 pi rate). k log(rate) - log(k!) would lose all its digits."""
    m = k + 1
    log_ratio, v = (m / rate).log(), (m - rate) / (m + rate)
    w = v * v
    series = v * (m - rate + m * w * ((w * (2 / 7) + 2 / 5) * w + 2 / 3))
    deviance = where(w < 2.0**-14, series, m * log_ratio - (m - rate))
    return log_ratio * 0.5 - deviance - _stirling_error(m)


def _proposal(u: Term, a: Term, b: Term, centre: Term) -> tuple[Term, Term]:
    """A count, and the slope of the map from u to it."""
    offset = u - 0.5
    edge = 0.5 - offset.abs()
    return ((a * 2 / edge + b) * offset + centre).floor(), a / (edge * edge) + b


@formula
def _poisson_rejection(u: Term, v: Term, rate: Term) -> Term:
    spread = rate.sqrt()
    b = spread * 2.53 + 0.931
    k, slope = _proposal(u, b * 0.02483 - 0.059, b, rate + 0.43)
    height = (1.1328 / (b - 3.4) + 1.1239) * spread * math.sqrt(math.tau)
    found = where((k < 0) + (((1 - v) * height / slope).log() > _log_mass(k, rate)), _AGAIN, k)
    return where(rate < math.inf, found, rate)


@formula
def _binomial_rejection(u: Term, v: Term, count: Term, p: Term) -> Term:
    mean, rest = count * p, count * (1 - p)
    spread = (mean * (1 - p)).sqrt()
    b = spread * 2.53 + 1.15
    k, slope = _proposal(u, b * 0.0248 - 0.0873 + p * 0.01, b, mean + 0.5)
    height = (5.1 / b + 2.83) * spread
    # A binomial mass is in proportion to the product of two Poisson masses.
    found, top = (_log_mass(j, mean) + _log_mass(count - j, rest) for j in (k, ((count + 1) * p).floor()))
    return where((k < 0) + (k > count) + (((1 - v) * height / slope).log() > found - top), _AGAIN, k)


def _by_mean(
    mean: Reals, small: Callable[..., Reals], rejection: Formula, tickets: Tickets, *parameters: Reals
) -> Reals:
    def attempt(number: int, tickets: Tickets, *parameters: Reals) -> Reals:
        return rejection(*_uniforms(tickets, number), *parameters)

    is_small, values = mean.ravel() < _LARGE_MEAN, np.empty(mean.size)
    vectors = [vector.ravel() for vector in (tickets, *parameters)]
    for method, chosen in ((small, is_small), (partial(_repeated, attempt), ~is_small)):
        places = np.flatnonzero(chosen)
        if places.size == mean.size:
            return method(*vectors).reshape(mean.shape)
        if places.size:
            values[places] = method(*(vector[places] for vector in vectors))
    return values.reshape(mean.shape)


def poisson(tickets: Tickets, rate: Reals) -> Reals:
    """For rates from 0. Infinity gives itself."""
    return _by_mean(rate, _small_poisson, _poisson_rejection, tickets, rate)


_trials = formula(lambda count: count.floor().maximum(0))
_rarer_chance = formula(lambda p: p.minimum(1 - p).maximum(0))


@formula
def _successes(rarer: Term, count: Term, p: Term) -> Term:
    drawn = where(count < math.inf, where(p > 0.5, count.floor() - rarer, rarer), math.nan)
    return where((count <= 0) + (p <= 0), 0, where(p >= 1, count, drawn))


def binomial(tickets: Tickets, count: Reals, p: Reals) -> Reals:
    """A count or a p of at most 0 gives 0, and else a p from 1 gives the count. Else NaN or inf gives NaN."""
    trials, chance = _trials(count), _rarer_chance(p)
    mean = primitives.multiply(trials, chance)
    return _successes(_by_mean(mean, _small_binomial, _binomial_rejection, tickets, trials, chance), count, p)
