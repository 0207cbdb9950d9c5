"""Softmax."""

import torch
from torch import Tensor

from samebits import _core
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
