"""Activation functions and their gradients. Each works in the compute type and rounds once."""

from typing import Any

import torch
from torch import Tensor

from samebits import _core
from samebits._ops import activation
from samebits._ops.formula import Term, formula, where
from samebits.torch._ops.common import Number
from samebits.torch._table import Family

family = Family("activation")

_SQRT_HALF = 0.7071067811865476
_NORMAL_PEAK = 0.3989422804014327
_GELU_RATE, _GELU_CUBIC = 0.7978845608028654, 0.044715

family.kernel("relu", takes_out=True)(_core.relu)
family.kernel("silu", takes_out=True)(_core.silu)


@formula
def _silu_gradient(grad: Term, x: Term) -> Term:
    gate = x.sigmoid()
    return grad * gate * (1 + x * (1 - gate))


@formula
def _mish_gradient(grad: Term, x: Term) -> Term:
    gate = x.softplus().tanh()
    return grad * (gate + x * x.sigmoid() * (1 - gate * gate))


# These take the op's own arguments, in order.
for _names, _formula in {
    "mish": activation.mish,
    "hardsigmoid": activation.hard_sigmoid,
    "hardswish": activation.hard_swish,
    "_prelu_kernel": activation.leaky_relu,
    "silu_backward": _silu_gradient,
    "mish_backward": _mish_gradient,
    "sigmoid_backward": activation.sigmoid_gradient,
    "tanh_backward": activation.tanh_gradient,
    "threshold_backward": formula(lambda grad, x, threshold: where(x <= threshold, 0, grad)),
    "hardtanh_backward": formula(lambda grad, x, low, high: where((x <= low) + (x >= high), 0, grad)),
    "hardshrink_backward softshrink_backward": formula(lambda grad, x, edge: where(x.abs() <= edge, 0, grad)),
    "hardsigmoid_backward": formula(lambda grad, x: where(x.abs() < 3, grad / 6, 0)),
    "hardswish_backward": formula(
        lambda grad, x: where(x <= -3, 0, where(x < 3, grad * (x / 3 + 0.5), grad))
    ),
    "softplus_backward": formula(
        lambda grad, x, beta, threshold: where(x * beta > threshold, grad, grad * (x * beta).sigmoid())
    ),
}.items():
    family.kernel(_names)(_formula)


def _is_tanh(approximate: str) -> bool:
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return approximate == "tanh"


@family.kernel("gelu", takes_out=True)
def gelu(x: Tensor, approximate: str = "none", out: Tensor | None = None) -> Tensor:
    return _core.gelu_tanh(x, out) if _is_tanh(approximate) else _core.gelu(x, out)


@formula
def _gelu_gradient(grad: Term, x: Term) -> Term:
    return grad * (0.5 * (1 + (x * _SQRT_HALF).erf()) + x * ((x * x * -0.5).exp() * _NORMAL_PEAK))


@formula
def _gelu_tanh_gradient(grad: Term, x: Term) -> Term:
    square = x * x
    gate = (2 * _GELU_RATE * x * (1 + _GELU_CUBIC * square)).sigmoid()
    return grad * (gate + x * gate * (1 - gate) * (2 * _GELU_RATE) * (1 + 3 * _GELU_CUBIC * square))


@family.kernel("gelu_backward")
def gelu_backward(grad: Tensor, x: Tensor, approximate: str = "none") -> Tensor:
    return (_gelu_tanh_gradient if _is_tanh(approximate) else _gelu_gradient)(grad, x)


_threshold = formula(lambda x, threshold, value: where(x <= threshold, value, x))
_hard_shrink = formula(lambda x, edge: where(x.abs() <= edge, 0, x))
_soft_shrink = formula(lambda x, edge: where(x.abs() <= edge, 0, x - edge.copysign(x)))
_softplus = formula(lambda x, beta, threshold: where(x * beta > threshold, x, (x * beta).softplus() / beta))
_slope_gradient = formula(lambda grad, x: where(x > 0, 0, grad * x))
_log_sigmoid_gradient = formula(lambda grad, x: grad * (-x).sigmoid())

