"""Losses, and their gradients.

A loss gives its terms, for `reduced`, and their slopes, for `spread`. Each step works in the compute type of
its own operands, so float64 targets widen only the steps that they reach. The caller rounds the result.
"""

import enum
from typing import Any

from samebits._ops import activation, arithmetic, movement, primitives, reduce
from samebits._ops.arrays import FLOATS, A, Array, DType, cast, compute_type, dtype_of, full, scalar
from samebits._ops.formula import Term, formula, where
from samebits._ops.graph import Extent


class Reduction(enum.IntEnum):
    """With torch's numbers."""

    NONE = 0
    MEAN = 1
    SUM = 2


def _step(function: Any, *arrays: Array, numbers: tuple[float, ...] = ()) -> Any:
    """A 0-d array counts for the compute type only if no floating one has axes."""
    floats = [x for x in arrays if dtype_of(x) in FLOATS]
    is_wide = any(dtype_of(x) is DType.float64 for x in [x for x in floats if x.ndim] or floats)
    return function(*arrays, *numbers, dtype=DType.float64 if is_wide else DType.float32)


def reduced(terms: A, reduction: int) -> A:
    if reduction == Reduction.NONE:
        return terms
    return (reduce.mean if reduction == Reduction.MEAN else primitives.sum)(terms, range(terms.ndim))


def spread(grad: Array, slopes: A, reduction: int, count: Extent | None = None) -> A:
    """The gradient of `reduced`, times each term's slope. By default, there is a term for each slope."""
    if reduction == Reduction.MEAN:
        count = reduce.count(slopes, range(slopes.ndim)) if count is None else count
        grad = primitives.divide(grad, count, dtype=compute_type(grad))
    return _step(primitives.multiply, slopes, grad)


def weighted(terms: A, weight: Array | None) -> A:
    return terms if weight is None else _step(primitives.multiply, terms, weight)


# Regression. The L1 loss is `smooth_l1` with a beta of 0.


def squared_error(x: A, target: Array) -> A:
    return _step(arithmetic.squared_difference, x, target)


def squared_error_gradient(grad: Array, x: A, target: Array, reduction: int) -> A:
    doubled = _step(primitives.multiply, grad, numbers=(2,))
    return spread(doubled, _step(primitives.subtract, x, target), reduction)


@formula
def _smooth_l1(x: Term, target: Term, beta: Term, half_beta: Term) -> Term:
    gap = (x - target).abs()
    return where(gap < beta, 0.5 * gap * gap / beta, gap - half_beta)


@formula
def _huber(x: Term, target: Term, delta: Term, half_delta: Term) -> Term:
    gap = (x - target).abs()
    return where(gap < delta, 0.5 * gap * gap, delta * (gap - half_delta))


_sign_of_error = formula(lambda x, target: (x - target > 0) - (x - target < 0))
_clipped_error = formula(lambda x, target, unit, edge: ((x - target) / unit).maximum(-edge).minimum(edge))


def smooth_l1(x: A, target: Array, beta: float) -> A:
    return _step(_smooth_l1, x, target, numbers=(beta, 0.5 * beta))


def smooth_l1_slopes(x: A, target: Array, beta: float) -> A:
    return _step(_clipped_error, x, target, numbers=(beta, 1)) if beta else _step(_sign_of_error, x, target)


def huber(x: A, target: Array, delta: float) -> A:
    return _step(_huber, x, target, numbers=(delta, 0.5 * delta))


def huber_slopes(x: A, target: Array, delta: float) -> A:
    return _step(_clipped_error, x, target, numbers=(1, delta))


# Two classes

_LOWEST_LOG, _LEAST_VARIANCE = -100, 1e-12

_log_of_hit = formula(lambda p: p.log().maximum(_LOWEST_LOG))
_log_of_miss = formula(lambda p: (-p).log1p().maximum(_LOWEST_LOG))
_less_one = formula(lambda x: x - 1)
_complement = formula(lambda x: 1 - x)
_difference_of_products = formula(lambda a, b, c, d: a * b - c * d)
_variance = formula(lambda p: ((1 - p) * p).maximum(_LEAST_VARIANCE))
_error_over = formula(lambda p, target, variance: (p - target) / variance)
_product_plus_one = formula(lambda a, b: a * b + 1)


