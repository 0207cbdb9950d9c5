"""LU, Cholesky and solves, on matrices that share a vector and ones of several panels; `samebits.linalg`."""

from typing import Any

import numpy as np

from samebits import linalg
from samebits._ops import solving
from samebits._selftest.case import Case, Recipe, family
from samebits._selftest.inputs import FULL_FLOATS, Inputs

_STACKS = ((11, 7), (3, 13), (2, 21), (1, 139))  # how many matrices, and their size


def positive_definite(x: Inputs, *shape: int) -> Any:
    """By its lower triangle, and by its upper one."""
    return np.where(np.eye(shape[-1], dtype=bool), x.positive(*shape, low=6, high=7), x(*shape))


def _awkward(x: Inputs, size: int) -> Any:
    """With tied pivots, and one matrix each that is singular or holds NaN or infinity."""
    a = (x.indices(3, 4, size, size) - 1).astype(np.float64)
    a[1, :, 2], a[2, 3, 1], a[3, 2, 2] = 0, np.nan, np.inf
    return a


def _lu(x: Inputs) -> Any:
    shapes = [*((count, n, n) for count, n in _STACKS), (9, 5), (5, 9), (75, 19), (19, 75)]
    factors = [solving.lu_factor(x(*shape)) for shape in shapes]
    return factors, [
        (solving.lu_parts(lu), solving.row_order(pivots, lu.shape[-2])) for lu, pivots, _ in factors
    ]


def _triangular(x: Inputs) -> Any:
    return [
        solving.solve_triangular(
            x.small(count, n, n) if unit else positive_definite(x, count, n, n),
            x(n, cols),
            upper=upper,
            unit=unit,
        )
        for count, n in _STACKS
        for cols, upper, unit in ((1, False, False), (5, True, True), (35, True, False))
    ]


def _from_lu(x: Inputs) -> Any:
    return [
        [
            [solving.lu_solve(lu, pivots, x(n, 3), transposed=transposed) for transposed in (False, True)],
            solving.lu_inverse(lu, pivots),
            solving.determinant(lu, pivots),
            solving.log_determinant(lu, pivots),
        ]
        for count, n in _STACKS[:3]
        for lu, pivots, _ in [solving.lu_factor(x(count, n, n))]
    ]


def _cholesky(x: Inputs) -> Any:
    factors = [solving.cholesky(positive_definite(x, count, n, n)) for count, n in _STACKS]
    return factors, [solving.cholesky_solve(lower, x(lower.shape[-1], 3)) for lower, _ in factors]


def _failures(x: Inputs) -> Any:
    stacks = [_awkward(x, 6), _awkward(x, 19)]
    far_apart = np.diag([*x(3, low=400, high=410), *x(3, low=-410, high=-400)])
    factors = [solving.lu_factor(a) for a in (*stacks, far_apart)]
    return (
        factors,
        [solving.determinant(*each[:2]) for each in factors],
        [solving.cholesky(a) for a in stacks],
    )


_SOLVING: dict[str, Recipe] = {
    "lu": _lu,
    "cholesky": _cholesky,
    "triangular": _triangular,
    "from_lu": _from_lu,
    "failures": _failures,
}

_API: dict[str, Recipe] = {
    "solve": lambda x: [linalg.solve(x(2, 9, 9), b) for b in (x(9), x(9, 2))],
    "inv": lambda x: linalg.inv(x(2, 9, 9)),
    "det": lambda x: [linalg.det(x(2, 9, 9)), linalg.slogdet(x(2, 9, 9))],
    "cholesky": lambda x: [
        linalg.cholesky(positive_definite(x, 9, 9), upper=upper) for upper in (False, True)
    ],
    "lu": lambda x: [
        linalg.lu(x(9, 5)),
        linalg.lu(x(5, 9), permute_l=True),
        linalg.lu(x(5, 5), p_indices=True),
    ],
    "solve_triangular": lambda x: [linalg.solve_triangular(x(9, 9), x(9), trans) for trans in ("N", "T")],
    "qr": lambda x: [linalg.qr(x(7, 5), mode) for mode in ("reduced", "complete", "r", "raw")],
    "eigh": lambda x: [linalg.eigh(x(5, 5), triangle) for triangle in ("L", "U")],
    "svd": lambda x: [linalg.svd(x(7, 5)), linalg.svd(x(5, 5), hermitian=True)],
    "pinv": lambda x: [linalg.pinv(x(7, 5)), linalg.pinv(x(5, 5), 0.3, hermitian=True)],
    "lstsq": lambda x: [linalg.lstsq(x(7, 5), x(7, 2), rcond) for rcond in (None, 0.5)],
}

CASES: list[Case] = [*family("solving", _SOLVING, ("float64",)), *family("linalg", _API, FULL_FLOATS)]
