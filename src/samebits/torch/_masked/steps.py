"""Attention's three steps over the keys that each query sees, for calls that need all the weights at once.

They have the fused kernel's bits, and can be differentiated again. `seen` is true for the keys that count.
"""

import math
from typing import Any

import torch
from torch import Tensor

from samebits.torch import _skipping

_BLOCK_TERMS = 1 << 16  # of a product; zeros in front of a longer one would move the ends of its blocks
_MOST_GATHERED = 1 << 22


def scores(q: Tensor, k: Tensor, seen: Tensor) -> Tensor:
    """The products of queries and keys, and 0 for those that are not seen."""
    result: Tensor = _Scores.apply(*_same_batch(q, k, seen))
    return result


def softmax(x: Tensor, seen: Tensor) -> Tensor:
    """A key that is not seen gets 0."""
    seen = seen.expand(x.shape)
    order = _seen_first(seen)
    x = x.masked_fill(~seen, -math.inf).gather(-1, order)
    is_empty = (x == -math.inf).all(-1, keepdim=True)
    token = _skipping.gaps_are_closed.set(True)
    try:
        weights = x.masked_fill(is_empty, 0).softmax(-1)
    finally:
        _skipping.gaps_are_closed.reset(token)
    return torch.scatter(weights, -1, order, weights).masked_fill(is_empty | ~seen, 0)


def weighted_sum(weights: Tensor, v: Tensor, seen: Tensor) -> Tensor:
    """The weights must be 0 for the keys that are not seen."""
    result: Tensor = _WeightedSum.apply(*_same_batch(weights, v, seen))
    return result


def _same_batch(a: Tensor, b: Tensor, seen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (x.expand(*batch, -1, -1) for x in (a, b))
    return a, b, seen.expand(*batch, a.shape[-2], b.shape[-2])


def _seen_first(seen: Tensor) -> Tensor:
    """The order that closes each row's gaps."""
    count = seen.cumsum(-1)
    positions = torch.arange(seen.shape[-1], device=seen.device).expand(seen.shape)
    places = torch.where(seen, count - 1, count[..., -1:] + positions - count)
    return torch.scatter(places, -1, places, positions)


def _zeros_are_harmless(v: Tensor, seen: Tensor) -> bool:
    starts = seen[..., 1:] & ~seen[..., :-1]
    has_gaps = (starts.sum(-1) + seen[..., :1].sum(-1) > 1).any()
    return seen.shape[-1] <= _BLOCK_TERMS and not has_gaps and bool(v.isfinite().all())


def _sum_over_seen(weights: Tensor, v: Tensor, seen: Tensor) -> Tensor:
    if _zeros_are_harmless(v, seen):
        return weights @ v
    # Most gaps are the same for all the queries of a head.
    by_any = seen.any(-2, keepdim=True)
    order = _seen_first(by_any)
    v = v.masked_fill(~by_any.mT, 0).gather(-2, order.mT.expand(v.shape))
    weights, seen = (x.gather(-1, order.expand(x.shape)) for x in (weights, seen))
    if not seen.numel() or _zeros_are_harmless(v, seen):
        return weights @ v
    parts, step = [], max(_MOST_GATHERED // max(v.numel(), 1), 1)
    for some_weights, some_seen in zip(weights.split(step, -2), seen.split(step, -2), strict=True):
        order = _seen_first(some_seen)
        own = v.unsqueeze(-3).masked_fill(~some_seen.unsqueeze(-1), 0)
        own = own.gather(-2, order.unsqueeze(-1).expand(own.shape))
        parts.append((some_weights.gather(-1, order).unsqueeze(-2) @ own).squeeze(-2))
    return torch.cat(parts, -2)


class _Bilinear(torch.autograd.Function):
    """Of two tensors and `seen`, which all have the same batch axes."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @classmethod
    def jvp(cls, ctx: Any, *tangents: Any) -> Any:
        a, b, seen = ctx.saved_tensors
        return cls.apply(tangents[0], b, seen) + cls.apply(a, tangents[1], seen)

    @classmethod
    def vmap(cls, info: Any, axes: tuple[int | None, ...], *inputs: Tensor) -> tuple[Tensor, int]:
        rows = (
            x.expand(info.batch_size, *x.shape) if axis is None else x.movedim(axis, 0)
            for x, axis in zip(inputs, axes, strict=True)
        )
        return cls.apply(*rows), 0


class _Scores(_Bilinear):
    @staticmethod
    def forward(q: Tensor, k: Tensor, seen: Tensor) -> Tensor:
        return (q @ k.mT).masked_fill(~seen, 0)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, None]:
        q, k, seen = ctx.saved_tensors
        grad = grads[0].masked_fill(~seen, 0)
        return weighted_sum(grad, k, seen), grad.mT @ q, None


class _WeightedSum(_Bilinear):
    @staticmethod
    def forward(weights: Tensor, v: Tensor, seen: Tensor) -> Tensor:
        return _sum_over_seen(weights, v, seen)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, None]:
        weights, v, seen = ctx.saved_tensors
        return scores(grads[0], v, seen), weights.mT @ grads[0], None
