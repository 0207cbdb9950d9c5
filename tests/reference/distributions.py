"""The draws by tickets of docs/random.md, one value at a time.

Each test for acceptance is the textbook's, in 200 bits, so it shares no rearrangement with the library's.
"""

import itertools
import math

import gmpy2
import numpy as np
from gmpy2 import mpfr

from .elementary.formulas import evaluate
from .streams import philox


def _own(name, x):
    return float(evaluate(name, np.array(x, np.float64)))


def _words(ticket, attempt, key):
    high, low = divmod(philox(ticket * 2**64 + attempt, key), 2**64)
    return low, high


def _uniforms(ticket, attempt):
    return [(word >> 11) / 2**53 for word in _words(ticket, attempt, 0)]


def _normal(ticket, attempt):
    first, second = _words(ticket, attempt, 1)
    radius = math.sqrt(_own("log", (first | 1) / 2**64) * -2)
    return radius * _own("cos", (second >> 11) / 2**53 * math.tau)


def _gamma_in_parts(ticket, a):
    d = (a + 1 if a < 1 else a) - 1 / 3
    for attempt in itertools.count():
        z = _normal(ticket, attempt)
        with gmpy2.context(precision=200):
            y = (1 + z / (3 * gmpy2.sqrt(d))) ** 3
            bound = mpfr(z) ** 2 / 2 + d * (1 - y + gmpy2.log(y))
        if y > 0 and math.log(1 - _uniforms(ticket, attempt)[0]) <= bound:
            root = z / (math.sqrt(d) * 3) + 1
            return d * (root * root * root), _own("log", 1 - _uniforms(ticket, 0)[1]) / a if a < 1 else 0.0


def gamma(ticket, a):
    g, e = _gamma_in_parts(ticket, a)
    return g * _own("exp", e)


def beta(tickets, concentrations):
    """Both classes of a Dirichlet draw."""
    parts = [*map(_gamma_in_parts, tickets, concentrations)]
    weights = [g * _own("exp", e - max(e for _, e in parts)) for g, e in parts]
    return [weight / (weights[0] + weights[1]) for weight in weights]


def _log_factorial(k):
    return gmpy2.lgamma(mpfr(k) + 1)[0]


def _inverted(ticket, log_mass):
    totals = itertools.accumulate(gmpy2.exp(log_mass(k)) for k in itertools.count())
    return next(k for k, total in enumerate(totals) if total > _uniforms(ticket, 0)[0])


def _transformed_rejection(ticket, a, b, centre, height, log_mass):
    for attempt in itertools.count():
        u, v = _uniforms(ticket, attempt)
        edge = 0.5 - abs(u - 0.5)
        k = math.floor((2 * a / edge + b) * (u - 0.5) + centre)
        if k >= 0 and math.log((1 - v) * height / (a / edge**2 + b)) <= log_mass(k):
            return k


def poisson(ticket, rate):
    def log_mass(k):
        return k * gmpy2.log(rate) - rate - _log_factorial(k)

    with gmpy2.context(precision=200):
        if rate < 10:
            return _inverted(ticket, log_mass)
        b = 0.931 + 2.53 * math.sqrt(rate)
        height = 1.1239 + 1.1328 / (b - 3.4)
        return _transformed_rejection(ticket, 0.02483 * b - 0.059, b, rate + 0.43, height, log_mass)


def binomial(ticket, n, p):
    def log_mass(k):
        ways = _log_factorial(n) - _log_factorial(k) - _log_factorial(n - k)
        return ways + k * gmpy2.log(p) + (n - k) * gmpy2.log1p(-p)

    if p > 0.5:
        return n - binomial(ticket, n, 1 - p)
    with gmpy2.context(precision=200):
        if n * p < 10:
            return _inverted(ticket, log_mass)
        spread = math.sqrt(n * p * (1 - p))
        b, top = 1.15 + 2.53 * spread, log_mass(math.floor((n + 1) * p))
        a, height = 0.0248 * b - 0.0873 + 0.01 * p, (2.83 + 5.1 / b) * spread
        return _transformed_rejection(ticket, a, b, n * p + 0.5, height, lambda k: log_mass(k) - top)


# The gradients, from series for the distribution functions, by a central difference in 600 bits.


def _slope(log_tail, log_density, a):
    step = mpfr(a) * mpfr(2) ** -100
    return float(
        (gmpy2.exp(log_tail(a - step) - log_density) - gmpy2.exp(log_tail(a + step) - log_density))
        / (2 * step)
    )


def _log_series(ratio):
    total = term = mpfr(1)
    for k in itertools.count():
        term *= ratio(k)
        total += term
        if term < total * 2.0**-300:
            return gmpy2.log(total)


def _log_gamma(a):
    return gmpy2.lgamma(a)[0]


def gamma_gradient(a, x):
    with gmpy2.context(precision=600):
        a, x = mpfr(a), mpfr(x)

        def log_tail(a):
            return a * gmpy2.log(x) - x - _log_gamma(a + 1) + _log_series(lambda k: x / (a + k + 1))

        return _slope(log_tail, (a - 1) * gmpy2.log(x) - x - _log_gamma(a), a)


def beta_gradient(x, a, b):
    with gmpy2.context(precision=600):
        x, a, b = mpfr(x), mpfr(a), mpfr(b)

        def log_front(a):
            return a * gmpy2.log(x) + b * gmpy2.log1p(-x) + _log_gamma(a + b) - _log_gamma(a) - _log_gamma(b)

        def log_tail(a):
            near, own = (x, a) if x <= 0.5 else (1 - x, b)
            return log_front(a) - gmpy2.log(own) + _log_series(lambda k: near * (a + b + k) / (own + k + 1))

        return _slope(log_tail, log_front(a) - gmpy2.log(x * (1 - x)), a) * (1 if x <= 0.5 else -1)
