"""A Parquet file as a table, with the same types whichever release of pandas or Arrow wrote or reads it."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from samebits._audit.tables._layout import column_names
from samebits._audit.tables._size import check_size, check_width
from samebits._audit.tables._typing import holds_dates, may_be_time, to_dates, to_series
from samebits._audit.tables.names import fold
from samebits._audit.tables.options import Options

_UNNAMED_INDEX = "__index_level_"


def _with_far_times(table: Any, stream: BinaryIO) -> Any:
    """INT96 times, as Spark and Hive write them, wrap around in nanoseconds past the years 1677 to 2262."""
    stream.seek(0)
    file = pyarrow.parquet.ParquetFile(stream, coerce_int96_timestamp_unit="us")
    paths = {column.path for column in file.schema if column.physical_type == "INT96"}
    for place, field in enumerate(table.schema):
        if field.name not in paths or not pa.types.is_timestamp(field.type):
            continue
        coarse = file.read([field.name], use_threads=False)[0]
        micro, nano = (times.cast(pa.int64()).fill_null(0).to_numpy() for times in (coarse, table[place]))
        is_far, has_nanos = nano // 1000 != micro, nano != micro * 1000  # the product wraps as `nano` did
        # Older releases of Arrow wrote a negative time of day before 1970, which only nanoseconds read right.
        is_early = (nano < 0) & (np.abs(micro - nano // 1000 - 2**64 // 1000) <= 1)
        if not is_far.any() or ((is_far == is_early).all() and has_nanos[is_far].any()):
            continue
        if has_nanos.any():
            raise ValueError(f"column {field.name!r} has both nanoseconds and years outside 1677 to 2262")
        table = table.set_column(place, field.name, coarse)
    return table


def _load(stream: BinaryIO) -> Any:
    file = pyarrow.parquet.ParquetFile(stream, page_checksum_verification=True)
    check_width(file.metadata.num_columns)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    # Repeated values take next to no room in the file, and all of theirs in memory.
    cells = file.metadata.num_rows * file.metadata.num_columns
    check_size(max(sum(group.total_byte_size for group in groups), 4 * cells))
    table = file.read(use_threads=False)
    table.validate(full=True)
    return _with_far_times(table, stream)


def _named_columns(table: Any) -> Iterator[tuple[str, Any]]:
    """With pandas' index, unless that only numbers the rows."""
    for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] not in (None, *table.column_names):
            numbers = range(index["start"], index["stop"], index["step"])  # pandas stores only these
            if len(numbers) == len(table):
                yield (
                    str(index["name"]),
                    pa.chunked_array([np.arange(len(table)) * numbers.step + numbers.start]),
                )
    is_one_level = sum(name.startswith(_UNNAMED_INDEX) for name in table.column_names) == 1
    for name, column in zip(table.column_names, table.columns, strict=True):
        if not name.startswith(_UNNAMED_INDEX):
            yield name, column
        elif not is_one_level:
            yield f"level_{name.removeprefix(_UNNAMED_INDEX).rstrip('_')}", column
        elif not pa.types.is_integer(column.type):
            yield "index", column


def _plain(column: Any) -> Any:
    if isinstance(column.type, pa.BaseExtensionType):  # which of them Arrow knows depends on what is imported
        column = pa.chunked_array([chunk.storage for chunk in column.chunks], column.type.storage_type)
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_string_view(column.type):
        column = pa.chunked_array([pa.array(column.to_pylist(), pa.large_string())])
    return column.cast(pa.timestamp("us")) if pa.types.is_date(column.type) else column


def _series(name: str, column: Any, is_untyped: bool, options: Options, notes: list[str]) -> Any:
    kind = column.type
    is_flagged = fold(name) in map(fold, options.text)
    if is_untyped and not is_flagged and (pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        return column.cast(pa.large_string()).to_pandas()
    if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_integer(kind):
        if is_untyped:
            return column.cast(pa.large_string()).to_pandas()
        if (not pa.types.is_integer(kind) or may_be_time(name, options)) and holds_dates(
            name, column, options
        ):
            return to_dates(name, column.cast(pa.large_string()), options, notes)
    try:
        return to_series(column)
    except (pa.ArrowException, LookupError) as error:
        raise ValueError(f"column {name!r}, of type {kind}, cannot be read ({error})") from None


def read_parquet(stream: BinaryIO, options: Options, notes: list[str]) -> Any:
    try:
        named = [(name, _plain(column)) for name, column in _named_columns(_load(stream))]
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        raise ValueError(f"it is not a readable Parquet file ({str(error).strip()})") from None
    names = column_names([name or f"column {place + 1}" for place, (name, _) in enumerate(named)], 0)
    untyped = options.untyped(names)
    columns = {
        name: _series(name, column, name in untyped, options, notes)
        for name, (_, column) in zip(names, named, strict=True)
    }
    return pd.DataFrame(columns, copy=False)
