"""What each elementary function means, in MPFR, and how far from that a kernel may be."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gmpy2
import numpy as np
from gmpy2 import mpfr

Real = Any  # gmpy2 ships no types


def _times_sigmoid(x: Real, exponent: Real) -> Real:
    return mpfr("-0") if x == -math.inf else x / (1 + gmpy2.exp(-exponent))


def _gelu(x: Real) -> Real:
    return mpfr("-0") if x < -50 else x / 2 * gmpy2.erfc(-x / gmpy2.sqrt(2))


def _gelu_tanh(x: Real) -> Real:
    return _times_sigmoid(x, gmpy2.sqrt(8 / gmpy2.const_pi()) * (x + mpfr("0.044715") * x**3))


def _erfinv(y: Real) -> Real:
    if y == 0 or not abs(y) < 1:
        return y if y == 0 else y * math.inf if abs(y) == 1 else mpfr("nan")
    # erf is concave, so Newton's method climbs to the root from any start below it.
    x = gmpy2.sqrt(-gmpy2.log1p(-y * y) * gmpy2.const_pi() / 4)
    while True:
        miss = abs(y) - gmpy2.erf(x) if abs(y) < 0.5 else gmpy2.erfc(x) - (1 - abs(y))
        step = miss * gmpy2.exp(x * x) * gmpy2.sqrt(gmpy2.const_pi()) / 2
        x += step
        if abs(step) < x * 2**-40:
            return gmpy2.copy_sign(x, y)


@dataclass(frozen=True)
class Definition:
    """A function and its error bound."""

    exact: Callable[..., Real]
    span: tuple[float, float]  # where the result varies; samples are densest here
    ulps: float = 2.5
    arity: int = 1
    absolute: bool = False  # results below 1 are judged in last places of 1


DEFINITIONS = {
    "exp": Definition(gmpy2.exp, (-750, 712), ulps=1),
    "log": Definition(gmpy2.log, (0, 4), ulps=1),
    "tanh": Definition(gmpy2.tanh, (-21, 21)),
    "sigmoid": Definition(lambda x: 1 / (1 + gmpy2.exp(-x)), (-765, 45)),
    "erf": Definition(gmpy2.erf, (-6.5, 6.5)),
    "gelu": Definition(_gelu, (-40, 10)),
    "gelu_tanh": Definition(_gelu_tanh, (-23, 10)),
    "silu": Definition(lambda x: _times_sigmoid(x, x), (-765, 45)),
    "sin": Definition(gmpy2.sin, (-1e5, 1e5)),
    "cos": Definition(gmpy2.cos, (-1e5, 1e5)),
    "pow": Definition(lambda x, y: x**y, (-20, 20), arity=2),
    "expm1": Definition(gmpy2.expm1, (-45, 712)),
    "log1p": Definition(gmpy2.log1p, (-1, 3)),
    "exp2": Definition(gmpy2.exp2, (-1080, 1030)),
    "log2": Definition(gmpy2.log2, (0, 4)),
    "log10": Definition(gmpy2.log10, (0, 12)),
    "tan": Definition(gmpy2.tan, (-1e5, 1e5)),
    "asin": Definition(gmpy2.asin, (-1, 1)),
    "acos": Definition(gmpy2.acos, (-1, 1)),
    "atan": Definition(gmpy2.atan, (-4, 4)),
    "sinh": Definition(gmpy2.sinh, (-712, 712)),
    "cosh": Definition(gmpy2.cosh, (-712, 712)),
    "asinh": Definition(gmpy2.asinh, (-10, 10)),
    "acosh": Definition(gmpy2.acosh, (1, 20)),
    "atanh": Definition(gmpy2.atanh, (-1, 1)),
    "erfc": Definition(gmpy2.erfc, (-7, 28)),
    "erfinv": Definition(_erfinv, (-1, 1)),
    "softplus": Definition(lambda x: x if x > 100 else gmpy2.log1p(gmpy2.exp(x)), (-750, 45)),
    "lgamma": Definition(lambda x: gmpy2.lgamma(x)[0], (-40, 40), absolute=True),
    "digamma": Definition(gmpy2.digamma, (-40, 40), absolute=True),
    "atan2": Definition(gmpy2.atan2, (-4, 4), arity=2),
    "hypot": Definition(gmpy2.hypot, (-4, 4), arity=2),
}


def errors(name: str, results: np.ndarray, *arguments: np.ndarray) -> np.ndarray:
    """Return each result's error in last places of the true value.

    A wrong NaN, a wrong infinity or a wrong sign, of zero too, counts as an infinite error.
    """
    definition, info = DEFINITIONS[name], np.finfo(results.dtype)
    found = []
    with gmpy2.context(precision=96):
        overflow = mpfr(2) ** info.maxexp
        for result, *values in zip(results.tolist(), *(a.tolist() for a in arguments), strict=True):
            true = definition.exact(*map(mpfr, values))
            absolute = definition.absolute and abs(true) < 1
            if gmpy2.is_nan(true) or math.isnan(result):
                error = 0 if gmpy2.is_nan(true) and math.isnan(result) else math.inf
            elif absolute:
                error = abs(result - true) * 2**info.nmant
            elif gmpy2.is_signed(true) != (math.copysign(1, result) < 0):
                error = math.inf
            elif abs(true) >= overflow:
                error = 0 if math.isinf(result) else math.inf
            else:
                exponent = max(gmpy2.get_exp(true) - 1, info.minexp) if true else info.minexp
                error = abs(min(abs(mpfr(result)), overflow) - abs(true)) / mpfr(2) ** (exponent - info.nmant)
            found.append(float(error))
    return np.array(found)
