"""Norms over any axes, and their gradients.

All are ((x - centre) * scale) * weight + bias in the compute type, as the layer norm kernel is. Statistics,
weight and bias broadcast against x; weight and bias may be None.
"""

from collections.abc import Sequence

from samebits import _core
from samebits._core import DType
from samebits.ops import reduce
from samebits.ops.arrays import Array, cast, widen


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


def standardise(x: Array, centre: Array, scale: Array) -> Array:
    result = _core.subtract(x, centre, None, _compute_type(x))
    return _core.multiply(result, scale, result)


def affine(x: Array, weight: Array, bias: Array, dtype: DType) -> Array:
    """x * weight + bias, rounded to `dtype`. Overwrites x."""
    if weight is not None:
        _core.multiply(x, weight, x)
    if bias is not None:
        _core.add(x, bias, x)
    return cast(x, dtype)


def batch_norm(x: Array, mean: Array, variance: Array, weight: Array, bias: Array, eps: float) -> Array:
    """With stored statistics, or with those of `moments`."""
    return affine(standardise(x, *centre_and_scale(x, mean, variance, eps)), weight, bias, _core.dtype_of(x))


def input_gradient(grad: Array, standard: Array, scale: Array, axes: Sequence[int]) -> Array:
    """((g - mean(g)) - s mean(g s)) scale, where g is the gradient of the standardised values s."""
    grad = widen(grad)
    along = _core.multiply(grad, standard)
    _core.multiply(standard, reduce.mean(along, axes, True), along)
    result = _core.subtract(grad, reduce.mean(grad, axes, True))
    return _core.multiply(_core.subtract(result, along, result), scale, result)
