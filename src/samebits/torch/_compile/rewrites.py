"""Puts back together what torch takes apart above the mode, by the contract's equal routes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from samebits._ops import primitives
from samebits.torch._bridge import FLOATS
from samebits.torch._compile import symbolic
from samebits.torch._compile.steps import Node, Step, needed
from samebits.torch._ops import pooling

Makers = dict[Node | None, Step]


def rewritten(steps: Sequence[Step], wanted: Sequence[Node]) -> list[Step]:
    """Only the steps that lead to the wanted nodes."""
    steps, used = needed(steps, wanted)
    makers: Makers = {node: step for step in steps for node in step.results}
    result = []
    for step in steps:
        rule = _RULES.get(step.name)
        applies = rule is not None and used.isdisjoint(step.results[1:])
        result.append((rule(step, makers) if rule is not None and applies else None) or step)
    return needed(result, wanted)[0]


def _made_by(node: Any, makers: Makers, *names: str) -> Step | None:
    step = makers.get(node)
    return step if step is not None and step.name in names else None


def _same_sizes(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return [*map(symbolic.expression_of, a)] == [*map(symbolic.expression_of, b)]


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return primitives.matmul(x, weight, bias)


def _unfolded_product(step: Step, makers: Makers) -> Step | None:
    """Torch folds the leading axes around a product, and the views would keep a plan from fusing across."""
    product, result = _made_by(step.args[0], makers, "mm", "addmm"), step.results[0]
    if product is None or product.kwargs or result is None or product.results[0].dtype is not result.dtype:  # type: ignore[union-attr]
        return None
    *bias, folded, weight = product.args
    fold = _made_by(folded, makers, "view", "_unsafe_view")
    if (
        fold is None
        or result.dtype not in FLOATS
        or not all(_same_sizes(b.shape, weight.shape[1:]) for b in bias)
    ):
        return None
    x = fold.args[0]
    if not (
        x.dtype is result.dtype
        and _same_sizes(x.shape[-1:], folded.shape[1:])
        and _same_sizes(result.shape, (*x.shape[:-1], weight.shape[1]))
    ):
        return None
    return Step(_product, (x, weight, *bias), step.results)


def _layer_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    return primitives.layer_norm(x, weight, bias, eps)


def _norm_alone(step: Step, makers: Makers) -> Step | None:
    x, shape, *others = step.args
    return Step(_layer_norm, (x, *others), step.results[:1]) if len(shape) == 1 else None


def _pool_alone(step: Step, makers: Makers) -> Step | None:
    is_fixed = all(isinstance(symbolic.expression_of(size), int) for size in step.args[0].shape[-2:])
    if not is_fixed or step.args[0].dtype not in FLOATS:
        return None
    return Step(pooling.maximum_alone, (2, *step.args), step.results[:1])


def _attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float | None
) -> Tensor:
    return primitives.attention(q, k, v, mask, causal, scale)


def _attention_alone(step: Step, makers: Makers) -> Step | None:
    q, k, v, *options = step.args
    dropout_p, causal = options + [0.0, False][len(options) :]
    if dropout_p:
        return None
    shared = [_before_repeating(x, makers) for x in (k, v)]
    if _same_sizes(shared[0].shape[:2], shared[1].shape[:2]):
        k, v = shared
    mask = _before_widening(step.kwargs.get("attn_mask"), makers)
    return Step(_attention, (q, k, v, mask, causal, step.kwargs.get("scale")), step.results[:1])


def _before_repeating(x: Node, makers: Makers) -> Node:
    """Keys or values, before a model copied each head for the group that shares it."""
    source: Any = x
    for names in (("_unsafe_view", "view"), ("clone",), ("expand",), ("unsqueeze",)):
        if (step := _made_by(source, makers, *names)) is None:
            return x
        source, spread = step.args[0], step.results[0]
        if step.name == "expand":
            repeated = spread
    fits = (
        source.ndim == 4
        and step.args[1] == 2  # type: ignore[union-attr]
        and source.dtype is x.dtype
        and _same_sizes((*repeated.shape[:2], *repeated.shape[3:]), source.shape)  # type: ignore[union-attr]
        and _same_sizes((x.shape[0], *x.shape[2:]), (source.shape[0], *source.shape[2:]))
    )
    return source if fits else x


def _before_widening(mask: Node | None, makers: Makers) -> Node | None:
    """The boolean mask that torch turned into 0 and -inf."""
    choice = None if mask is None else _made_by(mask, makers, "where")
    numbers = [_made_by(x, makers, "scalar_tensor") for x in choice.args[1:]] if choice else []
    is_widened = [number and number.args[0] for number in numbers] == [0, -math.inf]
    return choice.args[0] if choice and is_widened else mask


_RULES: dict[str, Callable[[Step, Makers], Step | None]] = {
    "view": _unfolded_product,
    "_unsafe_view": _unfolded_product,
    "native_layer_norm": _norm_alone,
    "max_pool2d_with_indices": _pool_alone,
    "_scaled_dot_product_flash_attention_for_cpu": _attention_alone,
}
