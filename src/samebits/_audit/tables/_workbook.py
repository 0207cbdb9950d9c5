"""An xlsx sheet as columns of text."""

import re
import warnings
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO

import openpyxl
import pyarrow as pa
from openpyxl.utils import get_column_letter

from samebits._audit.tables._cells import Cells, read_cells
from samebits._audit.tables._extras import TOTAL
from samebits._audit.tables._layout import (
    CLOSING_ROWS,
    SAMPLE_ROWS,
    closing_note,
    column_names,
    ends_table,
    find_layout,
    has_keys,
    is_data,
)
from samebits._audit.tables._size import check_size
from samebits._audit.tables.names import fold
from samebits._audit.tables.options import Options
from samebits._support.wording import count, listing

Rows = dict[int, dict[int, str]]


def _cells(sheet: Any, *most_rows: int) -> Cells:
    try:
        return read_cells(sheet, *most_rows)
    except MemoryError:
        raise
    except Exception as error:  # damaged XML fails in many ways
        raise ValueError(f"the sheet {sheet.title!r} is damaged ({error})") from None


def _choose_sheet(sheets: list[Any], options: Options) -> Any:
    if options.sheet is not None:
        fitting = [sheet for sheet in sheets if fold(sheet.title) == fold(options.sheet)]
        if not fitting:
            raise ValueError(f"it has no sheet {options.sheet!r}, only {listing(s.title for s in sheets)}")
        return fitting[0]
    if not sheets:
        raise ValueError("it has no sheet of cells")
    samples = [
        (sheet, [list(row.values()) for row in _cells(sheet, SAMPLE_ROWS).rows.values()]) for sheet in sheets
    ]
    fitting = [sheet for sheet, rows in samples if any(has_keys(row, options) for row in rows)]
    fitting = fitting or [sheet for sheet, rows in samples if sum(any(map(is_data, row)) for row in rows) > 1]
    if len(fitting) > 1:
        raise ValueError(
            f"several sheets hold data: {listing(s.title for s in fitting)}. Choose with --sheet"
        )
    return (fitting or [sheet for sheet, rows in samples if rows] or sheets)[0]


def _check_archive(stream: BinaryIO) -> None:
    with suppress(zipfile.BadZipFile, NotImplementedError), zipfile.ZipFile(stream) as archive:
        check_size(2 * sum(member.file_size for member in archive.infolist()))  # a cell outgrows its XML
        if any(name.endswith(".npy") for name in archive.namelist()):
            raise ValueError("it is an npz archive; save one array with numpy.save")


def _address(row: int, column: int) -> str:
    return f"{get_column_letter(column)}{row}"


def _uncomputed(cells: Cells, stream: BinaryIO) -> list[tuple[int, int]]:
    """A library saves a formula without a value, or with a 0 and a request to compute on opening."""
    if cells.zeros and not cells.has_results:
        with suppress(KeyError), zipfile.ZipFile(stream) as archive:
            if re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")):
                return cells.unsaved + cells.zeros
    return cells.unsaved


def _check_formulas(rows: Rows, uncomputed: list[tuple[int, int]]) -> None:
    last = max(rows)
    has_totals = TOTAL.fullmatch(rows[last][min(rows[last])].strip())  # which are left out anyway
    if needed := [cell for cell in uncomputed if not (has_totals and cell[0] == last)]:
        raise ValueError(
            f"no value was saved for {count(len(needed), 'formula')}, the first in {_address(*min(needed))}. "
            "Open the workbook in a spreadsheet program and save it, or write the values"
        )


def _dense(rows: Rows, numbers: Sequence[int], places: Sequence[int]) -> list[list[str]]:
    return [[rows[number].get(place, "") for place in places] if number in rows else [] for number in numbers]


def _table_end(rows: Rows, numbers: Sequence[int], notes: list[str]) -> int:
    """How many of the filled rows come before a footer or another table."""
    for index in range(1, len(numbers)):
        if numbers[index] > numbers[index - 1] + 1 and len(rows[numbers[index]]) == 1:
            last, *following = (list(rows[n].values()) for n in numbers[index - 1 : index + CLOSING_ROWS])
            if ends_table(last, following):
                notes.append(closing_note(numbers[index], following[0]))
                return index
    return len(numbers)


def _without_strays(rows: Rows, numbers: list[int], named: set[int], notes: list[str]) -> list[int]:
    """Without the rows whose cells all lie in columns that the table does not use."""
    used = named.union(*(rows[number] for number in numbers if not named.isdisjoint(rows[number])))
    strays = [number for number in numbers if used.isdisjoint(rows[number])]
    if not strays or len(strays) == len(numbers):
        return numbers
    first = _address(strays[0], min(rows[strays[0]]))
    notes.append(
        f"Left out, for lying outside the table's columns: {count(len(strays), 'row')}, from {first}."
    )
    return sorted(set(numbers) - set(strays))


def _table(rows: Rows, uncomputed: list[tuple[int, int]], options: Options, notes: list[str]) -> Any:
    first = options.header_row or 1
    sampled = range(first, (options.header_row or min(rows, default=1)) + SAMPLE_ROWS)
    places = sorted({place for number in rows if number in sampled for place in rows[number]})
    if options.header_row and options.header_row not in rows:
        raise ValueError(f"--header-row {options.header_row} is an empty row, or none of the file's")
    # With a header row given, the sample starts there.
    in_sample = replace(options, header_row=1) if options.header_row else options
    layout = find_layout(_dense(rows, sampled, places), in_sample, notes)
    start = first + layout.start
    _check_formulas(rows, [cell for cell in uncomputed if cell[0] >= start - 1])
    numbers = sorted(number for number in rows if number >= start)
    numbers = numbers[: _table_end(rows, numbers, notes)]
    header = {place: name for place, name in zip(places, layout.header or (), strict=False) if name}
    numbers = _without_strays(rows, numbers, set(header or rows[start]), notes)
    if numbers and (empty := sum(number not in rows for number in range(start, numbers[-1]))):
        notes.append(f"Left out among the data: {count(empty, 'empty row')}.")
    places = sorted(set(header).union(*(rows[number] for number in numbers)))
    check_size(8 * len(numbers) * len(places))
    if layout.header is None:
        header = {place: str(place - places[0]) for place in places}
    columns = ([rows[number].get(place, "") for number in numbers] for place in places)
    names = column_names([header.get(place, "") for place in places], 0)
    return pa.table([pa.array(column, pa.string()) for column in columns], names=names)


def read_workbook(stream: BinaryIO, options: Options, notes: list[str]) -> Any:
    _check_archive(stream)
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no data
        try:
            sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
        except Exception as error:  # a damaged archive fails in many ways
            raise ValueError(f"it is not a readable xlsx workbook ({error})") from None
        cells = _cells(_choose_sheet(sheets, options))
    return _table(cells.rows, _uncomputed(cells, stream), options, notes)
