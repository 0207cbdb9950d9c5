"""Activations made of several steps, and the gradients of all activations.

Each works in the compute type and rounds once to a half type. A gradient takes `grad` first, and then the
input x or the result y. Of two twins, the plain name is torch's.
"""

from samebits._ops import primitives
from samebits._ops.arrays import A, Array
from samebits._ops.formula import Term, formula, where

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805
_SQRT_HALF = 0.7071067811865476
_NORMAL_PEAK = 0.3989422804014327
_GELU_RATE, _GELU_CUBIC = 0.7978845608028654, 0.044715

# Straight pieces

threshold = formula(lambda x, edge, value: where(x <= edge, value, x))
threshold_gradient = formula(lambda grad, x, edge: where(x <= edge, 0, grad))  # ReLU's, with an edge of 0
# TensorFlow's twin: a NaN passes no gradient.
relu_gradient_if_positive = formula(lambda grad, x: where(x > 0, grad, 0))

clip = formula(lambda x, low, high: x.maximum(low).minimum(high))
# TensorFlow's twin: it differs if low > high.
clip_low_wins = formula(lambda x, low, high: x.minimum(high).maximum(low))

clip_gradient = formula(lambda grad, x, low, high: where((x <= low) + (x >= high), 0, grad))
# TensorFlow's twin: a NaN passes no gradient.
relu6_gradient_if_inside = formula(lambda grad, x: where((x > 0) * (x < 6), grad, 0))

leaky_relu = formula(lambda x, slope: where(x > 0, x, x * slope))
leaky_relu_gradient = formula(lambda grad, x, slope: where(x > 0, grad, grad * slope))
leaky_relu_slope_gradient = formula(lambda grad, x: where(x > 0, 0, grad * x))

hard_shrink = formula(lambda x, edge: where(x.abs() <= edge, 0, x))
soft_shrink = formula(lambda x, edge: where(x.abs() <= edge, 0, x - edge.copysign(x)))
shrink_gradient = formula(lambda grad, x, edge: where(x.abs() <= edge, 0, grad))


def _ramp(x: Term) -> Term:
    return (x + 3).maximum(0).minimum(6)


hard_sigmoid = formula(lambda x: _ramp(x) / 6)
hard_sigmoid_gradient = formula(lambda grad, x: where(x.abs() < 3, grad / 6, 0))
hard_swish = formula(lambda x: x * _ramp(x) / 6)
hard_swish_gradient = formula(lambda grad, x: where(x <= -3, 0, where(x < 3, grad * (x / 3 + 0.5), grad)))

# ONNX's own. Its hard sigmoid takes any slope and offset.
clipped_line = formula(lambda x, slope, offset: (x * slope + offset).maximum(0).minimum(1))
shrink_by = formula(lambda x, edge, bias: where(x < -edge, x + bias, where(x > edge, x - bias, 0)))

# S-shaped curves

sigmoid_gradient = formula(lambda grad, y: grad * (1 - y) * y)
tanh_gradient = formula(lambda grad, y: grad * (1 - y * y))
softsign = formula(lambda x: x / (x.abs() + 1))
softsign_gradient = formula(lambda grad, x: grad / (x.abs() + 1).square())
log_sigmoid = formula(lambda x: -(-x).softplus())
log_sigmoid_gradient = formula(lambda grad, x: grad * (-x).sigmoid())

# Smooth ramps

softplus = formula(lambda x, beta, edge: where(x * beta > edge, x, (x * beta).softplus() / beta))
softplus_gradient = formula(
    lambda grad, x, beta, edge: where(x * beta > edge, grad, grad * (x * beta).sigmoid())
)
# TensorFlow's twin never switches to x.
softplus_without_edge = primitives.softplus

_elu = formula(lambda x, above, below, rate: where(x > 0, x * above, (x * rate).expm1() * below))


def elu(x: A, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> A:
    """scale x above zero, and alpha scale expm1(input_scale x) below."""
    return _elu(x, scale, alpha * scale, input_scale)


def selu(x: A) -> A:
    return elu(x, SELU_ALPHA, SELU_SCALE)


# `above` is the scale, `below` alpha times the scale, and `rate` the input's scale.
elu_gradient = formula(
    lambda grad, x, above, below, rate: grad * where(x > 0, above, rate * below * (x * rate).exp())
)
elu_gradient_from_result = formula(
    lambda grad, y, above, below, rate: grad * where(y > 0, above, rate * (y + below))
)
# TensorFlow's twin is always taken from the result, and counts 0 and NaN as above.
elu_gradient_if_negative = formula(
    lambda grad, y, above, below: where(y < 0, grad * (y + below), grad * above)
)

# x times a gate

mish = formula(lambda x: x * x.softplus().tanh())


@formula
def mish_gradient(grad: Term, x: Term) -> Term:
    gate = x.softplus().tanh()
    return grad * (gate + x * x.sigmoid() * (1 - gate * gate))


@formula
def silu_gradient(grad: Term, x: Term) -> Term:
    gate = x.sigmoid()
    return grad * gate * (1 + x * (1 - gate))


@formula
def gelu_gradient(grad: Term, x: Term) -> Term:
    return grad * (0.5 * (1 + (x * _SQRT_HALF).erf()) + x * ((x * x * -0.5).exp() * _NORMAL_PEAK))


@formula
def gelu_tanh_gradient(grad: Term, x: Term) -> Term:
    square = x * x
    gate = (2 * _GELU_RATE * x * (1 + _GELU_CUBIC * square)).sigmoid()
    return grad * (gate + x * gate * (1 - gate) * (2 * _GELU_RATE) * (1 + 3 * _GELU_CUBIC * square))


# A gated linear unit. Of a gradient and x, it is also the gradient of `softplus_without_edge`.
times_sigmoid = formula(lambda x, gate: x * gate.sigmoid())


@formula
def _gate_gradient(grad: Term, x: Term, gate: Term) -> Term:
    opening = gate.sigmoid()
    return (1 - opening) * opening * x * grad


def times_sigmoid_gradients(grad: A, x: Array, gate: Array) -> tuple[A, A]:
    return times_sigmoid(grad, gate), _gate_gradient(grad, x, gate)
