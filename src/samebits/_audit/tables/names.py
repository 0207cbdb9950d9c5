"""Column names, whatever their letter case and spacing."""

import functools
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from samebits._support.wording import listing

TIME_NAMES = ("date", "datetime", "timestamp", "time", "day", "ds")
_GAP = re.compile(r"[\s_]+")
_NOT_BETWEEN_DIGITS = re.compile(r"(?<!\d)_|_(?!\d)")


def fold(name: Any) -> str:
    """The same text for "Adj Close", "adj_close" and " ADJCLOSE ", but not for "lag_1_2" and "lag_12"."""
    return _folded(str(name))


@functools.lru_cache(1 << 16)  # a table of thousands of columns asks for each a dozen times
def _folded(name: str) -> str:
    return _NOT_BETWEEN_DIGITS.sub("", _GAP.sub("_", unicodedata.normalize("NFKC", name).casefold()))


def matching(name: Any, columns: Iterable[Any]) -> list[Any]:
    columns = list(columns)
    return [column for column in columns if column == name] or [c for c in columns if fold(c) == fold(name)]


def find_column(name: Any, columns: Iterable[Any], role: str) -> Any:
    columns = list(columns)
    found = matching(name, columns)
    if len(found) != 1:
        problem = "fits more than one" if found else "is not one"
        named = [column for column in found or columns if column is not None]  # None is an unnamed index
        raise ValueError(
            f"{role} {name!r} {problem} of the columns: {listing(named, 20) or 'none has a name'}"
        )
    return found[0]
