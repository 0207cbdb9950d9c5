"""The core elementary functions, one rounded operation at a time. The kernels must give these bits.

native/math/ explains each formula. Here, branches stand for its selects and integers for its
bit manipulation.
"""

import math

import gmpy2
import numpy as np
from gmpy2 import copy_sign, fma, mpfr

from .arithmetic import (
    Pair,
    Real,
    constant,
    exact_product,
    nearest_integer,
    ordered_sum,
    pick,
    polynomial,
    precision,
    product,
    scale,
)

Exponential = tuple[int, Real]  # (n, fraction) stands for 2^n (1 + fraction)


def _exponent(x: Real, factor: int = 1) -> int:
    # The kernels round with the odd exponent bias added, which decides ties.
    return nearest_integer(x, factor * constant("kLog2E"), offset=1)


def _reduce(x: Real) -> tuple[int, Real]:
    n, (ln2, ln2_low) = _exponent(x), constant("kLn2Parts")
    return n, fma(n, -ln2_low, fma(n, -ln2, x))


def _expm1_reduced(r: Real) -> Real:
    return fma(r * r, polynomial(r, constant("kExp")), r)


def _exp_parts(x: Real) -> Exponential:
    n, r = _reduce(x)
    return n, _expm1_reduced(r)


def _exp_parts_of_pair(x: Pair) -> Exponential:
    n, (ln2, ln2_low) = _exponent(x[0]), constant("kLn2Parts")
    high, low = fma(n, -ln2, x[0]), fma(n, -ln2_low, x[1])
    r = high + low
    return n, high + fma(r * r, polynomial(r, constant("kExp")), low)


def _saturated_exp(x: Real) -> Real | None:
    return mpfr(0) if x < pick(-104, -746) else mpfr("inf") if x > pick(89, 710) else None


def _exp(x: Real) -> Real:
    if (limit := _saturated_exp(x)) is not None:
        return limit
    n, r = _reduce(x)
    return scale(fma(fma(polynomial(r, constant("kExp")), r, 1), r, 1), n)


def _factor(x: Real) -> tuple[int, Real]:
    significand, k = math.frexp(x)
    if significand < constant("kSqrtHalf"):
        significand, k = 2 * significand, k - 1
    return k, mpfr(significand) - 1


def _log(x: Real) -> Real:
    if not 0 < x < math.inf:
        return mpfr("-inf") if x == 0 else mpfr("nan") if x < 0 else x
    (k, f), (ln2, ln2_low) = _factor(x), constant("kLn2Parts")
    high, low = ordered_sum(k * ln2, f)
    return high + fma(f * f, polynomial(f, constant("kLog")), fma(k, ln2_low, low))


def _tanh(x: Real) -> Real:
    a = min(abs(x), mpfr(pick(10, 20)))
    n = _exponent(a, -2)
    r = fma(n, constant("kLn2") / 2, a)
    h = fma(r * r, polynomial(r, constant("kTanh")), r)
    s = scale(mpfr(1), n)
    return copy_sign(fma(s, h, fma(s, -0.5, 0.5)) / fma(-s, h, fma(s, 0.5, 0.5)), x)


def _logistic(v: Real, e: Exponential, tail: bool) -> Real:
    n, fraction = e
    if tail:
        return scale(v / (fraction + 1), -n)
    s = scale(mpfr(1), n)
    return v / (fma(s, fraction, min(s, 1)) + max(s, 1))


def _times_sigmoid(v: Real, x: Real) -> Real:
    if x < pick(-110, -760):
        return copy_sign(mpfr(0), v)
    return _logistic(v, _exp_parts(max(-x, mpfr(-40))), tail=x < pick(-80, -700))


def _gelu_tanh(x: Real) -> Real:
    if x < pick(-11, -22):
        return mpfr("-0")
    (a, a_low), (b, b_low), capped = constant("kGeluLinear"), constant("kGeluCubic"), min(x, mpfr(8))
    square, square_low = exact_product(capped, capped)
    high = fma(b, square, a)
    low = fma(b, square_low, fma(b_low, square, a_low)) + fma(b, square, a - high)
    w, w_low = exact_product(capped, high)
    return _logistic(x, _exp_parts_of_pair((w, fma(capped, low, w_low))), tail=x < pick(-9.5, -21))


def _erf(x: Real) -> Real:
    a = min(abs(x), mpfr(pick(4, 6)))
    if a < 1:
        return copy_sign(fma(a, polynomial(a * a, constant("kErfNear")), a), x)
    n, fraction = _exp_parts(fma(-a, a, polynomial(a - 1, constant("kErfFar"))))
    return copy_sign(fma(-scale(mpfr(1), n), fraction + 1, 1), x)


def _positive_part(x: Real) -> Real:
    return mpfr("-0") if x < 0 else x


def _gelu_anywhere(x: Real) -> Real:
    a = min(abs(x), mpfr(pick(14.75, 39) if x < 0 else 10))
    half, (ln2, ln2_low) = a / 2, constant("kLn2Parts")
    significand, exponent = math.frexp(a + 1)
    piece = 2 * (exponent - 1) + (significand >= 0.75)
    centre, at_centre, *coefficients = (row[piece] for row in constant("kGelu"))
    d = a - centre
    p = polynomial(d, coefficients)
    n = _exponent(fma(p, d, fma(-half, a, at_centre)))
    r = fma(p, d, fma(n, -ln2_low, fma(-half, a, fma(n, -ln2, at_centre))))
    return _positive_part(x) - scale(fma(half, _expm1_reduced(r), half), n)


