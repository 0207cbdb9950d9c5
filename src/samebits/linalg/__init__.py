"""`numpy.linalg`'s solvers and factorisations. A matrix has the same bits alone and in a stack."""

from samebits._support.lazy import claim
from samebits.linalg._solving import cholesky, det, inv, lu, slogdet, solve, solve_triangular
from samebits.linalg._spectral import eigh, lstsq, pinv, qr, svd

__all__ = [
    "cholesky",
    "det",
    "eigh",
    "inv",
    "lstsq",
    "lu",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
]
claim(__name__)
