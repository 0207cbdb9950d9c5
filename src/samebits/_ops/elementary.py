"""Short formulas of the elementary functions. Each works in the compute type and rounds once."""

import math

from samebits._ops.arrays import A, DType, cast, dtype_of
from samebits._ops.formula import Term, formula, where

_LOG_TWO = 0.6931471805599453

radians = formula(lambda x: x * (math.pi / 180))
degrees = formula(lambda x: x * (180 / math.pi))
angle = formula(lambda x: where(x.equal(x), (x < 0) * math.pi, x))
entropy = formula(lambda x: where(x.equal(0), 0, where(x < 0, -math.inf, -x * x.log())))


def sinc_term(x: Term) -> Term:
    turned = x * math.pi
    return where(x.equal(0), 1, turned.sin() / turned)


sinc = formula(sinc_term)

xlogy = formula(lambda x, y: where(x.equal(0) * y.equal(y), 0, x * y.log()))
xlog1py = formula(lambda x, y: where(x.equal(0) * y.equal(y), 0, x * y.log1p()))
# TensorFlow's twins: an x of 0 wins over a y that is NaN, too.
xlogy_unless_zero = formula(lambda x, y: where(x.equal(0), 0, x * y.log()))
xlog1py_unless_zero = formula(lambda x, y: where(x.equal(0), 0, x * y.log1p()))


def _log_add_exp(a: Term, b: Term, log_base: float) -> Term:
    """Equal infinities would otherwise give NaN."""
    gap = where(a.equal(b), 0, (a - b).abs())
    return a.maximum(b) + (gap * -log_base).exp().log1p() / log_base


log_add_exp = formula(lambda a, b: _log_add_exp(a, b, 1))
log_add_exp2 = formula(lambda a, b: _log_add_exp(a, b, _LOG_TWO))


def _log_odds(x: Term) -> Term:
    return (x / (1 - x)).log()


_logit = formula(_log_odds)
_clipped_logit = formula(lambda x, eps: _log_odds(where(x < eps, eps, x.minimum(1 - eps))))
_logit_gradient = formula(
    lambda grad, x, eps, outside: where((x < eps) + (x > 1 - eps), outside, grad / (x * (1 - x)))
)


def logit(x: A, eps: float | None = None) -> A:
    """With `eps`, x is first kept that far from 0 and 1."""
    return _logit(x) if eps is None else _clipped_logit(x, eps)


def logit_gradient(grad: A, x: A, eps: float | None = None) -> A:
    return _logit_gradient(grad, x, 0, math.nan) if eps is None else _logit_gradient(grad, x, eps, 0)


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


def trigamma(x: A) -> A:
    """In float64."""
    return cast(_trigamma(x, dtype=DType.float64), dtype_of(x))
