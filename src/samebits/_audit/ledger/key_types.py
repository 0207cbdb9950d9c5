"""A key column keeps the type that the ledger holds, whichever other keys share the day's table.

A reader gives a column one type, so `0.10` is a number among numbers, and text beside `base`. A ledger may
hold both kinds in one column. They are then matched as text, with each number in Arrow's spelling.
"""

import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from samebits._audit.ledger.misreadings import key_aliases

_TEXT = pa.large_string()
_INTEGER = re.compile(r"[-+]?[0-9]{1,300}")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_NO_KEYS = pa.array(["nan", "-0"], _TEXT)  # as numbers, one is missing and the other is 0
_FIRST_DATE, _LAST_DATE = 1900_00_00, 2200_00_00  # integers that a reader may take for dates


def is_read_verbatim(recorded: Sequence[Any]) -> bool:
    """Whether a reader must leave a key column as the file spells it, given the column's recorded parts."""

    def has_date_like(part: Any) -> bool:
        return bool(pc.any(pc.and_(pc.greater(part, _FIRST_DATE), pc.less(part, _LAST_DATE))).as_py())

    return any(part.type == _TEXT or (part.type == pa.int64() and has_date_like(part)) for part in recorded)


def readings(text: str) -> list[Any]:
    """The numbers or the boolean that a reader may have made of this text, the likeliest first."""
    if text.lower() in ("true", "false"):
        return [text.lower() == "true"]
    plain = text.replace(",", ""), text.replace(".", "").replace(",", ".")
    spellings = plain if "," in text else (text,)
    integers = [int(spelling) for spelling in spellings if _INTEGER.fullmatch(spelling)]
    floats = [float(spelling) for spelling in spellings if _NUMBER.fullmatch(spelling)]
    return integers + floats


def _distinct(parts: Sequence[Any]) -> dict[Any, str]:
    """Each value, and its spelling."""
    spellings: dict[Any, str] = {}
    for kind in dict.fromkeys(part.type for part in parts):
        chunks = [chunk for part in parts if part.type == kind for chunk in part.chunks]
        values = pc.unique(pa.chunked_array(chunks, kind))
        spellings |= zip(values.to_pylist(), values.cast(_TEXT).to_pylist(), strict=True)
    return spellings


def _number_spelling(text: str, numbers: dict[Any, str]) -> str | None:
    """Of the recorded number that this text spells."""
    for number in readings(text):
        spelling = numbers.get(number)
        # Past 2^53, the float of one integer equals another integer.
        is_rounded = isinstance(number, float) and abs(number) >= 2**53 and _INTEGER.fullmatch(spelling or "")
        if spelling is not None and not is_rounded:
            return spelling
    return None


def _aliases(column: Any, recorded: Sequence[Any]) -> dict[str, str]:
    """The recorded spelling of each key that has another one in `column`."""
    texts = _distinct([part for part in recorded if part.type == _TEXT])
    numbers = _distinct([part for part in recorded if part.type != _TEXT])
    given = _distinct([column])
    spelled: dict[Any, str | None] = {}  # the recorded text of each number, if it has only one
    for text in texts if column.type != _TEXT else ():
        for number in readings(text)[:1]:
            spelled[number] = None if number in spelled else text
    aliases, taken = {}, set(given.values())
    for value, spelling in given.items():
        if spelling in texts or value in numbers:
            continue
        alias = _number_spelling(value, numbers) if column.type == _TEXT else spelled.get(value)
        if alias is not None and alias not in taken:  # 7 and 007 in one table stay two keys
            aliases[spelling] = alias
            taken.add(alias)
    return aliases


def _replaced(texts: Any, aliases: dict[str, str]) -> Any:
    if not aliases:
        return texts
    places = pc.index_in(texts, pa.array(list(aliases), _TEXT))
    return pc.coalesce(pa.array(list(aliases.values()), _TEXT).take(places), texts)


def respelled(column: Any, recorded: Sequence[Any]) -> Any:
    """A key column in which each key that the ledger holds is spelled as the ledger has it."""
    chunks = [chunk for part in recorded if part.type == _TEXT for chunk in part.chunks]
    if column.type == _TEXT and (misread := key_aliases(pa.chunked_array(chunks, _TEXT))):
        given = set(pc.unique(column).to_pylist())
        column = _replaced(column, {today: text for today, text in misread.items() if text not in given})
    types = {column.type, *(part.type for part in recorded)}
    if len(types) == 1 or _TEXT not in types or any(map(pa.types.is_timestamp, types)):
        return column
    texts = _replaced(column.cast(_TEXT), _aliases(column, recorded))
    held = {part.type for part in recorded}
    if len(held) > 1 or _TEXT in held:
        return texts
    try:
        numbers = texts.cast(recorded[0].type)
    except pa.ArrowInvalid:
        return texts
    is_exact = numbers.cast(_TEXT).equals(texts) and not pc.any(pc.is_in(texts, _NO_KEYS)).as_py()
    return numbers if is_exact else texts
