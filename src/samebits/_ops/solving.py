"""LU, Cholesky, and what follows from them, on stacks of float64 matrices whose leading axes broadcast.

Nothing here raises for a singular or indefinite matrix: `info` tells, and each front end has its own answer.
Pivots, orders and `info` are int64.
"""

import sys

from samebits._ops import primitives
from samebits._ops.arrays import A, Array, DType, along, cast, full, move_axes, scalar, smaller, spent
from samebits._ops.formula import formula, where
from samebits._ops.graph import Extent, require

_signed = formula(lambda x, pivot, place: where(pivot.equal(place), x, -x))
_sign = formula(lambda x: where(x > 0, 1, where(x < 0, -1, x)))
_log_of_size = formula(lambda x: x.abs().log())
_is_abnormal = formula(lambda x: 1 - (x.abs() >= sys.float_info.min) * (x.abs() <= sys.float_info.max))
_without_negative_zero = formula(lambda x: x + 0)
_product_or_power = formula(lambda product, abnormal, sign, log: where(abnormal, sign * log.exp(), product))


def lu_factor(a: A) -> tuple[A, A, A]:
    """L and U in one array, the pivots, and `info`. The matrix need not be square.

    Step s swaps rows s and pivots[s]. `info` is 0, or the place of the first zero pivot, counted from 1.
    """
    return primitives.lu_factor(a)


def cholesky(a: A) -> tuple[A, A]:
    """The lower factor, from the lower triangle, and `info`.

    `info` is 0, or the place, from 1, of the first diagonal value that is not positive. That value stays on
    the diagonal in place of its root, and the columns from there on mean nothing.
    """
    return primitives.cholesky(a)


def solve_triangular(a: A, b: Array, *, upper: bool, unit: bool = False) -> A:
    """x such that a x = b, from one triangle of a. With `unit`, the diagonal counts as ones."""
    return primitives.solve_triangular(a, b, upper, unit)


def substitute_by_products(a: Array, x: Array, *, upper: bool, unit: bool = False) -> None:
    """torch's twin of `solve_triangular`, which turns x from the right-hand side into the solution.

    Each row is less one product with the rows that are known, and then divided by the diagonal.
    """
    size = a.shape[-1]
    for i in reversed(range(size)) if upper else range(size):
        place, known = slice(i, i + 1), slice(i + 1, size) if upper else slice(i)
        row = x[..., place, :]
        primitives.subtract(row, primitives.matmul(a[..., place, known], x[..., known, :]), out=row)
        if not unit:
            primitives.divide(row, a[..., place, place], out=row)


def row_order(pivots: A, rows: Extent, *, inverse: bool = False) -> A:
    """Row i of L U is row order[i] of the matrix. With `inverse`, it is the other way round."""
    return primitives.row_order(pivots, rows, inverse)


def lu_solve(lu: A, pivots: Array, b: Array, *, transposed: bool = False) -> A:
    """x such that a x = b, or with a transposed. The pivots have the stack's shape of `lu`."""
    rows = lu.shape[-1]
    require(
        (lu.shape[-2] == rows) & (b.shape[-2] == rows),
        lambda m, n, k: f"a system of {m} x {n} cannot be solved for {k} rows",
        *lu.shape[-2:],
        b.shape[-2],
    )
    order = row_order(pivots, rows, inverse=transposed)
    if transposed:
        turned = lu.swapaxes(-1, -2)
        x = primitives.solve_triangular(turned, b)
        return _rows_in(order, primitives.solve_triangular(turned, x, upper=True, unit=True, out=spent(x)))
    y = _rows_in(order, b)
    x = primitives.solve_triangular(lu, y, unit=True, out=spent(y))
    return primitives.solve_triangular(lu, x, upper=True, out=spent(x))


def _rows_in(order: Array, x: A) -> A:
    index = order[..., None]
    rank = max(index.ndim, x.ndim)
    return primitives.gather(x[(None,) * (rank - x.ndim)], rank - 2, index[(None,) * (rank - index.ndim)])


def lu_inverse(lu: A, pivots: Array) -> A:
    return lu_solve(lu, pivots, identity(lu, lu.shape[-1]))


def cholesky_solve(lower: A, b: Array) -> A:
    """x such that lower lower^T x = b."""
    x = primitives.solve_triangular(lower, b)
    return primitives.solve_triangular(lower.swapaxes(-1, -2), x, upper=True, out=spent(x))


def cholesky_inverse(lower: A) -> A:
    """The product of the factor's inverse with its transpose, which is exactly symmetric."""
    inverse = primitives.solve_triangular(lower, identity(lower, lower.shape[-1]))
    return primitives.matmul(inverse.swapaxes(-1, -2), inverse)


def lu_parts(lu: A) -> tuple[A, A]:
    """L, with ones on its diagonal, and U."""
    steps = smaller(*lu.shape[-2:])
    rows, cols = primitives.arange(lu, lu.shape[-2])[:, None], primitives.arange(lu, lu.shape[-1])
    below, ones = primitives.less(cols, rows), cast(primitives.equal(cols, rows), DType.float64)
    return (
        primitives.where(below[:, :steps], lu[..., :steps], ones[:, :steps]),
        primitives.where(below[:steps], scalar(0, DType.float64), lu[..., :steps, :]),
    )


def identity(like: A, size: Extent) -> A:
    places = primitives.arange(like, size)
    return cast(primitives.equal(places[:, None], places), DType.float64)


def diagonal(a: A) -> A:
    """Of square matrices."""
    size = a.shape[-1]
    require(a.shape[-2] == size, lambda m, n: f"the matrix must be square, not {m} x {n}", *a.shape[-2:])
    return primitives.slice_axis(a.reshape(*a.shape[:-2], size * size), -1, 0, size * size, size + 1)


def _factors_of_determinant(lu: A, pivots: Array) -> A:
    """1, and then each pivot, negated if it came from another row.

    They lie along the first axis, so that the loops over a stack of small matrices are long.
    """
    values = move_axes(diagonal(lu), [-1], [0])
    places = along(primitives.arange(lu, lu.shape[-1]), 0, values.ndim)
    signed = _signed(
        values, move_axes(pivots, [-1], [0]), places, out=primitives.empty(lu, values.shape, DType.float64)
    )
    return primitives.concatenate([full(lu, (1, *values.shape[1:]), 1), signed], 0)


def _sign_and_log(factors: A) -> tuple[A, A]:
    sign = _without_negative_zero(primitives.cumprod(_sign(factors), 0)[-1, ...])
    return sign, primitives.sum(_log_of_size(factors[1:]), [0])


def log_determinant(lu: A, pivots: Array) -> tuple[A, A]:
    """The determinant's sign, and the logarithm of its size. They are 0 and -inf for a singular matrix."""
    return _sign_and_log(_factors_of_determinant(lu, pivots))


def determinant(lu: A, pivots: Array) -> A:
    """The product of the pivots. If that leaves the normal numbers, it comes from the logarithm."""
    factors = _factors_of_determinant(lu, pivots)
    running = primitives.cumprod(factors, 0)
    abnormal = primitives.sum(_is_abnormal(running), [0])
    return _product_or_power(running[-1, ...], abnormal, *_sign_and_log(factors))
