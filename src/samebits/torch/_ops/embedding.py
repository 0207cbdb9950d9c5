"""Embeddings' gradients, and bags. A bag's rows add in the order in which their indices come."""

from typing import Any

import torch
from torch import Tensor

from samebits._ops import embedding
from samebits._ops.table import Unsupported
from samebits.torch._devices import require
from samebits.torch._ops.common import check_range, rounded_once, widen
from samebits.torch._ops.norm import limit_norms
from samebits.torch._state import state
from samebits.torch._table import Family

family = Family("embedding")

_SUM, _MEAN, _MAX = range(3)


@family.kernel("embedding_dense_backward")
def embedding_backward(grad: Tensor, indices: Tensor, rows: int, padding: int, by_frequency: bool) -> Tensor:
    skipped = padding if padding >= 0 else None
    lend, zeros = state.lend_zeros, None
    if lend is not None and type(grad) is Tensor and grad.is_cpu:
        zeros = lend(grad, rows, indices)
    return embedding.gradient(grad, indices, rows, padding=skipped, by_frequency=by_frequency, zeros=zeros)


@family.decomposition("embedding_renorm_")
def renorm_rows(weight: Tensor, indices: Tensor, limit: float, order: float) -> Tensor:
    check_range(indices, -len(weight), len(weight))
    used = (indices.long() % len(weight)).unique()
    return weight.index_copy_(0, used, limit_norms(weight[used], order, 0, limit))


@family.decomposition("_embedding_bag _embedding_bag_forward_only")
def bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    factors: Tensor | None = None,
    last_offset: bool = False,
    padding: int = -1,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Also gives each index's bag, which is one past the last for those left out, and each bag's size."""
    indices, offsets = indices.long(), offsets.long()
    count = len(offsets) - last_offset
    if weight.ndim != 2 or indices.ndim != 1 or count < 0 or (factors is not None and mode != _SUM):
        raise ValueError("expected a 2-d weight, 1-d indices, and per_sample_weights only with mode='sum'")
    if len(offsets):
        rises = (offsets[0] == 0) & (offsets[-1] <= len(indices)) & (offsets.diff() >= 0).all()
        require(rises, f"offsets must rise from 0 to at most the {len(indices)} indices")
    positions = torch.arange(len(indices), device=indices.device)
    bags = torch.searchsorted(offsets.contiguous(), positions, right=True) - 1
    bags = bags.masked_fill((indices == padding) | (bags < 0), count)
    if bags.is_cuda:  # where `bincount` makes the host wait
        sizes = bags.new_zeros(count + 1).scatter_add_(0, bags, torch.ones_like(bags))[:count]
    else:
        sizes = torch.bincount(bags, minlength=count + 1)[:count]
    rows = widen(weight.index_select(0, indices))
    result = rows.new_zeros(count + 1, weight.shape[1])
    winners = sizes.clone()
    if mode == _MAX:
        places = bags[:, None].expand(rows.shape)
        result.scatter_reduce_(0, places, rows, "amax", include_self=False)
        is_largest = (rows == result[bags]) | rows.isnan()
        candidates = torch.where(is_largest, positions[:, None], len(rows))
        first = positions.new_full(result.shape, len(rows)).scatter_reduce_(0, places, candidates, "amin")
        winners = torch.cat([indices, indices.new_zeros(1)])[first[:count]]
    else:
        result.index_add_(0, bags, rows if factors is None else rows * factors.reshape(len(rows), 1))
    result = result[:count] / sizes.clamp_min(1)[:, None] if mode == _MEAN else result[:count]
    return result.to(weight.dtype, copy=True), bags, sizes, winners


def _by_index(per_bag: Tensor, bags: Tensor) -> Tensor:
    return torch.cat([per_bag, per_bag.new_zeros(1, per_bag.shape[1])])[bags]


@family.decomposition("_embedding_bag_backward")
@rounded_once
def bag_backward(
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    bags: Tensor,
    sizes: Tensor,
    winners: Tensor,
    rows: int,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    factors: Tensor | None,
    padding: int = -1,
) -> Tensor:
    if sparse:
        raise Unsupported("has no invariant kernel for sparse gradients")
    if mode == _MAX:
        return grad.new_zeros(rows, grad.shape[1]).scatter_add_(0, winners, grad.where(sizes[:, None] > 0, 0))
    terms = _by_index(grad / sizes.clamp_min(1)[:, None] if mode == _MEAN else grad, bags)
    if factors is not None:
        terms = terms * factors.reshape(len(terms), 1)
    return torch.ops.aten.embedding_dense_backward(terms, indices, rows, padding, by_frequency)


@family.decomposition("_embedding_bag_per_sample_weights_backward")
@rounded_once
def bag_factors_backward(
    grad: Tensor, weight: Tensor, indices: Tensor, offsets: Tensor, bags: Tensor, *rest: Any
) -> Tensor:
    return (_by_index(grad, bags) * weight.index_select(0, indices)).sum(1)
