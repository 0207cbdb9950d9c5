"""Sums and statistics."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits._ops import primitives, reduce
from samebits._ops.table import Unsupported
from samebits.torch._bridge import FLOATS
from samebits.torch._ops.common import Dims, axes_of, axis_of, floating, rounded_once
from samebits.torch._table import STOCK_IS_EXACT, Family

family = Family("reduce")


def _on_stock(dtype: torch.dtype | None) -> Any:
    """For a result that is not floating. torch casts the input first, so an integer one is exact."""
    if dtype is not None and dtype.is_complex:
        raise Unsupported("has no invariant kernel from real to complex numbers")
    return STOCK_IS_EXACT


@family.kernel("sum", integers=True)
def total(x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    if (dtype or x.dtype) not in FLOATS:
        return _on_stock(dtype)
    return primitives.sum(x.to(dtype) if dtype else x, axes_of(x, dim), keepdim)


@family.kernel("mean", integers=True)
def mean(x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    return reduce.mean(x.to(dtype) if dtype else x, axes_of(x, dim), keepdim)


@family.kernel("var.correction")
def var(x: Tensor, dim: Dims = None, correction: float | None = None, keepdim: bool = False) -> Tensor:
    return reduce.var(x, axes_of(x, dim), keepdim, ddof=1 if correction is None else correction)


@family.kernel("std.correction")
def std(x: Tensor, dim: Dims = None, correction: float | None = None, keepdim: bool = False) -> Tensor:
    return reduce.std(x, axes_of(x, dim), keepdim, ddof=1 if correction is None else correction)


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
    axes = axes_of(x, dim)
    if order == 2:
        return reduce.norm(x, axes, keepdim)
    if math.isinf(order) and (x.numel() or 0 not in [x.shape[axis] for axis in axes]):
        return (torch.amax if order > 0 else torch.amin)(x.abs(), list(axes), keepdim)
    if math.isinf(order):
        raise ValueError(f"the {order} norm of no values is not defined")
    return reduce.norm_of_order(x, order, axes, keepdim)


def _running(kernel: Callable[..., Tensor], x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    if (dtype or x.dtype) not in FLOATS:
        return _on_stock(dtype)
    return kernel(torch.atleast_1d(x.to(dtype) if dtype else x), dim).view(x.shape)


family.kernel("cumsum", integers=True)(partial(_running, primitives.cumsum))
family.kernel("cumprod", integers=True)(partial(_running, primitives.cumprod))


@family.decomposition("norm")
def norm(
    x: Tensor,
    order: float | None = 2,
    dim: Dims = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor:
    return torch.linalg.vector_norm(
        x.to(dtype or x.dtype), 2 if order is None else order, dim or None, keepdim
    )


@family.decomposition("dist")
def dist(a: Tensor, b: Tensor, order: float = 2) -> Tensor:
    return torch.linalg.vector_norm(a - b, order)


@family.decomposition("linalg__powsum")
def power_sum(
    x: Tensor, order: float = 2, dim: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None
) -> Tensor:
    return torch.sum(x.to(dtype or x.dtype).abs() ** order, list(axes_of(x, dim)), keepdim)


@family.decomposition("trace")
def trace(x: Tensor) -> Tensor:
    if x.ndim != 2:
        raise ValueError(f"expected a matrix, not shape {list(x.shape)}")
    return x.diagonal().sum()


@family.kernel("nansum", integers=True)
def nansum(x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    return total(x.masked_fill(x.isnan(), 0), dim, keepdim, dtype)


@family.kernel("prod", integers=True)
def prod(
    x: Tensor, dim: int | None = None, keepdim: bool = False, dtype: torch.dtype | None = None
) -> Tensor:
    if (dtype or x.dtype) not in FLOATS:
        return _on_stock(dtype)
    return reduce.product(x.to(dtype) if dtype else x, axes_of(x, dim), keepdim)


@rounded_once
def _log_sum_exp(x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    axes = list(axes_of(x, dim))
    if x.numel() == 0:
        return x.sum(axes, keepdim).log()
    peak = x.amax(axes, keepdim=True).nan_to_num(math.nan, 0, 0)
    sums = (x - peak).exp().sum(axes, keepdim)
    return sums.log() + peak.reshape(sums.shape)


@family.decomposition("logsumexp", integers=True)
def logsumexp(x: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    return _log_sum_exp(floating(x), dim, keepdim)


@family.decomposition("logcumsumexp")
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """In float64. Each result is a tree that grows back from its own position, so later values never show."""
    axis = axis_of(x, dim)
    running = torch.atleast_1d(x).to(torch.float64, memory_format=torch.contiguous_format, copy=True)
    size, reach = running.shape[axis], 1
    while reach < size:
        later = running.narrow(axis, reach, size - reach)
        later.copy_(torch.logaddexp(running.narrow(axis, 0, size - reach), later))
        reach *= 2
    return running.to(x.dtype).view(x.shape)
