"""Sums, extremes, running totals and softmax."""

from numpy.lib.array_utils import normalize_axis_index

from samebits._ops import loss, primitives, reduce, shapes
from samebits._ops.arrays import A, Array, require_shape
from samebits._ops.table import Kind
from samebits.tensorflow._graph import Node
from samebits.tensorflow._table import STOCK, Family, Kernel, OnHost
from samebits.tensorflow._tensors import FLOATS

family = Family("reduce")

# For floats, and for integers and booleans. None leaves the op to TensorFlow.
_REDUCTIONS: dict[str, tuple[Kernel | None, Kernel | None]] = {
    "Sum": (primitives.sum, primitives.integer_sum),
    "Prod": (reduce.product, primitives.integer_product),
    "Mean": (reduce.mean, None),
    "EuclideanNorm": (reduce.norm, None),
    "Max": (primitives.amax, primitives.amax),
    "Min": (primitives.amin, primitives.amin),
    "All": (None, primitives.amin),
    "Any": (None, primitives.amax),
}


@family.kernel(" ".join(_REDUCTIONS), integers=True)
def reduction(node: Node) -> Kernel | OnHost:
    kernel, keepdims = _REDUCTIONS[node.type][node.outputs[0].dtype not in FLOATS], node["keep_dims"]
    if kernel is None:
        return STOCK
    return lambda x, axes: kernel(
        x, sorted({normalize_axis_index(i, x.ndim) for i in shapes.fixed(axes)}), keepdims
    )


@family.kernel("Cumsum Cumprod", integers=True)
def running(node: Node) -> Kernel | OnHost:
    is_product, exclusive, reverse = node.type == "Cumprod", node["exclusive"], node["reverse"]
    if is_product and node.outputs[0].dtype not in FLOATS:
        return STOCK
    scan = primitives.cumprod if is_product else reduce.running_sum
    return lambda x, axis: reduce.running(scan, int(is_product), x, shapes.one(axis), exclusive, reverse)


@family.kernel("BiasAddGrad")
def bias_gradient(node: Node) -> Kernel:
    channels = 1 if node["data_format"] == "NCHW" else -1
    return lambda grad: primitives.sum(
        grad, [axis for axis in range(grad.ndim) if axis != channels % grad.ndim]
    )


def _sparse_cross_entropy(logits: A, labels: Array) -> tuple[A, A]:
    require_shape("the labels, one a row,", labels, logits.shape[:-1])
    return loss.sparse_cross_entropy_with_gradient(logits, labels)


family.plain(
    Kind.KERNEL,
    Softmax=lambda x: primitives.softmax(x, -1),
    LogSoftmax=lambda x: primitives.log_softmax(x, -1),
    L2Loss=lambda x: primitives.sum(x, range(x.ndim), divisor=2, centre=0.0),
    SoftmaxCrossEntropyWithLogits=loss.cross_entropy_with_gradient,
    SparseSoftmaxCrossEntropyWithLogits=_sparse_cross_entropy,
)
