"""Norms over any axes, and their gradients.

All are ((x - centre) * scale) * weight + bias in the compute type, as the layer norm kernel is. Statistics,
weight and bias broadcast against x; weight and bias may be None.
"""

from collections.abc import Sequence

from samebits import _core
from samebits._core import DType
from samebits._ops import reduce
from samebits._ops.arrays import Array, cast
from samebits._ops.formula import Term, formula

_times_standard = formula(lambda grad, x, centre, scale: grad * ((x - centre) * scale))


def _compute_type(x: Array) -> DType:
    return DType.float64 if _core.dtype_of(x) is DType.float64 else DType.float32


def per_channel(values: Array, ndim: int, axis: int = 1) -> Array:
    """One value a channel, shaped to broadcast along `axis`. None stays None."""
    return None if values is None else values.reshape(values.shape[0], *[1] * (ndim - axis % ndim - 1))


def moments(x: Array, axes: Sequence[int]) -> tuple[Array, Array]:
    """The mean and the biased variance in float64, with the axes kept."""
    mean = reduce.mean(x, axes, True, DType.float64)
    return mean, _core.sum(x, axes, True, DType.float64, reduce.count(x, axes), mean)


def centre_and_scale(x: Array, mean: Array, variance: Array, eps: float) -> tuple[Array, Array]:
    """The mean, and 1 / sqrt(variance + eps) from float64, each rounded to x's compute type."""
    shifted = _core.add(variance, eps, None, DType.float64)
    return cast(mean, _compute_type(x)), cast(_core.rsqrt(shifted, shifted), _compute_type(x))


def normalise(x: Array, centre: Array, scale: Array, weight: Array, bias: Array, out: Array = None) -> Array:
    # Multiplying by 1 and adding -0 change no bit.
    return _core.standardise(
        x, centre, scale, 1.0 if weight is None else weight, -0.0 if bias is None else bias, out=out
    )


def batch_norm(x: Array, mean: Array, variance: Array, weight: Array, bias: Array, eps: float) -> Array:
    """With stored statistics, or with those of `moments`."""
    return normalise(x, *centre_and_scale(x, mean, variance, eps), weight, bias)


def weight_terms(grad: Array, x: Array, centre: Array, scale: Array, out: Array = None) -> Array:
    """grad times the standardised x, in the compute type. Its sum is the weight's gradient."""
    return _times_standard(grad, x, centre, scale, out=out, dtype=_compute_type(x))


@formula
def centred_gradient(
    g: Term, x: Term, centre: Term, scale: Term, mean: Term, mean_along: Term, factor: Term
) -> Term:
    return (g - mean - (x - centre) * scale * mean_along) * factor


def input_gradient(
    grad: Array, x: Array, centre: Array, scale: Array, weight: Array, axes: Sequence[int], out: Array = None
) -> Array:
    """(g - mean(g) - s mean(g s)) scale, where s is the standardised x and g = grad weight."""
    wide = _compute_type(x)
    g = grad if weight is None else _core.multiply(grad, weight, None, wide)
    means = (reduce.mean(terms, axes, True, wide) for terms in (g, weight_terms(g, x, centre, scale)))
    return centred_gradient(g, x, centre, scale, *means, scale, out=out, dtype=_core.dtype_of(x))
