"""Fused attention. It has the bits of torch's math route, which arrives here as separate ops."""

from torch import Tensor

from samebits import _core
from samebits.ops.arrays import widen
from samebits.torch._table import Family, Unsupported

family = Family("attention")

# nn.TransformerEncoder asks this of a padding mask before it notices the mode.
family.exact("_nested_tensor_from_mask_left_aligned")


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
