"""Activations that are more than one kernel, and the gradients of all but the elementary ones."""

import numpy as np

from samebits import _core
from samebits._ops import activation
from samebits._ops.arrays import Array
from samebits.tensorflow._graph import Node
from samebits.tensorflow._ops.arithmetic import zero_where
from samebits.tensorflow._table import Family, Kernel, Kind

family = Family("activation")


def _elu_gradient(alpha: float, scale: float) -> Kernel:
    return lambda grad, y: np.where(
        y < 0, _core.multiply(grad, _core.add(y, alpha * scale)), _core.multiply(grad, scale)
    )


def _softsign_gradient(grad: Array, x: Array) -> Array:
    return _core.divide(grad, _core.square(_core.add(np.abs(x), 1)))


family.plain(
    Kind.KERNEL,
    Relu6=lambda x: activation.clip(x, 0, 6),
    Elu=activation.elu,
    Selu=activation.selu,
    Softsign=activation.softsign,
    ReluGrad=lambda grad, x: zero_where(~(x > 0), grad),
    Relu6Grad=lambda grad, x: zero_where(~((x > 0) & (x < 6)), grad),
    EluGrad=_elu_gradient(1, 1),
    SeluGrad=_elu_gradient(activation.SELU_ALPHA, activation.SELU_SCALE),
    SoftplusGrad=lambda grad, x: _core.multiply(grad, _core.sigmoid(x)),
    SoftsignGrad=_softsign_gradient,
)


@family.kernel("LeakyRelu LeakyReluGrad")
def leaky_relu(node: Node) -> Kernel:
    slope = node["alpha"]
    if node.type == "LeakyRelu":
        return lambda x: activation.leaky_relu(x, slope)
    return lambda grad, x: np.where(x > 0, grad, _core.multiply(grad, slope))
