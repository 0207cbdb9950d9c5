"""Sums, extremes, running totals and softmax."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from samebits import _core
from samebits._ops import reduce
from samebits._ops.arrays import Array
from samebits.tensorflow._graph import Node
from samebits.tensorflow._table import Family, Kernel, Kind
from samebits.tensorflow._tensors import FLOATS

family = Family("reduce")


def _axes(x: Array, axes: Array) -> tuple[int, ...]:
    return tuple(sorted({normalize_axis_index(axis, x.ndim) for axis in axes.reshape(-1).tolist()}))


def _extreme(largest: bool) -> Kernel:
    def run(x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
        find: Any = np.maximum if largest else np.minimum
        result = find.reduce(x, axes, keepdims=keepdims, initial=-np.inf if largest else np.inf)
        if (result == 0).any():  # -0 ranks below +0, whichever NumPy's vector code met first
            wins = ((x == 0) & (np.signbit(x) != largest)).any(axes, keepdims=keepdims)
            result = np.where(result == 0, np.where(wins == largest, 0.0, -0.0).astype(x.dtype), result)
        return result

    return run


def _integer_extreme(find: Any, limit: str) -> Kernel:
    return lambda x, axes, keepdims: find(
        x, axes, keepdims=keepdims, initial=getattr(np.iinfo(x.dtype), limit)
    )


# For floats, and for integers and booleans. None leaves the op to TensorFlow.
_REDUCTIONS: dict[str, tuple[Kernel | None, Kernel | None]] = {
    "Sum": (_core.sum, lambda x, axes, keepdims: x.sum(axes, x.dtype, None, keepdims)),
    "Prod": (reduce.product, lambda x, axes, keepdims: x.prod(axes, x.dtype, None, keepdims)),
    "Mean": (reduce.mean, None),
    "EuclideanNorm": (reduce.norm, None),
    "Max": (_extreme(True), _integer_extreme(np.max, "min")),
    "Min": (_extreme(False), _integer_extreme(np.min, "max")),
    "All": (None, lambda x, axes, keepdims: x.all(axes, keepdims=keepdims)),
    "Any": (None, lambda x, axes, keepdims: x.any(axes, keepdims=keepdims)),
}


@family.kernel(" ".join(_REDUCTIONS), fresh=True, integers=True)
def reduction(node: Node) -> Kernel:
    kernel, keepdims = _REDUCTIONS[node.type][node.outputs[0].dtype not in FLOATS], node["keep_dims"]
    return (lambda x, axes: kernel(x, _axes(x, axes), keepdims)) if kernel else NotImplemented


@family.kernel("Cumsum Cumprod")
def running(node: Node) -> Kernel:
    scan, first = (_core.cumsum, 0) if node.type == "Cumsum" else (_core.cumprod, 1)
    exclusive, step = node["exclusive"], -1 if node["reverse"] else 1

    def run(x: Array, axis: Array) -> Array:
        result = scan(np.moveaxis(x, int(axis), -1)[..., ::step], -1)
        if exclusive:
            result = np.concatenate([np.full_like(result[..., :1], first), result[..., :-1]], -1)
        return np.moveaxis(result[..., ::step], -1, int(axis))

    return run


@family.kernel("BiasAddGrad")
def bias_gradient(node: Node) -> Kernel:
    channels = 1 if node["data_format"] == "NCHW" else -1
    return lambda grad: _core.sum(grad, [axis for axis in range(grad.ndim) if axis != channels % grad.ndim])


def _cross_entropy(logits: Array, labels: Array) -> tuple[Array, Array]:
    """The loss of each row, and its gradient."""
    loss = _core.sum(_core.multiply(labels, -_core.log_softmax(logits, -1)), [-1])
    return loss, _core.subtract(_core.softmax(logits, -1), labels)


def _sparse_cross_entropy(logits: Array, labels: Array) -> tuple[Array, Array]:
    chosen = labels[:, None] == np.arange(logits.shape[-1])
    if chosen.shape != logits.shape or not chosen.any(-1).all():
        raise ValueError(f"logits of shape {logits.shape} need one label a row, in [0, {logits.shape[-1]})")
    return -_core.log_softmax(logits, -1)[chosen], _core.subtract(_core.softmax(logits, -1), chosen)


family.plain(
    Kind.KERNEL,
    Softmax=lambda x: _core.softmax(x, -1),
    LogSoftmax=lambda x: _core.log_softmax(x, -1),
    L2Loss=lambda x: _core.sum(x, range(x.ndim), False, None, 2.0, 0.0),
    SoftmaxCrossEntropyWithLogits=_cross_entropy,
    SparseSoftmaxCrossEntropyWithLogits=_sparse_cross_entropy,
)
