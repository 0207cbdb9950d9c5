"""Norms over any axes, and their gradients.

All are ((x - centre) * scale) * weight + bias in the compute type, as the layer norm kernel is. Statistics,
weight and bias broadcast against x; weight and bias may be None.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from samebits._ops import primitives, reduce
from samebits._ops.arrays import A, Array, DType, along, cast, compute_type, dtype_of, spent
from samebits._ops.formula import Term, formula, where
from samebits._ops.graph import Extent

# Of the input, the weight and the bias. One that is not wanted is None.
Gradients: TypeAlias = tuple[A | None, A | None, A | None]
_ALL = (True, True, True)

_times_standard = formula(lambda grad, x, centre, scale: grad * ((x - centre) * scale))


def per_channel(values: Array | None, ndim: int, axis: int = 1) -> Any:
    """One value a channel, shaped to broadcast along `axis`. None stays None."""
    return None if values is None else along(values, axis, ndim)


def moments(x: A, axes: Sequence[int]) -> tuple[A, A]:
    """The mean and the biased variance in float64, with the axes kept."""
    mean = reduce.mean(x, axes, keepdims=True, dtype=DType.float64)
    return mean, primitives.sum(
        x, axes, keepdims=True, dtype=DType.float64, divisor=reduce.count(x, axes), centre=mean
    )


def centre_and_scale(x: Array, mean: A, variance: A, eps: float) -> tuple[A, A]:
    """The mean, and 1 / sqrt(variance + eps) from float64, each rounded to x's compute type."""
    shifted = primitives.add(variance, eps, dtype=DType.float64)
    return cast(mean, compute_type(x)), cast(primitives.rsqrt(shifted, out=spent(shifted)), compute_type(x))


def normalise(
    x: A, centre: Array, scale: Array, weight: Array | None, bias: Array | None, out: Array | None = None
) -> A:
    # Multiplying by 1 and adding -0 change no bit.
    return primitives.standardise(
        x, centre, scale, 1.0 if weight is None else weight, -0.0 if bias is None else bias, out=out
    )


def layer_norm(x: A, count: int, weight: Array | None, bias: Array | None, eps: float) -> tuple[A, A, A]:
    """Over the last `count` axes as one. Also gives the centre and the scale, with those axes kept."""
    outer, inner = x.shape[:-count], math.prod(x.shape[-count:])
    weight, bias = (None if values is None else values.reshape(inner) for values in (weight, bias))
    y, centre, scale = primitives.layer_norm_with_statistics(x.reshape(*outer, inner), weight, bias, eps)
    kept = (*outer, *[1] * count)
    return y.reshape(x.shape), centre.reshape(kept), scale.reshape(kept)


def norm_over(
    x: A, axes: Sequence[int], weight: Array | None, bias: Array | None, eps: float, out: Array | None = None
) -> tuple[A, A, A]:
    """With x's own moments, as in group norm. Also gives the centre and the scale."""
    centre, scale = centre_and_scale(x, *moments(x, axes), eps)
    return normalise(x, centre, scale, weight, bias, out), centre, scale


def batch_norm(x: A, mean: Array, variance: Array, weight: Array | None, bias: Array | None, eps: float) -> A:
    """With stored statistics, or with those of `moments`."""
    return normalise(x, *centre_and_scale(x, mean, variance, eps), weight, bias)


def weight_terms(grad: A, x: Array, centre: Array, scale: Array, out: Array | None = None) -> A:
    """grad times the standardised x, in the compute type. Its sum is the weight's gradient."""
    return _times_standard(grad, x, centre, scale, out=out, dtype=compute_type(x))


@formula
def _centred_gradient(
    g: Term, x: Term, centre: Term, scale: Term, mean: Term, mean_along: Term, factor: Term
) -> Term:
    return (g - mean - (x - centre) * scale * mean_along) * factor


def input_gradient(
    grad: A,
    x: Array,
    centre: Array,
    scale: Array,
    weight: Array | None,
    axes: Sequence[int],
    out: Array | None = None,
) -> A:
    """(g - mean(g) - s mean(g s)) scale, where s is the standardised x and g = grad weight."""
    wide = compute_type(x)
    g = grad if weight is None else primitives.multiply(grad, weight, dtype=wide)
    means = (
        reduce.mean(terms, axes, keepdims=True, dtype=wide)
        for terms in (g, weight_terms(g, x, centre, scale))
    )
    return _centred_gradient(g, x, centre, scale, *means, scale, out=out, dtype=dtype_of(x))


