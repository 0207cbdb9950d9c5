"""What optimisers, clipping and loss scaling call on lists of tensors.

A fused step does the arithmetic of the single-tensor step in fewer passes, so all forms give equal bits.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits._ops import optimiser, primitives
from samebits.torch._bridge import HALVES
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
        yield i, param, optimiser.descent_gradient(grad, param, weight_decay=weight_decay, maximize=maximize)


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
        coupled, apart = (0, weight_decay) if decoupled else (weight_decay, 0)
        factors, known = None, None
        for i, param, grad in _gradients(params, grads, coupled, **options):
            count = steps[i].item()
            if factors is None or count != known:
                factors = optimiser.adam_factors(
                    count, lr=lr, beta1=beta1, beta2=beta2, eps=eps, decoupled_decay=apart
                )
                known = count
            if not amsgrad and _fit_one_pass(param, grad, means[i], squares[i]):
                primitives.adam(param, grad, means[i], squares[i], *factors)
            else:
                optimiser.adam(
                    param, grad, means[i], squares[i], factors, largest_squares[i] if amsgrad else None
                )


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
            grad, _ = optimiser.with_momentum(
                grad,
                buffers[i],
                momentum=momentum,
                dampening=dampening,
                nesterov=nesterov,
                first=is_first_step,
            )
        optimiser.sgd(param, grad, lr=float(lr))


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
        optimiser.adagrad(param, grad, squares[i], steps[i].item(), lr=lr, lr_decay=lr_decay, eps=eps)


@family.decomposition("_amp_foreach_non_finite_check_and_unscale_")
def unscale(grads: list[Tensor], found_inf: Tensor, inverse_scale: Tensor) -> None:
    for grad in grads:
        if not grad.isfinite().all():
            found_inf.fill_(1)
        grad.mul_(inverse_scale.item())


# One multiplication of one number, in plain code.
family.stock("_amp_update_scale_")
