"""What a user can say about a file that the file does not say itself."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """All but the last are the flag of the same name."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None  # counted from 1
    date_format: str | None = None
    timezone: str | None = None
    text: Sequence[str] = ()  # columns that stay text
    keys: Sequence[str] = ()  # the columns that must be there: the time and the groups
