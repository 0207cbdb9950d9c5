"""Whole calls for which torch would pick a route of CUDA's own. Each takes the CPU's route instead.

That has to happen above autograd, since the route decides the gradient's formula too.
"""

import math
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from samebits._ops.table import Handler, Unsupported
from samebits.torch import _internals
from samebits.torch._bridge import HALVES
from samebits.torch._ops import random
from samebits.torch._ops.attention import is_constant_mask, long_attention
from samebits.torch._ops.common import widen
from samebits.torch._table import CUDA_ENTRIES, FUNCTIONS, ORDINARY_ROUTE, Family

family = Family("random", CUDA_ENTRIES)

HANDLERS: dict[Any, Handler] = {}


def install() -> None:
    FUNCTIONS.update({f: partial(_by_device, handler, FUNCTIONS.get(f)) for f, handler in HANDLERS.items()})


def _by_device(on_cuda: Handler, elsewhere: Handler | None, /, *args: Any, **kwargs: Any) -> Any:
    x = args[0] if args else next((value for value in kwargs.values() if isinstance(value, Tensor)), None)
    if isinstance(x, Tensor) and x.is_cuda and not x.is_nested:
        return on_cuda(*args, **kwargs)
    return ORDINARY_ROUTE if elsewhere is None else elsewhere(*args, **kwargs)


def _replaces(*functions: Any) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


# Dropout. torch's fused form multiplies by 1 / (1 - p), and its plain form by the mask over 1 - p.

_asked_for_fused = ContextVar("samebits_asked_for_fused_dropout", default=False)


@_replaces(F.dropout)
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return (
        F.dropout(input, p, training, inplace) if inplace or not training else random.plain_dropout(input, p)
    )


_replaces(*_internals.spellings("dropout"))(lambda input, p, train: dropout(input, p, train))


def _fused_on_request(function: Handler, *args: Any, **kwargs: Any) -> Any:
    token = _asked_for_fused.set(True)
    try:
        return function(*args, **kwargs)
    finally:
        _asked_for_fused.reset(token)


HANDLERS.update({f: partial(_fused_on_request, f) for f in _internals.spellings("native_dropout")})


@family.decomposition("native_dropout")
def fused_dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if not _asked_for_fused.get():
        raise Unsupported("is CUDA's own route for dropout, which TorchScript reaches; call it from Python")
    return random.dropout(x, p, train)


@_replaces(F.rms_norm, *_internals.spellings("rms_norm"))
def rms_norm(
    input: Tensor, normalized_shape: Any, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    shape = [normalized_shape] if isinstance(normalized_shape, int) else list(normalized_shape)
    if (
        not shape
        or list(input.shape[-len(shape) :]) != shape
        or (weight is not None and [*weight.shape] != shape)
    ):
        return ORDINARY_ROUTE  # for torch's error
    if torch.is_autocast_enabled("cuda") and _internals.autocast_widens_rms_norm():
        input, weight = widen(input), None if weight is None else widen(weight)
    return _internals.run_composite(_internals.fused_rms_norm, input, shape, weight, eps)[0]


def cpu_would_fuse(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, enable_gqa: bool) -> bool:
    """The routes have equal bits, but hand their three gradients on in another order.

    A choice among CUDA's kernels that leaves the CPU none counts as the default.
    """
    if torch.backends.cuda.math_sdp_enabled() and not torch.backends.cuda.flash_sdp_enabled():
        return False
    if not (q.ndim == k.ndim == 4 and k.shape == v.shape and q.stride(3) == k.stride(3) == v.stride(3) == 1):
        return False
    heads_fit = q.shape[1] % k.shape[1] == 0 if enable_gqa else q.shape[1] == k.shape[1]
    if not heads_fit or (q.shape[0], q.shape[3]) != (k.shape[0], k.shape[3]):
        return False
    return mask is None or (mask.ndim in (2, 4) and is_constant_mask(mask, q, k))


@_replaces(F.scaled_dot_product_attention, *_internals.spellings("scaled_dot_product_attention"))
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
    if isinstance(attn_mask, Tensor) and type(attn_mask).__module__ == "torch.nn.attention.bias":
        return ORDINARY_ROUTE  # it holds no values, and picks a route itself
    if torch.is_autocast_enabled("cuda"):
        dtype = torch.get_autocast_dtype("cuda")
        narrow: list[Any] = [
            x.to(dtype) if x is not None and x.dtype in (torch.float32, *HALVES) else x
            for x in (query, key, value, attn_mask)
        ]
        with torch.autocast("cuda", enabled=False):
            return attention(*narrow, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)
    inputs = query, key, value
    options: dict[str, Any] = {"scale": scale, "enable_gqa": enable_gqa}
    is_valid = (
        query.dtype is key.dtype is value.dtype
        and query.device == key.device == value.device
        and min(x.ndim for x in inputs) >= 2
        and (attn_mask is None or attn_mask.dtype in (torch.bool, torch.float32, query.dtype))
    )
    if not is_valid or not all(x.numel() for x in inputs):  # torch settles both before it picks a route
        return F.scaled_dot_product_attention(*inputs, attn_mask, dropout_p, is_causal, **options)
    result = long_attention(*inputs, attn_mask, dropout_p, is_causal, **options)
    if result is not ORDINARY_ROUTE:
        return result
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        attn_mask = torch.full_like(attn_mask, -math.inf, dtype=query.dtype).masked_fill_(attn_mask, 0)
    if not dropout_p and cpu_would_fuse(*inputs, attn_mask, enable_gqa):
        return _internals.fused_attention(*inputs, 0.0, is_causal, attn_mask=attn_mask, scale=scale)[0]
    if not dropout_p > 0:
        return _internals.math_attention(*inputs, attn_mask, 0.0, is_causal, **options)[0]
    # The math route would call CUDA's dropout. So it gets values of no width, and gives only the weights.
    q, k, v = inputs if torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed() else map(widen, inputs)
    weights = _internals.math_attention(q, k, v.detach()[..., :0], attn_mask, 0.0, is_causal, **options)[1]
    if enable_gqa and v.size(-3) != q.size(-3):
        v = v.repeat_interleave(q.size(-3) // v.size(-3), -3)
    return (random.plain_dropout(weights, dropout_p) @ v).to(query.dtype)


@_replaces(F.multi_head_attention_forward)
def multi_head_attention(*args: Any, **kwargs: Any) -> Any:
    """No function mode sees the calls inside it."""
    names = {"dropout": dropout, "scaled_dot_product_attention": attention}
    return _internals.past_function_modes(F.multi_head_attention_forward, **names)(*args, **kwargs)


class _TorchWithoutDeterminism:
    """Stands in for the module `torch` in one function."""

    def __getattr__(self, name: str) -> Any:
        return (lambda: False) if name == "are_deterministic_algorithms_enabled" else getattr(torch, name)


def _as_one_op(function: Handler, *args: Any, **kwargs: Any) -> Any:
    """Asked for deterministic algorithms, these would spell themselves in other ops on a GPU."""
    if not torch.are_deterministic_algorithms_enabled():
        return ORDINARY_ROUTE
    return _internals.past_function_modes(function, torch=_TorchWithoutDeterminism())(*args, **kwargs)


HANDLERS.update({f: partial(_as_one_op, f) for f in (F.interpolate, F.pad, F.max_pool3d_with_indices)})
