"""Fused attention. It has the bits of torch's math route, which arrives here as separate ops."""

import torch
from torch import Tensor

from samebits import _core
from samebits._ops.arrays import widen
from samebits.torch import _internals
from samebits.torch._table import Family, Unsupported, replaces

family = Family("attention")

_MANY_SCORES = 1 << 22

# nn.TransformerEncoder asks this of a padding mask before it notices the mode.
family.exact("_nested_tensor_from_mask_left_aligned")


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
    if dropout_p or min(query.ndim, key.ndim) < 2 or query.shape[-2] * key.shape[-2] < _MANY_SCORES:
        return NotImplemented
    shared = slice(-3 if enable_gqa else -2)
    if query.ndim > 4 or query.shape[shared] != key.shape[shared] or key.shape[:-1] != value.shape[:-1]:
        return NotImplemented
    if attn_mask is not None and (is_causal or attn_mask.requires_grad or attn_mask.ndim > query.ndim):
        return NotImplemented
    if not _internals.are_plain((query, key, value, attn_mask)):
        return NotImplemented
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
    return _core.attention_with_log_sums(q, k, v, attn_mask, is_causal, scale)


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
    if k.shape[1] == q.shape[1]:
        return _core.attention_backward(grad, q, k, v, attn_mask, is_causal, scale)
    # The math route sums a group of heads in the compute type, and only then rounds.
    dq, dk, dv = _core.attention_backward(grad, widen(q), widen(k), widen(v), attn_mask, is_causal, scale)
    dk, dv = (_core.sum(d.unflatten(1, (k.shape[1], -1)), [2]) for d in (dk, dv))
    return dq.to(q.dtype), dk.to(q.dtype), dv.to(q.dtype)
