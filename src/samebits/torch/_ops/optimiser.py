"""What optimisers, clipping and loss scaling call on lists of tensors.

A fused step does the arithmetic of the single-tensor step in fewer passes, so all forms give equal bits.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits import _core
from samebits._ops.formula import Term, stepwise
from samebits.torch._bridge import HALVES
from samebits.torch._ops.arithmetic import add_scaled
from samebits.torch._table import Family

family = Family("optimiser")


def _for_each(name: str, single: Any) -> None:
    """For the `_foreach_` ops whose arguments are not those of the op of the same name."""

    @family.decomposition(f"_foreach_{name}", integers=True)
    def each(tensors: list[Tensor], *args: Any) -> list[Tensor] | None:
        columns = [x if type(x) is list else [x] * len(tensors) for x in args]
        results = [single(*row) for row in zip(tensors, *columns, strict=True)]
        return None if name.endswith("_") else results


for _suffix in ("", "_"):
    _for_each(f"maximum{_suffix}", getattr(Tensor, f"clamp_min{_suffix}"))
    _for_each(f"minimum{_suffix}", getattr(Tensor, f"clamp_max{_suffix}"))
_for_each("norm", lambda x, order=2, dtype=None: torch.linalg.vector_norm(x, order, dtype=dtype))
_for_each("powsum", lambda x, order=2, dtype=None: (x.to(dtype or x.dtype).abs() ** order).sum())


def _gradients(
    params: Sequence[Tensor],
    grads: Sequence[Tensor],
    weight_decay: float,
    maximize: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> Iterator[tuple[int, Tensor, Tensor]]:
    """Each parameter's number, itself and the gradient to step with. Nothing if loss scaling overflowed."""
    if found_inf is not None and found_inf.item():
        return
    for i, (param, grad) in enumerate(zip(params, grads, strict=True)):
        if grad_scale is not None:
            grad.div_(grad_scale.item())
        grad = -grad if maximize else grad
        yield i, param, grad.add(param, alpha=weight_decay) if weight_decay else grad


_decay_and_add = stepwise(lambda total, decay, term, share: total * decay + term * share)
_decay_and_add_square = stepwise(lambda total, decay, term, share: total * decay + term * share * term)


@stepwise
def _adam_step(param: Term, decay: Term, mean: Term, square: Term, bias: Term, eps: Term, rate: Term) -> Term:
    return param * decay + mean * rate / (square.sqrt() / bias + eps)


def _fit_one_pass(param: Tensor, *others: Tensor) -> bool:
    return param.dtype not in HALVES and all(
        x.is_contiguous() and x.dtype is param.dtype for x in (param, *others)
    )


def _adam(name: str, decoupled: bool) -> None:
    @family.decomposition(name)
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
        decay = float(1 - lr * weight_decay) if decoupled else 1.0
        for i, param, grad in _gradients(params, grads, 0 if decoupled else weight_decay, **options):
            count = steps[i].item()
            bias, rate = (1 - beta2**count) ** 0.5, -float(lr / (1 - beta1**count))
            if not amsgrad and _fit_one_pass(param, grad, means[i], squares[i]):
                _core.adam(param, grad, means[i], squares[i], beta1, beta2, decay, bias, eps, rate)
                continue
            means[i].lerp_(grad, 1 - beta1)
            square = _decay_and_add_square(squares[i], beta2, grad, 1 - beta2, out=squares[i])
            if amsgrad:
                square = _core.maximum(largest_squares[i], square, largest_squares[i])
            _adam_step(param, decay, means[i], square, bias, eps, rate, out=param)


_adam("_fused_adam_", decoupled=False)
_adam("_fused_adamw_", decoupled=True)


@family.decomposition("_fused_sgd_")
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
    for i, param, grad in _gradients(params, grads, **options):
        if momentum:
            if is_first_step:
                buffers[i].copy_(grad)
            else:
                _decay_and_add(buffers[i], momentum, grad, 1 - dampening, out=buffers[i])
            grad = grad.add(buffers[i], alpha=momentum) if nesterov else buffers[i]
        add_scaled(param, grad, -float(lr), out=param)


@family.decomposition("_fused_adagrad_")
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
    for i, param, grad in _gradients(params, grads, **options):
        rate = -float(lr / (1 + (steps[i].item() - 1) * lr_decay))
        _adam_step(param, 1.0, grad, squares[i].addcmul_(grad, grad), 1.0, eps, rate, out=param)


@family.decomposition("_amp_foreach_non_finite_check_and_unscale_")
def unscale(grads: list[Tensor], found_inf: Tensor, inverse_scale: Tensor) -> None:
    for grad in grads:
        if not grad.isfinite().all():
            found_inf.fill_(1)
        grad.mul_(inverse_scale.item())


# One multiplication of one number, in plain code.
family.exact("_amp_update_scale_")
