"""The flags that say how to read a data file."""

import argparse
from collections.abc import Sequence
from typing import Any

from samebits._tables.names import split_names
from samebits._tables.options import Options


def add_reading_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading data (needed only where a file is ambiguous)")
    group.add_argument("--separator", "--sep", metavar="CHAR", help="a character, tab or space")
    group.add_argument("--decimal", metavar="MARK", help=". or ,")
    group.add_argument("--encoding", metavar="NAME", help="such as cp1251 or shift_jis")
    group.add_argument("--sheet", metavar="NAME", help="the sheet of a workbook")
    group.add_argument("--header-row", type=int, metavar="N", help="the row of column names, from 1")
    group.add_argument(
        "--date-format",
        metavar="FORMAT",
        help="day-first, month-first, a pattern such as %%d%%m%%Y, excel, or s, ms or us since 1970",
    )
    group.add_argument("--timezone", metavar="ZONE", help="of times that name none, such as Europe/Paris")
    group.add_argument("--text", metavar="COLUMNS", help="columns to keep as text")


def read_data(path: str, arguments: argparse.Namespace, notes: list[str], keys: Sequence[str] = ()) -> Any:
    from samebits._tables.reader import read

    names = ("separator", "decimal", "encoding", "sheet", "header_row", "date_format", "timezone")
    flags = {name: getattr(arguments, name) for name in names}
    return read(path, Options(**flags, text=tuple(split_names(arguments.text)), keys=tuple(keys)), notes)
