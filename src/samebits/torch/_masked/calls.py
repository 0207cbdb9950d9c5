"""What runs in place of each of torch's attention functions. Without a mask, they are left as they are."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from samebits._ops.table import Handler
from samebits.torch import _internals, _skipping
from samebits.torch._bridge import FLOATS, HALVES
from samebits.torch._cuda.functions import cpu_would_fuse
from samebits.torch._masked import steps
from samebits.torch._ops.attention import MANY_SCORES
from samebits.torch._ops.common import widen
from samebits.torch._table import ORDINARY_ROUTE


def _cutoff(q: Tensor, mask: Tensor | None) -> float:
    """The highest number that masks a key. Adding it would leave next to nothing of a score."""
    is_narrow = q.dtype is torch.float16 or (mask is not None and mask.dtype is torch.float16)
    return -(2.0**15) if is_narrow else -(2.0**24)


def _seen_in(mask: Tensor, q: Tensor) -> Tensor:
    return mask if mask.dtype is torch.bool else ~(mask <= _cutoff(q, mask))


def _is_on_cpu(q: Tensor) -> bool:
    """A device that the mode refuses anyway, or that holds no values, is left to the ordinary route."""
    if q.is_cuda:
        raise _skipping.refusal("attention on a GPU", "Run the model on the CPU")
    return q.is_cpu


def _as_autocast_would(*tensors: Any) -> list[Any]:
    if not torch.is_autocast_enabled("cpu"):
        return list(tensors)
    dtype = torch.get_autocast_dtype("cpu")
    # torch casts the last first, and a float32 leaf only once. That decides how its gradients add up.
    results = list(tensors)
    cached: dict[int, Tensor] = {}
    for i, x in reversed([*enumerate(tensors)]):
        if x is not None and x.dtype in (torch.float32, *HALVES):
            is_cached = x.dtype is torch.float32 and x.is_leaf and torch.is_autocast_cache_enabled()
            results[i] = cached.setdefault(id(x), x.to(dtype)) if is_cached else x.to(dtype)
    return results


def attention(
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
    if (attn_mask is None and not is_causal) or not _is_on_cpu(query):
        return ORDINARY_ROUTE
    if query.is_nested:
        raise _skipping.refusal("attention on nested tensors", "Pad them")
    q, k, v, mask = _as_autocast_would(query, key, value, _internals.as_plain_mask(attn_mask, query.device))
    is_valid = (
        q.dtype in FLOATS
        and q.dtype is k.dtype is v.dtype
        and min(q.ndim, k.ndim, v.ndim) >= (3 if enable_gqa else 2)
        and (mask is None or mask.dtype in (torch.bool, torch.float32, q.dtype))
    )
    if not is_valid or 0 in (*q.shape, *k.shape, *v.shape):  # torch settles both before it picks a route
        return ORDINARY_ROUTE
    if torch.is_autocast_enabled("cpu"):
        with torch.autocast("cpu", enabled=False):
            return attention(q, k, v, mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)
    if dropout_p or not _can_fuse(q, k, v, mask, enable_gqa):
        return _in_steps(q, k, v, mask, dropout_p, is_causal, scale, enable_gqa)
    options = mask, is_causal, scale, _cutoff(q, mask)
    if q.ndim == 4 and cpu_would_fuse(q, k, v, mask, enable_gqa):
        return _fused(q, k, v, *options)
    if _needs_gradient(q, k, v) and q.shape[-2] * k.shape[-2] < MANY_SCORES:
        return _in_steps(q, k, v, mask, 0.0, is_causal, scale, enable_gqa)  # which has a second derivative
    lead = (None,) * (4 - q.ndim)
    return _fused(q[lead], k[lead], v[lead], *options).contiguous().view(*q.shape[:-1], v.shape[-1])


def _needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)


def _can_fuse(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, enable_gqa: bool) -> bool:
    if _internals.in_func_transform() or _internals.has_tangents() or _needs_gradient(mask):
        return False
    shared = slice(-3 if enable_gqa else -2)
    return (
        q.ndim == k.ndim <= 4
        and q.shape[shared] == k.shape[shared]
        and k.shape[:-1] == v.shape[:-1]
        and (mask is None or mask.ndim <= q.ndim)
    )


def _fused(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> Tensor:
    run = _Fused.apply if _needs_gradient(q, k, v) else torch.ops.samebits.masked_attention.default
    result: Tensor = run(q, k, v, *options)
    return result


class _Fused(torch.autograd.Function):
    """The node holds the route, so its backward pass skips the same keys wherever it runs."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, *options: Any) -> Any:
        ctx.save_for_backward(q, k, v, mask)
        ctx.options = options
        return torch.ops.samebits.masked_attention.default(q, k, v, mask, *options)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        found = _FusedBackward.apply(*grads, *ctx.saved_tensors, *ctx.options)
        return *found, None, None, None, None


