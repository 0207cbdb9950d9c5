"""Distances and kernels between the rows of two NumPy arrays. Each value depends on its two rows alone."""

import math

import numpy as np
from numpy.typing import NDArray

from samebits._ops import primitives, reduce
from samebits._ops.estimators import Floats
from samebits._ops.formula import Term, formula, where

_BLOCK_VALUES = 1 << 19  # differences that are held at a time, so that their second pass is in the cache
_FEW_CENTRES, _MANY_ROWS = 16, 1000

_place_if_least = formula(lambda x, least, place: where(x.equal(least) + (1 - x.equal(x)), place, math.inf))
_expanded = formula(lambda products, own: (products + own).maximum(0))
_plus_square = formula(lambda total, a, b: total + (a - b).square())
_plus_three_squares = formula(
    lambda total, a, b, c, u, v, w: total + (a - u).square() + (b - v).square() + (c - w).square()
)
_over_norm = formula(lambda x, norm: where(norm.equal(0), x, x / norm))
_from_cosine = formula(lambda cosine: (1 - cosine).maximum(0).minimum(2))

# Of a product, or of a squared or Manhattan distance.
decay = formula(lambda distance, gamma: (distance * -gamma).exp())
polynomial = formula(lambda product, gamma, offset, degree: (product * gamma + offset).pow(degree))
hyperbolic = formula(lambda product, gamma, offset: (product * gamma + offset).tanh())
rational = formula(lambda squared, scale, alpha: (1 + squared / scale).pow(-alpha))
periodic = formula(lambda squared, rate, scale: (((squared.sqrt() * rate).sin() / scale).square() * -2).exp())
matern_half = formula(lambda squared: (-squared.sqrt()).exp())


@formula
def matern_three_halves(squared: Term) -> Term:
    r = (squared * 3).sqrt()
    return (1 + r) * (-r).exp()


@formula
def matern_five_halves(squared: Term) -> Term:
    r = (squared * 5).sqrt()
    return (1 + r + r * r / 3) * (-r).exp()


def squared_norms(x: Floats) -> Floats:
    return primitives.sum(x, [1], centre=0.0)


def _less_own_norms(x: Floats, y: Floats) -> Floats:
    """The squared distances less |x|^2, which is enough to tell which y is nearest."""
    return primitives.linear(x, y * -2, squared_norms(y))


def nearest_centre(x: Floats, y: Floats) -> NDArray[np.int32]:
    """For each row of x, the first of the nearest rows of y."""
    if len(y) > _FEW_CENTRES or len(x) < _MANY_ROWS:
        return primitives.argmin(_less_own_norms(x, y), 1).astype(np.int32)
    # The same values, transposed: a search along short rows would leave the vector lanes empty.
    scores = primitives.matmul(y * -2, x.T)
    primitives.add(scores, squared_norms(y)[:, None], out=scores)
    places = np.arange(len(y), dtype=x.dtype)[:, None]
    _place_if_least(scores, primitives.amin(scores, [0]), places, out=scores)
    return primitives.amin(scores, [0]).astype(np.int32)


def squared_by_products(x: Floats, y: Floats) -> Floats:
    """Quick, but it loses digits where two rows are far closer to each other than to the origin."""
    products = _less_own_norms(x, y)
    return _expanded(products, squared_norms(x)[:, None], out=products)


def squared_in_order(x: Floats, y: Floats) -> Floats:
    """The squared differences, added in the order of the features. It keeps the digits of close rows."""
    left, right = np.ascontiguousarray(x.T)[:, :, None], np.ascontiguousarray(y.T)
    total, grouped = np.zeros((len(x), len(y))), len(left) - len(left) % 3
    for i in range(0, grouped, 3):  # three at a time, for fewer passes over the total
        _plus_three_squares(total, *left[i : i + 3], *right[i : i + 3], out=total)
    for i in range(grouped, len(left)):
        _plus_square(total, left[i], right[i], out=total)
    return total


def lengths(differences: Floats, order: float, axis: int) -> Floats:
    """The norms of that order."""
    if order == math.inf:
        return primitives.amax(np.abs(differences), [axis])
    return (
        reduce.norm(differences, [axis]) if order == 2 else reduce.norm_of_order(differences, order, [axis])
    )


def by_differences(x: Floats, y: Floats, order: float) -> Floats:
    """`lengths` of x[i] - y[j]."""
    result = np.empty((len(x), len(y)), x.dtype)
    # With the features outermost, the vector lanes hold pairs, however few the features are.
    left, right = x.T[:, :, None], np.ascontiguousarray(y.T)[:, None]
    step = max(1, _BLOCK_VALUES // max(1, y.size))
    space = np.empty((x.shape[1], min(step, len(x)), len(y)), x.dtype)
    for start in range(0, len(x), step):
        block = left[:, start : start + step]
        differences = primitives.subtract(block, right, out=space[:, : block.shape[1]])
        result[start : start + step] = lengths(differences, order, 0)
    return result


def unit_rows(x: Floats) -> Floats:
    """A row of zeros stays."""
    return _over_norm(x, reduce.norm(x, [1], keepdims=True))


def cosine_distances(x: Floats, y: Floats) -> Floats:
    """Between unit rows."""
    cosines = primitives.linear(x, y)
    return _from_cosine(cosines, out=cosines)


def smallest(distances: Floats, count: int) -> tuple[Floats, NDArray[np.intp]]:
    """The least of each row in ascending order, and their columns. Of equal ones, the first comes first."""
    limits = np.partition(distances, count - 1, axis=1)[:, count - 1, None]
    rows, columns = np.nonzero(distances <= limits)
    values = distances[rows, columns]
    starts = np.searchsorted(rows, np.arange(len(distances)))
    chosen = np.lexsort((values, rows))[starts[:, None] + np.arange(count)]
    return values[chosen], columns[chosen]
