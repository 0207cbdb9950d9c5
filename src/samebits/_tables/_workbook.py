"""An xlsx sheet as columns of text. A float's repr reads back as the same float."""

import datetime
import warnings
import zipfile
from contextlib import suppress
from typing import Any, BinaryIO

import pyarrow as pa

from samebits._tables._layout import SAMPLE_ROWS, column_names, find_header, has_keys, is_data
from samebits._tables._size import check_size
from samebits._tables.names import fold
from samebits._tables.options import Options
from samebits._wording import listing


def _text(value: Any) -> str:
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, float):
        # The exponent marks a true number, which no rule for thousands separators can then misread.
        text = repr(value)
        return text if "e" in text or value.is_integer() else f"{text}e0"
    return "" if value is None else str(value)


def _rows(sheet: Any, limit: int | None = None) -> list[list[str]]:
    sheet.reset_dimensions()  # some writers state a wrong size
    return [[_text(value) for value in row] for row in sheet.iter_rows(max_row=limit, values_only=True)]


def _choose_sheet(sheets: list[Any], options: Options) -> Any:
    titles = listing(sheet.title for sheet in sheets)
    if options.sheet is not None:
        fitting = [sheet for sheet in sheets if fold(sheet.title) == fold(options.sheet)]
        if not fitting:
            raise ValueError(f"it has no sheet {options.sheet!r}, only {titles}")
        return fitting[0]
    samples = [(sheet, _rows(sheet, SAMPLE_ROWS)) for sheet in sheets]
    fitting = [sheet for sheet, rows in samples if any(has_keys(row, options) for row in rows)]
    fitting = fitting or [sheet for sheet, rows in samples if sum(any(map(is_data, row)) for row in rows) > 1]
    if len(fitting) > 1:
        raise ValueError(
            f"several sheets hold data: {listing(s.title for s in fitting)}. Choose with --sheet"
        )
    return (fitting or sheets)[0]


def _check_archive(stream: BinaryIO) -> None:
    with suppress(zipfile.BadZipFile, NotImplementedError), zipfile.ZipFile(stream) as archive:
        check_size(sum(member.file_size for member in archive.infolist()))
        if any(name.endswith(".npy") for name in archive.namelist()):
            raise ValueError("it is an npz archive; save one array with numpy.save")


def read_workbook(stream: BinaryIO, options: Options) -> Any:
    import openpyxl

    _check_archive(stream)
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no data
        try:
            sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
        except Exception as error:  # a damaged archive fails in many ways
            raise ValueError(f"it is not a readable xlsx workbook ({error})") from None
        try:
            rows = _rows(_choose_sheet(sheets, options))
        except (SyntaxError, zipfile.BadZipFile, IndexError) as error:
            raise ValueError(f"the sheet is damaged ({error})") from None
    header = find_header(rows[:SAMPLE_ROWS], options)
    if header is None:
        raise ValueError("it has no row of column names. Add one, or name it with --header-row")
    body = rows[header + 1 :]
    names = column_names(rows[header], max(map(len, body), default=0))
    columns = ([row[place] if place < len(row) else "" for row in body] for place in range(len(names)))
    return pa.table([pa.array(column, pa.string()) for column in columns], names=names)
