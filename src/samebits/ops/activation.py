"""Activations made of several kernels. Each works in the compute type and rounds once to a half type.

A piecewise function is the sum of its two sides, f(max(x, 0)) + g(min(x, 0)), of which one is zero.
"""

from samebits import _core
from samebits.ops.arrays import Array, cast, widen

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


def _like(result: Array, x: Array) -> Array:
    return cast(result, _core.dtype_of(x))


def clip(x: Array, low: float, high: float) -> Array:
    result = _core.maximum(x, low)
    return _core.minimum(result, high, result)


def leaky_relu(x: Array, slope: Array | float) -> Array:
    wide = widen(x)
    below = _core.multiply(_core.minimum(wide, 0.0), slope)
    return _like(_core.add(below, _core.relu(wide), below), x)


def elu(x: Array, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Array:
    """scale x above zero, and alpha scale expm1(input_scale x) below."""
    wide = widen(x)
    above, below = _core.relu(wide), _core.minimum(wide, 0.0)
    if input_scale != 1:
        _core.multiply(below, input_scale, below)
    if scale != 1:
        _core.multiply(above, scale, above)
    _core.multiply(_core.expm1(below, below), alpha * scale, below)
    return _like(_core.add(above, below, above), x)


def selu(x: Array) -> Array:
    return elu(x, SELU_ALPHA, SELU_SCALE)


def softplus(x: Array, beta: float = 1.0) -> Array:
    if beta == 1:
        return _core.softplus(x)
    result = _core.multiply(widen(x), beta)
    return _like(_core.divide(_core.softplus(result, result), beta, result), x)


def softsign(x: Array) -> Array:
    wide = widen(x)
    size = _core.maximum(wide, _core.multiply(wide, -1.0))
    return _like(_core.divide(wide, _core.add(size, 1.0, size), size), x)


def log_sigmoid(x: Array) -> Array:
    result = _core.multiply(x, -1.0)
    return _core.multiply(_core.softplus(result, result), -1.0, result)


def mish(x: Array) -> Array:
    result = _core.softplus(widen(x))
    return _like(_core.multiply(_core.tanh(result, result), x, result), x)


def _ramp(x: Array) -> Array:
    return clip(_core.add(widen(x), 3.0), 0.0, 6.0)


def hard_sigmoid(x: Array) -> Array:
    """clip(x + 3, 0, 6) / 6."""
    result = _ramp(x)
    return _like(_core.divide(result, 6.0, result), x)


def hard_swish(x: Array) -> Array:
    """(x clip(x + 3, 0, 6)) / 6."""
    result = _ramp(x)
    return _like(_core.divide(_core.multiply(result, x, result), 6.0, result), x)
