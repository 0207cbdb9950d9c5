"""Arithmetic made of several steps. A fused op rounds wherever its unfused spelling does.

Of two twins, torch's comes first.
"""

from collections.abc import Callable
from typing import Any

from samebits._ops import primitives
from samebits._ops.arrays import A, Array, DType, cast, widen
from samebits._ops.formula import Term, formula, stepwise, where
from samebits._ops.graph import Extent

negative = formula(lambda x: -x)
absolute = formula(lambda x: x.abs())
floor = formula(lambda x: x.floor())
ceil = formula(lambda x: -(-x).floor())
round_to_even = formula(lambda x: x.rint())
with_sign_of = formula(lambda x, other: x.copysign(other))
maximum_ignoring_nan = formula(lambda a, b: where(a.equal(a), where(b.equal(b), a.maximum(b), a), b))
minimum_ignoring_nan = formula(lambda a, b: where(a.equal(a), where(b.equal(b), a.minimum(b), a), b))

# Sums and products

squared_difference = stepwise(lambda a, b: (a - b).square())
add_scaled = stepwise(lambda a, b, alpha: a + b * alpha)
add_product = stepwise(lambda x, a, b, value: x + a * value * b)
add_quotient = stepwise(lambda x, a, b, value: x + a * value / b)

# TensorFlow's own, where a zero wins over a NaN.
divide_unless_by_zero = formula(lambda a, b: where(b.equal(0), 0, a / b))
multiply_unless_by_zero = formula(lambda a, b: where(b.equal(0), 0, a * b))
divide_unless_zero = formula(lambda a, b: where(a.equal(0), 0, a / b))

# From the result y. A zero gradient stays zero where the slope is infinite.
reciprocal_gradient = formula(lambda y, grad: where(grad.equal(0), 0, -grad * (y * y)))
sqrt_gradient = formula(lambda y, grad: where(grad.equal(0), 0, grad * 0.5 / y))
rsqrt_gradient = formula(lambda y, grad: where(grad.equal(0), 0, grad * -0.5 * (y * y * y)))

# Division with a remainder

fmod = formula(lambda a, b: a.fmod(b))


def _has_other_sign(rest: Term, divisor: Term) -> Term:
    return (rest < 0) * (divisor > 0) + (rest > 0) * (divisor < 0)


@formula
def remainder(a: Term, b: Term) -> Term:
    """As Python's %, which has the sign of the divisor."""
    rest = a.fmod(b)
    return where(_has_other_sign(rest, b), rest + b, rest)


@formula
def truncated_divide(a: Term, b: Term) -> Term:
    quotient = a / b
    return quotient.abs().floor().copysign(quotient)


@formula
def floor_divide(a: Term, b: Term) -> Term:
    """As Python's //, which goes by the exact remainder."""
    rest = a.fmod(b)
    quotient = (a - rest) / b - _has_other_sign(rest, b)
    whole = quotient.floor()
    nearest = where(quotient.equal(0), quotient.copysign(a / b), whole + (quotient - whole > 0.5))
    return where(b.equal(0), a / b, nearest)


# TensorFlow's twin rounds the quotient first: in float64, 1 // 0.1 is 10 here and 9 above.
floor_of_quotient = stepwise(lambda a, b: (a / b).floor())

# Powers

# By exponent, where that is a Python number.
POWERS_BY_ARITHMETIC: dict[float, Callable[[Any], Any]] = {
    1: primitives.identity,
    2: primitives.square,
    3: stepwise(lambda x: x.square() * x),
    0.5: primitives.sqrt,
    -0.5: primitives.rsqrt,
    -1: primitives.reciprocal,
    -2: stepwise(lambda x: x.square().reciprocal()),
}
# TensorFlow's twin takes the elementary function for these exponents too.
power_by_logarithm = primitives.pow

# Interpolation. It is measured from the nearer end, so that weights 0 and 1 are exact.


def _from_start(start: Term, end: Term, weight: Term) -> Term:
    return start + (end - start) * weight


def _from_end(start: Term, end: Term, rest: Term) -> Term:
    return end - (end - start) * rest


lerp_from_start, _lerp_from_end = stepwise(_from_start), stepwise(_from_end)


@stepwise
def lerp(start: Term, end: Term, weight: Term) -> Term:
    return where(weight.abs() < 0.5, _from_start(start, end, weight), _from_end(start, end, 1 - weight))


def lerp_by_number(start: A, end: Array, weight: float, out: Array | None = None) -> A:
    """Unlike `lerp`, it takes 1 - weight in float64."""
    if abs(weight) < 0.5:
        return lerp_from_start(start, end, weight, out=out)
    return _lerp_from_end(start, end, 1 - weight, out=out)


# Floats to integers. TensorFlow's twin is `primitives.convert`, which saturates.

_THROUGH_INT32 = frozenset({DType.int8, DType.int16, DType.uint16, DType.int32})
_lowest_unless_inside = formula(lambda x, lowest: where(x.abs() < -lowest, x, lowest))
# The upper half of uint64 has the bits of the negative int64 values.
_as_signed = formula(lambda x: where(x >= 2.0**63, where(x < 2.0**64, x - 2.0**64, 0), x))


def truncate_and_wrap(x: A, dtype: DType) -> A:
    x = _as_signed(widen(x)) if dtype is DType.uint64 else widen(x)
    wide, lowest = (DType.int32, -(2.0**31)) if dtype in _THROUGH_INT32 else (DType.int64, -(2.0**63))
    return cast(primitives.convert(_lowest_unless_inside(x, lowest), wide), dtype)


# Ranges of floats: start + i step, for i from 0


def steps_in_float64(like: A, start: float, step: float, count: Extent) -> A:
    """The caller rounds the result, once."""
    return add_scaled(start, primitives.arange(like, count), step, dtype=DType.float64)


def steps_in_dtype(start: A, step: Array, count: Extent) -> A:
    """TensorFlow's twin: the product and the sum each round to the dtype of `start` and `step`."""
    return add_scaled(start, step, primitives.arange(start, count))
