"""Elementwise arithmetic. A fused op rounds wherever its unfused spelling does."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits import _core
from samebits._ops.arithmetic import has_other_sign, remainder
from samebits._ops.formula import Term, formula, stepwise, where
from samebits.torch._bridge import FLOATS
from samebits.torch._ops.common import Number, Operand, binary, core_type, rounded_once
from samebits.torch._table import Family

family = Family("arithmetic")


@stepwise
def add_scaled(a: Term, b: Term, alpha: Term) -> Term:
    return a + b * alpha


def _with_alpha(
    kernel: Callable[..., Tensor], a: Any, b: Any, alpha: Number, sign: int, out: Tensor | None
) -> Tensor:
    if not isinstance(b, Tensor):
        return binary(kernel, a, b * alpha, out)
    return binary(lambda a, b, **options: add_scaled(a, b, sign * alpha, **options), a, b, out)


@family.kernel("add", integers=True, takes_out=True)
def add(a: Operand, b: Operand, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    return binary(_core.add, a, b, out) if alpha == 1 else _with_alpha(_core.add, a, b, alpha, 1, out)


_BOOLEANS = frozenset({bool, torch.bool})


@family.kernel("sub", integers=True, takes_out=True)
def sub(a: Operand, b: Operand, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    if getattr(a, "dtype", type(a)) in _BOOLEANS or getattr(b, "dtype", type(b)) in _BOOLEANS:
        raise TypeError("subtraction with a bool is not supported; to invert a mask, use `~`")
    if alpha == 1:
        return binary(_core.subtract, a, b, out)
    return _with_alpha(_core.subtract, a, b, alpha, -1, out)


@family.kernel("rsub", integers=True)
def rsub(a: Operand, b: Operand, alpha: Number = 1) -> Tensor:
    return sub(b, a, alpha)


@family.kernel("mul", integers=True, takes_out=True)
def mul(a: Operand, b: Operand, out: Tensor | None = None) -> Tensor:
    return binary(_core.multiply, a, b, out)


@formula
def _floor_divide(a: Term, b: Term) -> Term:
    """As Python's //, which goes by the exact remainder."""
    rest = a.fmod(b)
    quotient = (a - rest) / b - has_other_sign(rest, b)
    whole = quotient.floor()
    nearest = where(quotient.equal(0), quotient.copysign(a / b), whole + (quotient - whole > 0.5))
    return where(b.equal(0), a / b, nearest)


@formula
def _truncated_divide(a: Term, b: Term) -> Term:
    quotient = a / b
    return quotient.abs().floor().copysign(quotient)


@family.kernel("div", integers=True, takes_out=True)
def div(a: Any, b: Any, rounding_mode: str | None = None, out: Tensor | None = None) -> Tensor:
    if rounding_mode is None:
        return binary(_core.divide, a, b, out, always_float=True)
    if rounding_mode not in ("floor", "trunc"):
        raise ValueError(f"rounding_mode must be None, 'trunc' or 'floor', not {rounding_mode!r}")
    return binary(_floor_divide if rounding_mode == "floor" else _truncated_divide, a, b, out)


for _name, _formula in {
    "floor_divide": _floor_divide,
    "remainder": remainder,
    "fmod": formula(lambda a, b: a.fmod(b)),
    "fmax": formula(lambda a, b: where(a.equal(a), where(b.equal(b), a.maximum(b), a), b)),
    "fmin": formula(lambda a, b: where(a.equal(a), where(b.equal(b), a.minimum(b), a), b)),
}.items():
    family.kernel(_name, integers=True, takes_out=True)(partial(binary, _formula))


@family.kernel("maximum clamp_min", integers=True, takes_out=True)
def maximum(a: Operand, b: Operand, out: Tensor | None = None) -> Tensor:
    return binary(_core.maximum, a, b, out)


@family.kernel("minimum clamp_max", integers=True, takes_out=True)
def minimum(a: Operand, b: Operand, out: Tensor | None = None) -> Tensor:
    return binary(_core.minimum, a, b, out)


@family.decomposition("clamp", integers=True)
def clamp(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    if low is None and high is None:
        raise ValueError("at least one of 'min' or 'max' must not be None")
    if low is not None:
        x = torch.clamp_min(x, low)
    return x if high is None else torch.clamp_max(x, high)


_POWERS: dict[float, Callable[[Tensor], Tensor]] = {
    1: _core.identity,
    2: _core.square,
    3: lambda x: _core.multiply(_core.square(x), x),
    0.5: _core.sqrt,
    -0.5: _core.rsqrt,
    -1: _core.reciprocal,
    -2: lambda x: _core.reciprocal(_core.square(x)),
}


@family.kernel("pow", integers=True)
def power(base: Any, exponent: Any) -> Tensor:
    """As in stock torch, a few Python exponents mean their cheaper spelling."""
    if (
        isinstance(base, Tensor)
        and base.dtype in FLOATS
        and type(exponent) in (int, float)
        and exponent in _POWERS
    ):
        return _POWERS[exponent](base)
    return binary(_core.pow, base, exponent)


@family.decomposition("ldexp.Tensor", integers=True)
def ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    """In two steps and in float64, since the power alone may be out of range where the result is not."""
    dtype = torch.result_type(x, exponent)
    first = (exponent.double() / 2).trunc().clamp(-1022, 1023)
    result = x.double() * first.exp2() * (exponent.double() - first).exp2()
    return result.to(dtype if dtype in FLOATS else torch.get_default_dtype())


@family.decomposition("round.decimals")
@rounded_once
def round_to(x: Tensor, decimals: int = 0) -> Tensor:
    scale = float(f"1e{abs(decimals)}")
    return (x * scale).round() / scale if decimals >= 0 else (x / scale).round() * scale


@family.decomposition("allclose", integers=True)
def allclose(a: Tensor, b: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    return bool(torch.isclose(a, b, rtol, atol, equal_nan).all())


_add_product = stepwise(lambda x, a, b, value: x + a * value * b)
_add_quotient = stepwise(lambda x, a, b, value: x + a * value / b)


@family.kernel("addcmul", takes_out=True)
def addcmul(x: Tensor, a: Tensor, b: Tensor, value: Operand = 1, out: Tensor | None = None) -> Tensor:
    return _add_product(x, a, b, value, out=out, dtype=core_type(x, a, b))


@family.kernel("addcdiv", takes_out=True)
def addcdiv(x: Tensor, a: Tensor, b: Tensor, value: Operand = 1, out: Tensor | None = None) -> Tensor:
    return _add_quotient(x, a, b, value, out=out, dtype=core_type(x, a, b))


_from_start = stepwise(lambda start, end, weight: start + (end - start) * weight)
_from_end = stepwise(lambda start, end, rest: end - (end - start) * rest)


@stepwise
def _from_nearer_end(start: Term, end: Term, weight: Term) -> Term:
    span = end - start
    return where(weight.abs() < 0.5, start + span * weight, end - span * (1 - weight))


@family.kernel("lerp", takes_out=True)
def lerp(start: Tensor, end: Tensor, weight: Operand, out: Tensor | None = None) -> Tensor:
    """Measured from the nearer end, so that weights 0 and 1 are exact."""
    if start.dtype is not end.dtype:
        raise TypeError(f"expected dtype {start.dtype} for `end`, but got dtype {end.dtype}")
    if isinstance(weight, Tensor):
        return _from_nearer_end(start, end, weight, out=out, dtype=core_type(start, end, weight))
    if abs(weight) < 0.5:
        return _from_start(start, end, weight, out=out)
    return _from_end(start, end, 1 - weight, out=out)
