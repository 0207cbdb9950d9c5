"""The functions that stand on LU, Cholesky and triangular solves."""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from samebits._ops import primitives, solving
from samebits._support.labels import Operand
from samebits.linalg._arguments import as_columns, matrices, refuse_any, right_hand_side, rounded, wide

_TRANSPOSES = {0: False, "N": False, 1: True, "T": True, 2: True, "C": True}
_ZERO = np.zeros(())


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


def solve(a: ArrayLike, b: ArrayLike) -> NDArray[Any]:
    """Like `np.linalg.solve`, by LU with partial pivoting. Only a 1-d `b` is a vector."""
    matrix = matrices(a, square=True)
    rhs = right_hand_side(Operand(a, matrix.ndim), b)
    factors, pivots, info = solving.lu_factor(wide(matrix))
    x = solving.lu_solve(factors, pivots, as_columns(rhs))
    if all(x.shape[:-2]):
        refuse_any(info, "Singular matrix")
    return rounded(x[..., 0] if rhs.ndim == 1 else x, matrix, rhs)


def inv(a: ArrayLike) -> NDArray[Any]:
    """Like `np.linalg.inv`: `solve` for the identity."""
    matrix = matrices(a, square=True)
    factors, pivots, info = solving.lu_factor(wide(matrix))
    refuse_any(info, "Singular matrix")
    return rounded(solving.lu_inverse(factors, pivots), matrix)


def det(a: ArrayLike) -> Any:
    """Like `np.linalg.det`: the product of LU's pivots."""
    matrix = matrices(a, square=True)
    return rounded(solving.determinant(*solving.lu_factor(wide(matrix))[:2]), matrix)


def slogdet(a: ArrayLike) -> SlogdetResult:
    """Like `np.linalg.slogdet`: the determinant's sign, and the logarithm of its size."""
    matrix = matrices(a, square=True)
    sign, size = solving.log_determinant(*solving.lu_factor(wide(matrix))[:2])
    sign = np.where(np.isnan(sign), 1.0, sign)  # as in NumPy, only the logarithm is NaN
    return SlogdetResult(rounded(sign, matrix), rounded(size, matrix))


def cholesky(a: ArrayLike, /, *, upper: bool = False) -> NDArray[Any]:
    """Like `np.linalg.cholesky`. It reads only the triangle that it returns."""
    matrix = matrices(a, square=True)
    lower, info = solving.cholesky(wide(matrix.mT if upper else matrix))
    if info.any():  # as in NumPy, NaN passes
        refuse_any(
            primitives.less_equal(solving.diagonal(lower), _ZERO).any(-1), "Matrix is not positive definite"
        )
    return rounded(primitives.copy(lower.mT) if upper else lower, matrix)


def _check_finite(*arrays: NDArray[Any]) -> None:
    if not all(np.isfinite(x).all() for x in arrays):
        raise ValueError("array must not contain infs or NaNs; pass check_finite=False to compute with them")


def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: Literal[0, 1, 2, "N", "T", "C"] = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    check_finite: bool = True,
) -> NDArray[Any]:
    """Like `scipy.linalg.solve_triangular`, with the shapes and dtypes of `solve`."""
    if trans not in _TRANSPOSES:
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    matrix, transposed = matrices(a, square=True), _TRANSPOSES[trans]
    rhs = right_hand_side(Operand(a, matrix.ndim), b, transposed=transposed)
    if check_finite:
        _check_finite(matrix, rhs)
    system = wide(matrix.mT if transposed else matrix)
    x = solving.solve_triangular(
        system, as_columns(rhs), upper=bool(lower) == transposed, unit=bool(unit_diagonal)
    )
    if x.size and not unit_diagonal:
        refuse_any(
            primitives.equal(system.diagonal(0, -2, -1), _ZERO).any(-1),
            "singular matrix: its diagonal has a 0",
        )
    return rounded(x[..., 0] if rhs.ndim == 1 else x, matrix, rhs)


def lu(
    a: ArrayLike, permute_l: bool = False, *, check_finite: bool = True, p_indices: bool = False
) -> tuple[NDArray[Any], ...]:
    """Like `scipy.linalg.lu`: P, L and U, whose product is `a`, or else P L and U.

    With `p_indices`, P is the order of rows that makes `L[P] @ U` equal `a`.
    """
    matrix = matrices(a)
    if check_finite:
        _check_finite(matrix)
    factors, pivots, _ = solving.lu_factor(wide(matrix))
    lower, upper = (rounded(part, matrix) for part in solving.lu_parts(factors))
    order = solving.row_order(pivots, matrix.shape[-2], inverse=True)
    if permute_l:
        return np.take_along_axis(lower, order[..., None], -2), upper
    return (
        order.astype(np.int32) if p_indices else np.eye(matrix.shape[-2], dtype=lower.dtype)[order],
        lower,
        upper,
    )
