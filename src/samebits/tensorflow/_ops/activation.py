"""Activations that are more than one kernel, and the gradients of all but the elementary ones."""

from samebits._ops import activation
from samebits._ops.formula import formula, where
from samebits.tensorflow._graph import Node
from samebits.tensorflow._table import Family, Kernel, Kind

family = Family("activation")


def _elu_gradient(alpha: float, scale: float) -> Kernel:
    return formula(lambda grad, y: where(y < 0, grad * (y + alpha * scale), grad * scale))


family.plain(
    Kind.KERNEL,
    Relu6=lambda x: activation.clip(x, 0, 6),
    Elu=activation.elu,
    Selu=activation.selu,
    Softsign=activation.softsign,
    ReluGrad=formula(lambda grad, x: where(x > 0, grad, 0)),
    Relu6Grad=formula(lambda grad, x: where((x > 0) * (x < 6), grad, 0)),
    EluGrad=_elu_gradient(1, 1),
    SeluGrad=_elu_gradient(activation.SELU_ALPHA, activation.SELU_SCALE),
    SoftplusGrad=formula(lambda grad, x: grad * x.sigmoid()),
    SoftsignGrad=formula(lambda grad, x: grad / (x.abs() + 1).square()),
)


@family.kernel("LeakyRelu LeakyReluGrad")
def leaky_relu(node: Node) -> Kernel:
    slope = node["alpha"]
    if node.type == "LeakyRelu":
        return lambda x: activation.leaky_relu(x, slope)
    return lambda grad, x: activation.leaky_relu_gradient(grad, x, slope)
