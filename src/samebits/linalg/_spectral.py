"""The functions that stand on QR, the symmetric eigendecomposition and the SVD."""

from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import ArrayLike, NDArray

from samebits._ops import primitives, spectral
from samebits._support.labels import Operand
from samebits.linalg._arguments import (
    as_columns,
    matrices,
    numbers,
    refuse_any,
    right_hand_side,
    rounded,
    wide,
)

_EPS = float(np.finfo(np.float64).eps)


class QRResult(NamedTuple):
    Q: NDArray[Any]
    R: NDArray[Any]


class EighResult(NamedTuple):
    eigenvalues: NDArray[Any]
    eigenvectors: NDArray[Any]


class SVDResult(NamedTuple):
    U: NDArray[Any]
    S: NDArray[Any]
    Vh: NDArray[Any]


def qr(a: ArrayLike, mode: Literal["reduced", "complete", "r", "raw"] = "reduced") -> Any:
    """Like `np.linalg.qr`, by Householder reflections, with LAPACK's signs."""
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError(f"mode must be 'reduced', 'complete', 'r' or 'raw', not {mode!r}")
    matrix = matrices(a)
    if mode == "raw":
        packed, tau = spectral.householder(matrix)
        return rounded(packed, matrix).mT, rounded(tau, matrix)
    q, r = spectral.qr(matrix, complete=mode == "complete", vectors=mode != "r")
    return rounded(r, matrix) if mode == "r" else QRResult(rounded(q, matrix), rounded(r, matrix))


def _refuse_nan(matrix: NDArray[Any], what: str) -> None:
    """As in NumPy, an infinity only makes the results NaN."""
    refuse_any(np.isnan(matrix).any((-2, -1)), f"{what} did not converge: the matrix holds NaN")


def _check_lower_triangle(matrix: NDArray[Any]) -> None:
    if matrix.shape[-1] > 2:  # LAPACK has closed formulas for the smaller ones, and lets their NaN pass
        _refuse_nan(np.tril(matrix), "Eigenvalues")


def _eigh(matrix: NDArray[Any], *, vectors: bool = True) -> tuple[NDArray[Any], Any]:
    values, basis = spectral.eigh(matrix, vectors=vectors)
    if np.isnan(values).any():
        _check_lower_triangle(matrix)
    return values, basis


def eigh(a: ArrayLike, UPLO: Literal["L", "U", "l", "u"] = "L") -> EighResult:
    """Like `np.linalg.eigh`. In each vector, the first entry of the largest size is positive."""
    if UPLO not in ("L", "U", "l", "u"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {UPLO!r}")
    matrix = matrices(a, square=True)
    values, basis = _eigh(matrix.mT if UPLO in "Uu" else matrix)
    return EighResult(rounded(values, matrix), rounded(basis, matrix))


def _svd_by_eigh(matrix: NDArray[Any], *, vectors: bool) -> tuple[Any, NDArray[Any], Any]:
    values, basis = _eigh(matrix, vectors=vectors)
    order: NDArray[Any] = primitives.argsort(abs(values), -1, descending=True)
    values = np.take_along_axis(values, order, -1)
    if not vectors:
        return None, abs(values), None
    v = np.take_along_axis(basis, order[..., None, :], -1)
    return np.where(np.signbit(values)[..., None, :], -v, v), abs(values), v.mT


def svd(a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    """Like `np.linalg.svd`. In each row of Vh, the first entry of the largest size is positive."""
    matrix = matrices(a, square=bool(hermitian))
    if hermitian:
        u, values, vh = _svd_by_eigh(matrix, vectors=bool(compute_uv))
    else:
        _refuse_nan(matrix, "SVD")
        u, values, vh = spectral.svd(matrix, full=bool(full_matrices), vectors=bool(compute_uv))
    if not compute_uv:
        return rounded(values, matrix)
    return SVDResult(*(rounded(x, matrix) for x in (u, values, vh)))


def pinv(
    a: ArrayLike, rcond: ArrayLike | None = None, hermitian: bool = False, *, rtol: Any = ...
) -> NDArray[Any]:
    """Like `np.linalg.pinv`. Singular values up to `rcond` times the largest count as 0.

    That is 1e-15 by default. `rtol` is its other name, where None means the dtype's epsilon times the size.
    """
    if rcond is not None and rtol is not ...:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    matrix = matrices(a, square=bool(hermitian))
    if rcond is None and rtol is None:
        rcond = max(matrix.shape[-2:]) * float(np.finfo("f" if matrix.dtype.char == "f" else "d").eps)
    elif rcond is None:
        rcond = 1e-15 if rtol is ... else rtol
    if hermitian:
        _check_lower_triangle(matrix)
    else:
        _refuse_nan(matrix, "SVD")
    return rounded(spectral.pinv(matrix, wide(numbers(rcond)), hermitian=bool(hermitian)), matrix)


def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: float | None = None
) -> tuple[NDArray[Any], NDArray[Any], np.int32, NDArray[Any]]:
    """Like `np.linalg.lstsq`: the shortest solution, squared residuals, rank and singular values."""
    if rcond is not None and not isinstance(rcond, Real):
        raise TypeError(f"rcond must be a number or None, not {rcond!r}")
    matrix = matrices(a)
    rhs = right_hand_side(Operand(a, matrix.ndim), b)
    if matrix.ndim > 2 or rhs.ndim > 2 or len(matrix) != len(rhs):
        raise LinAlgError(f"Incompatible dimensions {matrix.shape} and {rhs.shape}: lstsq takes one matrix")
    refuse_any(~np.isfinite(matrix).all(), "SVD did not converge: the matrix is not finite")
    # As in NumPy, float32 has float64's default, and what lies outside (0, 1) means one roundoff.
    rtol = _EPS * max(matrix.shape) if rcond is None else float(rcond) if 0 < rcond < 1 else _EPS / 2
    system, columns = wide(matrix), as_columns(rhs)
    x, rank, values = spectral.lstsq(system, columns, rtol)
    residuals = np.empty(0)
    if len(matrix) > rank == matrix.shape[1]:
        residuals = spectral.residuals(system, columns, x)
    x, residuals, values = (
        rounded(y, matrix, rhs) for y in (x[:, 0] if rhs.ndim == 1 else x, residuals, values)
    )
    return x, residuals, np.int32(rank), values
