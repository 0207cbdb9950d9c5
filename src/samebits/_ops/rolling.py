"""Statistics of sliding windows in float64. Each is worked out afresh from its window's values alone."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from samebits._ops import primitives
from samebits._ops.arrays import DType
from samebits._ops.formula import Term, formula, where

Floats: TypeAlias = NDArray[np.float64]
Statistic: TypeAlias = Callable[..., Floats]

_BLOCK_VALUES = 1 << 16  # handled together, so that each pass over them stays in the cache
_WINDOW_AXIS = [2]


_deviations = formula(lambda x, present, mean: where(present, x - mean, 0))
_cube = formula(lambda d: d * d * d)
_fourth_power = formula(lambda d: (d * d) * (d * d))
_per_freedom = formula(lambda total, n, ddof: where(n > ddof, total / (n - ddof), math.nan))
_correlation = formula(lambda xy, xx, yy: (xy / xx.sqrt() / yy.sqrt()).minimum(1).maximum(-1))


@formula
def _skew(n: Term, squares: Term, cubes: Term) -> Term:
    spread = squares / n
    return where(n < 3, math.nan, (n * (n - 1)).sqrt() / (n - 2) * (cubes / n / spread / spread.sqrt()))


@formula
def _kurtosis(n: Term, squares: Term, fourths: Term) -> Term:
    spread = squares / n
    excess = (n * n - 1) * (fourths / n / spread / spread) - 3 * (n - 1) * (n - 1)
    return where(n < 4, math.nan, excess / ((n - 2) * (n - 3)))


class Windows:
    """Those that lie wholly in the rows of `x`. A value that is not `present` is a term of zero."""

    def __init__(self, x: Floats, present: NDArray[np.bool_], size: int, fewest: int) -> None:
        self.has_gaps = not present.all()
        self._x, self._present = np.where(present, x, 0.0) if self.has_gaps else x, present
        self._size, self._fewest = size, fewest
        self._values = sliding_window_view(self._x, size, axis=1)

    @cached_property
    def _seen(self) -> NDArray[np.intp]:
        return np.cumsum(self._present, axis=1)

    @cached_property
    def count(self) -> Any:
        if not self.has_gaps:
            return float(self._size)
        counts = self._seen[:, self._size - 1 :].astype(np.float64)
        counts[:, 1:] -= self._seen[:, : -self._size]
        return counts

    @cached_property
    def _constants(self) -> tuple[NDArray[np.bool_], Floats] | None:
        """Which windows hold one value only, and the last value of each."""
        x, size = self._x, self._size
        if not self.has_gaps:
            ends = x[:, size - 1 :]
            if not ((ends == self._values[..., 0]) & (ends == self._values[..., size // 2])).any():
                return None
        else:
            places = np.maximum.accumulate(np.where(self._present, np.arange(x.shape[1]), 0), axis=1)
            x = np.take_along_axis(x, places, axis=1)
        before_run = np.zeros(x.shape, np.intp)
        before_run[:, 1:] = np.where(primitives.not_equal(x[:, 1:], x[:, :-1]), self._seen[:, :-1], 0)
        runs = (self._seen - np.maximum.accumulate(before_run, axis=1))[:, size - 1 :]
        return (runs >= self.count) & (self.count > 0), x[:, size - 1 :]

    def sum(self) -> Floats:
        return primitives.sum(self._values, _WINDOW_AXIS)

    @cached_property
    def mean(self) -> Floats:
        mean = primitives.divide(self.sum(), self.count)
        if self._constants is None:
            return mean
        is_constant, last = self._constants
        return np.where(is_constant, primitives.add(last, 0.0), mean)

    def squares(self) -> Floats:
        """The sum of the squared deviations."""
        squares = primitives.sum(self._values, _WINDOW_AXIS, centre=self.mean[..., None])
        if self.has_gaps:
            wanted = (self.count < self._size) & (self.count >= self._fewest)
            for at in self.in_parts(wanted):
                squares[at] = primitives.sum(self.deviations(at), [1], centre=0.0)
        return squares

    def in_parts(self, wanted: Any) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
        """The places of the wanted windows, few enough at a time to copy."""
        rows, ends = np.nonzero(np.broadcast_to(wanted, self._values.shape[:2]))
        step = max(_BLOCK_VALUES // self._size, 1)
        return ((rows[i : i + step], ends[i : i + step]) for i in range(0, len(rows), step))

    def deviations(self, at: Any) -> Floats:
        present = sliding_window_view(self._present, self._size, axis=1)[at] if self.has_gaps else 1.0
        return _deviations(self._values[at], present, self.mean[at][:, None], dtype=DType.float64)

    def sum_of(self, terms: Callable[[Any], Floats]) -> Floats:
        """`terms` gives those of the windows at some places."""
        sums = np.full(self._values.shape[:2], math.nan)
        for at in self.in_parts(self.count >= self._fewest):
            sums[at] = primitives.sum(terms(at), [1])
        return sums


def variance(x: Windows, ddof: float) -> Floats:
    return _per_freedom(x.squares(), x.count, ddof)


def deviation(x: Windows, ddof: float) -> Floats:
    return primitives.sqrt(variance(x, ddof))


def skew(x: Windows) -> Floats:
    cubes = x.sum_of(lambda at: _cube(x.deviations(at)))
    return _skew(x.count, x.squares(), cubes)


def kurtosis(x: Windows) -> Floats:
    fourths = x.sum_of(lambda at: _fourth_power(x.deviations(at)))
    return _kurtosis(x.count, x.squares(), fourths)


def _products(x: Windows, y: Windows) -> Floats:
    return x.sum_of(lambda at: primitives.multiply(x.deviations(at), y.deviations(at)))


def covariance(x: Windows, y: Windows, ddof: float) -> Floats:
    return _per_freedom(_products(x, y), x.count, ddof)


def correlation(x: Windows, y: Windows) -> Floats:
    return _correlation(_products(x, y), x.squares(), y.squares())


def _block(x: Floats, columns: slice, start: int, end: int) -> Floats:
    """Steps `start` to `end` of some series, as rows. Those before the first are missing."""
    values = x[max(start, 0) : end, columns].T
    block = np.empty((len(values), end - start))
    block[:, : max(-start, 0)] = math.nan
    block[:, max(-start, 0) :] = values
    return block


def over_windows(statistic: Statistic, tables: list[Floats], size: int, fewest: int) -> Floats:
    """For tables of one shape, with a series in each column. A step counts where all of them are finite."""
    steps, series = tables[0].shape
    result = np.empty((series, steps))
    width = max(_BLOCK_VALUES // (steps + size), 1)
    for start in range(0, steps, _BLOCK_VALUES):
        end = min(start + _BLOCK_VALUES, steps)
        for columns in (slice(first, first + width) for first in range(0, series, width)):
            blocks = [_block(x, columns, start - size + 1, end) for x in tables]
            present = reduce(np.logical_and, map(np.isfinite, blocks))
            windows = [Windows(block, present, size, fewest) for block in blocks]
            result[columns, start:end] = statistic(*windows)
            if windows[0].has_gaps:
                result[columns, start:end][windows[0].count < fewest] = math.nan
    return result.T
