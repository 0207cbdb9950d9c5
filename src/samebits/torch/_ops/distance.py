"""Distances between rows. No formula depends on how many rows there are, as stock torch's do."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from samebits.torch._ops.common import rounded_once
from samebits.torch._table import ORDINARY_ROUTE, Family, replaces

family = Family("distance")

_LARGEST_TEMPORARY = 1 << 22
# A float64 |a|^2 + |b|^2 - 2ab is good to float32 while it is at least this share of |a|^2 + |b|^2.
_TRUSTED_SHARE = 2.0**-20


@replaces(torch.cdist)
def _without_shape_switch(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "") -> Tensor:
    """Past 25 rows, torch would switch to a route with another gradient formula."""
    if compute_mode not in ("", "use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist"):
        return ORDINARY_ROUTE
    return torch.cdist(x1, x2, p, "donot_use_mm_for_euclid_dist")


def _gaps(a: Tensor, b: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """a[i] - b[j], for a few i at a time."""
    count = max(_LARGEST_TEMPORARY // max(b.numel(), 1), 1)
    for start in range(0, a.shape[-2], count):
        rows = slice(start, start + count)
        yield rows, a[..., rows, None, :] - b[..., None, :, :]


def _batched(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1] or a.dtype is not b.dtype:
        raise ValueError(f"expected rows of one length and dtype, not {list(a.shape)} and {list(b.shape)}")
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return a.expand(*batch, -1, -1), b.expand(*batch, -1, -1)


@family.decomposition("_euclidean_dist")
def euclidean(a: Tensor, b: Tensor) -> Tensor:
    return cdist(a, b, 2.0)


def _by_products(a: Tensor, b: Tensor) -> Tensor:
    """Pairs that are too close for the product, or not finite, take the norm of their difference."""
    a, b = a.double(), b.double()
    sizes = a.square().sum(-1)[..., None] + b.square().sum(-1)[..., None, :]
    squares = sizes.add(a @ b.mT, alpha=-2)
    close = (~(squares > sizes * _TRUSTED_SHARE)).nonzero()
    for pairs in close.split(max(_LARGEST_TEMPORARY // a.shape[-1], 1)):
        *batch, i, j = pairs.unbind(1)
        squares[(*batch, i, j)] = (a[(*batch, i)] - b[(*batch, j)]).square().sum(-1)
    return squares.sqrt_()


@family.decomposition("_cdist_forward")
@rounded_once
def cdist(a: Tensor, b: Tensor, p: float, mode: Any = None) -> Tensor:
    if not p >= 0:
        raise ValueError(f"p cannot be negative, as {p} is")
    a, b = _batched(a, b)
    if a.numel() and b.numel() and p == 2 and a.dtype is torch.float32:
        return _by_products(a, b)
    result = a.new_zeros(*a.shape[:-1], b.shape[-2])
    for rows, gaps in _gaps(a, b) if a.shape[-1] else ():
        # Unlike the 0-norm, the count of differences keeps a NaN.
        result[..., rows, :] = (
            torch.linalg.vector_norm(gaps, p, -1) if p else gaps.abs().ceil().clamp_max(1).sum(-1)
        )
    return result


def _slopes(gaps: Tensor, distances: Tensor, p: float) -> Tensor:
    if p == 1:
        return gaps.sign()
    if math.isinf(p):
        return gaps.sign() * (gaps.abs() == distances)
    ratios = gaps / distances
    slopes = ratios if p == 2 else ratios.sign() * ratios.abs() ** (p - 1)
    return slopes.where(gaps != 0, 0)


@family.decomposition("_cdist_backward")
@rounded_once
def cdist_backward(grad: Tensor, a: Tensor, b: Tensor, p: float, distances: Tensor) -> Tensor:
    a, b = _batched(a, b)
    result = a.new_zeros(a.shape)
    for rows, gaps in _gaps(a, b) if p else ():
        result[..., rows, :] = (
            _slopes(gaps, distances[..., rows, :, None], p) * grad[..., rows, :, None]
        ).sum(-2)
    return result


def _above_diagonal(x: Tensor) -> Tensor:
    return x.new_ones(len(x), len(x), dtype=torch.bool).triu(1)


@family.decomposition("_pdist_forward")
def pdist(x: Tensor, p: float = 2.0) -> Tensor:
    return cdist(x, x, p)[_above_diagonal(x)]


@family.decomposition("_pdist_backward")
def pdist_backward(grad: Tensor, x: Tensor, p: float, distances: Tensor) -> Tensor:
    def as_matrix(pairs: Tensor) -> Tensor:
        upper = x.new_zeros(len(x), len(x)).masked_scatter(_above_diagonal(x), pairs)
        return upper + upper.T

    return cdist_backward(as_matrix(grad), x, x, p, as_matrix(distances))
