"""The gradients of ops that copy one value to several places.

Each source takes its gradients in order of position, in one float64 running value.
"""

from collections.abc import Sequence

from samebits._ops import primitives
from samebits._ops.arrays import A, Array, along, cast, dtype_of, full, widen
from samebits._ops.graph import Extent


def take_gradient(grad: A, axis: int, sources: Array, size: Extent, zeros: A | None = None) -> A:
    """Of taking the int64 `sources`, in row-major order, from the `size` slices along an axis.

    It is written to `zeros`, if the caller has some of the result's shape.
    """
    if zeros is None:
        zeros = full(grad, (*grad.shape[:axis], size, *grad.shape[axis + 1 :]), 0)
    return primitives.scatter_add(zeros, axis, along(sources, axis, grad.ndim), grad)


def padding_gradient(
    grad: A, amounts: Sequence[Sequence[int]], *, reflect: bool, with_edge: bool = False
) -> A:
    """Of padding with mirror images, or else with the edge's value. Last axis first, and rounded once.

    `amounts` holds what was put before and after each of the last axes. `with_edge` mirrors the edge too.
    """
    total = widen(grad)
    for axis, (before, after) in zip(reversed(range(grad.ndim)), reversed(amounts), strict=False):
        size = grad.shape[axis] - before - after
        first, last, shift = (primitives.vector(grad, [value]) for value in (0, size - 1, before))
        places = primitives.integer_subtract(primitives.arange(grad, grad.shape[axis]), shift)
        sources = primitives.integer_minimum(primitives.integer_maximum(places, first), last)
        if reflect:
            beyond = primitives.integer_subtract(sources, places)
            if with_edge:
                back, forth = (primitives.vector(grad, [value]) for value in (-1, 1))
                sign = primitives.integer_minimum(primitives.integer_maximum(beyond, back), forth)
                beyond = primitives.integer_subtract(beyond, sign)
            sources = primitives.integer_add(sources, beyond)
        total = take_gradient(total, axis, sources, size)
    return cast(total, dtype_of(grad))
