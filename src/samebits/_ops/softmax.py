"""The gradients of softmax, from its result y. They are row-major, and have the bits of attention's own."""

from collections.abc import Sequence

from samebits._ops import primitives
from samebits._ops.arrays import A, Array, DType, compute_type
from samebits._ops.formula import formula

_softmax_gradient = formula(lambda grad, y, total: y * (grad - total))
_log_softmax_gradient = formula(lambda grad, y, total: grad - y.exp() * total)


def softmax_gradient(grad: Array, y: A, axes: Sequence[int], dtype: DType) -> A:
    total = primitives.sum(primitives.multiply(y, grad, dtype=compute_type(y)), axes, keepdims=True)
    return _softmax_gradient(grad, y, total, out=primitives.empty(y, y.shape, dtype))


def log_softmax_gradient(grad: Array, y: A, axes: Sequence[int], dtype: DType) -> A:
    total = primitives.sum(grad, axes, keepdims=True, dtype=DType.float64)
    return _log_softmax_gradient(grad, y, total, out=primitives.empty(y, y.shape, dtype))
