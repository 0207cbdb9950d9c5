"""Whole calls of a trainer's step that cross the dispatch mode less often. This changes time, never bits.

A micro-batch of short rows spends much of its time between its ops, most of which are views. Each call here
builds the graph that torch would, node for node, since that decides the order in which gradients add, also
those of gradients. Only a product's node is ours, and it skips the mode unless it has to build a graph too.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from samebits._ops import primitives
from samebits.torch import _internals, _skipping
from samebits.torch._bridge import WIDE
from samebits.torch._ops.attention import is_constant_mask
from samebits.torch._state import training_steps
from samebits.torch._table import ORDINARY_ROUTE


def _is_quick(grad: Tensor) -> bool:
    return not torch.is_grad_enabled() and _internals.is_unwatched((grad,))


class _Affine(torch.autograd.Function):
    """`addmm`, of a row-major x and a column-major weight."""

    @staticmethod
    def forward(ctx: Any, bias: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        _, for_x, for_weight = ctx.needs_input_grad
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(x if for_weight else None, weight if for_x else None)
        return primitives.matmul(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        if grad is None:
            return None, None, None
        (x, weight), for_bias = ctx.saved_tensors, ctx.needs_input_grad[0]
        with _internals.no_function_modes():
            if not _is_quick(grad):  # autograd sums the bias's
                return (grad if for_bias else None), *_affine_gradients(torch.mm, grad, x, weight)
            with _internals.no_dispatch_modes():
                of_bias = primitives.sum(grad, [0]) if for_bias else None
                return of_bias, *_affine_gradients(primitives.matmul, grad, x, weight)


def _affine_gradients(product: Callable[..., Tensor], grad: Tensor, x: Any, weight: Any) -> Any:
    return (
        None if weight is None else product(grad, weight.t()),
        None if x is None else product(grad.t(), x).t(),
    )


class _Products(torch.autograd.Function):
    """`bmm`."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        for_a, for_b = ctx.needs_input_grad
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(a if for_b else None, b if for_a else None)
        return primitives.matmul(a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        if grad is None:
            return None, None
        a, b = ctx.saved_tensors
        with _internals.no_function_modes():
            if not _is_quick(grad):
                return _product_gradients(torch.bmm, grad, a, b)
            with _internals.no_dispatch_modes():
                return _product_gradients(primitives.matmul, grad, a, b)


def _product_gradients(product: Callable[..., Tensor], grad: Tensor, a: Any, b: Any) -> Any:
    of_b = None if a is None else product(a.transpose(1, 2), grad)  # first, as in torch
    return None if b is None else product(grad, b.transpose(1, 2)), of_b


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    """Of 4-d tensors with the same first two sizes."""
    with _internals.no_dispatch_modes():
        left, right = (x.expand(x.shape).reshape(-1, *x.shape[2:]) for x in (a, b))
        return _internals.unsafe_view(_Products.apply(left, right), (*a.shape[:3], b.shape[3]))


def _are_alike(first: Tensor, *others: Tensor) -> bool:
    return first.dtype in WIDE and first.is_cpu and all(x.dtype is first.dtype and x.is_cpu for x in others)


def _linear(input: Any = None, weight: Any = None, bias: Tensor | None = None, **others: Any) -> Tensor:
    """torch also takes `out`, and NumPy's names for the input."""
    if others or bias is None or input.ndim != 3 or not _are_alike(input, weight, bias):
        return ORDINARY_ROUTE
    count, length, depth = input.shape
    if bias.ndim != 1 or weight.shape != (bias.numel(), depth) or min(count * length, *weight.shape) < 2:
        return ORDINARY_ROUTE
    if not (input.is_contiguous() and weight.is_contiguous() and bias.is_contiguous()):
        return ORDINARY_ROUTE
    with _internals.no_dispatch_modes():
        return _Affine.apply(bias, input.view(-1, depth), weight.t()).view(count, length, -1)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    **others: Any,
) -> Tensor:
    """With dropout, for which torch takes its math route."""
    if is_causal or any(others.values()) or not (0 < dropout_p < 1 and (scale is None or scale > 0)):
        return ORDINARY_ROUTE
    shape = query.shape
    if not (len(shape) == 4 and shape == key.shape == value.shape and shape[0] and min(shape[1:]) > 1):
        return ORDINARY_ROUTE
    if not (_are_alike(query, key, value) and torch.backends.cuda.math_sdp_enabled()) or _skipping.is_on():
        return ORDINARY_ROUTE
    if attn_mask is not None:
        is_usual = attn_mask.ndim == 4 and attn_mask.is_cpu and attn_mask.dtype in (torch.bool, query.dtype)
        if not (is_usual and is_constant_mask(attn_mask, query, key)):
            return ORDINARY_ROUTE
        if attn_mask.dtype is torch.bool:
            attn_mask = torch.where(attn_mask, query.new_zeros(()), -math.inf)
    root = math.sqrt(1 / math.sqrt(shape[3]) if scale is None else scale)
    scores = _matmul(query * root, key.transpose(2, 3) * root)
    weights = _internals.safe_softmax(scores if attn_mask is None else scores + attn_mask, -1)
    return _matmul(torch.dropout(weights, dropout_p, True), value)


def _off_mode(move: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        with _internals.no_dispatch_modes():
            return move(x, *args, **kwargs) if x.is_cpu else ORDINARY_ROUTE

    return run


# Each may give ORDINARY_ROUTE. Call one only if `suits` its arguments.
CALLS: dict[Any, Callable[..., Tensor]] = {
    F.linear: _linear,
    F.scaled_dot_product_attention: _attention,
    **{move: _off_mode(move) for move in (Tensor.view, Tensor.transpose, Tensor.reshape, Tensor.contiguous)},
}


def suits(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Not in a checkpoint, which matches the saved tensors of its two runs by their order."""
    return (
        bool(training_steps)
        and torch.is_grad_enabled()
        and _internals.is_unwatched((*args, *kwargs.values()))
        and not (_internals.count_function_modes() or _internals.hooks_saved_tensors())
    )
