"""Finds the table in a sheet or a text file: its header among the titles, and its end before the notes."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from samebits._audit.tables._numbers import is_missing_or_infinite
from samebits._audit.tables.dates import looks_like_date
from samebits._audit.tables.names import fold
from samebits._audit.tables.options import Options
from samebits._support.wording import count

Row = Sequence[str]

SAMPLE_ROWS = 200  # in which the header is looked for
CLOSING_ROWS = 20  # after a blank row, in which a footer must end or another table begin

_NUMBER_STARTS = tuple("-0123456789")
_NUMBER = re.compile(r"[-+\u2212(]?[\d.,][\d.,\s']*([eE][-+]?\d+)?[-)]?")


@dataclass(frozen=True)
class Layout:
    header: Row | None  # None if the data starts without one
    start: int  # the index of the first row of data


def is_data(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip())) or looks_like_date(cell.strip())


def filled(row: Row) -> list[str]:
    return [cell for cell in row if cell.strip()]


def excerpt(row: Row) -> str:
    return repr(", ".join(cell.strip() for cell in filled(row))[:60])


def _is_names(row: Row) -> bool:
    cells = filled(row)
    return not any(map(is_data, cells)) and not all(is_missing_or_infinite(cell.strip()) for cell in cells)


def has_keys(row: Row, options: Options) -> bool:
    if _keys_are_places(options, len(row)):  # a row of data may well hold a 0 and a 1
        cells = filled(row)
        return len(cells) > 1 and cells == [str(place) for place in range(len(cells))]
    keys = set(map(fold, options.keys))
    if not any(
        key.startswith(_NUMBER_STARTS) for key in keys
    ):  # folding every number of a wide table is slow
        row = [cell for cell in row if not cell.startswith(_NUMBER_STARTS)]
    return bool(keys) and keys <= set(map(fold, row))


def _keys_are_places(options: Options, width: int) -> bool:
    return bool(options.keys) and all(key.isdecimal() and int(key) < width for key in options.keys)


def ends_table(last: Row, following: Sequence[Row]) -> bool:
    """Whether the rows that follow a blank one are a footer, or another table under its title.

    `last` is the row before the blank one. Unless it starts with a date or a number, a title could be a key.
    """
    rows = [row for row in following if filled(row)]
    if len(filled(last)) < 2 or not is_data(filled(last)[0]):
        return False
    titles = list(itertools.takewhile(lambda row: len(filled(row)) == 1 and _is_names(row), rows))
    rest = rows[len(titles) :]
    if not titles:
        return False
    if not rest:
        return len(following) < CLOSING_ROWS and " " in filled(titles[0])[0].strip()
    return len(rest) > 1 and _is_names(rest[0]) and sum(map(is_data, rest[1])) > 1


def closing_note(number: int, title: Row) -> str:
    return (
        f"Only the first table was read. Row {number:,}, {excerpt(title)}, and the rest were left out; "
        "--header-row chooses a later table."
    )


def _first_table(rows: Sequence[Row]) -> Sequence[Row]:
    """A longer table further down must not decide how wide the header is."""
    for index in range(2, len(rows)):
        is_gap = not filled(rows[index]) and filled(rows[index - 2])
        if is_gap and ends_table(rows[index - 1], rows[index : index + CLOSING_ROWS]):
            return rows[:index]
    return rows


def _header_by_keys(rows: Sequence[Row], options: Options) -> int | None:
    named = [index for index, row in enumerate(rows) if has_keys(row, options)]
    if named and _keys_are_places(options, len(rows[named[0]])):
        return None if any(any(map(is_data, row)) for row in rows[: named[0]]) else named[0]
    # "Date: 1 May" in the export details is narrower than the header.
    return max(named, key=lambda at: (len(filled(rows[at])), not any(map(is_data, rows[at]))), default=None)


def _is_prose(rows: Sequence[Row]) -> bool:
    """Whether the first row is a sentence, whose commas only look like separators, with a gap below it."""
    return any(len(cell.split()) > 4 for cell in rows[0]) and not filled(rows[-1])


def _header_by_shape(rows: Sequence[Row], options: Options) -> int | None:
    """The widest row of words above the data."""
    widths = Counter(len(cells) for row in rows if any(map(is_data, cells := filled(row))))
    usual = max(widths, key=lambda width: (widths[width], width), default=0)
    usual = usual or max(len(filled(row)) for row in rows)
    header = None
    for index, row in enumerate(rows):
        cells = filled(row)
        if len(cells) >= usual and any(map(is_data, cells)) and (header is not None or usual > 2):
            is_names = header is None and 2 * sum(map(is_data, cells)) < len(cells)  # such as a year
            return index if is_names and not _keys_are_places(options, len(row)) else header
        is_words = _is_names(row) or (index == 0 and not any(map(is_data, cells)))
        if len(cells) < max(usual - 1, 1) or not is_words:
            continue
        if header is None or usual == 1 < len(widths) or (widths and _is_prose(rows[header:index])):
            header = index
        elif len(cells) > len(filled(rows[header])):
            if not widths and not rows[header][0].strip():  # all text, and the first column has no name
                break
            header = index
    return header


def _or_left(left: str, cell: str) -> str:
    """A workbook merges the cells that repeat."""
    return cell.strip() or left


def _stacked(rows: Sequence[Row], options: Options) -> Layout | None:
    """pandas saves two levels of column names in two rows, and the index's name in a third.

    yfinance's are `Price,Close,Volume`, `Ticker,AAA,AAA` and `Date,,`.
    """
    start = next((index for index, row in enumerate(rows) if row and looks_like_date(row[0].strip())), 0)
    if start < 3 or len(rows[start]) < 2:
        return None
    *levels, index_name = rows[start - 3 : start]
    is_shaped = all(len(row) == len(rows[start]) and row[1].strip() for row in levels)
    if not is_shaped or not _is_names(levels[0]) or any(has_keys(row, options) for row in levels):
        return None
    if not index_name or filled(index_name) != [index_name[0]] or not _is_names(index_name):
        return None
    levels.sort(key=lambda row: fold(row[0]) == "ticker")
    names = [list(itertools.accumulate(row[1:], _or_left)) for row in levels]
    telling = names if len(set(names[1])) > 1 else names[:1]
    return Layout([index_name[0], *map(" ".join, zip(*telling, strict=True))], start)


def _note_titles(titles: Sequence[Row], notes: list[str]) -> None:
    if titles := [row for row in titles if filled(row)]:
        notes.append(f"Left out above the table: {count(len(titles), 'row')}, from {excerpt(titles[0])}.")


def _headless(rows: Sequence[Row], options: Options, notes: list[str]) -> Layout:
    width = max(map(len, rows))
    if options.keys and not _keys_are_places(options, width):
        raise ValueError(
            "it has no row of column names. Add one, name it with --header-row, or number the key from 0"
        )
    start = next(
        index for index, row in enumerate(rows) if filled(row) and (len(row) == width or not _is_names(row))
    )
    _note_titles(rows[:start], notes)
    notes.append("The file has no row of column names, so its columns are numbered from 0.")
    return Layout(None, start)


def find_layout(rows: Sequence[Row], options: Options, notes: list[str]) -> Layout:
    """`rows` are the first ones of the file."""
    if not any(map(filled, rows)):
        raise ValueError("it is empty")
    if options.header_row == 0:
        return Layout(None, next(index for index, row in enumerate(rows) if filled(row)))
    if options.header_row is not None:
        if not 1 <= options.header_row <= len(rows) or not filled(rows[options.header_row - 1]):
            raise ValueError(f"--header-row {options.header_row} is an empty row, or none of the file's")
        return Layout(rows[options.header_row - 1], options.header_row)
    if layout := _stacked(rows, options):
        _note_titles(rows[: layout.start - 3], notes)
        return layout
    header = _header_by_keys(rows, options)
    if header is None:
        header = _header_by_shape(_first_table(rows), options)
        if header is None:
            return _headless(rows, options, notes)
        if any(map(is_data, rows[header])):
            notes.append(
                f"The row {excerpt(rows[header])} was taken for the column names. If it is data, pass "
                "--header-row 0."
            )
    records = itertools.takewhile(
        lambda row: len(row) == len(rows[header]) and is_data(row[0]), reversed(rows[:header])
    )
    if len(list(records)) > 1:
        raise ValueError(
            f"rows of data stand above row {header + 1}, {excerpt(rows[header])}, which looks like the "
            "header. Move it to the top, or pass --header-row"
        )
    _note_titles(rows[:header], notes)
    return Layout(rows[header], header + 1)


def column_names(header: Row, width: int) -> list[str]:
    """An unnamed column gets the empty name."""
    names = [" ".join(cell.split()) for cell in header] + [""] * (width - len(header))
    repeated = [name for name, times in Counter(map(fold, filter(None, names))).items() if times > 1]
    if repeated:
        twins = [name for name in names if name and fold(name) == repeated[0]]
        raise ValueError(f"two columns have the same name: {twins[0]!r} and {twins[1]!r}. Rename one")
    return names