def gradients(
    grad: A,
    x: Array,
    centre: Array,
    scale: Array,
    weight: Array | None,
    *,
    axes: Sequence[int],
    shared_axes: Sequence[int],
    dtype: DType | None = None,
    wanted: Sequence[bool] = _ALL,
    out: Array | None = None,
) -> Gradients[A]:
    """Of a layer norm or a group norm over `axes`.

    The weight and the bias are one value over `shared_axes`, and their gradients have `dtype`, or else x's.
    """
    dtype = dtype or dtype_of(x)
    return (
        input_gradient(grad, x, centre, scale, weight, axes, out) if wanted[0] else None,
        primitives.sum(weight_terms(grad, x, centre, scale), shared_axes, dtype=dtype) if wanted[1] else None,
        primitives.sum(grad, shared_axes, dtype=dtype) if wanted[2] else None,
    )


def batch_norm_gradients(
    grad: A,
    x: Array,
    centre: Array,
    scale: Array,
    weight: Array | None,
    *,
    axes: Sequence[int],
    training: bool,
    wanted: Sequence[bool] = _ALL,
    out: Array | None = None,
) -> Gradients[A]:
    """The weight is one value over the summed axes, so all three share two sums. The last two are vectors."""
    dx = dw = db = None
    if training or wanted[1] or wanted[2]:
        room = None if out is None or dtype_of(out) is not compute_type(x) else spent(out)
        terms = weight_terms(grad, x, centre, scale, out=room)
        totals = [primitives.sum(part, axes, keepdims=True, dtype=DType.float64) for part in (terms, grad)]
        dtype = dtype_of(x if weight is None else weight)
        dw = cast(totals[0].reshape(-1), dtype) if wanted[1] else None
        db = cast(totals[1].reshape(-1), dtype) if wanted[2] else None
    if wanted[0]:
        factor = scale if weight is None else primitives.multiply(scale, weight)
        if training:
            mean_along, mean = (primitives.divide(total, reduce.count(x, axes)) for total in totals)
            dx = _centred_gradient(
                grad, x, centre, scale, mean, mean_along, factor, out=out, dtype=dtype_of(x)
            )
        else:
            dx = primitives.multiply(grad, factor, out=out, dtype=dtype_of(x))
    return dx, dw, db


def _blend(old: Term, new: Term, share: Term) -> Term:
    return share * new + (1 - share) * old


_running_mean = formula(_blend)
_running_variance = formula(
    lambda old, new, share, count: _blend(old, new * where(count > 1, count / (count - 1), math.nan), share)
)


def running_mean(old: A, mean: Array, share: float) -> A:
    """share mean + (1 - share) old in float64, rounded once. It takes the place of `old`."""
    new = _running_mean(old, mean.reshape(old.shape), share, out=spent(old), dtype=DType.float64)
    return cast(new, dtype_of(old))


def running_variance(old: A, variance: Array, share: float, count: Extent) -> A:
    """As `running_mean`, with the biased variance of `count` values made unbiased."""
    new = _running_variance(
        old, variance.reshape(old.shape), share, count, out=spent(old), dtype=DType.float64
    )
    return cast(new, dtype_of(old))


def running_statistic_in_float32(old: A, new: Array, share: float) -> A:
    """TensorFlow's twin of both: old (1 - share) + new share, with `new` rounded first."""
    rounded = cast(new.reshape(-1), DType.float32)
    if share == 1:
        return rounded
    return primitives.add(primitives.multiply(old, 1 - share), primitives.multiply(rounded, share))


def weight_norm(direction: A, size: Array, axes: Sequence[int], dtype: DType) -> tuple[A, A]:
    """direction (size / norm), with each step rounded. Also gives the norms over `axes`, which are kept."""
    norms = reduce.norm(direction, axes, keepdims=True)
    return primitives.multiply(direction, primitives.divide(size, norms, dtype=dtype), dtype=dtype), norms


_direction_gradient = formula(lambda grad, v, size, norms, dsize: size / norms * (grad - v * (dsize / norms)))


def weight_norm_gradients(
    grad: A, direction: Array, size: Array, norms: Array, axes: Sequence[int]
) -> tuple[A, A]:
    """Of the direction and the size."""
    pull = primitives.sum(primitives.multiply(grad, direction, dtype=compute_type(grad)), axes, keepdims=True)
    dsize = primitives.divide(pull, norms)
    return _direction_gradient(grad, direction, size, norms, dsize), cast(dsize, dtype_of(grad))
