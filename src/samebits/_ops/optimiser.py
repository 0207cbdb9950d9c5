"""Optimiser steps: the operations of torch's single-tensor code, each rounded to the parameter's dtype.

A step gives the new parameter and state. On arrays, these take the place of the old ones.
"""

from typing import Any, NamedTuple

from samebits._ops import arithmetic, primitives
from samebits._ops.arrays import A, Array, Operand, spent
from samebits._ops.formula import Term, stepwise

_decay_and_add = stepwise(lambda total, decay, term, share: total * decay + term * share)
_decay_and_add_square = stepwise(lambda total, decay, term, share: total * decay + term * share * term)


@stepwise
def _adaptive_step(
    param: Term, decay: Term, mean: Term, square: Term, bias: Term, eps: Term, rate: Term
) -> Term:
    return param * decay + mean * rate / (square.sqrt() / bias + eps)


def descent_gradient(grad: A, param: Array, *, weight_decay: float = 0, maximize: bool = False) -> A:
    """What a step takes for the gradient."""
    grad = arithmetic.negative(grad) if maximize else grad
    return arithmetic.add_scaled(grad, param, weight_decay) if weight_decay else grad


class AdamFactors(NamedTuple):
    """The numbers of one step, as `primitives.adam` takes them."""

    beta1: float
    beta2: float
    decay: float
    bias: float
    eps: float
    rate: float


def adam_factors(
    count: float, *, lr: Any, beta1: float, beta2: float, eps: float, decoupled_decay: float = 0
) -> AdamFactors:
    """For the step of this number, from 1. A learning rate that is a tensor computes in its own dtype."""
    decay = float(1 - lr * decoupled_decay) if decoupled_decay else 1.0
    return AdamFactors(beta1, beta2, decay, (1 - beta2**count) ** 0.5, eps, -float(lr / (1 - beta1**count)))


def adam(
    param: A, grad: Array, mean: A, square: A, factors: AdamFactors, largest_square: A | None = None
) -> tuple[A, A, A, A | None]:
    """The unfused spelling of `primitives.adam`, for any dtype and layout. The last state is AMSGrad's."""
    beta1, beta2, decay, bias, eps, rate = factors
    mean = arithmetic.lerp_by_number(mean, grad, 1 - beta1, out=spent(mean))
    square = used = _decay_and_add_square(square, beta2, grad, 1 - beta2, out=spent(square))
    if largest_square is not None:
        largest_square = used = primitives.maximum(largest_square, square, out=spent(largest_square))
    param = _adaptive_step(param, decay, mean, used, bias, eps, rate, out=spent(param))
    return param, mean, square, largest_square


def sgd(param: A, grad: Array, *, lr: float) -> A:
    return arithmetic.add_scaled(param, grad, -lr, out=spent(param))


def with_momentum(
    grad: A,
    velocity: A,
    *,
    momentum: float,
    dampening: float = 0,
    nesterov: bool = False,
    first: bool = False,
) -> tuple[A, A]:
    """The gradient for `sgd`, and the new velocity. The first step does not read the old one."""
    if first:
        velocity = primitives.identity(grad, out=spent(velocity))
    else:
        velocity = _decay_and_add(velocity, momentum, grad, 1 - dampening, out=spent(velocity))
    return arithmetic.add_scaled(grad, velocity, momentum) if nesterov else velocity, velocity


def adagrad(
    param: A, grad: Array, square: A, count: float, *, lr: Any, lr_decay: float, eps: float
) -> tuple[A, A]:
    return adagrad_at_rate(param, grad, square, -float(lr / (1 + (count - 1) * lr_decay)), eps)


def adagrad_at_rate(param: A, grad: Array, square: A, rate: Operand, eps: float) -> tuple[A, A]:
    square = arithmetic.add_product(square, grad, grad, 1, out=spent(square))
    return _adaptive_step(param, 1.0, grad, square, 1.0, eps, rate, out=spent(param)), square
