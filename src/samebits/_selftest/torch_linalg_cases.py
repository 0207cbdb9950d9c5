"""torch's solvers and factorisations. QR and `solve_triangular` are with the other ops."""

import warnings
from collections.abc import Callable
from typing import Any

from samebits._selftest.torch_family import with_gradients

# isort: split
import torch
from torch import linalg

from samebits._selftest.case import Case, Recipe
from samebits._selftest.inputs import FLOATS, FULL_FLOATS, Inputs


def _definite(x: Inputs) -> Any:
    return x.small(2, 7, 7) + x.positive(2, 7, low=1, high=2).diag_embed()


def _deprecated(name: str, function: Callable[[Any], Any]) -> list[Case]:
    """A release that removes such a function keeps its name, and raises."""

    def quietly(a: Any) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return function(a)

    cases = with_gradients("solving", {name: lambda x: quietly(_definite(x))}, FULL_FLOATS)
    try:
        quietly(torch.eye(1, dtype=torch.float32, device="cpu"))
    except RuntimeError:
        return [case._replace(is_available=False) for case in cases]
    return cases


def _lu_solves(x: Inputs) -> Any:
    factors = linalg.lu_factor(x(2, 7, 7))
    return [linalg.lu_solve(*factors, x(7, 7), left=left, adjoint=True) for left in (True, False)]


_SOLVING: dict[str, Recipe] = {
    "solve": lambda x: [linalg.solve(x(2, 7, 7), x(7)), linalg.solve(x(7, 7), x(2, 3, 7), left=False)],
    "inv": lambda x: linalg.inv(x(2, 7, 7)),
    "det": lambda x: [linalg.det(x(2, 7, 7)), linalg.slogdet(x(2, 7, 7))],
    "lu": lambda x: [linalg.lu(x(2, 7, 5)), torch.lu_unpack(*linalg.lu_factor(x(5, 7)))],
    "lu_solve": _lu_solves,
    "cholesky": lambda x: [linalg.cholesky(_definite(x), upper=upper) for upper in (False, True)],
    "cholesky_solve": lambda x: torch.cholesky_solve(x(7, 3), _definite(x)),
    "cholesky_inverse": lambda x: torch.cholesky_inverse(_definite(x)),
}

_SPECTRAL: dict[str, Recipe] = {
    "householder": lambda x: [
        torch.geqrf(x(2, 7, 5).detach()),
        linalg.householder_product(x(7, 5), x.positive(4, high=0)),
        torch.ormqr(x(7, 5), x.positive(5, high=0), x(7, 3)),
    ],
    "eigh": lambda x: [linalg.eigh(x(2, 7, 7)), linalg.eigvalsh(x(7, 7), "U")],
    "svd": lambda x: [linalg.svd(x(2, 7, 5)), linalg.svd(x(5, 7), False), linalg.svdvals(x(7, 7))],
    "pinv": lambda x: [linalg.pinv(x(2, 7, 5), atol=2), linalg.pinv(x(7, 7), hermitian=True)],
    "lstsq": lambda x: [linalg.lstsq(x(2, 7, 5), x(2, 7, 3), driver="gelsd"), linalg.lstsq(x(5, 7), x(5))],
}

CASES: list[Case] = [
    *with_gradients("solving", _SOLVING, FULL_FLOATS),
    *_deprecated("old_cholesky", lambda a: torch.cholesky(a)),
    *_deprecated("triangular_solve", lambda a: torch.triangular_solve(a.flip(-1), a, transpose=True)),
    *with_gradients("spectral", _SPECTRAL, FULL_FLOATS),
    *with_gradients("solving", {"matrix_exp": lambda x: linalg.matrix_exp(x(2, 5, 5))}, FLOATS),
]
