"""Activations that are more than one kernel, and the gradients of all but the elementary ones."""

from samebits._ops import activation
from samebits._ops.activation import SELU_ALPHA, SELU_SCALE
from samebits._ops.table import Kind
from samebits.tensorflow._graph import Node
from samebits.tensorflow._table import Family, Kernel

family = Family("activation")

family.plain(
    Kind.KERNEL,
    Relu6=lambda x: activation.clip(x, 0, 6),
    Elu=activation.elu,
    Selu=activation.selu,
    Softsign=activation.softsign,
    ReluGrad=activation.relu_gradient_if_positive,
    Relu6Grad=activation.relu6_gradient_if_inside,
    EluGrad=lambda grad, y: activation.elu_gradient_if_negative(grad, y, 1, 1),
    SeluGrad=lambda grad, y: activation.elu_gradient_if_negative(
        grad, y, SELU_SCALE, SELU_ALPHA * SELU_SCALE
    ),
    SoftplusGrad=activation.times_sigmoid,
    SoftsignGrad=activation.softsign_gradient,
)


@family.kernel("LeakyRelu LeakyReluGrad")
def leaky_relu(node: Node) -> Kernel:
    slope = node["alpha"]
    if node.type == "LeakyRelu":
        return lambda x: activation.leaky_relu(x, slope)
    return lambda grad, x: activation.leaky_relu_gradient(grad, x, slope)
