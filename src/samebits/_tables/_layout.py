"""Finds the header among the title rows of a sheet or a text file."""

import re
from collections import Counter
from collections.abc import Sequence

from samebits._tables.dates import looks_like_date
from samebits._tables.names import fold
from samebits._tables.options import Options

SAMPLE_ROWS = 200

_NUMBER = re.compile(r"[-+\u2212(]?[\d.,][\d.,\s']*([eE][-+]?\d+)?\)?")


def is_data(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip())) or looks_like_date(cell.strip())


def _filled(row: Sequence[str]) -> list[str]:
    return [cell for cell in row if cell.strip()]


def has_keys(row: Sequence[str], options: Options) -> bool:
    return bool(options.keys) and set(map(fold, options.keys)) <= set(map(fold, row))


def find_header(rows: Sequence[Sequence[str]], options: Options) -> int | None:
    """The index of the row of column names, or None if the data starts without one."""
    if options.header_row is not None:
        if not 1 <= options.header_row <= len(rows):
            raise ValueError(f"--header-row {options.header_row} is not among the first {len(rows)} rows")
        return options.header_row - 1
    widths = Counter(len(cells) for row in rows if any(map(is_data, cells := _filled(row))))
    usual = max(widths, key=lambda width: (widths[width], width), default=0)
    usual = usual or max((len(_filled(row)) for row in rows), default=0)
    if not usual:
        raise ValueError("it is empty")
    named = [index for index, row in enumerate(rows) if has_keys(row, options)]
    if named:  # "Date: 1 May" in the export details is narrower than the header
        return max(named, key=lambda index: (len(_filled(rows[index])), not any(map(is_data, rows[index]))))
    header = None
    for index, row in enumerate(rows):
        cells = _filled(row)
        if len(cells) >= usual and any(map(is_data, cells)) and (header is not None or usual > 2):
            is_names = header is None and 2 * sum(map(is_data, cells)) < len(cells)  # such as a year
            return index if is_names else header
        is_wide = len(cells) >= max(usual - 1, 1) and not any(map(is_data, cells))
        if is_wide and (
            header is None or len(cells) > len(_filled(rows[header])) or usual == 1 < len(widths)
        ):
            header = index
    return header


def column_names(header: Sequence[str], width: int) -> list[str]:
    """An unnamed column gets the empty name."""
    names = [" ".join(cell.split()) for cell in header] + [""] * (width - len(header))
    repeated = [name for name, times in Counter(map(fold, filter(None, names))).items() if times > 1]
    if repeated:
        twins = [name for name in names if fold(name) == repeated[0]]
        raise ValueError(f"two columns have the same name: {twins[0]!r} and {twins[1]!r}. Rename one")
    return names
