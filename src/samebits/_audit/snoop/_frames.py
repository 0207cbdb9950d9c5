"""One view of pandas, Polars and array inputs: columns to read, and fresh inputs built from them.

Every input that the pipeline sees is built the same way, the unchanged one too. Otherwise a difference in
memory layout could change rounding and pass for a leak.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from samebits._audit.experiments.bits import Array, as_array
from samebits._audit.experiments.nested import library, like

Rows: TypeAlias = slice | Array

_SHARED_FROM_CELLS = 500_000
_MOST_COLUMNS = 256


def column_values(column: Any) -> Array:
    """A pandas or Polars column, or a pandas index, as NumPy values. Zoned times come in UTC."""
    if library(column) == "polars":
        return column.to_numpy()
    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        return column.to_numpy()
    pd = sys.modules["pandas"]
    if isinstance(dtype, pd.PeriodDtype):
        return pd.PeriodIndex(column).to_timestamp(how="end").to_numpy()
    if dtype.kind == "M":
        times = pd.DatetimeIndex(column)
        return (times.tz_convert(None) if times.tz else times).to_numpy()
    if dtype.kind in "iuf":
        exact = dtype.kind != "f" and not column.hasnans
        return column.to_numpy(dtype.numpy_dtype) if exact else column.to_numpy(np.float64, na_value=np.nan)
    return np.asarray(column)


def is_zoned(column: Any) -> bool:
    dtype = getattr(column, "dtype", None)
    return bool(getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None))


def labels_of(table: Any) -> dict[Any, Any]:
    """The columns and index levels of a pandas or Polars frame, by name. An unnamed index is under None."""
    if library(table) == "polars":
        return {column.name: column for column in table.get_columns()}
    levels = {name: table.index.get_level_values(level) for level, name in enumerate(table.index.names)}
    return levels | dict(table.items())


class Frame(ABC):
    """A column is plain if NumPy holds it as it is. Any other can only be changed by moving its values."""

    names: list[Any]
    size: int

    @abstractmethod
    def values(self, column: int) -> Array: ...

    def is_plain(self, column: int) -> bool:
        return True

    def labels(self) -> dict[Any, Any]:
        """All that `time` and `by` may name."""
        return {name: self.values(column) for column, name in enumerate(self.names)}

    @abstractmethod
    def build(self, rows: Rows, changes: Mapping[int, Array]) -> Any:
        """An input that the pipeline may mutate. A change holds values if plain, and else row numbers."""


class PandasFrame(Frame):
    def __init__(self, data: Any) -> None:
        self._pd = sys.modules["pandas"]
        self._data = data
        self._table = data.to_frame() if data.ndim == 1 else data
        self.names, self.size = list(self._table.columns), len(data)
        self.index = data.index
        self.is_numbered = self.index.name is None and self.index.equals(self._pd.RangeIndex(self.size))
        self._columns = [column.reset_index(drop=True).copy() for _, column in self._table.items()]
        # Copy-on-write keeps a large input safe from the pipeline at no cost.
        self._shares = self._table.size >= _SHARED_FROM_CELLS and int(self._pd.__version__.split(".")[0]) >= 3
        self._lent: dict[int, Any] = {}

    def values(self, column: int) -> Array:
        return column_values(self._columns[column])

    def is_plain(self, column: int) -> bool:
        dtype = self._columns[column].dtype
        return isinstance(dtype, np.dtype) and dtype.kind in "biuf"

    def labels(self) -> dict[Any, Any]:
        return labels_of(self._table)

    def build(self, rows: Rows, changes: Mapping[int, Array]) -> Any:
        columns = dict(enumerate(self._columns))
        for column, change in changes.items():
            values = change if self.is_plain(column) else columns[column].array.take(change)
            columns[column] = self._pd.Series(values, dtype=columns[column].dtype, copy=False)
        self._lent = columns  # pandas copies before a write only while another owner is alive
        table = self._pd.DataFrame(columns, copy=False).iloc[rows]
        table = table.copy(deep=not self._shares)
        table.columns = self._table.columns.copy()
        table.index = self._pd.RangeIndex(len(table)) if self.is_numbered else self.index[rows].copy()
        table.attrs = dict(self._data.attrs)
        return table.iloc[:, 0].rename(self._data.name) if self._data.ndim == 1 else table


class PolarsFrame(Frame):
    def __init__(self, data: Any) -> None:
        self._pl = sys.modules["polars"]
        self._data = data
        self._table = as_polars_table(data).rechunk()
        self.names, self.size = self._table.columns, self._table.height

    def values(self, column: int) -> Array:
        return column_values(self._table.to_series(column))

    def is_plain(self, column: int) -> bool:
        series = self._table.to_series(column)
        return (series.dtype.is_float() or series.dtype.is_integer()) and not series.null_count()

    def labels(self) -> dict[Any, Any]:
        return labels_of(self._table)

    def build(self, rows: Rows, changes: Mapping[int, Array]) -> Any:
        columns = self._table.get_columns()
        for column, change in changes.items():
            old = columns[column]
            columns[column] = (
                self._pl.Series(old.name, change) if self.is_plain(column) else old.gather(change)
            )
        table = self._pl.DataFrame(columns)[rows]
        if isinstance(self._data, self._pl.Series):
            return table.to_series()
        return table.lazy() if isinstance(self._data, self._pl.LazyFrame) else table


def as_polars_table(data: Any) -> Any:
    pl = sys.modules["polars"]
    if isinstance(data, pl.Series):
        return data.to_frame()
    return data.collect() if isinstance(data, pl.LazyFrame) else data


def array_columns(array: Array) -> dict[Any, Any]:
    """For each column's name, the index that selects it. An array with none, or very many, is one column."""
    if array.dtype.names:
        return {name: name for name in array.dtype.names}
    if array.ndim < 2 or array.shape[-1] > _MOST_COLUMNS:
        return {None: ...}
    return {column: (..., column) for column in range(array.shape[-1])}


