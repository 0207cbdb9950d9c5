"""In a block, the default step of Adam, AdamW and SGD skips the modes. This changes time, never bits.

Torch spells it as up to ten ops for each parameter, and each would pass through both modes and memory.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits._ops import optimiser, primitives
from samebits.torch import _internals
from samebits.torch._bridge import WIDE
from samebits.torch._modes import are_alone

_OFF = ("amsgrad", "capturable", "differentiable", "fused", "has_complex", "has_sparse_grad")
_UNSET = ("foreach", "grad_scale", "found_inf")
_NUMBERS = ("lr", "beta1", "beta2", "eps", "weight_decay", "momentum", "dampening")


def _are_alike(params: Sequence[Tensor], *others: Sequence[Tensor | None]) -> bool:
    for param, *row in zip(params, *others, strict=True):
        dtype, shape = param.dtype, param.shape
        if dtype not in WIDE or not (param.is_cpu and param.is_contiguous()):
            return False
        for x in row:
            if x is None or x.dtype is not dtype or x.shape != shape or not (x.is_cpu and x.is_contiguous()):
                return False
    return True


def _is_count(step: Tensor) -> bool:
    return step.is_cpu and step.ndim == 0 and step.dtype in WIDE


def _adam(lists: Sequence[list[Tensor]], options: dict[str, Any]) -> bool:
    params, grads, means, squares, _, steps = lists
    if not _are_alike(params, grads, means, squares) or not all(map(_is_count, steps)):
        return False
    decay = options["weight_decay"]
    coupled, apart = (0, decay) if options.get("decoupled_weight_decay") else (decay, 0)
    rates = {name: options[name] for name in ("lr", "beta1", "beta2", "eps")}
    factors: dict[float, optimiser.AdamFactors] = {}
    torch.autograd.graph.increment_version([*params, *means, *squares, *steps])
    for param, grad, mean, square, step in zip(params, grads, means, squares, steps, strict=True):
        count = primitives.add(step, 1, out=step).item()
        if count not in factors:
            factors[count] = optimiser.adam_factors(count, decoupled_decay=apart, **rates)
        grad = optimiser.descent_gradient(grad, param, weight_decay=coupled, maximize=options["maximize"])
        primitives.adam(param, grad, mean, square, *factors[count])
    return True


def _sgd(lists: Sequence[list[Tensor]], options: dict[str, Any]) -> bool:
    params, grads, velocities = lists
    states = [velocities] if options["momentum"] else []  # each is None before its first step
    if not _are_alike(params, grads, *states):
        return False
    descent = {name: options[name] for name in ("weight_decay", "maximize")}
    momentum = {name: options[name] for name in ("momentum", "dampening", "nesterov")}
    torch.autograd.graph.increment_version([x for part in (params, *states) for x in part])
    for i, param in enumerate(params):
        grad = optimiser.descent_gradient(grads[i], param, **descent)
        if states:
            grad, _ = optimiser.with_momentum(grad, velocities[i], **momentum)
        optimiser.sgd(param, grad, lr=options["lr"])
    return True


def _is_ordinary(lists: Any, options: dict[str, Any]) -> bool:
    return (
        _internals.are_plain(lists)
        and not (torch.is_grad_enabled() or _internals.in_func_transform())
        and not any(map(options.get, _OFF))
        and all(options.get(name) is None for name in _UNSET)
        and all(type(options.get(name, 0)) in (int, float) for name in _NUMBERS)
    )


def _first_trying(
    shortcut: Callable[[Any, dict[str, Any]], bool], count: int, stock: Callable[..., None]
) -> Callable[..., None]:
    """A shortcut takes `count` lists of tensors, and tells whether it took the step."""

    @functools.wraps(stock)
    def step(*lists: Any, **options: Any) -> None:
        if not torch.compiler.is_compiling() and are_alone() and len(lists) == count:
            with _internals.no_function_modes(), _internals.no_dispatch_modes():
                if _is_ordinary(lists, options) and shortcut(lists, options):
                    return
        stock(*lists, **options)

    return step


def _past_function_mode(stock: Callable[..., Any]) -> Callable[..., Any]:
    """It would see each `p.grad`, and has nothing to do there."""

    @functools.wraps(stock)
    def run(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not are_alone():
            return stock(*args, **kwargs)
        modes = _internals.function_modes()
        try:
            _internals.pop_function_mode()
            return stock(*args, **kwargs)
        finally:
            _internals.set_function_modes(modes)

    return run


_internals.replace_bookkeeping(_past_function_mode)
_internals.replace_step("adam", functools.partial(_first_trying, _adam, 6))
_internals.replace_step("sgd", functools.partial(_first_trying, _sgd, 3))
