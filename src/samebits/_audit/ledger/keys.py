"""Matching rows by their keys."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from samebits._audit.experiments.bits import Array, scalar

ZONED, LOCAL = "times with a zone", "times without a zone"


def key_kind(column: Any) -> str:
    if pa.types.is_timestamp(column.type):
        return ZONED if column.type.tz else LOCAL
    return "text" if pa.types.is_large_string(column.type) else "numbers"


def key_texts(keys: dict[str, Any], rows: Array) -> list[dict[str, str]]:
    def texts(column: Any) -> list[str]:
        zone = "Z" if getattr(column.type, "tz", None) else ""
        shown = (str(scalar(value)) for value in column.take(rows).to_numpy())
        return [text + zone if "T" in text else text for text in shown]

    return [dict(zip(keys, row, strict=True)) for row in zip(*map(texts, keys.values()), strict=True)]


def key_label(keys: dict[str, Any], row: int) -> str:
    """One row's key, as in "date=2024-01-02 ticker=A"."""
    return " ".join(f"{name}={value}" for name, value in key_texts(keys, np.array([row]))[0].items())


def key_codes(columns: Sequence[Any]) -> Array:
    """Numbers that are equal where all the columns are."""
    codes = None
    for column in columns:
        if pa.types.is_timestamp(column.type) or pa.types.is_integer(column.type):
            numbers = column.cast(pa.int64()).to_numpy()
        elif pa.types.is_floating(column.type):
            numbers = (column.to_numpy() + 0.0).view(np.int64)  # as keys, the two zeros are one
        else:
            numbers = pc.index_in(column, pc.unique(column)).to_numpy().astype(np.int64)
        if codes is not None:
            first, second = pd.factorize(codes)[0], pd.factorize(numbers)[0]
            numbers = first * (second.max(initial=0) + 1) + second
        codes = numbers
    assert codes is not None
    return codes


def unified(name: str, parts: Sequence[Any]) -> Any:
    """One key column from several days' parts, the recorded ones first."""
    kinds = list(dict.fromkeys(map(key_kind, parts)))
    if len(kinds) > 1 and any(kind.startswith("times") for kind in kinds):
        flag = "--timezone" if all(kind.startswith("times") for kind in kinds) else "--date-format"
        raise ValueError(f"the key {name!r} held {kinds[0]} and now holds {kinds[1]}; settle it with {flag}")
    types = {part.type for part in parts}
    if len(types) > 1:
        if kinds[0].startswith("times"):
            common = pa.timestamp("ns", parts[0].type.tz)
        else:
            common = pa.large_string() if "text" in kinds else pa.float64()
        try:
            parts = [part.cast(common) for part in parts]
        except pa.ArrowInvalid as error:
            raise ValueError(f"no one type holds the recorded and the new keys {name!r}: {error}") from None
    return pa.chunked_array([chunk for part in parts for chunk in part.chunks], parts[0].type)


def match_rows(old: dict[str, Any], new: dict[str, Any]) -> Array:
    """For each new row, the old row with its key, or -1. Both have their key columns in one order."""
    pairs = list(zip(old.values(), new.values(), strict=True))
    size, new_size = (len(column) for column in pairs[0])
    if size <= new_size and all(a.equals(b.slice(0, size)) for a, b in pairs):  # the file only grew
        return np.r_[np.arange(size), np.full(new_size - size, -1)]
    codes = key_codes([unified(name, pair) for name, pair in zip(old, pairs, strict=True)])
    return pd.Index(codes[:size]).get_indexer(codes[size:])
