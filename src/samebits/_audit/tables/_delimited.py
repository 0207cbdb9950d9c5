"""CSV and its relatives, as columns of text. Arrow does the reading; this finds the dialect."""

import bisect
import codecs
import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.csv

from samebits._audit.tables._layout import (
    CLOSING_ROWS,
    SAMPLE_ROWS,
    Layout,
    Row,
    closing_note,
    column_names,
    ends_table,
    filled,
    find_layout,
    has_keys,
)
from samebits._audit.tables._quotes import checked_quotes, line_number
from samebits._audit.tables._size import check_size, check_width
from samebits._audit.tables.options import Options
from samebits._support.wording import count

_SAMPLE_BYTES = 1 << 20
_ROW_BYTES = 1 << 23
_TOO_LONG = f"it has a row of more than {_ROW_BYTES >> 20} MiB; save such values as Parquet"
_LINE = re.compile(rb"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")
_DECLARED = re.compile(rb'"?sep=([^\r\n])"?[ \t]*(?![^\r\n])')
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
        raise ValueError("it is not a CSV, TSV, Parquet, xlsx or npy file, or its text has NUL or such bytes")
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


def _as_utf8(opener: Callable[[], BinaryIO], options: Options, notes: list[str]) -> bytes:
    with opener() as stream:
        encoding = _encoding(opener, stream.read(_SAMPLE_BYTES), options, notes)
        stream.seek(0)
        blocks = iter(partial(stream.read, _SAMPLE_BYTES), b"")
        try:
            data = b"".join(map(str.encode, codecs.iterdecode(blocks, encoding)))
        except (ValueError, TypeError):
            raise ValueError(f"it is not valid {encoding}; name its encoding with --encoding") from None
    return data.removeprefix(codecs.BOM_UTF8)


def _rows(data: bytes, separator: str, start: int = 0) -> Iterator[tuple[list[str], int]]:
    """Each row from `start` on, with the place at which it ends."""
    end = start

    def lines() -> Iterator[str]:
        nonlocal end
        for line in _LINE.finditer(data, start):
            end = line.end()
            if end - line.start() > 2 * _ROW_BYTES:
                raise ValueError(_TOO_LONG)
            yield line[0].decode()

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=separator != " ")
    while True:
        usual = csv.field_size_limit(2 * _ROW_BYTES)  # the limit is the whole process's
        try:
            row = next(reader, None)
        except csv.Error:
            raise ValueError(f"{_TOO_LONG}, or a quote is not closed") from None
        finally:
            csv.field_size_limit(usual)
        if row is None:
            return
        yield row, end


def _sample(data: bytes, separator: str, header_row: int | None = None) -> list[tuple[list[str], int]]:
    """The first rows: fewer if they are long, but a header and some data."""
    least = max(header_row or 0, 0)
    sample = []
    for row, end in itertools.islice(_rows(data, separator), min(least, len(data)) + SAMPLE_ROWS):
        check_width(len(row))
        sample.append((row, end))
        if end > _SAMPLE_BYTES and len(sample) > least + 5:
            break
    return sample


def _separator(data: bytes, options: Options) -> str:
    declared = _DECLARED.match(data)
    if separator := options.separator or (declared and declared[1].decode()):
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator, separator)
        if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
            raise ValueError(f"--separator takes one character, tab or space, not {separator!r}")
        return separator
    head = data[:_SAMPLE_BYTES].decode(errors="ignore").encode()

    def fit(separator: str) -> tuple[bool, int]:
        rows = [row for row, _ in itertools.islice(_rows(head, separator), SAMPLE_ROWS)]
        rows = [row for row in rows if len(row) > 1 and filled(row)]
        return any(has_keys(row, options) for row in rows), max(Counter(map(len, rows)).values(), default=0)

    fits = {separator: fit(separator) for separator in _SEPARATORS}
    best = max(fits, key=lambda separator: fits[separator])
    if not fits[best][1]:
        return " " if fit(" ")[0] else ","
    return best


