"""The rows and columns that `--only` or `ledger retire` names."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from samebits._audit.experiments.bits import Array
from samebits._audit.ledger.key_types import readings
from samebits._audit.tables.names import find_column, fold, matching
from samebits._support.wording import listing


class Selection(NamedTuple):
    rows: Array | None  # a mask; None if no key was named
    names: list[str] | None  # None if no column was named
    wording: dict[str, list[str]]  # what was asked for, to keep with the run


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def _at_time(name: str, column: Any, text: str) -> Array:
    try:
        datetime.datetime.fromisoformat(text)  # pandas alone would guess at 01/02/2024
        time = pd.Timestamp(text)
    except ValueError:
        raise ValueError(f"{name}={text}: write the time as in 2024-01-31 or 2024-01-31T16:00Z") from None
    if time.tz and not column.type.tz:
        raise ValueError(f"{name}={text} has a time zone, and the key's times have none")
    return np.asarray(column.to_numpy() == time.to_datetime64())


def _rows_with(name: str, column: Any, text: str) -> Array:
    if pa.types.is_timestamp(column.type):
        return _at_time(name, column, text)
    if pa.types.is_large_string(column.type):
        return np.asarray(pc.equal(column, text).to_numpy())
    return np.isin(column.to_numpy(), readings(text)[:1])


def select(asked: Mapping[str, Any], keys: dict[str, Any], names: Sequence[str], place: str) -> Selection:
    """The values of one name add up, and several names must all fit.

    A name is a key column, or `column` for the other columns, or one of those with None for its values.
    Whatever fits nothing is an error, since it is likely a slip.
    """
    if not asked:
        raise ValueError("name a key or a column, as in ticker=AAA or column=close")
    by_key: dict[str, list[str]] = {}
    columns: list[str] = []
    for name, values in asked.items():
        texts = [] if values is None else list(map(str, _listed(values)))
        if values is None and not matching(name, keys):
            columns.append(find_column(name, names, "the column"))
        elif not texts:
            raise ValueError(f"{name!r} needs a value, as in {name}=VALUE")
        elif found := matching(name, keys):
            by_key.setdefault(found[0], []).extend(texts)
        elif fold(name) in ("column", "columns"):
            columns += [find_column(text, names, "the column") for text in texts]
        else:
            raise ValueError(
                f"{name!r} is not in the key ({listing(keys)}). To name another column, write column=NAME"
            )
    rows = None
    for name, texts in by_key.items():
        fits = np.zeros(len(keys[name]), bool)
        for text in texts:
            if not (own := _rows_with(name, keys[name], text)).any():
                raise ValueError(f"no row of {place} has {name}={text}")
            fits |= own
        rows = fits if rows is None else rows & fits
    if rows is not None and not rows.any():
        raise ValueError(f"no row of {place} has the given {listing(by_key)} together")
    return Selection(rows, columns or None, by_key | ({"column": columns} if columns else {}))


def spelled(wording: Mapping[str, Sequence[str]]) -> str:
    return " ".join(f"{name}={text}" for name, texts in wording.items() for text in texts)
