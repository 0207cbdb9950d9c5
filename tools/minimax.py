"""Weighted minimax polynomials whose coefficients are floating-point numbers."""

from collections.abc import Callable
from typing import Any

import gmpy2
import numpy as np
from gmpy2 import mpfr

Real = Any  # gmpy2 ships no types
Function = Callable[[Real], Real]

PRECISION = 512  # the normal equations square the condition number of the monomial basis
_NODES = 160
_ROUNDS = 24


def round_to(value: Real, bits: int) -> Real:
    """Return the nearest number with that many significant bits."""
    return mpfr(mpfr(value, bits))


def _least_squares(basis: np.ndarray, target: np.ndarray, emphasis: np.ndarray) -> np.ndarray:
    rows = (basis.T * emphasis) @ np.column_stack([basis, target])
    for i in range(len(rows)):
        rows[i] = rows[i] / rows[i, i]
        for j in range(len(rows)):
            if j != i:
                rows[j] = rows[j] - rows[i] * rows[j, i]
    return rows[:, -1]


def fit(
    function: Function, weight: Function, low: Real, high: Real, terms: int, bits: int
) -> tuple[list[float], float]:
    """Minimise max |weight (p - function)| on [low, high]. Return p, constant first, and that maximum.

    Lawson's iteration finds the emphasis under which least squares is minimax. Coefficients are then
    rounded one at a time, so that the later ones make up for the rounding of the earlier.
    """
    middle, radius = (mpfr(high) + low) / 2, (mpfr(high) - low) / 2
    nodes = [middle + radius * gmpy2.cos(gmpy2.const_pi() * (i + 0.5) / _NODES) for i in range(_NODES)]
    basis = np.array([[weight(x) * x**k for k in range(terms)] for x in nodes])
    target = np.array([weight(x) * function(x) for x in nodes])
    emphasis = np.full(_NODES, mpfr(1))
    for _ in range(_ROUNDS):
        emphasis = emphasis * abs(basis @ _least_squares(basis, target, emphasis) - target)
        emphasis = emphasis / emphasis.sum()
    coefficients = []
    for k in range(terms):
        coefficient = round_to(_least_squares(basis[:, k:], target, emphasis)[0], bits)
        target = target - basis[:, k] * coefficient
        coefficients.append(float(coefficient))
    return coefficients, float(abs(target).max())
