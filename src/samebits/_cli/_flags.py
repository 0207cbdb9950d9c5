"""The arguments that several commands share."""

import argparse
import dataclasses
from typing import Any

from samebits._audit.tables.options import Options


def add_names_flag(parser: Any, flag: str, summary: str) -> None:
    """Takes names with commas between them, and may be repeated."""

    def split(text: str) -> list[str]:
        return [name.strip() for name in text.split(",") if name.strip()]

    parser.add_argument(flag, action="extend", type=split, default=[], metavar="COLUMNS", help=summary)


def add_report_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--html", metavar="PATH", help="also write a self-contained page")


def add_reading_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading data (needed only where a file is ambiguous)")
    group.add_argument("--separator", metavar="CHAR", help="a character, tab or space")
    group.add_argument("--decimal", metavar="MARK", help=". or ,")
    group.add_argument("--encoding", metavar="NAME", help="such as cp1251 or shift_jis")
    group.add_argument("--sheet", metavar="NAME", help="the sheet of a workbook")
    group.add_argument(
        "--header-row", type=int, metavar="N", help="the row of column names, from 1; 0 for none"
    )
    group.add_argument(
        "--date-format",
        metavar="FORMAT",
        help="day-first, month-first, a pattern such as %%d%%m%%Y, excel, or s, ms or us since 1970",
    )
    group.add_argument("--timezone", metavar="ZONE", help="of times that name none, such as Europe/Paris")
    add_names_flag(group, "--text", "columns to keep as text")


def reading_options(arguments: argparse.Namespace) -> Options:
    names = [field.name for field in dataclasses.fields(Options) if field.name not in ("keys", "verbatim")]
    return Options(**{name: getattr(arguments, name) for name in names})


def add_target_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target", help="file.py:function, a .keras or .onnx file, or a Hugging Face name or folder"
    )
    parser.add_argument("--invariant", action="store_true", help="run the target under samebits")
    add_names_flag(parser, "--columns", "a model's input columns; default: the numeric ones")
    add_report_flags(parser)
    add_reading_flags(parser)


def target_files(arguments: argparse.Namespace) -> tuple[str, str]:
    """A model's file is the whole target, and a function's is the part before its name."""
    return arguments.target, arguments.target.rpartition(":")[0]


def add_batch_arguments(parser: argparse.ArgumentParser) -> None:
    add_target_arguments(parser)
    parser.add_argument(
        "data", nargs="?", help="an npy file, a table, or lines of text; optional for a model"
    )
    parser.add_argument("--axis", type=int, default=0, help="the batch axis of an npy file")
    parser.add_argument("--dtype", choices=("float32", "float64"), help="for floats; default: the model's")
    parser.add_argument("--rows", type=int, default=256, metavar="N", help="use the first N rows (256)")


def batch_source(arguments: argparse.Namespace) -> Any:
    from samebits._audit.targets.inputs import Source

    options = reading_options(arguments)
    return Source(arguments.data, options, arguments.columns, arguments.rows, arguments.axis, arguments.dtype)
