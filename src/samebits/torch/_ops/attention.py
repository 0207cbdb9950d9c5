"""Fused attention. It has the bits of torch's math route, which arrives here as separate ops."""

from typing import Any

import torch
from torch import Tensor

from samebits._ops import primitives
from samebits._ops.attention import gradients
from samebits._ops.table import Unsupported
from samebits.torch import _internals, _skipping
from samebits.torch._table import ORDINARY_ROUTE, Family, replaces

family = Family("attention")

MANY_SCORES = 1 << 22

# nn.TransformerEncoder asks this of a padding mask before it notices the mode.
family.stock("_nested_tensor_from_mask_left_aligned")


def is_constant_mask(mask: Tensor, q: Tensor, k: Tensor) -> bool:
    """Whether it needs no gradient, and broadcasts to the scores of 4-d queries and keys."""
    scores = (*q.shape[:3], k.shape[2])
    fits = all(size in (1, full) for size, full in zip(mask.shape[::-1], scores[::-1], strict=False))
    return fits and mask.ndim <= len(scores) and not mask.requires_grad


@replaces(torch.nn.functional.scaled_dot_product_attention)
def long_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Keeps long sequences on the fused route. torch would widen a boolean mask, or hold all the scores."""
    if dropout_p or min(query.ndim, key.ndim) < 2 or query.shape[-2] * key.shape[-2] < MANY_SCORES:
        return ORDINARY_ROUTE
    shared = slice(-3 if enable_gqa else -2)
    if query.ndim > 4 or query.shape[shared] != key.shape[shared] or key.shape[:-1] != value.shape[:-1]:
        return ORDINARY_ROUTE
    if attn_mask is not None and (is_causal or attn_mask.requires_grad or attn_mask.ndim > query.ndim):
        return ORDINARY_ROUTE
    if not _internals.are_plain((query, key, value, attn_mask)):
        return ORDINARY_ROUTE
    lead = (None,) * (4 - query.ndim)
    result, _ = _internals.fused_attention(
        query[lead], key[lead], value[lead], 0.0, is_causal, attn_mask=attn_mask, scale=scale
    )
    return result if query.ndim == 4 else result.reshape(*query.shape[:-1], value.shape[-1]).contiguous()


@family.kernel("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    if dropout_p:
        raise Unsupported("has no invariant kernel with dropout")
    if (attn_mask is not None or is_causal) and _skipping.is_on():
        raise _skipping.refusal(
            "attention that TorchScript, a nested tensor or one of torch's private ops reaches",
            "Call scaled_dot_product_attention from Python, on dense tensors",
        )
    return primitives.attention_with_log_sums(q, k, v, attn_mask, causal=is_causal, scale=scale)


@family.kernel("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    log_sums: Tensor,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    return gradients(grad, q, k, v, attn_mask, causal=is_causal, scale=scale)


# With `skip_masked`. As ops of their own, these two are seen by other modes, and recorded into plans.

_ARGUMENTS = "Tensor q, Tensor k, Tensor v, Tensor? mask, bool causal, float? scale, float cutoff"
_library = torch.library.Library("samebits", "FRAGMENT")
_library.define(f"masked_attention({_ARGUMENTS}) -> Tensor")
_library.define(f"masked_attention_backward(Tensor grad, {_ARGUMENTS}) -> (Tensor, Tensor, Tensor)")


@family.kernel("samebits.masked_attention")
def masked_attention(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> Tensor:
    return primitives.masked_attention(q, k, v, *options)


@family.kernel("samebits.masked_attention_backward")
def masked_attention_backward(grad: Tensor, *arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    return gradients(grad, *arguments)


def _empty_result(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> Tensor:
    return torch.empty_like(q) if q.shape[3] == v.shape[3] else q.new_empty(*q.shape[:3], v.shape[3])


_library.impl("masked_attention", masked_attention, "CPU")
_library.impl("masked_attention", _empty_result, "Meta")
_library.impl("masked_attention_backward", masked_attention_backward, "CPU")
_library.impl("masked_attention_backward", lambda _, *given: tuple(map(torch.empty_like, given[:3])), "Meta")
