"""A pandas or Polars column as an array whose rows can be mixed, and back with its type and its nulls."""

import sys
from typing import Any

import numpy as np

from samebits._audit.experiments.bits import Array, as_array
from samebits._audit.experiments.nested import library

_POLARS_PLAIN = ("Boolean", "Array")


def is_column(value: Any) -> bool:
    return library(value) in ("pandas", "polars") and type(value).__name__ == "Series"


class Column:
    """`values` holds numbers, with NaN for a float's nulls. Where that would lose something, row numbers."""

    def __init__(self, series: Any) -> None:
        self._series, self._is_polars = series, library(series) == "polars"
        dtype = series.dtype
        if self._is_polars:
            self._nulls, is_float = series.null_count(), dtype.is_float()
            is_plain = not self._nulls and (dtype.is_integer() or dtype.base_type().__name__ in _POLARS_PLAIN)
        else:
            self._nulls, is_float = int(series.isna().sum()), dtype.kind == "f"
            is_plain = isinstance(dtype, np.dtype)
        values = as_array(series.to_numpy()) if is_plain or is_float else None
        if values is not None and not is_plain:
            is_plain = values.dtype.kind == "f" and self._nulls in (0, np.isnan(values).sum())
        self._is_plain = is_plain
        self.values = values if values is not None and is_plain else np.arange(len(series))

    def rebuilt(self, values: Array) -> Any:
        series = self._series
        if self._is_polars:
            if not self._is_plain:
                return series.gather(values)
            column = type(series)(series.name, values, nan_to_null=bool(self._nulls))
            return column.cast(series.dtype) if values.ndim == 1 else column
        values = values if self._is_plain else series.array.take(values)
        return sys.modules["pandas"].Series(values, dtype=series.dtype, name=series.name)
