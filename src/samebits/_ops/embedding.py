"""The gradient of an embedding. Rows add in the order in which their indices come."""

import math

from samebits._ops import primitives
from samebits._ops.arrays import A, Array, DType, cast, full, spent
from samebits._ops.graph import Extent, Value
from samebits._ops.scatter import take_gradient


def gradient(
    grad: A,
    indices: Array,
    rows: Extent,
    *,
    padding: int | None = None,
    by_frequency: bool = False,
    zeros: A | None = None,
) -> A:
    """The row `padding` gets zeros. `by_frequency` divides a row by how often it was taken."""
    indices, count = cast(indices, DType.int64), math.prod(indices.shape)
    result = take_gradient(grad.reshape(count, grad.shape[-1]), 0, indices, rows, zeros)
    if by_frequency:
        uses = take_gradient(full(grad, (count, 1), 1, DType.float64), 0, indices, rows)
        result = primitives.divide(result, primitives.maximum(uses, 1), out=spent(result))
    return result if padding is None else _with_row_cleared(result, padding)


def _with_row_cleared(table: A, row: int) -> A:
    is_recorded = isinstance(table, Value)
    if is_recorded:  # a plan cannot write through a view
        is_cleared = primitives.equal(
            primitives.arange(table, table.shape[0]), primitives.vector(table, [row])
        )
        return primitives.where(is_cleared[:, None], full(table, (), 0), table)
    primitives.identity(0.0, out=table[row])
    return table