family.kernel("threshold")(_threshold)
family.kernel("elu")(activation.elu)


@family.kernel("hardtanh")
def hardtanh(x: Tensor, low: Number = -1, high: Number = 1) -> Tensor:
    return activation.clip(x, low, high)


@family.kernel("hardshrink")
def hardshrink(x: Tensor, edge: Number = 0.5) -> Tensor:
    return _hard_shrink(x, edge)


@family.kernel("softshrink")
def softshrink(x: Tensor, edge: Number = 0.5) -> Tensor:
    if not 0 <= edge <= torch.finfo(x.dtype).max:
        raise ValueError(f"lambda must be in range [0, {torch.finfo(x.dtype).max}], not {edge}")
    return _soft_shrink(x, edge)


@family.kernel("softplus")
def softplus(x: Tensor, beta: Number = 1, threshold: Number = 20) -> Tensor:
    return _softplus(x, beta, threshold)


@family.kernel("leaky_relu")
def leaky_relu(x: Tensor, slope: Number = 0.01) -> Tensor:
    return activation.leaky_relu(x, slope)


@family.kernel("leaky_relu_backward")
def leaky_relu_backward(grad: Tensor, x: Tensor, slope: Number, is_result: bool) -> Tensor:
    if is_result and slope < 0:
        raise ValueError("an in-place leaky ReLU with a negative slope has no gradient; use inplace=False")
    return activation.leaky_relu_gradient(grad, x, slope)


@family.kernel("_prelu_kernel_backward")
def prelu_backward(grad: Tensor, x: Tensor, slope: Tensor) -> tuple[Tensor, Tensor]:
    return activation.leaky_relu_gradient(grad, x, slope), _slope_gradient(grad, x)


@family.kernel("celu")
def celu(x: Tensor, alpha: Number = 1.0) -> Tensor:
    if alpha == 0:
        raise ValueError("ZeroDivisionError: alpha cannot be 0 for CELU")
    return activation.elu(x, alpha, 1.0, 1 / alpha)


_elu_gradient = formula(
    lambda grad, x, above, below, rate: grad * where(x > 0, above, rate * below * (x * rate).exp())
)
_elu_gradient_from_result = formula(
    lambda grad, y, above, below, rate: grad * where(y > 0, above, rate * (y + below))
)


@family.kernel("elu_backward")
def elu_backward(
    grad: Tensor, alpha: Number, scale: Number, rate: Number, is_result: bool, x: Tensor
) -> Tensor:
    if is_result and alpha < 0:
        raise ValueError("an in-place ELU with a negative alpha has no gradient; use inplace=False")
    return (_elu_gradient_from_result if is_result else _elu_gradient)(grad, x, scale, alpha * scale, rate)


@family.kernel("log_sigmoid_forward")
def log_sigmoid(x: Tensor) -> tuple[Tensor, Tensor]:
    """The second result is room for the backward pass, which ours does not need."""
    return activation.log_sigmoid(x.contiguous()), x.new_empty(0)


@family.kernel("log_sigmoid_backward")
def log_sigmoid_backward(grad: Tensor, x: Tensor, buffer: Any) -> Tensor:
    return _log_sigmoid_gradient(grad, x)


_gated = formula(lambda x, gate: x * gate.sigmoid())


@formula
def _gate_gradient(grad: Term, x: Term, gate: Term) -> Term:
    opening = gate.sigmoid()
    return (1 - opening) * opening * x * grad


def _halves(x: Tensor, dim: int) -> tuple[Tensor, ...]:
    if x.ndim == 0 or x.size(dim) % 2:
        raise ValueError(f"dimension {dim} of shape {list(x.shape)} cannot be halved")
    return x.tensor_split(2, dim)


@family.kernel("glu")
def glu(x: Tensor, dim: int = -1) -> Tensor:
    return _gated(*_halves(x, dim))


@family.kernel("glu_backward")
def glu_backward(grad: Tensor, x: Tensor, dim: int) -> Tensor:
    values, gate = _halves(x, dim)
    return torch.cat([_gated(grad, gate), _gate_gradient(grad, values, gate)], dim)
