"""Fused optimiser steps and loss scaling, where counts, rates and flags are on the GPU and stay there."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits._ops import arithmetic, optimiser, primitives
from samebits._ops.arrays import DType, dtype_of
from samebits._ops.formula import formula
from samebits._ops.table import NO_KERNEL, Unsupported
from samebits.torch import _internals
from samebits.torch._bridge import CPU
from samebits.torch._devices import upload
from samebits.torch._state import state
from samebits.torch._table import CUDA_ENTRIES, Family

family = Family("optimiser", CUDA_ENTRIES)

_MOST_POWERS = 1 << 22
_LOG_OF_NOTHING = -38  # 1 - exp of this is 1 in float64

_decayed = formula(lambda count, decay: 1 + (count - 1) * decay)


def install() -> None:
    """On CUDA, torch defaults to its `foreach` code, which spells several optimisers in another way."""

    def devices(stock: Callable[[], list[str]]) -> list[str]:
        return stock() if torch.compiler.is_compiling() or not state.blocks else []

    _internals.replace_foreach_devices(devices)


def _gradients(
    params: Sequence[Tensor],
    grads: Sequence[Tensor],
    states: Sequence[Sequence[Tensor]],
    weight_decay: float,
    maximize: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> Iterator[tuple[int, Tensor, Tensor]]:
    """As on the CPU. But if loss scaling overflowed, the caller's step is taken, and then undone."""
    is_good = None if found_inf is None else found_inf.reshape(()) == 0
    for i, (param, grad) in enumerate(zip(params, grads, strict=True)):
        written = [] if is_good is None else [param, grad, *(part[i] for part in states if part)]
        before = [x.clone() for x in written]
        if grad_scale is not None:
            primitives.divide(grad, grad_scale.reshape(()), out=grad)
        yield i, param, optimiser.descent_gradient(grad, param, weight_decay=weight_decay, maximize=maximize)
        if is_good is not None:
            for new, old in zip(written, before, strict=True):
                torch.where(is_good, new, old, out=new)


@functools.lru_cache(maxsize=8)
def _corrections(beta: float, root: bool) -> Tensor:
    """1 - beta ** count, or its root, up to where it is 1. Only the host has the C library's `pow`."""
    last = math.ceil(_LOG_OF_NOTHING / math.log(beta)) if 0 < beta < 1 else 1
    if not 0 <= beta < 1 or last > _MOST_POWERS:
        raise Unsupported(f"{NO_KERNEL} on CUDA for a beta of {beta}; pass fused=False")
    values = [1 - beta**count for count in range(last + 1)]
    return torch.tensor([x**0.5 for x in values] if root else values, dtype=torch.float64, device=CPU)


def _counts(steps: Sequence[Tensor]) -> Tensor:
    return torch.stack([step.reshape(()) for step in steps])


def _at(table: Tensor, counts: Tensor) -> Tensor:
    return upload(table, counts.device)[counts.long().clamp_max(len(table) - 1)]


def _rates(lr: Any, divisors: Tensor) -> Tensor:
    """-lr / divisors. A learning rate that is a tensor computes in its own dtype."""
    if isinstance(lr, Tensor):
        return primitives.divide(lr.reshape(()), divisors, dtype=dtype_of(lr)).neg()
    return primitives.divide(lr, divisors).neg()


def _adam(name: str, decoupled: bool) -> None:
    @family.kernel(name)
    def step(
        params: list[Tensor],
        grads: list[Tensor],
        means: list[Tensor],
        squares: list[Tensor],
        largest_squares: list[Tensor],
        steps: list[Tensor],
        *,
        lr: Any,
        beta1: float,
        beta2: float,
        weight_decay: float,
        eps: float,
        amsgrad: bool,
        **options: Any,
    ) -> None:
        coupled, apart = (0, weight_decay) if decoupled else (weight_decay, 0)
        if isinstance(lr, Tensor) and apart:
            decay = primitives.subtract(1, primitives.multiply(lr.reshape(()), apart))
        else:
            decay = 1 - lr * apart if apart else 1.0
        counts = _counts(steps)
        rates: Any = _rates(lr, _at(_corrections(beta1, root=False), counts))
        biases: Any = _at(_corrections(beta2, root=True), counts)
        states = means, squares, largest_squares
        for i, param, grad in _gradients(params, grads, states, coupled, **options):
            factors = optimiser.AdamFactors(beta1, beta2, decay, biases[i], eps, rates[i])
            optimiser.adam(
                param, grad, means[i], squares[i], factors, largest_squares[i] if amsgrad else None
            )


_adam("_fused_adam_", decoupled=False)
_adam("_fused_adamw_", decoupled=True)


@family.kernel("_fused_sgd_")
def sgd(
    params: list[Tensor],
    grads: list[Tensor],
    buffers: list[Tensor],
    *,
    momentum: float,
    lr: Any,
    dampening: float,
    nesterov: bool,
    is_first_step: bool,
    **options: Any,
) -> None:
    rate = -(lr.reshape(()) if isinstance(lr, Tensor) else lr)
    for i, param, grad in _gradients(params, grads, [buffers], **options):
        if momentum:
            grad, _ = optimiser.with_momentum(
                grad,
                buffers[i],
                momentum=momentum,
                dampening=dampening,
                nesterov=nesterov,
                first=is_first_step,
            )
        arithmetic.add_scaled(param, grad, rate, out=param)


@family.kernel("_fused_adagrad_")
def adagrad(
    params: list[Tensor],
    grads: list[Tensor],
    squares: list[Tensor],
    steps: list[Tensor],
    *,
    lr: Any,
    lr_decay: float,
    eps: float,
    **options: Any,
) -> None:
    rates = _rates(lr, _decayed(_counts(steps), lr_decay, dtype=DType.float64))
    for i, param, grad in _gradients(params, grads, [squares], **options):
        optimiser.adagrad_at_rate(param, grad, squares[i], rates[i], eps)


@family.decomposition("_amp_foreach_non_finite_check_and_unscale_")
def unscale(grads: list[Tensor], found_inf: Tensor, inverse_scale: Tensor) -> None:
    for grad in grads:
        found_inf.masked_fill_(~grad.isfinite().all(), 1)
        grad.mul_(inverse_scale.reshape(()))
