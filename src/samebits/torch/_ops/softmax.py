"""Softmax and its gradient, which has the bits of the one inside fused attention."""

import torch
from torch import Tensor

from samebits import _core
from samebits._ops.formula import formula
from samebits.torch._ops.common import axes_of, widen
from samebits.torch._table import Family

family = Family("softmax")


@family.kernel("_softmax")
def softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return _core.softmax(x.float() if half_to_float else x, dim)


@family.kernel("_log_softmax")
def log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return _core.log_softmax(x.float() if half_to_float else x, dim)


@family.kernel("_safe_softmax")
def safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    return _core.safe_softmax(x.to(dtype) if dtype else x, dim)


_softmax_gradient = formula(lambda grad, y, total: y * (grad - total))
_log_softmax_gradient = formula(lambda grad, y, total: grad - y.exp() * total)


@family.kernel("_softmax_backward_data")
def softmax_backward(grad: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    total = _core.sum(_core.multiply(widen(y), grad), axes_of(y, dim), True)
    return _softmax_gradient(grad, y, total, out=torch.empty(y.shape, dtype=dtype, device=y.device))


@family.kernel("_log_softmax_backward_data")
def log_softmax_backward(grad: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    total = _core.sum(grad, axes_of(y, dim), True, _core.DType.float64)
    return _log_softmax_gradient(grad, y, total, out=torch.empty(y.shape, dtype=dtype, device=y.device))
