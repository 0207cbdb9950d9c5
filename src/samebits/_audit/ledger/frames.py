"""pandas and Polars tables, on their way into a ledger and out of it."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa

from samebits._audit.ledger.sheet import Sheet, require_unique, sheet_of
from samebits._audit.ledger.values import to_arrow
from samebits._audit.tables._typing import holds_dates, to_dates
from samebits._audit.tables.names import fold
from samebits._audit.tables.options import Options

SOURCE = "a table in Python"


def _from_polars(frame: Any, ignored: set[str]) -> Any:
    polars = sys.modules["polars"]
    frame = frame.drop([name for name in frame.columns if fold(name) in ignored])
    table = frame.to_arrow(compat_level=polars.CompatLevel.oldest())
    return table.to_pandas(types_mapper=pd.ArrowDtype)  # NumPy's types would round integers that have gaps


def _from_pandas(frame: Any) -> Any:
    """The index becomes columns, as in a Parquet file, unless it only numbers the rows."""
    index = frame.index
    if index.nlevels == 1 and index.name is None and index.dtype.kind in "iu":
        return frame
    repeated = [name for name in index.names if name is not None and name in frame.columns]
    if len(repeated) == index.nlevels:  # as `set_index(drop=False)` leaves it
        return frame
    return frame.droplevel(repeated).reset_index() if repeated else frame.reset_index()


def _as_pandas(frame: Any, ignored: set[str]) -> Any:
    polars = sys.modules.get("polars")
    if polars is not None and isinstance(frame, polars.DataFrame):
        frame = _from_polars(frame, ignored)
    elif isinstance(frame, pd.DataFrame):
        frame = _from_pandas(frame)
    else:
        raise TypeError(f"a ledger records a pandas or Polars DataFrame, not {type(frame).__name__}")
    # A column with several levels of names, as ("Close", "AAA"), gets one.
    names = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in frame]
    first: dict[str, str] = {}
    for name in names:
        if fold(name) in first and fold(name) not in ignored:
            raise ValueError(f"the columns {first[fold(name)]!r} and {name!r} count as one; rename one")
        first[fold(name)] = name
    return frame.set_axis(names, axis=1)


def sheet_of_frame(frame: Any, options: Options, ignore: Sequence[str]) -> Sheet:
    """Values keep their types. Keys that spell dates become dates, as in a file, so that the two match."""
    ignored = set(map(fold, ignore)) - set(map(fold, options.keys))
    sheet = sheet_of(_as_pandas(frame, ignored), options.keys, ignore, "the table")
    keys, verbatim = dict(sheet.keys), options.untyped(list(sheet.keys))
    for name, column in keys.items():
        is_spelled = column.type in (pa.large_string(), pa.int64()) and name not in verbatim
        if is_spelled and holds_dates(name, column, options):
            keys[name] = to_arrow(name, to_dates(name, column.cast(pa.large_string()), options))
    require_unique(keys, sheet.values)  # two spellings may be one date
    return replace(sheet, keys=keys)


def to_pandas(table: Any) -> Any:
    """Integers and booleans that have gaps get pandas' nullable types, which keep them exact."""
    nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    columns = {
        name: column.to_pandas(types_mapper=nullable.get if column.null_count else None)
        for name, column in zip(table.column_names, table.columns, strict=True)
    }
    return pd.DataFrame(columns)
