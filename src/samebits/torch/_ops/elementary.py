"""Roots, exponentials, logarithms and trigonometry: kernels of the same name, and short formulas of them."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from samebits import _core
from samebits._core import DType
from samebits._ops.arrays import cast
from samebits._ops.formula import Term, formula, where
from samebits.torch._bridge import FLOATS
from samebits.torch._ops.common import binary, floating, unary
from samebits.torch._table import Family, Unsupported

family = Family("elementary")

_LOG_TWO, _LOG_PI = 0.6931471805599453, 1.1447298858494002

_KERNELS = """
    sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p sigmoid erf erfc erfinv lgamma digamma
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
"""


@formula
def _sinc(x: Term) -> Term:
    angle = x * math.pi
    return where(x.equal(0), 1, angle.sin() / angle)


for _name, _kernel in {
    **{name: getattr(_core, name) for name in _KERNELS.split()},
    "deg2rad": formula(lambda x: x * (math.pi / 180)),
    "rad2deg": formula(lambda x: x * (180 / math.pi)),
    "angle": formula(lambda x: where(x.equal(x), (x < 0) * math.pi, x)),
    "sinc": _sinc,
    "special_entr": formula(lambda x: where(x.equal(0), 0, where(x < 0, -math.inf, -x * x.log()))),
}.items():
    family.kernel(_name, integers=True, takes_out=True)(partial(unary, _kernel))


def _log_add_exp(a: Term, b: Term, log_base: float) -> Term:
    """Equal infinities would otherwise give NaN."""
    gap = where(a.equal(b), 0, (a - b).abs())
    return a.maximum(b) + (gap * -log_base).exp().log1p() / log_base


log_add_exp = formula(lambda a, b: _log_add_exp(a, b, 1))

_BINARY: dict[str, Callable[..., Tensor]] = {
    "atan2": _core.atan2,
    "hypot": _core.hypot,
    "logaddexp": log_add_exp,
    "logaddexp2": formula(lambda a, b: _log_add_exp(a, b, _LOG_TWO)),
    "xlogy": formula(lambda x, y: where(x.equal(0) * y.equal(y), 0, x * y.log())),
    "special_xlog1py": formula(lambda x, y: where(x.equal(0) * y.equal(y), 0, x * y.log1p())),
}
for _name, _kernel in _BINARY.items():
    family.kernel(_name, integers=True, takes_out=True)(partial(binary, _kernel, always_float=True))


def _log_odds(x: Term) -> Term:
    return (x / (1 - x)).log()


_logit = formula(_log_odds)
_clipped_logit = formula(lambda x, eps: _log_odds(where(x < eps, eps, x.minimum(1 - eps))))
_logit_gradient = formula(
    lambda grad, x, eps, outside: where((x < eps) + (x > 1 - eps), outside, grad / (x * (1 - x)))
)


@family.kernel("logit", integers=True)
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    return _logit(floating(x)) if eps is None or eps < 0 else _clipped_logit(floating(x), eps)


@family.kernel("logit_backward")
def logit_backward(grad: Tensor, x: Tensor, eps: float | None = None) -> Tensor:
    return _logit_gradient(grad, x, *((0, math.nan) if eps is None or eps < 0 else (eps, 0)))


@formula
def _trigamma(x: Term) -> Term:
    """Reflects below 1/2, takes 16 steps of the recurrence, and then the asymptotic series."""
    z = where(x < 0.5, 1 - x, x)
    far = (z + 16).reciprocal()
    series: Term | float = 0
    for bernoulli in (-691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6):
        series = (series + bernoulli) * far.square()
    total = far * (1 + far / 2 + series)
    for step in reversed(range(16)):
        total = total + (z + step).square().reciprocal()
    nearest = (x + 0.5).floor()
    return where(x < 0.5, (math.pi / ((x - nearest) * math.pi).sin()).square() - total, total)


@family.kernel("polygamma", integers=True)
def polygamma(order: int, x: Tensor) -> Tensor:
    if order < 0:
        raise ValueError(f"the order cannot be negative, as {order} is")
    if order > 1:
        raise Unsupported("has no invariant kernel above order 1")
    x = floating(x)
    return cast(_trigamma(x, dtype=DType.float64), FLOATS[x.dtype]) if order else _core.digamma(x)


@family.decomposition("polygamma_")
def polygamma_(x: Tensor, order: int) -> Tensor:
    return x.copy_(torch.polygamma(order, x))


@family.decomposition("mvlgamma", integers=True)
def mvlgamma(x: Tensor, p: int) -> Tensor:
    if p < 1:
        raise ValueError(f"p has to be greater than or equal to 1, not {p}")
    terms = (x.double().unsqueeze(-1) - torch.arange(p, dtype=torch.float64) / 2).lgamma()
    return (terms.sum(-1) + p * (p - 1) * _LOG_PI / 4).to(floating(x).dtype)
