"""QR, the symmetric eigendecomposition and the SVD, with least squares and the pseudo-inverse."""

import torch
from torch import Tensor

from samebits._ops import primitives, spectral
from samebits.torch import _internals
from samebits.torch._bridge import FLOATS
from samebits.torch._devices import upload
from samebits.torch._ops.matrices import by_columns, by_rows, check_matrices, holds_vectors, status
from samebits.torch._table import Family, once_refused

family = Family("spectral")

once_refused("geqrf linalg_householder_product ormqr linalg_eigh linalg_svd linalg_pinv linalg_lstsq")

# Reflections


@family.kernel("linalg_qr")
def qr(a: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    if a.ndim < 2 or mode not in ("reduced", "complete", "r"):
        raise ValueError(
            f"expected matrices and mode 'reduced', 'complete' or 'r', not {list(a.shape)} and {mode!r}"
        )
    q, r = spectral.qr(a, complete=mode == "complete", vectors=mode != "r", long_chains=True)
    dtype = FLOATS[a.dtype]
    return a.new_empty(0) if q is None else primitives.convert(q, dtype), primitives.convert(r, dtype)


@family.kernel("geqrf")
def geqrf(a: Tensor) -> tuple[Tensor, Tensor]:
    check_matrices(a)
    packed, tau = spectral.householder(a)
    return by_columns(packed, a.dtype), by_rows(tau, a.dtype)


def _check_reflections(packed: Tensor, tau: Tensor, *others: Tensor) -> None:
    check_matrices(packed, tau, *others)
    if tau.ndim == 0 or tau.shape[:-1] != packed.shape[:-2] or tau.shape[-1] > min(packed.shape[-2:]):
        raise ValueError(f"weights of shape {list(tau.shape)} do not fit reflections of {list(packed.shape)}")


@family.kernel("linalg_householder_product")
def householder_product(packed: Tensor, tau: Tensor) -> Tensor:
    _check_reflections(packed, tau)
    if packed.shape[-2] < packed.shape[-1]:
        raise ValueError(f"expected at least as many rows as columns, not shape {list(packed.shape)}")
    return by_columns(spectral.householder_product(packed, tau), packed.dtype)


@family.decomposition("ormqr")
def ormqr(packed: Tensor, tau: Tensor, x: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    """One reflection at a time, since Q is square, and may be far larger than the arguments."""
    _check_reflections(packed, tau, x)
    if x.ndim < 2 or (*x.shape[:-2], x.shape[-2 if left else -1]) != packed.shape[:-1]:
        raise ValueError(f"cannot apply reflections of shape {list(packed.shape)} to {list(x.shape)}")
    y = (x if left else x.mT).to(torch.float64, copy=True)
    directions, weights = packed.to(torch.float64, copy=True), tau.double()[..., None, None, :]
    directions.diagonal(0, -2, -1).fill_(1)
    steps = range(tau.shape[-1])
    for j in steps if transpose == left else reversed(steps):
        block, direction = y[..., j:, :], directions[..., j:, j : j + 1]
        with _internals.no_dispatch_modes():
            along = spectral.column_products(direction, block)
        block.addcmul_(direction * weights[..., j], along, value=-1)
    return by_columns(y if left else y.mT, x.dtype)


# Values and vectors


def _check_finite(values: Tensor, function: str) -> None:
    """A matrix that is not finite gives NaN, where LAPACK fails to converge."""
    status(values.isnan().any(-1), function, True)


@family.kernel("_linalg_eigh")
def eigh(a: Tensor, triangle: str = "L", compute_v: bool = True) -> tuple[Tensor, Tensor]:
    check_matrices(a, square=True)
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"expected UPLO to be 'L' or 'U', not {triangle!r}")
    values, vectors = spectral.eigh(a if triangle.upper() == "L" else a.mT, vectors=compute_v)
    _check_finite(values, "linalg.eigh")
    return by_rows(values, a.dtype), by_columns(vectors, a.dtype) if compute_v else a.new_empty(0)


@family.kernel("_linalg_svd")
def svd(
    a: Tensor, full_matrices: bool = False, compute_uv: bool = True, driver: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    check_matrices(a)
    if driver is not None and not (a.is_cuda and driver in ("gesvd", "gesvdj", "gesvda")):
        raise ValueError(f"there is no driver {driver!r} on {a.device.type}")
    u, values, vh = spectral.svd(a, full=full_matrices, vectors=compute_uv)
    _check_finite(values, "linalg.svd")
    u, vh = (by_columns(x, a.dtype) if compute_uv else a.new_empty(0) for x in (u, vh))
    return u, by_rows(values, a.dtype), vh


def _default_tolerance(a: Tensor) -> float:
    return torch.finfo(a.dtype).eps * max(a.shape[-2:])


@family.kernel("linalg_pinv.atol_rtol_tensor")
def pinv(
    a: Tensor, atol: Tensor | None = None, rtol: Tensor | None = None, hermitian: bool = False
) -> Tensor:
    check_matrices(a, square=hermitian and a.numel() > 0)
    if not a.numel():
        return a.new_empty(a.mT.shape)
    absolute = a.new_zeros((), dtype=torch.float64) if atol is None else upload(atol, a.device).double()
    if rtol is None:  # a positive `atol` replaces the default
        relative = torch.full_like(absolute, _default_tolerance(a)).masked_fill_(absolute > 0, 0)
    else:
        relative = upload(rtol, a.device).double()
    result = spectral.pinv(a, relative, absolute, hermitian=hermitian)
    read = a.tril() if hermitian else a
    status(~read.isfinite().flatten(-2).all(-1), "linalg.eigh" if hermitian else "linalg.svd", True)
    return by_rows(result, a.dtype)


def _check_full_rank(a: Tensor) -> None:
    """As LAPACK's gels does, by an exact zero on the diagonal of R. It lets a matrix of zeros pass."""
    packed, _ = spectral.householder(a if a.shape[-2] >= a.shape[-1] else a.mT)
    if ((packed.diagonal(0, -2, -1) == 0).any(-1) & (a != 0).flatten(-2).any(-1)).any():
        raise torch.linalg.LinAlgError(  # type: ignore[attr-defined]
            "torch.linalg.lstsq: the driver 'gels' needs a matrix of full rank; leave the driver out"
        )


@family.kernel("linalg_lstsq")
def lstsq(a: Tensor, b: Tensor, rcond: float | None = None, driver: str | None = None) -> tuple[Tensor, ...]:
    """Every driver has the SVD's solution, and decides which results come with it. CUDA follows the CPU."""
    check_matrices(a, b)
    driver = "gelsy" if driver is None else driver.lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise ValueError(f"expected the driver 'gels', 'gelsy', 'gelsd' or 'gelss', not {driver!r}")
    vectors = holds_vectors(a, b)
    if b.ndim != a.ndim - vectors:
        raise ValueError(f"cannot fit a system of shape {list(a.shape)} to {list(b.shape)}")
    b = b[..., None] if vectors else b
    if driver == "gels":
        _check_full_rank(a)
        rcond = 0.0
    elif rcond is None:
        rcond = _default_tolerance(a)
    elif rcond < 0 or (driver == "gelsd" and not 0 < rcond < 1):  # LAPACK's ways to ask for one roundoff
        rcond = torch.finfo(a.dtype).eps / 2
    x, rank, values = spectral.lstsq(a, b, rcond)
    _check_finite(values, "linalg.svd")
    rows, columns = a.shape[-2:]
    has_residuals = rows > columns and (driver == "gels" or (driver != "gelsy" and (rank == columns).all()))
    solution = by_columns(x, a.dtype)
    return (
        solution[..., 0] if vectors else solution,
        by_rows(spectral.residuals(a, b, x), a.dtype) if has_residuals else a.new_empty(0),
        rank.new_empty(0) if driver == "gels" else rank,
        by_rows(values, a.dtype) if driver in ("gelsd", "gelss") else a.new_empty(0),
    )
