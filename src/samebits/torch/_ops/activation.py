"""Activation functions and their gradients."""

from typing import Any

import torch
from torch import Tensor

from samebits._ops import activation, primitives
from samebits._ops.table import Handler
from samebits.torch._ops.common import Number
from samebits.torch._table import Family

family = Family("activation")

family.kernel("relu", takes_out=True)(primitives.relu)
family.kernel("silu", takes_out=True)(primitives.silu)


# These take the op's own arguments, in order.
_FORMULAS: dict[str, Handler] = {
    "elu": activation.elu,
    "mish": activation.mish,
    "hardsigmoid": activation.hard_sigmoid,
    "hardswish": activation.hard_swish,
    "threshold": activation.threshold,
    "_prelu_kernel": activation.leaky_relu,
    "silu_backward": activation.silu_gradient,
    "mish_backward": activation.mish_gradient,
    "sigmoid_backward": activation.sigmoid_gradient,
    "tanh_backward": activation.tanh_gradient,
    "threshold_backward": activation.threshold_gradient,
    "hardtanh_backward": activation.clip_gradient,
    "hardshrink_backward softshrink_backward": activation.shrink_gradient,
    "hardsigmoid_backward": activation.hard_sigmoid_gradient,
    "hardswish_backward": activation.hard_swish_gradient,
    "softplus_backward": activation.softplus_gradient,
}
for _names, _formula in _FORMULAS.items():
    family.kernel(_names)(_formula)


def _is_tanh(approximate: str) -> bool:
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return approximate == "tanh"


@family.kernel("gelu", takes_out=True)
def gelu(x: Tensor, approximate: str = "none", out: Tensor | None = None) -> Tensor:
    return primitives.gelu_tanh(x, out=out) if _is_tanh(approximate) else primitives.gelu(x, out=out)


@family.kernel("gelu_backward")
def gelu_backward(grad: Tensor, x: Tensor, approximate: str = "none") -> Tensor:
    return (activation.gelu_tanh_gradient if _is_tanh(approximate) else activation.gelu_gradient)(grad, x)


@family.kernel("hardtanh")
def hardtanh(x: Tensor, low: Number = -1, high: Number = 1) -> Tensor:
    return activation.clip(x, low, high)


@family.kernel("hardshrink")
def hardshrink(x: Tensor, edge: Number = 0.5) -> Tensor:
    return activation.hard_shrink(x, edge)


@family.kernel("softshrink")
def softshrink(x: Tensor, edge: Number = 0.5) -> Tensor:
    if not 0 <= edge <= torch.finfo(x.dtype).max:
        raise ValueError(f"lambda must be in range [0, {torch.finfo(x.dtype).max}], not {edge}")
    return activation.soft_shrink(x, edge)


@family.kernel("softplus")
def softplus(x: Tensor, beta: Number = 1, threshold: Number = 20) -> Tensor:
    return activation.softplus(x, beta, threshold)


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
    return activation.leaky_relu_gradient(grad, x, slope), activation.leaky_relu_slope_gradient(grad, x)


@family.kernel("celu")
def celu(x: Tensor, alpha: Number = 1.0) -> Tensor:
    if alpha == 0:
        raise ValueError("ZeroDivisionError: alpha cannot be 0 for CELU")
    return activation.elu(x, alpha, 1.0, 1 / alpha)


@family.kernel("elu_backward")
def elu_backward(
    grad: Tensor, alpha: Number, scale: Number, rate: Number, is_result: bool, x: Tensor
) -> Tensor:
    if is_result and alpha < 0:
        raise ValueError("an in-place ELU with a negative alpha has no gradient; use inplace=False")
    gradient = activation.elu_gradient_from_result if is_result else activation.elu_gradient
    return gradient(grad, x, scale, alpha * scale, rate)


@family.kernel("log_sigmoid_forward")
def log_sigmoid(x: Tensor) -> tuple[Tensor, Tensor]:
    """The second result is room for the backward pass, which ours does not need."""
    return activation.log_sigmoid(x.contiguous()), x.new_empty(0)


@family.kernel("log_sigmoid_backward")
def log_sigmoid_backward(grad: Tensor, x: Tensor, buffer: Any) -> Tensor:
    return activation.log_sigmoid_gradient(grad, x)


def _halves(x: Tensor, dim: int) -> tuple[Tensor, ...]:
    if x.ndim == 0 or x.size(dim) % 2:
        raise ValueError(f"dimension {dim} of shape {list(x.shape)} cannot be halved")
    return x.tensor_split(2, dim)


@family.kernel("glu")
def glu(x: Tensor, dim: int = -1) -> Tensor:
    return activation.times_sigmoid(*_halves(x, dim))


@family.kernel("glu_backward")
def glu_backward(grad: Tensor, x: Tensor, dim: int) -> Tensor:
    return torch.cat(activation.times_sigmoid_gradients(grad, *_halves(x, dim)), dim)
