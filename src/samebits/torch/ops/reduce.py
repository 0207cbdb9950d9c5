"""Sums and statistics."""

import math

import torch
from torch import Tensor

from samebits import _core
from samebits._core import DType
from samebits.ops import reduce
from samebits.ops.arrays import cast
from samebits.torch._bridge import FLOATS
from samebits.torch._table import Family
from samebits.torch.ops.common import Dims, axes_of

family = Family("reduce")


@family.kernel("sum", integers=True)
def total(x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    if (dtype or x.dtype) not in FLOATS:
        return NotImplemented
    return _core.sum(x.to(dtype) if dtype else x, axes_of(x, dim), keepdim)


@family.kernel("mean", integers=True)
def mean(x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    return reduce.mean(x.to(dtype) if dtype else x, axes_of(x, dim), keepdim)


@family.kernel("var.correction")
def var(x: Tensor, dim: Dims = None, correction: float | None = None, keepdim: bool = False) -> Tensor:
    return reduce.var(x, axes_of(x, dim), keepdim, None, 1 if correction is None else correction)


@family.kernel("std.correction")
def std(x: Tensor, dim: Dims = None, correction: float | None = None, keepdim: bool = False) -> Tensor:
    return reduce.std(x, axes_of(x, dim), keepdim, None, 1 if correction is None else correction)


@family.kernel("var_mean.correction")
def var_mean(
    x: Tensor, dim: Dims = None, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    return var(x, dim, correction, keepdim), mean(x, dim, keepdim)


@family.kernel("std_mean.correction")
def std_mean(
    x: Tensor, dim: Dims = None, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    return std(x, dim, correction, keepdim), mean(x, dim, keepdim)


@family.kernel("linalg_vector_norm")
def vector_norm(
    x: Tensor, order: float = 2, dim: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None
) -> Tensor:
    x = x.to(dtype) if dtype else x
    axes, result = axes_of(x, dim), FLOATS[x.dtype]
    if order == 2:
        return reduce.norm(x, axes, keepdim)
    if math.isinf(order):
        return (torch.amax if order > 0 else torch.amin)(x.abs(), list(axes), keepdim)
    if order in (0, 1):
        return _core.sum(x.abs() if order else x != 0, axes, keepdim, result)
    powers = _core.pow(x.abs(), order, None, DType.float64)
    return cast(_core.pow(_core.sum(powers, axes, keepdim), 1 / order), result)


@family.kernel("cumsum", integers=True)
def cumsum(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    if (dtype or x.dtype) not in FLOATS:
        return NotImplemented
    return _core.cumsum(torch.atleast_1d(x.to(dtype) if dtype else x), dim).view(x.shape)


@family.kernel("cumprod", integers=True)
def cumprod(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    if (dtype or x.dtype) not in FLOATS:
        return NotImplemented
    return _core.cumprod(torch.atleast_1d(x.to(dtype) if dtype else x), dim).view(x.shape)
