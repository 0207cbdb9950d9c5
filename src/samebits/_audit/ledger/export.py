"""A ledger's table as a file. Every number keeps its bits, and no text becomes a formula in a spreadsheet."""

import math
import os
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from samebits._audit.ledger.database import is_database
from samebits._support.extras import needs
from samebits._support.wording import count

_FORMULA = r"^(\s*[-+=@\x{ff0d}\x{ff0b}\x{ff1d}\x{ff20}]|[\t\r\n])"  # in RE2's syntax, with the wide forms
_PLAIN_NUMBER = r"^-\d+(\.\d+)?([eE][-+]?\d+)?$"

# A worksheet's limits.
_ROWS, _COLUMNS, _CHARACTERS, _DIGITS, _FIRST_DAY = 1 << 20, 1 << 14, 32_767, 15, "1900-03-01"
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def _plain_times(column: Any) -> Any:
    """In the coarsest unit that holds them all, so that a date is written as one."""
    if not pa.types.is_timestamp(column.type):
        return column
    if not column.type.tz and pc.floor_temporal(column, unit="day").equals(column):
        return column.cast(pa.date32())
    try:
        return column.cast(pa.timestamp("s", column.type.tz))
    except pa.ArrowInvalid:
        return column


def _write_text(table: Any, stream: BinaryIO, separator: str) -> list[str]:
    marked = 0

    def inert(texts: Any) -> Any:
        nonlocal marked
        is_formula = pc.and_not(
            pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _PLAIN_NUMBER)
        )
        marked += pc.sum(is_formula).as_py() or 0
        return pc.if_else(is_formula, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)

    columns = [inert(c) if pa.types.is_large_string(c.type) else _plain_times(c) for c in table.columns]
    names = inert(pa.array(table.column_names)).to_pylist()
    pyarrow.csv.write_csv(pa.table(columns, names), stream, pyarrow.csv.WriteOptions(delimiter=separator))
    note = f"{count(marked, 'cell')} would start a formula, and got a ' in front. xlsx and Parquet need none."
    return [note] if marked else []


def _cell_values(name: str, column: Any) -> list[Any]:
    """Python's values, with text for those that a worksheet would round or cannot hold."""
    column = _plain_times(column)
    if pa.types.is_temporal(column.type):
        texts = column.cast(pa.large_string())
        fits = column.type in (pa.date32(), pa.timestamp("s")) and (pc.min(texts).as_py() or "") >= _FIRST_DAY
        return (column if fits else texts).to_pylist()
    values = column.to_pylist()
    if pa.types.is_integer(column.type):
        return [str(value) if value and abs(value) >= 10**_DIGITS else value for value in values]
    if pa.types.is_floating(column.type):
        return [str(value) if value and math.isinf(value) else value for value in values]
    if any(
        isinstance(text, str) and (len(text) > _CHARACTERS or _NOT_IN_XML.search(text)) for text in values
    ):
        raise ValueError(
            f"a worksheet cannot hold {name!r}: a text has a control character, or is longer than "
            f"{_CHARACTERS:,}. Export to Parquet or CSV"
        )
    return values


def _write_workbook(table: Any, stream: BinaryIO) -> list[str]:
    with needs("tables", "writing a workbook"):
        from openpyxl import Workbook
        from openpyxl.cell import WriteOnlyCell

    if table.num_rows >= _ROWS or table.num_columns > _COLUMNS:
        raise ValueError(
            f"a worksheet holds {_ROWS:,} rows and {_COLUMNS:,} columns. Export to Parquet or CSV"
        )
    header = _cell_values("the header", pa.array(table.column_names))
    columns = list(map(_cell_values, table.column_names, table.columns))
    workbook = Workbook(write_only=True)
    worksheet = workbook.create_sheet("ledger")

    def cell(value: Any) -> Any:
        if not isinstance(value, str | float):
            return value
        # Left alone, openpyxl takes "=1+1" for a formula, and rounds a float to 16 digits.
        typed = WriteOnlyCell(worksheet, str(value))
        typed.data_type = "s" if isinstance(value, str) else "n"
        return typed

    worksheet.append(list(map(cell, header)))
    for row in zip(*columns, strict=True):
        worksheet.append(list(map(cell, row)))
    workbook.save(stream)
    return []


def _write_parquet(table: Any, stream: BinaryIO) -> list[str]:
    pyarrow.parquet.write_table(table, stream)
    return []


_WRITERS: dict[str, Callable[[Any, BinaryIO], list[str]]] = {
    ".csv": lambda table, stream: _write_text(table, stream, ","),
    ".tsv": lambda table, stream: _write_text(table, stream, "\t"),
    ".parquet": _write_parquet,
    ".xlsx": _write_workbook,
}


def write_table(table: Any, path: str) -> list[str]:
    """In the format that the name ends in, whole or not at all. Gives notes."""
    if path == "-":
        return _write_text(table, sys.stdout.buffer, ",")
    file = Path(path).resolve()
    if is_database(path):
        raise ValueError(f"{path} is a database, and was left untouched; a ledger goes after --db")
    if (write := _WRITERS.get(Path(path).suffix.lower())) is None:
        raise ValueError(
            f"{path}: end the name in one of {', '.join(_WRITERS)}, or give - for standard output"
        )
    if not file.parent.is_dir() or (file.exists() and not file.is_file()):
        raise ValueError(f"{path} is not a file in a folder that exists")
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        with open(draft := Path(folder, "draft"), "wb") as stream:
            notes = write(table, stream)
        os.replace(draft, file)
    return notes
