"""Fitting and applying classical models, on NumPy arrays whose rows are samples. Every fit is in float64.

NumPy's own add, subtract, multiply, divide and sqrt are single IEEE operations, so they appear here too.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from samebits._ops import primitives, reduce, solving, spectral
from samebits._ops.formula import formula, where

Floats: TypeAlias = NDArray[Any]

_EPSILON = 2.0**-52
_LOG_TWO_PI = 1.8378770664093453

normal_quantile = formula(lambda q: (2 * q - 1).erfinv() * math.sqrt(2))
_share = formula(lambda x, total, even: where(total.equal(0), even, x / total))


def affine(x: Floats, weights: Floats, bias: Any = None) -> Floats:
    """x weights + bias, all of one dtype. The weights are a vector, or a column for each output."""
    if bias is None or (weights.ndim == 2 and np.shape(bias) == weights.shape[1:] and bias.dtype == x.dtype):
        return primitives.matmul(x, weights, bias)
    product = primitives.matmul(x, weights)
    return primitives.add(product, bias, out=product)


def quadratic_form(x: Floats, matrix: Floats) -> Floats:
    """x M x, for each row."""
    return primitives.sum(primitives.matmul(x, matrix) * x, [1])


def shares(x: Floats) -> Floats:
    """Each row over its sum. A sum of 0 gives equal shares."""
    return _share(x, primitives.sum(x, [1], True), 1 / x.shape[1])


def both_classes(second: Floats) -> Floats:
    """Two columns of probabilities, from those of the second class."""
    result = np.empty((len(second), 2), second.dtype)
    result[:, 0], result[:, 1] = 1 - second, second
    return result


class Moments(NamedTuple):
    """Of each column."""

    weight: Floats
    mean: Floats
    variance: Floats


def moments(x: Floats, weights: Floats | None = None) -> Moments:
    """NaN counts as missing."""
    present = ~np.isnan(x)
    each = present * (1.0 if weights is None else weights[:, None])
    total = primitives.sum(each, [0])
    mean = primitives.divide(primitives.sum(np.where(present, x, 0) * each, [0]), total)
    deviations = np.where(present, x - mean, 0)
    weighted = deviations * each
    # The deviations' own sum takes out the rounding of the mean, so that a constant column has no variance.
    drift = primitives.sum(weighted, [0])
    squares = primitives.sum(weighted * deviations, [0]) - drift * primitives.divide(drift, total)
    return Moments(total, mean, primitives.maximum(primitives.divide(squares, total), 0.0))


def merged(old: Moments, new: Moments) -> Moments:
    """Those of both sets of rows together."""
    total, step = old.weight + new.weight, new.mean - old.mean
    before, added = primitives.divide(old.weight, total), primitives.divide(new.weight, total)
    variance = (old.variance * before + new.variance * added) + (step * before) * (step * added)
    both = Moments(total, old.mean + step * added, variance)
    return Moments(*np.where(old.weight == 0, new, np.where(new.weight == 0, old, both)))


def column_scales(columns: Moments) -> Floats:
    """The deviations, or 1 where a variance is no more than the rounding of its sums could make it."""
    noise = columns.weight * columns.mean * _EPSILON
    is_constant = columns.variance <= columns.weight * _EPSILON * columns.variance + noise * noise
    return np.where(is_constant, 1.0, np.sqrt(columns.variance))


class Centred(NamedTuple):
    """A weighted problem with an intercept, as a plain one without."""

    x: Floats
    y: Floats
    x_mean: Floats
    y_mean: Floats

    def intercepts(self, coefficients: Floats) -> Floats:
        return self.y_mean - primitives.matmul(self.x_mean, coefficients)


def centred(x: Floats, y: Floats, weights: Floats | None, has_intercept: bool) -> Centred:
    """`y` has a column for each target."""
    each = np.ones((len(x), 1)) if weights is None else weights[:, None]
    total, roots = primitives.sum(each, [0]), np.sqrt(each)
    x_mean, y_mean = (
        primitives.sum(a * each, [0]) / total if has_intercept else np.zeros(a.shape[1]) for a in (x, y)
    )
    return Centred((x - x_mean) * roots, (y - y_mean) * roots, x_mean, y_mean)


def ridge_by_cholesky(x: Floats, y: Floats, penalties: Floats) -> Floats | None:
    """A column of coefficients for each target and its penalty. None if the system is not definite."""
    is_wide = x.shape[1] > x.shape[0]
    gram = primitives.matmul(x, x.T) if is_wide else primitives.matmul(x.T, x)
    sides = y if is_wide else primitives.matmul(x.T, y)
    solution = np.empty(sides.shape)
    for penalty in np.unique(penalties):
        lower, info = solving.cholesky(gram + penalty * np.eye(len(gram)))
        if info:
            return None
        solution[:, penalties == penalty] = solving.cholesky_solve(lower, sides[:, penalties == penalty])
    return primitives.matmul(x.T, solution) if is_wide else solution


def ridge_by_svd(x: Floats, y: Floats, penalties: Floats) -> Floats:
    """Singular values within rounding of 0 count as 0."""
    u, values, vt = spectral.svd(x, full=False, vectors=True)
    s = values[:, None]
    factors = np.where(s > s[0] * (max(x.shape) * _EPSILON), primitives.divide(s, s * s + penalties), 0)
    return primitives.matmul(vt.T, factors * primitives.matmul(u.T, y))


class Principal(NamedTuple):
    mean: Floats
    axes: Floats  # a row each, by falling variance
    variances: Floats
    singular_values: Floats


def principal_axes(x: Floats, by_covariance: bool) -> Principal:
    """In each axis, the first entry of the largest size is positive, as in scikit-learn."""
    mean, freedom = reduce.mean(x, [0]), len(x) - 1.0
    deviations = x - mean
    if by_covariance:
        squares, vectors = spectral.eigh(primitives.matmul(deviations.T, deviations), vectors=True)
        squares, axes = primitives.maximum(squares[::-1], 0.0), vectors.T[::-1]
        values = np.sqrt(squares)
    else:
        _, values, axes = spectral.svd(deviations, full=False, vectors=True)
        squares = values * values
    return Principal(mean, axes, primitives.divide(squares, freedom), values)


def inverse_and_log_determinant(matrix: Floats) -> tuple[Floats, float]:
    """Of a covariance matrix. A singular one raises LinAlgError."""
    lower, info = solving.cholesky(matrix)
    if info:
        raise np.linalg.LinAlgError("the covariance matrix is singular")
    half = solving.solve_triangular(lower, np.eye(len(lower)), upper=False)
    return primitives.matmul(half.T, half), 2 * float(primitives.sum(primitives.log(lower.diagonal()), [0]))


def normal_log_density(deviations: Floats, covariance: Floats) -> Floats:
    precision, log_determinant = inverse_and_log_determinant(covariance)
    return -0.5 * (quadratic_form(deviations, precision) + (len(covariance) * _LOG_TWO_PI + log_determinant))


def coupled(wins: Floats) -> Floats:
    """Class probabilities from wins[i, j, row], the chance that i beats j, with zeros on the diagonal.

    This is the second method of Wu, Lin and Weng (2004), with LIBSVM's tolerance. Each row stops by itself.
    """
    classes, _, rows = wins.shape
    q = -wins * wins.swapaxes(0, 1)
    own = primitives.sum(wins * wins, [0])
    q[range(classes), range(classes)] = own
    p = np.full((classes, rows), 1 / classes)
    result, going = p.copy(), np.arange(rows)
    for _ in range(max(100, classes)):
        qp = primitives.sum(q * p, [1])
        pqp = primitives.sum(p * qp, [0])
        is_far = np.abs(qp - pqp).max(0) >= 0.005 / classes
        if not is_far.all():
            result[:, going] = p
            going, q, own, p, qp, pqp = (a.compress(is_far, -1) for a in (going, q, own, p, qp, pqp))
            if not len(going):
                break
        for t in range(classes):
            step = (pqp - qp[t]) / own[t]
            total = 1 + step
            p[t] += step
            p /= total
            pqp = (pqp + step * (step * own[t] + 2 * qp[t])) / total / total
            qp = (qp + step * q[t]) / total
    result[:, going] = p
    return np.ascontiguousarray(result.T)
