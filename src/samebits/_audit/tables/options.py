"""What a user can say about a file that the file does not say itself."""

from collections.abc import Sequence
from dataclasses import dataclass

from samebits._audit.tables.names import matching


@dataclass(frozen=True)
class Options:
    """All but the last two are the flag of the same name."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None  # counted from 1; 0 for none
    date_format: str | None = None
    timezone: str | None = None
    text: Sequence[str] = ()  # columns that stay text
    keys: Sequence[str] = ()  # the columns that must be there: the time and the groups
    # Columns, by name or by place from 0, that come back as the file spells them: never as numbers, dates or
    # booleans. As in all text, outer spaces go, accents are composed and an empty cell is missing.
    # An npy file and Parquet's timestamps have no spelling, and keep their types.
    verbatim: Sequence[str | int] = ()

    def untyped(self, names: Sequence[str]) -> set[str]:
        """Those of a table's columns that stay text."""
        places = [column for column in self.verbatim if isinstance(column, int)]
        named = [column for column in (*self.text, *self.verbatim) if isinstance(column, str)]
        by_place = {names[place] for place in places if 0 <= place < len(names)}
        return by_place | {name for column in named for name in matching(column, names)}
