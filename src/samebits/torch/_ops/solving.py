"""LU and Cholesky, and the solvers, inverses and determinants that follow from them."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits._ops import primitives, solving
from samebits._ops.table import NO_KERNEL, Unsupported
from samebits.torch import _internals
from samebits.torch._allow import is_allowed_here
from samebits.torch._devices import require
from samebits.torch._ops.matrices import (
    by_columns,
    by_rows,
    check_matrices,
    check_system,
    holds_vectors,
    status,
)
from samebits.torch._table import ORDINARY_ROUTE, Family, once_refused, replaces

family = Family("solving")

family.stock("_linalg_check_errors")
once_refused("""
    linalg_lu_factor_ex linalg_lu lu_unpack linalg_lu_solve linalg_solve_ex linalg_inv_ex linalg_det
    linalg_slogdet linalg_cholesky_ex cholesky cholesky_solve cholesky_inverse triangular_solve
""")

# LU


def _factor(a: Tensor, pivot: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    if not pivot:
        if a.is_cuda:
            raise Unsupported(f"{NO_KERNEL} without pivoting")
        raise ValueError("LU without pivoting is not implemented on the CPU")
    return solving.lu_factor(a.double())


def _for_torch(lu: Tensor, pivots: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """torch counts rows from 1."""
    return by_columns(lu, dtype), by_rows(pivots + 1, torch.int32)


def _from_torch(lu: Tensor, pivots: Tensor) -> Tensor:
    rows, expected = lu.shape[-2], (*lu.shape[:-2], min(lu.shape[-2:]))
    if pivots.dtype is not torch.int32 or pivots.shape != expected:
        raise ValueError(
            f"expected int32 pivots of shape {list(expected)}, not {pivots.dtype} and {list(pivots.shape)}"
        )
    require((pivots >= 1) & (pivots <= rows), "the pivots must be from 1 to the number of rows")
    return pivots.long() - 1


def _permutation(pivots: Tensor, rows: int, dtype: torch.dtype) -> Tensor:
    order = solving.row_order(pivots, rows)
    return by_rows(order[..., None, :] == primitives.arange(order, rows)[:, None], dtype)


def _triangles(lu: Tensor, dtype: torch.dtype) -> tuple[Tensor, ...]:
    return tuple(by_rows(part, dtype) for part in solving.lu_parts(lu.double()))


@family.kernel("linalg_lu_factor_ex")
def lu_factor(a: Tensor, pivot: bool = True, check_errors: bool = False) -> tuple[Tensor, ...]:
    check_matrices(a)
    lu, pivots, info = _factor(a, pivot)
    return *_for_torch(lu, pivots, a.dtype), status(info, "torch.linalg.lu_factor_ex", check_errors)


@family.kernel("linalg_lu")
def lu(a: Tensor, pivot: bool = True) -> tuple[Tensor, ...]:
    check_matrices(a)
    packed, pivots, _ = _factor(a, pivot)
    return _permutation(pivots, a.shape[-2], a.dtype), *_triangles(packed, a.dtype)


@family.kernel("lu_unpack")
def lu_unpack(
    lu: Tensor, pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[Tensor, ...]:
    check_matrices(lu)
    p = _permutation(_from_torch(lu, pivots), lu.shape[-2], lu.dtype) if unpack_pivots else lu.new_empty(0)
    return p, *(_triangles(lu, lu.dtype) if unpack_data else (lu.new_empty(0), lu.new_empty(0)))


def _solution(lu: Tensor, pivots: Tensor, b: Tensor, left: bool, adjoint: bool = False) -> Tensor:
    if not left:
        return _solution(lu, pivots, b.mT, True, not adjoint).mT
    return by_columns(solving.lu_solve(lu, pivots, b.double(), transposed=adjoint), b.dtype)


@family.kernel("linalg_lu_solve")
def lu_solve(lu: Tensor, pivots: Tensor, b: Tensor, left: bool = True, adjoint: bool = False) -> Tensor:
    check_system(lu, b, left)
    return _solution(lu.double(), _from_torch(lu, pivots), b, left, adjoint)


@family.kernel("_linalg_solve_ex")
def solve(a: Tensor, b: Tensor, left: bool = True, check_errors: bool = False) -> tuple[Tensor, ...]:
    vectors = holds_vectors(a, b)
    if vectors and not left:
        raise ValueError(f"with left=False, a right-hand side of shape {list(b.shape)} needs another axis")
    b = b[..., None] if vectors else b
    check_system(a, b, left)
    lu, pivots, info = _factor(a)
    x, info = _solution(lu, pivots, b, left), status(info, "torch.linalg.solve_ex", check_errors)
    return x[..., 0] if vectors else x, *_for_torch(lu, pivots, a.dtype), info


@family.kernel("linalg_inv_ex")
def inv(a: Tensor, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    check_matrices(a, square=True)
    lu, pivots, info = _factor(a)
    return by_columns(solving.lu_inverse(lu, pivots), a.dtype), status(info, "linalg.inv_ex", check_errors)


@replaces(torch.linalg.matrix_power, torch.matrix_power, Tensor.matrix_power)
def matrix_power(input: Tensor, n: int, out: Tensor | None = None) -> Tensor:
    """As a stack of one, since autograd would add the gradients of a lone matrix's factors in another order.

    Positive powers were released with those bits.
    """
    if input.ndim != 2 or n >= -2 or out is not None or is_allowed_here(_internals.linalg_inv):
        return ORDINARY_ROUTE
    return torch.linalg.matrix_power(torch.linalg.inv(input)[None], -n)[0]


# Determinants. Their derivatives take the factors that come with them for those of the transpose if the
# matrix is contiguous. Those have other pivots, so every call is given a matrix that is not.


def _is_read_transposed(a: Tensor) -> bool:
    return a.is_contiguous() and a.numel() > 0 and a.shape[-1] > 1


def _column_major_call(op: _internals.Op, function: Any, *args: Any, **kwargs: Any) -> Any:
    keyword = next((name for name in ("A", "input", "self") if name in kwargs), "")
    a = args[0] if args else kwargs.get(keyword)
    if not isinstance(a, Tensor) or a.layout is not torch.strided or a.ndim < 2 or is_allowed_here(op):
        return ORDINARY_ROUTE
    a = a.mT.contiguous().mT
    return function(a, *args[1:], **kwargs) if args else function(**kwargs | {keyword: a})


for _op, _names, _public in (
    (_internals.linalg_det, "det linalg_det _linalg_det", [torch.linalg.det, Tensor.det]),
    (
        _internals.linalg_slogdet,
        "logdet slogdet linalg_slogdet _linalg_slogdet",
        [torch.linalg.slogdet, Tensor.slogdet, Tensor.logdet],
    ),
):
    for _function in (*_public, *(f for name in _names.split() for f in _internals.spellings(name))):
        replaces(_function)(partial(_column_major_call, _op, _function))


def _factors_for_derivatives(a: Tensor, lu: Tensor, pivots: Tensor) -> tuple[Tensor, Tensor]:
    if _is_read_transposed(a):
        if a.requires_grad and torch.is_grad_enabled():
            raise Unsupported(
                "has a gradient that depends on the memory layout in TorchScript; call it from Python"
            )
        lu, pivots, _ = _factor(a.mT)
    return _for_torch(lu, pivots, a.dtype)


@family.kernel("_linalg_det")
def det(a: Tensor) -> tuple[Tensor, ...]:
    check_matrices(a, square=True)
    lu, pivots, _ = _factor(a)
    return by_rows(solving.determinant(lu, pivots), a.dtype), *_factors_for_derivatives(a, lu, pivots)


@family.kernel("_linalg_slogdet")
def slogdet(a: Tensor) -> tuple[Tensor, ...]:
    check_matrices(a, square=True)
    lu, pivots, _ = _factor(a)
    sign, log = solving.log_determinant(lu, pivots)
    return by_rows(sign, a.dtype), by_rows(log, a.dtype), *_factors_for_derivatives(a, lu, pivots)


# Cholesky


def _cholesky(a: Tensor, upper: bool, function: str, raises: bool) -> tuple[Tensor, Tensor]:
    check_matrices(a, square=True)
    lower, info = solving.cholesky((a.mT if upper else a).double())
    return by_columns(lower.mT if upper else lower, a.dtype), status(info, function, raises)


@family.kernel("linalg_cholesky_ex")
def cholesky_ex(a: Tensor, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    return _cholesky(a, upper, "linalg.cholesky_ex", check_errors)


@family.kernel("cholesky")
def cholesky(a: Tensor, upper: bool = False) -> Tensor:
    return _cholesky(a, upper, "cholesky", True)[0] if a.numel() else torch.empty_like(a)


@family.kernel("cholesky_solve")
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    check_system(factor, b)
    return by_columns(solving.cholesky_solve((factor.mT if upper else factor).double(), b.double()), b.dtype)


@family.kernel("cholesky_inverse")
def cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    check_matrices(factor, square=True)
    if factor.numel() and factor.is_cpu:  # on CUDA, stock does not look either
        zeros = factor.diagonal(0, -2, -1) == 0
        status((zeros.byte().argmax(-1) + 1) * zeros.any(-1), "cholesky_inverse", True)
    return by_columns(solving.cholesky_inverse((factor.mT if upper else factor).double()), factor.dtype)


# Triangles


@family.kernel("triangular_solve")
def triangular_solve(
    b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    """The deprecated spelling of `solve_triangular`, with its bits. It also gives a copy of a."""
    check_system(a, b)
    x = solve_triangular(a.mT if transpose else a, b, upper != transpose, True, unitriangular)
    return by_columns(x, b.dtype), by_columns(a.expand(*x.shape[:-2], -1, -1).clone(), a.dtype)


@family.decomposition("linalg_solve_triangular")
def solve_triangular(
    a: Tensor, b: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if min(a.ndim, b.ndim) < 2 or not a.shape[-1] == a.shape[-2] == b.shape[-2 if left else -1]:
        raise ValueError(f"cannot solve a system of shape {list(a.shape)} for {list(b.shape)}")
    if not left:
        return solve_triangular(a.mT, b.mT, not upper, True, unitriangular).mT.contiguous()
    wide = a.double().resolve_neg()
    x = b.double().expand(*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), -1, -1).clone()
    with _internals.no_dispatch_modes():
        solving.substitute_by_products(wide, x, upper=upper, unit=unitriangular)
    return by_rows(x, b.dtype) if 1 in x.shape[-2:] else x.to(b.dtype)
