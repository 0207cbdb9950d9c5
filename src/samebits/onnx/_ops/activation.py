"""Activations and softmax. Where an exporter writes torch's constants, the definition is torch's."""

import functools
import math
from typing import Any

import numpy as np

from samebits._ops import activation, primitives
from samebits._ops.arrays import DType, along, cast, dtype_of, scalar
from samebits._ops.table import NO_KERNEL, Kind, Unsupported
from samebits.onnx._node import Node
from samebits.onnx._ops.arithmetic import converted, maximum, multiply
from samebits.onnx._table import Family
from samebits.onnx._values import axis_of, elementwise, is_float, positions, reshaped, sized

family = Family("activation")

family.plain(
    Kind.KERNEL,
    Relu=lambda x: elementwise(primitives.relu, x) if is_float(x) else maximum(x, scalar(0, dtype_of(x))),
    Sigmoid=functools.partial(elementwise, primitives.sigmoid),
    Softplus=functools.partial(elementwise, primitives.softplus),
    Softsign=functools.partial(elementwise, activation.softsign),
    Mish=functools.partial(elementwise, activation.mish),
    HardSwish=functools.partial(elementwise, activation.hard_swish),
)
family.by_function_body("GeGLU SwiGLU")
family.choices("Gelu", approximate=("none", "tanh"))


def as_written(number: float) -> float:
    """An attribute is a float32. Its shortest decimal is what the model's author gave, as in 1e-5."""
    return float(np.format_float_scientific(np.float32(number), unique=True))


def _is(attribute: float, number: float) -> bool:
    return attribute == float(np.float32(number))


@family.kernel("Gelu")
def gelu(node: Node, x: Any, *, approximate: str) -> Any:
    return elementwise(primitives.gelu_tanh if approximate == "tanh" else primitives.gelu, x)


@family.kernel("Swish")
def swish(node: Node, x: Any, *, alpha: float) -> Any:
    if alpha == 1:
        return elementwise(primitives.silu, x)
    return sized(activation.times_sigmoid(x, primitives.multiply(x, as_written(alpha))), x.shape)


@family.kernel("Elu")
def elu(node: Node, x: Any, *, alpha: float) -> Any:
    return elementwise(activation.elu, x, as_written(alpha))


@family.kernel("Selu")
def selu(node: Node, x: Any, *, alpha: float, gamma: float) -> Any:
    if _is(alpha, activation.SELU_ALPHA) and _is(gamma, activation.SELU_SCALE):
        return elementwise(activation.selu, x)
    return elementwise(activation.elu, x, as_written(alpha), as_written(gamma))


@family.kernel("Celu")
def celu(node: Node, x: Any, *, alpha: float) -> Any:
    if alpha == 0:
        raise ValueError("alpha cannot be 0")
    return elementwise(activation.elu, x, as_written(alpha), 1.0, 1 / as_written(alpha))


@family.kernel("LeakyRelu")
def leaky_relu(node: Node, x: Any, *, alpha: float) -> Any:
    return elementwise(activation.leaky_relu, x, as_written(alpha))


@family.kernel("PRelu")
def learned_leaky_relu(node: Node, x: Any, slope: Any) -> Any:
    if is_float(x):
        return elementwise(activation.leaky_relu, x, slope)
    return elementwise(primitives.where, primitives.less(x, scalar(0, dtype_of(x))), multiply(x, slope), x)


@family.kernel("HardSigmoid")
def hard_sigmoid(node: Node | None, x: Any, *, alpha: float, beta: float) -> Any:
    if _is(alpha, 1 / 6) and beta == 0.5:
        return elementwise(activation.hard_sigmoid, x)
    return elementwise(activation.clipped_line, x, as_written(alpha), as_written(beta))


@family.kernel("ThresholdedRelu")
def thresholded_relu(node: Node, x: Any, *, alpha: float) -> Any:
    return elementwise(activation.threshold, x, as_written(alpha), 0.0)


@family.kernel("Shrink")
def shrink(node: Node, x: Any, *, bias: float, lambd: float) -> Any:
    wide = x if is_float(x) else converted(x, DType.float64)
    return converted(
        elementwise(activation.shrink_by, wide, as_written(lambd), as_written(bias)), dtype_of(x)
    )


def _hardmax(x: Any, axis: int) -> Any:
    first = primitives.argmax(x, axis)[(slice(None),) * axis + (None, ...)]
    return cast(primitives.equal(along(positions(x.shape[axis]), axis, x.ndim), first), dtype_of(x))


@family.kernel("Softmax LogSoftmax Hardmax")
def softmax(node: Node, x: Any, *, axis: int) -> Any:
    function: Any = {"Softmax": primitives.softmax, "LogSoftmax": primitives.log_softmax}.get(
        node.type, _hardmax
    )
    axis = axis_of(x, axis)
    if node.version >= 13 or axis == x.ndim - 1:
        return sized(function(x, axis), x.shape)
    # Earlier opsets take all the axes from this one on as one.
    rows = reshaped(x, [*x.shape[:axis], math.prod(x.shape[axis:])])
    return reshaped(function(rows, axis), x.shape)


@family.exact("Dropout")
def dropout(node: Node, x: Any, ratio: Any = 0.5, training_mode: Any = None, *, seed: int = 0) -> Any:
    def may_be_set(setting: Any) -> bool:
        return not isinstance(setting, np.ndarray) or bool(setting.any())

    if training_mode is not None and may_be_set(training_mode) and may_be_set(ratio):
        raise Unsupported(f"{NO_KERNEL} in training mode; export the model in eval mode")
    if not node.gives(1):
        return x
    kept = scalar(1, DType.boolean if node.version >= 10 else dtype_of(x))
    return [x, sized(primitives.broadcast_to(kept, x.shape), x.shape)]


family.refuse(
    "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
    "draws values that depend on the batch; feed draws from samebits.random as an input",
)
