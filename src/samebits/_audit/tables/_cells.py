"""The filled cells of a sheet, as text. A float's repr reads back as the same float."""

import datetime
import math
from dataclasses import dataclass, field
from typing import Any

from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

_MOST_ROWS = 1 << 20  # Excel's own limit


@dataclass
class Cells:
    rows: dict[int, dict[int, str]] = field(default_factory=dict)  # by row and column, both from 1
    unsaved: list[tuple[int, int]] = field(default_factory=list)  # the formulas that have no value
    zeros: list[tuple[int, int]] = field(default_factory=list)  # those whose value is 0
    has_results: bool = False  # whether any has another


def _text(value: Any) -> str:
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, float):
        # The exponent marks a true number, which no rule for thousands separators can then misread.
        text = repr(value)
        return text if "e" in text or value.is_integer() or not math.isfinite(value) else f"{text}e0"
    return "" if value is None else str(value)


def read_cells(sheet: Any, most_rows: int = _MOST_ROWS) -> Cells:
    """Of the first `most_rows` rows that hold anything.

    openpyxl's `iter_rows` fills every gap between cells, skips rows that are out of order, and shows either a
    formula or its value. The parser beneath it does none of that.
    """
    book, cells = sheet.parent, Cells()
    with sheet._get_source() as source:
        parser = WorkSheetParser(
            source,
            sheet._shared_strings,
            data_only=True,
            epoch=book.epoch,
            date_formats=book._date_formats,
            timedelta_formats=book._timedelta_formats,
        )
        parse_cell = parser.parse_cell

        def keep(element: Any) -> None:
            cell = parse_cell(element)
            row, column, value = cell["row"], cell["column"], cell["value"]
            if not 1 <= row <= _MOST_ROWS:
                raise IndexError(f"it has a cell in row {row:,}")
            if element.find(FORMULA_TAG) is not None:
                if value is None and element.get("t") != "str":  # a formula may give the empty text
                    cells.unsaved.append((row, column))
                elif value == 0:
                    cells.zeros.append((row, column))
                else:
                    cells.has_results = True
            if (text := _text(value)).strip():
                cells.rows.setdefault(row, {})[column] = text

        parser.parse_cell = keep
        for _ in parser.parse():
            if len(cells.rows) >= most_rows:
                break
    return cells
