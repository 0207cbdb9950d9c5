"""Checks a CSV file's quotes. Arrow lets one that is never closed swallow every later row."""

import re

_QUOTED = re.compile(rb'"[^"]*+(?:""[^"]*+)*"(?!")')


def line_number(data: bytes, place: int) -> int:
    return 1 + data.count(b"\n", 0, place) + data.count(b"\r", 0, place) - data.count(b"\r\n", 0, place)


def checked_quotes(data: bytes, separator: bytes, notes: list[str]) -> tuple[bytes, list[tuple[int, int]]]:
    """The text without spaces before opening quotes, and where in it the values with line breaks lie."""
    if b'"' not in data:
        return data, []
    ends = separator + b"\r\n"
    inner = b"[^%s]" % re.escape(ends)
    closing = re.compile(rb"[ \t]*\x1a?(?!%s)" % inner)
    # Skips what needs no second look. The bound keeps the matcher's stack small.
    ordinary = re.compile(rb'(?:[^"]+|(?<!%s)"[^"\r\n]*(?:""[^"\r\n]*)*"(?!%s)){0,4096}' % (inner, inner))
    rest_of_field = re.compile(inner + b"*")
    mended, spans = bytearray(), list[tuple[int, int]]()
    place = copied = 0
    doubts: dict[str, int] = {}
    while place < len(data):
        if (end := _end(ordinary, data, place)) > place:
            place = end
            continue
        start = place
        while separator != b" " and data[start - 1 : start] == b" ":
            start -= 1
        quoted = _QUOTED.match(data, place) if not start or data[start - 1] in ends else None
        is_closed = quoted is not None and closing.match(data, quoted.end()) is not None
        if not is_closed and place and data[place - 1] not in ends:  # within a value, as in 5" disk
            place = _end(rest_of_field, data, place)
            continue
        lines = quoted[0].splitlines() if quoted else []
        if quoted is None or (len(lines) > 1 and not is_closed):
            shown = data[place : place + 40].splitlines()[0].decode(errors="ignore")
            raise ValueError(
                f"the quote that opens {shown!r} in line {line_number(data, place):,} is not closed, so the "
                "rows after it would be lost. Close it, or quote the whole value and double the quotes in it"
            )
        if start < place:
            mended += data[copied:start]
            copied = place
        if len(lines) > 1:
            shift = len(mended) - copied
            spans.append((place + shift, quoted.end() + shift))
            if all(separator in line for line in lines[1:]):
                doubts.setdefault("runs on over lines that look like rows; is its closing quote lost?", place)
        if not is_closed:
            doubts.setdefault("goes on after its closing quote, and was read without that pair.", place)
        place = _end(rest_of_field, data, quoted.end())
    notes += [f"A quoted value in line {line_number(data, at):,} {doubt}" for doubt, at in doubts.items()]
    return (bytes(mended + data[copied:]) if copied else data), spans


def _end(pattern: re.Pattern[bytes], data: bytes, place: int) -> int:
    match = pattern.match(data, place)
    return match.end() if match else place