class ArrayFrame(Frame):
    def __init__(self, data: Any) -> None:
        self._data = data
        self._array = as_array(data)
        if self._array.ndim == 0:
            raise ValueError("data has no rows: it is a single value")
        places = array_columns(self._array)
        self.names = ["input" if name is None else name for name in places]
        self._places, self.size = list(places.values()), len(self._array)

    def values(self, column: int) -> Array:
        return self._array[self._places[column]]

    def build(self, rows: Rows, changes: Mapping[int, Array]) -> Any:
        array = self._array[rows].copy()
        for column, change in changes.items():
            array[self._places[column]] = change[rows]
        return like(self._data, array)


class MappingFrame(Frame):
    def __init__(self, data: Mapping[Any, Any]) -> None:
        self._data = list(data.values())
        self._arrays = [np.atleast_1d(as_array(column)) for column in self._data]
        sizes = {len(array) for array in self._arrays}
        if len(sizes) != 1:
            raise ValueError(f"the arrays in data must have one length, not {sorted(sizes)}")
        self.names, self.size = list(data), sizes.pop()

    def values(self, column: int) -> Array:
        return self._arrays[column]

    def build(self, rows: Rows, changes: Mapping[int, Array]) -> Any:
        return {
            name: like(self._data[column], changes.get(column, self._arrays[column])[rows].copy())
            for column, name in enumerate(self.names)
        }


def frame_of(data: Any) -> Frame:
    home = library(data)
    if home == "pandas" and hasattr(data, "iloc"):
        return PandasFrame(data)
    if home == "polars":
        return PolarsFrame(data)
    if isinstance(data, Mapping):
        return MappingFrame(data)
    if home in ("torch", "tensorflow") or isinstance(data, np.ndarray | list):
        return ArrayFrame(data)
    raise TypeError(
        f"data must be a pandas or Polars table, an array or a dict of arrays, not {type(data).__name__}"
    )
