"""Gives columns of text their types."""

import re
import unicodedata
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from samebits._tables._layout import is_data
from samebits._tables._numbers import decimal_mark, is_missing_or_infinite, is_numeric, to_numbers
from samebits._tables.dates import looks_like_date, parse_dates
from samebits._tables.names import TIME_NAMES, fold
from samebits._tables.options import Options

_TOTAL = re.compile(r"(grand\s+)?totals?:?|sum|summe|gesamt", re.I)
_EXACT_INTEGERS = 2**53


def _row(table: Any, index: int) -> list[str]:
    return [cell for column in table.columns if (cell := column[index].as_py().strip())]


def _without_extras(table: Any, notes: list[str]) -> Any:
    """Without blank rows, empty unnamed columns, a row of units and a row of totals."""

    def is_filled(column: Any) -> Any:
        return pc.not_equal(pc.utf8_trim_whitespace(column), "")

    filled = None
    for column in table.columns:
        filled = is_filled(column) if filled is None else pc.or_(filled, is_filled(column))
        if pc.all(filled).as_py():
            break
    else:
        table = table.filter(filled)
    names = table.column_names
    table = table.select([i for i, name in enumerate(names) if name or pc.any(is_filled(table[i])).as_py()])
    if len(table) > 1 and not any(map(is_data, _row(table, 0))) and any(map(is_data, _row(table, 1))):
        cells = [column[0].as_py().strip() for column in table.columns]
        pairs = zip(cells, table.columns, strict=True)
        units = [cell for cell, column in pairs if cell and is_data(column[1].as_py())]
        if units and not (cells[0] and all(map(is_missing_or_infinite, units))):  # "A,NaN" is data
            notes.append(f"The row under the header holds no data, and was left out: {', '.join(cells)}.")
            table = table.slice(1)
    if len(table) > 1 and any(map(_TOTAL.fullmatch, _row(table, -1))):
        place = next(
            i for i, column in enumerate(table.columns) if _TOTAL.fullmatch(column[-1].as_py().strip())
        )
        if is_data(table[place][-2].as_py()):  # in a column of names, Total may be a name
            notes.append("The last row holds totals, and was left out.")
            table = table.slice(0, len(table) - 1)
    return table.rename_columns([name or f"column {i + 1}" for i, name in enumerate(table.column_names)])


def _texts(column: Any) -> Any:
    clean = pc.utf8_trim_whitespace(column)
    if not pc.all(pc.string_is_ascii(clean)).as_py():
        # Most releases of Arrow decompose where they are asked to compose.
        distinct = pc.unique(clean).drop_null()
        composed = pa.array([unicodedata.normalize("NFC", text) for text in distinct.to_pylist()], clean.type)
        clean = composed.take(pc.index_in(clean, distinct))
    return pc.if_else(pc.equal(clean, ""), None, clean)


def holds_dates(name: str, column: Any, options: Options) -> bool:
    sample = [text for text in _texts(column.slice(0, 200).cast(pa.string())).to_pylist() if text]
    is_time = fold(name) in TIME_NAMES or fold(name) in map(fold, options.keys[:1])
    if is_time and options.date_format and options.date_format not in ("day-first", "month-first"):
        return True
    if not is_time and fold(name) not in map(fold, options.keys):  # 2024.5 and 20240105 are numbers here
        sample = [text if not re.fullmatch(r"\d+\.?\d*", text) else "" for text in sample]
    elif not all(re.fullmatch(r"(19|20|21)\d\d(0\d|1[0-2])[0-3]\d", text) for text in sample):
        sample = [text if not re.fullmatch(r"\d+\.?\d*(e0)?", text) else "" for text in sample]
    return 2 * sum(map(looks_like_date, sample)) > len(sample)


def to_dates(name: str, column: Any, options: Options) -> Any:
    texts = _texts(column)
    if not options.date_format:
        for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):  # ISO 8601, at Arrow's speed
            try:
                return pc.cast(texts, kind).to_pandas()
            except pa.ArrowInvalid:
                pass
    return pd.Series(parse_dates(texts.to_numpy(zero_copy_only=False), name, options.date_format))


def to_series(column: Any) -> Any:
    """Integers with gaps become floats, as in pandas, unless that would round them."""
    if pa.types.is_integer(column.type) and column.null_count:
        largest = pc.max(pc.abs(column)).as_py() or 0
        if largest > _EXACT_INTEGERS:
            return column.to_pandas(
                types_mapper=lambda kind: pd.UInt64Dtype() if kind == pa.uint64() else pd.Int64Dtype()
            )
    return column.to_pandas()


def typed(table: Any, separator: str | None, options: Options, notes: list[str]) -> Any:
    """A pandas frame of dates, numbers, booleans and text."""
    table = _without_extras(table, notes)
    columns = dict(zip(table.column_names, table.columns, strict=True))
    del table
    result: dict[str, Any] = dict.fromkeys(columns)
    keys = set(map(fold, options.keys))
    for name in list(columns):
        column = columns[name]
        if fold(name) in map(fold, options.text):
            result[name] = _texts(columns.pop(name)).to_pandas()
        elif holds_dates(name, column, options):
            result[name] = to_dates(name, columns.pop(name), options)
        elif not is_numeric(column) or (fold(name) in keys and not _all_digits(column)):
            texts = _texts(columns.pop(name))
            texts = pc.replace_substring(texts, "\u00a0", " ") if fold(name) in keys else texts
            lower = pc.utf8_lower(texts)
            is_flag = not texts.null_count and pc.all(pc.is_in(lower, pa.array(["true", "false"]))).as_py()
            result[name] = (pc.equal(lower, "true") if is_flag else texts).to_pandas()
    if options.decimal not in (None, ".", ","):
        raise ValueError(f"--decimal takes . or , and not {options.decimal!r}")
    decimal = options.decimal or decimal_mark(columns, separator)
    for name in list(columns):
        result[name] = to_series(to_numbers(name, columns.pop(name), decimal))
    return pd.DataFrame(result, copy=False)


def _all_digits(column: Any) -> bool:
    """A key may mix numbers and names, and NA or INF may be a ticker."""
    return bool(pc.all(pc.match_substring_regex(column, r"^\s*([-+]?[\d.,]+([eE][-+]?\d+)?)?\s*$")).as_py())