class _FusedBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        return torch.ops.samebits.masked_attention_backward.default(*arguments)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        raise RuntimeError(
            "fused attention has no second derivative, as on stock torch; "
            "run it inside torch.nn.attention.sdpa_kernel(SDPBackend.MATH)"
        )


def _in_steps(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    """In the order of torch's math route, which decides how the gradients of a shared input add up."""
    dtype, seen = q.dtype, torch.ones((), dtype=torch.bool, device=q.device)
    if is_causal:
        seen = seen.expand(q.shape[-2], k.shape[-2]).tril()
    if mask is not None:
        seen = seen & _seen_in(mask, q)
    q, k, v = map(widen, (q, k, v))
    scale = 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    root = math.sqrt(abs(scale))
    q = q * (-root if scale < 0 else root)
    if enable_gqa:
        heads = q.shape[-3]
        if heads % k.shape[-3] or heads % v.shape[-3]:
            raise RuntimeError(f"the key and value heads must divide the {heads} query heads")
        k, v = (x.repeat_interleave(heads // x.shape[-3], -3) for x in (k, v))
    scores = steps.scores(q, k * root, seen)
    if mask is not None and mask.dtype is not torch.bool:
        scores = scores + mask
    weights = steps.softmax(scores, seen)
    return steps.weighted_sum(F.dropout(weights, dropout_p) if dropout_p else weights, v, seen).to(dtype)


def _attention_or_ordinary(*args: Any, **kwargs: Any) -> Tensor:
    result = attention(*args, **kwargs)
    return F.scaled_dot_product_attention(*args, **kwargs) if result is ORDINARY_ROUTE else result


class _TorchWithMask:
    """Stands in for the module `torch` in one call of multi-head attention.

    With `need_weights` and a mask, that call takes baddbmm, softmax and bmm, in this order.
    """

    def __init__(self) -> None:
        self._seen: Tensor | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)

    def baddbmm(self, mask: Tensor, q: Tensor, turned_k: Tensor) -> Tensor:
        mask, q, k = _as_autocast_would(mask, q, turned_k.mT)
        self._seen = _seen_in(mask, q)
        return steps.scores(q, k, self._seen) + mask

    def softmax(self, x: Tensor, dim: int) -> Tensor:
        return x.softmax(dim) if self._seen is None else steps.softmax(x, self._seen)

    def bmm(self, a: Tensor, b: Tensor) -> Tensor:
        if self._seen is None:
            return torch.bmm(a, b)
        weights, v = _as_autocast_would(a, b)
        return steps.weighted_sum(weights, v, self._seen)


def multi_head_attention(*args: Any, **kwargs: Any) -> Any:
    """No function mode sees the calls inside it. torch hands a mode the masks by name."""
    if (kwargs["attn_mask"] is None and kwargs["key_padding_mask"] is None) or not _is_on_cpu(args[0]):
        return ORDINARY_ROUTE
    stand_in = _TorchWithMask()
    return _internals.past_function_modes(
        F.multi_head_attention_forward,
        torch=stand_in,
        softmax=stand_in.softmax,
        scaled_dot_product_attention=_attention_or_ordinary,
    )(*args, **kwargs)


ATTENTION_CALLS: dict[Any, Handler] = {
    F.scaled_dot_product_attention: attention,
    **dict.fromkeys(_internals.spellings("scaled_dot_product_attention"), attention),
    F.multi_head_attention_forward: multi_head_attention,
}