def _gelu_float32(x: Real) -> Real:
    limit = gmpy2.next_below(mpfr(7.5))
    if x < -limit:
        return _gelu_anywhere(x)
    a = min(abs(x), limit)
    centre, at_centre, slope, *coefficients = (row[round(float(a))] for row in constant("kGeluNear"))
    d = a - centre
    n = _exponent(fma(d * d, -0.4375, fma(slope, d, at_centre)))
    r = fma(d * d, polynomial(d, coefficients), fma(slope, d, fma(n, -constant("kLn2"), at_centre)))
    return fma(-fma(a, _expm1_reduced(r), a), scale(mpfr(1), n), _positive_part(x))


def _reduce_huge(a: Real) -> tuple[int, Pair]:
    significand, exponent = math.frexp(a)
    with gmpy2.context(precision=1400):
        window = int(gmpy2.floor(scale(2 / gmpy2.const_pi(), exponent - 53 + 190)))
    n, fraction = divmod((int(significand * 2**53) * window >> 64) + 2**125, 2**126)
    fraction = 4 * (fraction - 2**125)
    with precision(np.dtype(np.float64)):
        top, middle = scale(mpfr(fraction >> 76), -52), scale(mpfr((fraction >> 24) % 2**52), -104)
        high, low = ordered_sum(top, middle)
        high, low = product((high, low + scale(mpfr(fraction % 2**24), -128)), constant("kHalfPi"))
    narrow = mpfr(high)
    return n, (narrow, mpfr(float(high) - float(narrow) + float(low)))


def _reduce_quadrant(a: Real) -> tuple[int, Pair]:
    if a > pick(2**16, 2**30):
        return _reduce_huge(a)
    n, (first, second, third) = nearest_integer(a, constant("kTwoOverPi")), constant("kHalfPi")
    middle, middle_low = exact_product(mpfr(n), -second)
    high, low = ordered_sum(fma(n, -first, a), middle)
    return n, (high, fma(n, -third, middle_low) + low)


def _sine(a: Real, quarter_turns: int) -> Real:
    if a == math.inf:
        return mpfr("nan")
    n, (r, r_low) = _reduce_quadrant(a)
    n += quarter_turns
    if n % 2:
        y = fma(fma(r, r_low + r_low, r * r), polynomial(r * r, constant("kCos")), 1)
    else:
        y = r + fma(r * r * r, polynomial(r * r, constant("kSin")), r_low)
    return -y if n % 4 >= 2 else y


def _log_pair(x: Real) -> Pair:
    (k, f), (ln2, ln2_low) = _factor(x), constant("kLn2Parts")
    divisor, divisor_low = ordered_sum(mpfr(2), f)
    ratio = f / divisor
    s = ratio, fma(-ratio, divisor_low, fma(-ratio, divisor, f)) / divisor
    square, (two_thirds, two_thirds_low) = product(s, s), constant("kTwoThirds")
    rest = fma(square[0], polynomial(square[0], constant("kAtanh")), two_thirds_low)
    cubic, cubic_low = product(product(square, s), ordered_sum(two_thirds, rest))
    series, series_low = ordered_sum(2 * s[0], cubic)
    high, low = ordered_sum(k * ln2, series)
    return ordered_sum(high, fma(k, ln2_low, low + (series_low + fma(s[1], 2, cubic_low))))


def _pow_of_magnitude(a: Real, y: Real) -> Real:
    if a == 1:
        return a
    logarithm, logarithm_low = _log_pair(a) if 0 < a < math.inf else (_log(a), 0)
    w, w_low = exact_product(y, logarithm)
    if (limit := _saturated_exp(w)) is not None:
        return limit
    n, fraction = _exp_parts_of_pair((w, fma(y, logarithm_low, w_low)))
    return scale(fraction + 1, n)


def _pow(x: Real, y: Real) -> Real:
    if y == 0 or x == 1:
        return mpfr(1)
    if math.isnan(x) or math.isnan(y) or (-math.inf < x < 0 and float(abs(y)) % 1 > 0):
        return mpfr("nan")
    result = _pow_of_magnitude(abs(x), y)
    return copy_sign(result, x) if float(abs(y)) % 2 == 1 else result


FORMULAS = {
    "exp": _exp,
    "log": _log,
    "tanh": _tanh,
    "sigmoid": lambda x: _times_sigmoid(mpfr(1), x),
    "erf": _erf,
    "gelu": lambda x: pick(_gelu_float32, _gelu_anywhere)(x),
    "gelu_tanh": _gelu_tanh,
    "silu": lambda x: _times_sigmoid(x, x),
    "sin": lambda x: _sine(abs(x), 2 if gmpy2.is_signed(x) else 0),
    "cos": lambda x: _sine(abs(x), 1),
    "pow": _pow,
}


def evaluate(name: str, *arguments: np.ndarray) -> np.ndarray:
    """Apply a function of FORMULAS to float32 or float64 arrays of one shape and dtype."""
    first = arguments[0]
    with precision(first.dtype):
        results = [
            math.nan if len(values) == 1 and math.isnan(values[0]) else FORMULAS[name](*map(mpfr, values))
            for values in zip(*(argument.ravel().tolist() for argument in arguments), strict=True)
        ]
        return np.array([float(result) for result in results], first.dtype).reshape(first.shape)