def binary_cross_entropy(p: A, target: Array) -> A:
    miss, hit = _step(_log_of_miss, p), _step(_log_of_hit, p)
    return _step(_difference_of_products, _step(_less_one, target), miss, target, hit)


def binary_cross_entropy_slopes(p: A, target: Array) -> A:
    return _step(_error_over, p, target, _step(_variance, p))


def binary_cross_entropy_with_logits(x: A, target: Array, positive_weight: Array | None = None) -> A:
    log_p = _step(activation.log_sigmoid, x)
    if positive_weight is not None:
        log_p = weighted(log_p, _step(_product_plus_one, _step(_less_one, positive_weight), target))
    return _step(primitives.subtract, _step(primitives.multiply, _step(_complement, target), x), log_p)


# Many classes. Cross-entropy is the negative log-likelihood of `log_softmax`, and so is its gradient.

_negated_product_if = formula(lambda x, weight, counts: where(counts, -x * weight, 0))
_value_if = formula(lambda x, counts: where(counts, x, 0))


def _counted(target: Array, axis: int, weight: Array | None, ignored: int) -> tuple[Any, Any, Any]:
    """With the class axis kept: the targets, which of them count, and their weights."""
    classes = movement.with_axis(cast(target, DType.int64), axis)
    counts = primitives.not_equal(classes, scalar(ignored, DType.int64))
    classes = primitives.where(counts, classes, scalar(0, DType.int64))
    return classes, counts, counts if weight is None else _value_if(movement.take(weight, classes, 0), counts)


def negative_log_likelihood(
    x: A, target: Array, axis: int, *, weight: Array | None = None, reduction: int, ignored: int = -100
) -> tuple[A, A]:
    """Of log-probabilities along an axis. Also gives the total weight, by which a mean divides.

    That stays in the compute type, since bfloat16 cannot count past 256.
    """
    classes, counts, weights = _counted(target, axis, weight, ignored)
    terms = _step(_negated_product_if, primitives.gather(x, axis, classes), weights, counts)
    total = primitives.sum(weights, range(x.ndim), dtype=compute_type(x if weight is None else weight))
    if reduction == Reduction.NONE:
        return cast(primitives.copy(terms.reshape(target.shape)), dtype_of(x)), total
    result = primitives.sum(terms, range(x.ndim))
    if reduction == Reduction.MEAN:
        result = _step(primitives.divide, result, total)
    return cast(result, dtype_of(x)), total


def negative_log_likelihood_gradient(
    grad: Array,
    x: A,
    target: Array,
    axis: int,
    total: Array,
    *,
    weight: Array | None = None,
    reduction: int,
    ignored: int = -100,
) -> A:
    classes, counts, weights = _counted(target, axis, weight, ignored)
    grad = grad.reshape(classes.shape if reduction == Reduction.NONE else ())
    if reduction == Reduction.MEAN:
        grad = _step(primitives.divide, grad, total)
    if weight is None:
        weights = cast(counts, compute_type(x))
    slopes = cast(_step(_negated_product_if, grad, weights, counts), dtype_of(x))
    result = primitives.scatter_add(full(x, x.shape, 0), axis, classes, slopes)
    return primitives.scatter_minimum(result, axis, classes, slopes)  # the sum made +0 of a slope of -0


def cross_entropy_with_gradient(logits: A, labels: Array) -> tuple[A, A]:
    """TensorFlow's twin: each row's loss, and softmax - labels, which takes the labels to add up to 1."""
    surprise = primitives.multiply(primitives.log_softmax(logits, -1), -1)
    loss = primitives.sum(primitives.multiply(surprise, labels), [-1])
    return loss, primitives.subtract(primitives.softmax(logits, -1), labels)


def sparse_cross_entropy_with_gradient(logits: A, labels: Array) -> tuple[A, A]:
    """The same for a class a row, so that a logit of -inf elsewhere does no harm."""
    classes = primitives.convert(labels, DType.int64)[:, None]
    loss = primitives.multiply(primitives.gather(primitives.log_softmax(logits, -1), 1, classes)[:, 0], -1)
    chosen = primitives.equal(primitives.arange(logits, logits.shape[1]), classes)
    return loss, primitives.subtract(primitives.softmax(logits, -1), chosen)
