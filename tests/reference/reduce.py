"""Sums in sixteen float64 lanes, the statistics built on them, and scans."""

import itertools
import math
import operator

import gmpy2
import numpy as np

from .matmul import BLOCK
from .rounding import round_to


def _add_square(lane, x):
    return float(gmpy2.fma(x, x, lane))


def _sum_terms(terms, add):
    total = 0.0
    for start in range(0, len(terms), BLOCK):
        lanes = [0.0] * 16
        for i, term in enumerate(terms[start : start + BLOCK]):
            lanes[i % 16] = add(lanes[i % 16], term)
        for half in (8, 4, 2, 1):
            lanes = [lanes[i] + lanes[i + half] for i in range(half)]
        total += lanes[0]
    return total


def wide_sum(x, axes, squares=False):
    """In float64, one axis at a time, last first. The summed axes stay, with length 1."""
    x = x.astype(np.float64)
    if not axes:  # each sum has one term
        return wide_sum(x[..., None], [-1], squares)[..., 0]
    add = _add_square if squares else operator.add
    for axis in sorted((axis % x.ndim for axis in axes), reverse=True):
        rows = np.moveaxis(x, axis, -1)
        with gmpy2.ieee(64):
            sums = [_sum_terms(rows[index].tolist(), add) for index in np.ndindex(rows.shape[:-1])]
        x = np.expand_dims(np.reshape(sums, rows.shape[:-1]), axis)
        add = operator.add
    return x


def _count(x, axes):
    return math.prod(x.shape[axis] for axis in axes)


def wide_mean(x, axes):
    return wide_sum(x, axes) / _count(x, axes)


def wide_var(x, axes, ddof=0):
    deviations = x.astype(np.float64) - wide_mean(x, axes)
    return wide_sum(deviations, axes, squares=True) / max(_count(x, axes) - ddof, 0)


def total(x, axes):
    return round_to(wide_sum(x, axes), x.dtype)


def mean(x, axes):
    return round_to(wide_mean(x, axes), x.dtype)


def var(x, axes, ddof=0):
    return round_to(wide_var(x, axes, ddof), x.dtype)


def std(x, axes, ddof=0):
    return round_to(np.sqrt(wide_var(x, axes, ddof)), x.dtype)


def norm(x, axes):
    return round_to(np.sqrt(wide_sum(x, axes, squares=True)), x.dtype)


def _scan(x, axis, operation, start):
    rows = np.moveaxis(x, axis, -1).astype(np.float64)
    for index in np.ndindex(rows.shape[:-1]):
        rows[index] = list(itertools.accumulate(rows[index].tolist(), operation, initial=start))[1:]
    return round_to(np.moveaxis(rows, -1, axis), x.dtype)


def cumsum(x, axis):
    return _scan(x, axis, operator.add, 0.0)


def cumprod(x, axis):
    return _scan(x, axis, operator.mul, 1.0)
