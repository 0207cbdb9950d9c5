"""Roots, exponentials, logarithms and trigonometry: kernels of the same name, and short formulas of them."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from samebits._ops import elementary, primitives
from samebits._ops.table import Unsupported
from samebits.torch._ops.common import binary, floating, unary
from samebits.torch._table import Family

family = Family("elementary")

_LOG_PI = 1.1447298858494002

_KERNELS = """
    sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p sigmoid erf erfc erfinv lgamma digamma
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
"""


for _name, _kernel in {
    **{name: getattr(primitives, name) for name in _KERNELS.split()},
    "deg2rad": elementary.radians,
    "rad2deg": elementary.degrees,
    "angle": elementary.angle,
    "sinc": elementary.sinc,
    "special_entr": elementary.entropy,
}.items():
    family.kernel(_name, integers=True, takes_out=True)(partial(unary, _kernel))


_BINARY: dict[str, Callable[..., Tensor]] = {
    "atan2": primitives.atan2,
    "hypot": primitives.hypot,
    "logaddexp": elementary.log_add_exp,
    "logaddexp2": elementary.log_add_exp2,
    "xlogy": elementary.xlogy,
    "special_xlog1py": elementary.xlog1py,
}
for _name, _kernel in _BINARY.items():
    family.kernel(_name, integers=True, takes_out=True)(partial(binary, _kernel, always_float=True))


@family.kernel("logit", integers=True)
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    return elementary.logit(floating(x), None if eps is None or eps < 0 else eps)


@family.kernel("logit_backward")
def logit_backward(grad: Tensor, x: Tensor, eps: float | None = None) -> Tensor:
    return elementary.logit_gradient(grad, x, None if eps is None or eps < 0 else eps)


@family.kernel("polygamma", integers=True)
def polygamma(order: int, x: Tensor) -> Tensor:
    if order < 0:
        raise ValueError(f"the order cannot be negative, as {order} is")
    if order > 1:
        raise Unsupported("has no invariant kernel above order 1")
    x = floating(x)
    return elementary.trigamma(x) if order else primitives.digamma(x)


@family.decomposition("polygamma_")
def polygamma_(x: Tensor, order: int) -> Tensor:
    return x.copy_(torch.polygamma(order, x))


@family.decomposition("mvlgamma", integers=True)
def mvlgamma(x: Tensor, p: int) -> Tensor:
    if p < 1:
        raise ValueError(f"p has to be greater than or equal to 1, not {p}")
    terms = (x.double().unsqueeze(-1) - torch.arange(p, dtype=torch.float64, device=x.device) / 2).lgamma()
    return (terms.sum(-1) + p * (p - 1) * _LOG_PI / 4).to(floating(x).dtype)
