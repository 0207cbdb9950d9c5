"""Elementwise arithmetic."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from samebits._ops import arithmetic, primitives
from samebits._ops.arithmetic import POWERS_BY_ARITHMETIC
from samebits.torch._bridge import FLOATS
from samebits.torch._ops.common import TENSORS, Number, Operand, binary, core_type, rounded_once
from samebits.torch._table import Family

family = Family("arithmetic")


def _with_alpha(
    kernel: Callable[..., Tensor], a: Any, b: Any, alpha: Number, sign: int, out: Tensor | None
) -> Tensor:
    if not isinstance(b, TENSORS):
        return binary(kernel, a, b * alpha, out)
    return binary(lambda a, b, **options: arithmetic.add_scaled(a, b, sign * alpha, **options), a, b, out)


@family.kernel("add", integers=True, takes_out=True)
def add(a: Operand, b: Operand, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    return (
        binary(primitives.add, a, b, out) if alpha == 1 else _with_alpha(primitives.add, a, b, alpha, 1, out)
    )


_BOOLEANS = frozenset({bool, torch.bool})


@family.kernel("sub", integers=True, takes_out=True)
def sub(a: Operand, b: Operand, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    if getattr(a, "dtype", type(a)) in _BOOLEANS or getattr(b, "dtype", type(b)) in _BOOLEANS:
        raise TypeError("subtraction with a bool is not supported; to invert a mask, use `~`")
    if alpha == 1:
        return binary(primitives.subtract, a, b, out)
    return _with_alpha(primitives.subtract, a, b, alpha, -1, out)


@family.kernel("rsub", integers=True)
def rsub(a: Operand, b: Operand, alpha: Number = 1) -> Tensor:
    return sub(b, a, alpha)


@family.kernel("mul", integers=True, takes_out=True)
def mul(a: Operand, b: Operand, out: Tensor | None = None) -> Tensor:
    return binary(primitives.multiply, a, b, out)


@family.kernel("div", integers=True, takes_out=True)
def div(a: Any, b: Any, rounding_mode: str | None = None, out: Tensor | None = None) -> Tensor:
    if rounding_mode is None:
        return binary(primitives.divide, a, b, out, always_float=True)
    if rounding_mode not in ("floor", "trunc"):
        raise ValueError(f"rounding_mode must be None, 'trunc' or 'floor', not {rounding_mode!r}")
    kernel = arithmetic.floor_divide if rounding_mode == "floor" else arithmetic.truncated_divide
    return binary(kernel, a, b, out)


for _name, _formula in {
    "floor_divide": arithmetic.floor_divide,
    "remainder": arithmetic.remainder,
    "fmod": arithmetic.fmod,
    "fmax": arithmetic.maximum_ignoring_nan,
    "fmin": arithmetic.minimum_ignoring_nan,
}.items():
    family.kernel(_name, integers=True, takes_out=True)(partial(binary, _formula))


@family.kernel("maximum clamp_min", integers=True, takes_out=True)
def maximum(a: Operand, b: Operand, out: Tensor | None = None) -> Tensor:
    return binary(primitives.maximum, a, b, out)


@family.kernel("minimum clamp_max", integers=True, takes_out=True)
def minimum(a: Operand, b: Operand, out: Tensor | None = None) -> Tensor:
    return binary(primitives.minimum, a, b, out)


@family.decomposition("clamp", integers=True)
def clamp(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    if low is None and high is None:
        raise ValueError("at least one of 'min' or 'max' must not be None")
    if x.dtype not in FLOATS and low is not None and high is not None:
        dtype = torch.result_type(x, high)
        if dtype in FLOATS and torch.result_type(x, low) not in FLOATS:
            x = x.to(dtype)  # first, or a lower bound of -1 would wrap around in uint8
    if low is not None:
        x = torch.clamp_min(x, low)
    return x if high is None else torch.clamp_max(x, high)


@family.kernel("pow", integers=True)
def power(base: Any, exponent: Any) -> Tensor:
    """As in stock torch, a few Python exponents mean their cheaper spelling."""
    if (
        isinstance(base, TENSORS)
        and base.dtype in FLOATS
        and type(exponent) in (int, float)
        and exponent in POWERS_BY_ARITHMETIC
    ):
        return POWERS_BY_ARITHMETIC[exponent](base)
    return binary(primitives.pow, base, exponent)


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


@family.kernel("addcmul", takes_out=True)
def addcmul(x: Tensor, a: Tensor, b: Tensor, value: Operand = 1, out: Tensor | None = None) -> Tensor:
    return arithmetic.add_product(x, a, b, value, out=out, dtype=core_type(x, a, b))


@family.kernel("addcdiv", takes_out=True)
def addcdiv(x: Tensor, a: Tensor, b: Tensor, value: Operand = 1, out: Tensor | None = None) -> Tensor:
    return arithmetic.add_quotient(x, a, b, value, out=out, dtype=core_type(x, a, b))


@family.kernel("lerp", takes_out=True)
def lerp(start: Tensor, end: Tensor, weight: Operand, out: Tensor | None = None) -> Tensor:
    if start.dtype is not end.dtype:
        raise TypeError(f"expected dtype {start.dtype} for `end`, but got dtype {end.dtype}")
    if isinstance(weight, TENSORS):
        return arithmetic.lerp(start, end, weight, out=out, dtype=core_type(start, end, weight))
    return arithmetic.lerp_by_number(start, end, cast(float, weight), out)
