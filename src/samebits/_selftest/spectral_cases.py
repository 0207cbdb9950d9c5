"""QR, eigh and the SVD, with what stands on them: on stacks, and on matrices of several tiles and panels."""

from typing import Any

import numpy as np

from samebits._ops import spectral
from samebits._selftest.case import Case, Recipe, family
from samebits._selftest.inputs import Inputs

_SQUARE = ((5, 2, 2), (5, 7, 7), (2, 19, 19), (67, 67))
_OBLONG = ((3, 9, 5), (3, 5, 9), (41, 18), (18, 41))


def _awkward(x: Inputs, size: int) -> Any:
    """Ties and zeros; rank 1; graded both ways; nearly the identity; huge; tiny; zero; NaN; infinity."""
    rows, cols = np.indices((size, size))
    graded = np.ldexp(x(size, size), -4 * (rows + cols))
    spoilt = [np.where((rows == 3) & (cols == 2), value, x(size, size)) for value in (np.nan, np.inf)]
    return np.stack(
        [
            (x.indices(3, size, size) - 1).astype(np.float64),
            np.ones((size, size)),
            graded,
            graded[::-1, ::-1],
            np.where(rows == cols, 1.0, x(size, size, low=-52, high=-48)),
            x(size, size, low=995, high=999),
            x(size, size, low=-900, high=-896),
            np.zeros((size, size)),
            *spoilt,
        ]
    )


def _qr(x: Inputs) -> Any:
    halves = [spectral.householder(x(*shape)) for shape in _OBLONG]
    return (
        [spectral.qr(x(*shape)) for shape in (*_SQUARE, *_OBLONG)],
        spectral.qr(x(13, 5), complete=True),
        [(each, spectral.householder_product(*each, each[0].shape[-2])) for each in halves],
    )


def _svd(x: Inputs) -> Any:
    thin = [spectral.svd(x(*shape)) for shape in (*_SQUARE, *_OBLONG)]
    return thin, [spectral.svd(x(*shape), full=True) for shape in _OBLONG[:2]]


def _least_squares(x: Inputs) -> Any:
    repeats = x(2, 11, 4)[..., [0, 1, 2, 3, 1]]
    return [
        [spectral.lstsq(a, x(a.shape[-2], 3), 1e-14), spectral.pinv(a, 1e-14)]
        for a in (x(3, 9, 5), x(3, 5, 9), repeats)
    ], spectral.pinv(x(3, 7, 7), 0.0, 0.5, hermitian=True)


_SPECTRAL: dict[str, Recipe] = {
    "qr": _qr,
    "eigh": lambda x: [spectral.eigh(x(*shape)) for shape in _SQUARE],
    "svd": _svd,
    "long_sums": lambda x: [
        spectral.svd(x(1601, 3)),
        spectral.qr(x(1601, 3)),
        spectral.qr(x(1601, 3), long_chains=True),
        spectral.lstsq(x(2601, 3), x(2601, 2), 1e-14),
        spectral.eigh(x(135, 135), vectors=False),
    ],
    "least_squares": _least_squares,
    "awkward": lambda x: [
        factorise(_awkward(x, size))
        for size in (6, 17)
        for factorise in (spectral.qr, spectral.eigh, spectral.svd)
    ],
}

CASES: list[Case] = family("spectral", _SPECTRAL, ("float64",))
