"""CSV and its relatives, as columns of text. Arrow does the reading; this finds the dialect."""

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.csv

from samebits._tables._layout import SAMPLE_ROWS, column_names, find_header, has_keys
from samebits._tables.options import Options

_SAMPLE_BYTES = 1 << 20
_SEPARATORS = "\t;,|"
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _encoding(opener: Callable[[], BinaryIO], head: bytes, options: Options, notes: list[str]) -> str:
    if options.encoding:
        try:
            return codecs.lookup(options.encoding).name
        except LookupError:
            raise ValueError(f"--encoding {options.encoding!r} is not a known encoding") from None
    if marked := next((name for mark, name in _MARKS if head.startswith(mark)), None):
        return marked
    if 4 * head.count(0) > len(head):
        return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    if re.search(rb"[\x00-\x08]", head[:4096]):
        raise ValueError("it is not a CSV, TSV, Parquet, xlsx or npy file")
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        with opener() as stream:
            while block := stream.read(_SAMPLE_BYTES):
                decoder.decode(block)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        notes.append(
            "The file is not UTF-8, and was read as Windows-1252. If that is wrong, pass --encoding."
        )
        return "cp1252"
    return "utf-8"


def _sample(lines: list[str], separator: str) -> list[tuple[list[str], int]]:
    """The first rows, each with the number of lines up to its end."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    try:
        return [(row, reader.line_num) for row in itertools.islice(reader, SAMPLE_ROWS)]
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num} is not CSV: {error}") from None


def _separator(lines: list[str], options: Options) -> str:
    if options.separator:
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(options.separator, options.separator)
        if len(separator) != 1 or not separator.isascii():
            raise ValueError(f"--separator takes one character, tab or space, not {options.separator!r}")
        return separator
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):
        return declared[1]

    def fit(separator: str) -> tuple[bool, float]:
        rows = [row for row, _ in _sample(lines, separator) if any(cell.strip() for cell in row)]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return any(has_keys(row, options) for row in rows if len(row) > 1), max(widths.values(), default=0)

    best = max(_SEPARATORS, key=fit)
    if not fit(best)[1]:
        return " " if fit(" ")[0] else ","
    return best


def read_delimited(opener: Callable[[], BinaryIO], options: Options, notes: list[str]) -> tuple[Any, str]:
    """An Arrow table of text, and the separator."""
    with opener() as stream:
        head = stream.read(_SAMPLE_BYTES)
    encoding = _encoding(opener, head, options, notes)
    text = codecs.getincrementaldecoder(encoding)("replace").decode(head).removeprefix("\ufeff")
    lines = list(io.StringIO(text, newline=""))
    separator = _separator(lines, options)
    sample = _sample(lines, separator)
    rows = [[] if re.match(r'"?sep=', line) else row for (row, _), line in zip(sample, lines, strict=False)]
    header = find_header(rows, options)
    if header is None:
        if options.keys:
            raise ValueError("it has no row of column names. Add one, or name it with --header-row")
        first = next(index for index, row in enumerate(rows) if any(row))
        skipped, names = sample[first - 1][1] if first else 0, [str(n) for n in range(len(rows[first]))]
    else:
        skipped, body = sample[header][1], [row for row in rows[header + 1 :] if any(map(str.strip, row))]
        width = len(rows[header])
        if body and all(len(row) == len(body[0]) and not any(map(str.strip, row[width:])) for row in body):
            width = len(body[0]) if not any(map(str.strip, rows[header][len(body[0]) :])) else width
        names = column_names(rows[header][:width], width)
    uneven: list[str] = []

    def on_uneven_row(row: Any) -> str:
        if row.text.strip(f" \t{separator}\x1a") and not row.text.lstrip().startswith(("#", "```")):
            uneven.append(f"the line {row.text[:80]!r} has {row.actual_columns} fields, not {len(names)}")
            return "error"
        return "skip"

    places = [str(place) for place in range(len(names))]
    if skipped >= len(lines) and len(head) < _SAMPLE_BYTES:
        return pa.table([pa.array([], pa.string())] * len(names), names=names), separator
    try:
        with opener() as stream:
            table = pyarrow.csv.read_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    skip_rows=skipped,
                    column_names=places,
                    encoding=encoding,
                    block_size=1 << 23,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=separator, newlines_in_values=True, invalid_row_handler=on_uneven_row
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
            )
    except UnicodeError:
        raise ValueError(f"it is not valid {encoding}; name its encoding with --encoding") from None
    except pa.ArrowInvalid as error:
        advice = f"Quote values that contain {separator!r}, or pass --separator or --header-row"
        raise ValueError(f"{uneven[0]}. {advice}" if uneven else str(error)) from None
    return table.rename_columns(names), separator
