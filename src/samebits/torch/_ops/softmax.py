"""Softmax and its gradient."""

import torch
from torch import Tensor

from samebits._ops import primitives
from samebits._ops.arrays import DType
from samebits._ops.softmax import log_softmax_gradient, softmax_gradient
from samebits.torch import _skipping
from samebits.torch._bridge import FLOATS
from samebits.torch._casts import cast
from samebits.torch._ops.common import axes_of
from samebits.torch._table import Family

family = Family("softmax")


@family.kernel("_softmax")
def softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    _skipping.warn_of_masked_scores(x, dim)
    return primitives.softmax(x.float() if half_to_float else x, dim)


@family.kernel("_log_softmax")
def log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return primitives.log_softmax(x.float() if half_to_float else x, dim)


@family.kernel("_safe_softmax")
def safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    _skipping.warn_of_masked_scores(x, dim)
    return primitives.safe_softmax(cast(x, dtype) if dtype else x, dim)


@family.kernel("_softmax_backward_data")
def softmax_backward(grad: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return softmax_gradient(grad, y, axes_of(y, dim), _result_type(dtype))


@family.kernel("_log_softmax_backward_data")
def log_softmax_backward(grad: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return log_softmax_gradient(grad, y, axes_of(y, dim), _result_type(dtype))


def _result_type(dtype: torch.dtype) -> DType:
    if dtype not in FLOATS:
        raise TypeError(f"a gradient must be floating, not {dtype}")
    return FLOATS[dtype]
