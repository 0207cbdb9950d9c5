"""A file's table, ready to record: in the ledger's types, with keys that are complete and unique."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from samebits._audit.ledger.key_types import respelled
from samebits._audit.ledger.keys import LOCAL, ZONED, key_codes, key_kind, key_label
from samebits._audit.ledger.values import Column, is_missing, joined, to_arrow
from samebits._audit.tables.dates import zone_named
from samebits._audit.tables.names import find_column, fold


@dataclass(frozen=True)
class Sheet:
    keys: dict[str, Any]
    values: dict[str, Any]
    size: int

    @property
    def names(self) -> list[str]:
        return list(self.values)

    def column(self, name: str) -> Column:
        return Column(joined([self.values[name]]))


def _duplicate(keys: dict[str, Any]) -> str | None:
    codes = key_codes(list(keys.values()))
    if pd.Index(codes).is_unique:
        return None
    second = int(np.argmax(pd.Index(codes).duplicated()))
    first = int(np.argmax(codes == codes[second]))
    return f"duplicate key {key_label(keys, second)} in data rows {first + 1} and {second + 1}"


def require_unique(keys: dict[str, Any], values: dict[str, Any]) -> None:
    if problem := _duplicate(keys):
        other = next((name for name, column in values.items() if key_kind(column) == "text"), "ticker")
        raise ValueError(
            f"{problem}. Add the column that tells them apart, as in --key {','.join(keys)},{other}, "
            "or remove one"
        )


def sheet_of(frame: Any, key: Sequence[str], ignore: Sequence[str], source: str) -> Sheet:
    if not len(frame):
        raise ValueError(f"{source} has no data rows")
    frame.columns = frame.columns.astype(object)  # pandas is slow to take one name out of Arrow's strings
    names = [find_column(name, frame.columns, "--key") for name in key]
    if len(set(names)) < len(names):
        raise ValueError("--key names a column twice")
    ignored = set(map(fold, ignore))
    keys = {name: to_arrow(name, frame[name]) for name in names}
    for name, column in keys.items():
        if (row := pc.index(is_missing(column), True).as_py()) >= 0:
            raise ValueError(f"data row {row + 1} has no {name!r}, and every row needs its key")
    values = {
        name: to_arrow(name, series)
        for name, series in frame.items()
        if name not in keys and fold(name) not in ignored
    }
    require_unique(keys, values)
    if not values:
        raise ValueError(f"{source} has no column to compare besides its key")
    return Sheet(keys, values, len(frame))


def keyed_like(recorded: dict[str, list[Any]], sheet: Sheet) -> Sheet:
    """With each key spelled as it was recorded. `recorded` has the stored parts of each key column."""
    parts = {fold(name): columns for name, columns in recorded.items()}
    keys = {name: respelled(column, parts.get(fold(name), [])) for name, column in sheet.keys.items()}
    return replace(sheet, keys=keys)


def in_zone_of(recorded: dict[str, Any], sheet: Sheet, timezone: str | None) -> Sheet:
    """With --timezone, a file's zoned times can meet recorded keys that are local ones."""
    local = {fold(name) for name, column in recorded.items() if key_kind(column) == LOCAL}
    if not timezone or not local:
        return sheet
    keys = dict(sheet.keys)
    for name, column in keys.items():
        if fold(name) in local and key_kind(column) == ZONED:
            times = column.to_pandas().dt.tz_convert(zone_named(timezone))
            keys[name] = to_arrow(name, times.dt.tz_localize(None))
    if problem := _duplicate(keys):
        raise ValueError(
            f"{problem}: the ledger's times have no zone, and the clocks of {timezone} repeat that hour. "
            "Start a new ledger, whose times will have one"
        )
    return replace(sheet, keys=keys)
