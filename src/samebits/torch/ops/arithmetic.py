"""Elementwise arithmetic. A fused op rounds wherever its unfused spelling does."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits import _core
from samebits.torch._bridge import FLOATS
from samebits.torch._table import Family, Unsupported
from samebits.torch.ops.common import Number, Operand, binary

family = Family("arithmetic")


def _scaled(a: Any, b: Any, alpha: Number) -> Any:
    """alpha * b, in the dtype of a + b."""
    if alpha == 1:
        return b
    if not isinstance(b, Tensor):
        return b * alpha
    dtype = torch.result_type(a, b)
    return _core.multiply(b, alpha, None, FLOATS[dtype]) if dtype in FLOATS else b


@family.kernel("add", integers=True, takes_out=True)
def add(a: Operand, b: Operand, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    return binary(_core.add, a, _scaled(a, b, alpha), out)


@family.kernel("sub", integers=True, takes_out=True)
def sub(a: Operand, b: Operand, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    return binary(_core.subtract, a, _scaled(a, b, alpha), out)


@family.kernel("rsub", integers=True)
def rsub(a: Operand, b: Operand, alpha: Number = 1) -> Tensor:
    return sub(b, a, alpha)


@family.kernel("mul", integers=True, takes_out=True)
def mul(a: Operand, b: Operand, out: Tensor | None = None) -> Tensor:
    return binary(_core.multiply, a, b, out)


@family.kernel("div", integers=True, takes_out=True)
def div(a: Any, b: Any, rounding_mode: str | None = None, out: Tensor | None = None) -> Tensor:
    if rounding_mode is None:
        return binary(_core.divide, a, b, out, always_float=True)
    if torch.result_type(a, b) in FLOATS:
        raise Unsupported(f"has no invariant kernel for floats with rounding_mode={rounding_mode!r}")
    return NotImplemented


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


@family.decomposition("addcmul")
def addcmul(x: Tensor, a: Tensor, b: Tensor, value: Number = 1) -> Tensor:
    return x + (a if value == 1 else a * value) * b


@family.decomposition("addcdiv")
def addcdiv(x: Tensor, a: Tensor, b: Tensor, value: Number = 1) -> Tensor:
    return x + (a if value == 1 else a * value) / b


@family.decomposition("lerp")
def lerp(start: Tensor, end: Tensor, weight: Any) -> Tensor:
    """Measured from the nearer end, so that weights 0 and 1 are exact."""
    span = end - start
    if isinstance(weight, Tensor):
        return torch.where(weight.abs() < 0.5, start + span * weight, end - span * (1 - weight))
    return start + span * weight if abs(weight) < 0.5 else end - span * (1 - weight)
