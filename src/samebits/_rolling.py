"""`samebits.rolling`: pandas' arguments and labels around the statistics in `_ops/rolling.py`."""

import operator
from functools import partial
from typing import Any

import numpy as np

from samebits._ops import primitives
from samebits._ops import rolling as statistics
from samebits._ops.arrays import DType, as_array
from samebits._support import columns

LONGEST_WINDOW = 65_536  # one block of the contract's sum; each value costs a pass over its window


def rolling(x: Any, window: int, *, min_periods: int | None = None) -> "Rolling":
    """As pandas' `x.rolling(window, min_periods)`, but a value depends on its own window's values alone."""
    size = _count("window", window, 1, LONGEST_WINDOW)
    return Rolling(x, size, size if min_periods is None else _count("min_periods", min_periods, 0, size))


def _count(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number of rows, not {value!r}")
    if not least <= operator.index(value) <= most:
        raise ValueError(f"{name} must be from {least} to {most:,}, not {value}")
    return operator.index(value)


def _floats(x: Any) -> statistics.Floats:
    if hasattr(type(x), "ngroups"):
        raise TypeError("rolling takes no groups; call it for each one, with groupby(...).transform")
    array = as_array(columns.numbers_of(x) if columns.is_table(x) else x)
    if array.dtype.kind not in "biu" and array.dtype.name not in (
        "float64",
        "float32",
        "float16",
        "bfloat16",
    ):
        raise TypeError(f"expected real numbers of up to 64 bits, not an array of dtype {array.dtype}")
    if array.ndim == 0:
        raise ValueError("expected a series or a table, not one number")
    return array if array.dtype == np.float64 else primitives.identity(array, dtype=DType.float64)


class Rolling:
    """The windows that end at each row. Each method gives float64 values, in an object of the kind of x."""

    def __init__(self, x: Any, size: int, fewest: int) -> None:
        self._x, self._size, self._fewest = x, size, fewest

    def sum(self) -> Any:
        return self._of(statistics.Windows.sum)

    def mean(self) -> Any:
        return self._of(operator.attrgetter("mean"))

    def var(self, ddof: int = 1) -> Any:
        return self._of(partial(statistics.variance, ddof=_count("ddof", ddof, 0, LONGEST_WINDOW)))

    def std(self, ddof: int = 1) -> Any:
        return self._of(partial(statistics.deviation, ddof=_count("ddof", ddof, 0, LONGEST_WINDOW)))

    def skew(self) -> Any:
        return self._of(statistics.skew)

    def kurt(self) -> Any:
        return self._of(statistics.kurtosis)

    def cov(self, other: Any, *, ddof: int = 1) -> Any:
        return self._of(partial(statistics.covariance, ddof=_count("ddof", ddof, 0, LONGEST_WINDOW)), other)

    def corr(self, other: Any) -> Any:
        return self._of(statistics.correlation, other)

    def _of(self, statistic: statistics.Statistic, *others: Any) -> Any:
        inputs = [self._x, *others]
        arrays = [_floats(x) for x in inputs]
        like, shape = max(zip(inputs, (x.shape for x in arrays), strict=True), key=lambda pair: len(pair[1]))
        if any(x.shape not in (shape, shape[:1]) for x in arrays):
            raise ValueError(
                f"cannot pair the shapes {arrays[0].shape} and {arrays[1].shape}: "
                "they must be equal, or one must be a series with a value for each row"
            )
        columns.check_aligned(inputs[0], inputs[-1])
        flat = (shape[0], int(np.prod(shape[1:])))
        tables = [np.broadcast_to(x[:, None], flat) if x.ndim == 1 else x.reshape(flat) for x in arrays]
        values = statistics.over_windows(statistic, tables, self._size, self._fewest).reshape(shape)
        return columns.labelled_like(like, values) if columns.is_table(like) else values