def _names(layout: Layout, rows: Sequence[Row]) -> list[str]:
    body = [row for row in rows[layout.start :] if filled(row)]
    if layout.header is None:
        return [str(place) for place in range(len(body[0]))]
    width = len(layout.header)
    # Either the header or the data may end in separators that the other lacks.
    if body and all(len(row) == len(body[0]) and not filled(row[width:]) for row in body):
        width = width if filled(layout.header[len(body[0]) :]) else len(body[0])
    return column_names(layout.header[:width], width)


def _table_end(
    data: bytes, start: int, separator: str, spans: Sequence[tuple[int, int]], notes: list[str]
) -> int:
    """Where a footer or another table starts. `spans` are the quoted values with line breaks."""
    line_end = b"\n" if data.find(b"\n", start) >= 0 else b"\r"
    gap = re.compile(rb"%s(?:[ \t\r\n%s]*%s)" % (line_end, re.escape(separator.encode()), line_end))
    title = re.compile(rb"[^\r\n%(s)s]+[ %(s)s]*(?![^\r\n])" % {b"s": re.escape(separator.encode())})
    for blank in gap.finditer(data, start):
        span = bisect.bisect(spans, (blank.start(),))
        if not title.match(data, blank.end()) or (span and spans[span - 1][1] > blank.start()):
            continue
        last = _LINE.match(data, data.rfind(line_end, 0, blank.start()) + 1)
        if not last or separator.encode() not in last[0]:
            continue
        following = [row for row, _ in itertools.islice(_rows(data, separator, blank.end()), CLOSING_ROWS)]
        if ends_table(last[0].decode().split(separator), following):
            notes.append(closing_note(line_number(data, blank.end()), following[0]))
            return blank.start() + 1
    return len(data)


def _parse(body: memoryview, width: int, separator: str, notes: list[str]) -> Any:
    uneven: list[str] = []
    comments: list[str] = []

    def on_uneven_row(row: Any) -> str:
        if row.text.lstrip().startswith(("#", "```")):
            comments.append(row.text[:60])
        elif row.text.strip(f" \t{separator}\x1a"):
            uneven.append(f"the line {row.text[:80]!r} has {row.actual_columns} fields, not {width}")
            return "error"
        return "skip"

    places = [str(place) for place in range(width)]
    if not body:
        return pa.table([pa.array([], pa.string())] * width, names=places)
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(use_threads=False, column_names=places, block_size=_ROW_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=width > 1,  # in a lone column, it may be a missing value
                invalid_row_handler=on_uneven_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if uneven:
            advice = f"Quote values that contain {separator!r}, or pass --separator or --header-row"
            raise ValueError(f"{uneven[0]}. {advice}") from None
        raise ValueError(_TOO_LONG if "straddl" in str(error) else str(error)) from None
    if comments:
        notes.append(f"Left out as comments: {count(len(comments), 'line')}, from {comments[0]!r}.")
    return table


def read_delimited(opener: Callable[[], BinaryIO], options: Options, notes: list[str]) -> tuple[Any, str]:
    """An Arrow table of text, and the separator."""
    data = _as_utf8(opener, options, notes)
    separator = _separator(data, options)
    cells = data.count(separator.encode()) + max(data.count(b"\n"), data.count(b"\r"))
    check_size(max(len(data), 8 * cells))  # a cell of one digit becomes a number of eight bytes
    data, spans = checked_quotes(data, separator.encode(), notes)
    sample = _sample(data, separator, options.header_row)
    rows = [row for row, _ in sample]
    if re.match(rb'"?sep=', data):
        rows[0] = []
    layout = find_layout(rows, options, notes)
    start = sample[layout.start - 1][1] if layout.start else 0
    end = _table_end(data, start, separator, spans, notes)
    names = _names(layout, rows[: max(layout.start + 1, sum(place <= end for _, place in sample))])
    return _parse(memoryview(data)[start:end], len(names), separator, notes).rename_columns(names), separator
