"""Activations made of several kernels. Each works in the compute type and rounds once to a half type."""

from samebits import _core
from samebits._ops.arrays import Array
from samebits._ops.formula import Term, formula, where

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


def _ramp(x: Term) -> Term:
    return (x + 3).maximum(0).minimum(6)


clip = formula(lambda x, low, high: x.maximum(low).minimum(high))
leaky_relu = formula(lambda x, slope: where(x > 0, x, x * slope))
softsign = formula(lambda x: x / (x.abs() + 1))
log_sigmoid = formula(lambda x: -(-x).softplus())
mish = formula(lambda x: x * x.softplus().tanh())
hard_sigmoid = formula(lambda x: _ramp(x) / 6)
hard_swish = formula(lambda x: x * _ramp(x) / 6)

leaky_relu_gradient = formula(lambda grad, x, slope: where(x > 0, grad, grad * slope))
sigmoid_gradient = formula(lambda grad, y: grad * (1 - y) * y)
tanh_gradient = formula(lambda grad, y: grad * (1 - y * y))

_elu = formula(lambda x, above, below, rate: where(x > 0, x * above, (x * rate).expm1() * below))
_softplus = formula(lambda x, beta: (x * beta).softplus() / beta)


def elu(x: Array, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Array:
    """scale x above zero, and alpha scale expm1(input_scale x) below."""
    return _elu(x, scale, alpha * scale, input_scale)


def selu(x: Array) -> Array:
    return elu(x, SELU_ALPHA, SELU_SCALE)


def softplus(x: Array, beta: float = 1.0) -> Array:
    return _core.softplus(x) if beta == 1 else _softplus(x, beta)
