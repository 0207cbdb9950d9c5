"""Leaves out what a table holds besides data: blank rows and margins, a row of units, a row of totals."""

import re
from typing import Any

import pyarrow.compute as pc

from samebits._audit.tables._layout import SAMPLE_ROWS, column_names, excerpt, is_data
from samebits._audit.tables._numbers import is_missing_or_infinite
from samebits._audit.tables.dates import looks_like_date
from samebits._audit.tables.names import matching
from samebits._audit.tables.options import Options
from samebits._support.wording import count

TOTAL = re.compile(r"(grand\s+)?totals?:?|sum|summe|gesamt", re.I)
_NO_UNIT = re.compile(r"[-\u2013]?|\(.*\)|\[.*\]")
_DAMAGED_OR_CODE = re.compile(r"[-+]?\d[^/ ]*|#.+|[A-Z]+\d[A-Z\d]*")


def _row(table: Any, index: int) -> list[str]:
    return [column[index].as_py().strip() for column in table.columns]


def _is_filled(column: Any) -> Any:
    return pc.not_equal(pc.utf8_trim_whitespace(column), "")


def _without_blank_rows(table: Any, notes: list[str]) -> Any:
    kept = None
    for column in table.columns:
        kept = _is_filled(column) if kept is None else pc.or_(kept, _is_filled(column))
        if pc.all(kept, min_count=0).as_py():
            return table
    rows = pc.indices_nonzero(kept)
    if len(rows) and (within := rows[-1].as_py() + 1 - len(rows)):
        notes.append(f"Left out among the data: {count(within, 'empty row')}.")
    return table.take(rows)


def _kind(column: Any) -> str:
    """What the rows after the first hold: "dates", "numbers" or "text"."""
    cells = [cell.strip() for cell in column.slice(1, SAMPLE_ROWS).to_pylist()]
    cells = [cell for cell in cells if not is_missing_or_infinite(cell)]
    if not cells or not all(map(is_data, cells)):
        return "text"
    return "dates" if looks_like_date(cells[0]) else "numbers"


def _starts_with_units(table: Any, options: Options) -> bool:
    """Words above dates and numbers may also be a key such as 130A, or a value that is missing or damaged."""
    if len(table) < 2 or any(map(is_data, cells := _row(table, 0))):
        return False
    names = table.column_names
    kinds = list(map(_kind, table.columns))
    above = [place for place, cell in enumerate(cells) if cell and kinds[place] != "text"]
    keys = {names.index(name) for key in options.keys for name in matching(key, names)}
    words = [place for place in above if not is_missing_or_infinite(cells[place])]
    if any(kinds[place] == "dates" for place in words):
        return True
    if all(_NO_UNIT.fullmatch(cells[place]) for place in keys or {0}):  # nothing identifies the row
        return bool(words or (above and (keys or kinds[0] == "dates")))
    if any(kinds[place] == "text" and cells[place] for place in keys or {0}):
        return False
    if any(_DAMAGED_OR_CODE.fullmatch(cells[place]) for place in words):
        return False
    return any(place not in (keys or {0}) for place in words) or bool(
        words and not keys and not any(cells[1:])
    )


def _ends_with_totals(table: Any) -> bool:
    places = (
        [at for at, cell in enumerate(_row(table, -1)) if TOTAL.fullmatch(cell)] if len(table) > 1 else []
    )
    return bool(places) and is_data(table[places[0]][-2].as_py())  # in a column of names, Total may be a name


def without_extras(table: Any, options: Options, notes: list[str]) -> Any:
    """Every column of the result has a name."""
    table = _without_blank_rows(table, notes)
    names = table.column_names
    table = table.select(
        [at for at, name in enumerate(names) if name or pc.any(_is_filled(table[at])).as_py()]
    )
    names = [
        name or (str(place) if str(place) in options.keys else f"column {place + 1}")
        for place, name in enumerate(table.column_names)
    ]
    table = table.rename_columns(column_names(names, 0))
    if _starts_with_units(table, options):
        notes.append(f"The row under the header holds no data, and was left out: {excerpt(_row(table, 0))}.")
        table = table.slice(1)
    if _ends_with_totals(table):
        notes.append("The last row holds totals, and was left out.")
        table = table.slice(0, len(table) - 1)
    return table
