"""Columns in the few types that the ledger keeps, and the matching of rows by key."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from samebits._experiments.bits import Array, differs, scalar, ulps
from samebits._tables.names import find_column, fold

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,308})(\.\d*)?([eE][-+]?\d+)?")  # 007 is a code


def to_arrow(name: str, series: Any) -> Any:
    """float64, int64, bool, timestamp or text. Narrower numbers widen exactly."""
    if series.dtype.kind == "f":  # NaN stays a value, with its bits
        return pa.chunked_array([series.to_numpy(np.float64)])
    try:
        column = pa.chunked_array(pa.table({"values": series}).column(0))
        kind = column.type
        if pa.types.is_integer(kind):
            return column.cast(pa.int64())
        if pa.types.is_timestamp(kind):
            return column.cast(pa.timestamp("ns" if kind.unit == "ns" else "us", "UTC" if kind.tz else None))
        return column if pa.types.is_boolean(kind) else column.cast(pa.large_string())
    except pa.ArrowException as error:
        raise ValueError(
            f"column {name!r} cannot be recorded ({error}); leave it out with --ignore"
        ) from None


def _is_empty(column: Any) -> bool:
    return pc.all(pc.is_null(column, nan_is_null=True)).as_py()


def joined(parts: Sequence[Any]) -> Array:
    """Arrow columns, perhaps of several types, as one array in which every value is exact."""
    times = next((part.type for part in parts if pa.types.is_timestamp(part.type)), None)
    if times:  # a column of dates that was still empty was read as numbers
        parts = [
            pa.chunked_array([pa.nulls(len(part), times)]) if _is_empty(part) else part for part in parts
        ]
    arrays, is_mixed = [], len({part.type for part in parts}) > 1 or any(part.null_count for part in parts)
    for part in parts:
        is_wide = pa.types.is_integer(part.type) and (pc.max(pc.abs(part)).as_py() or 0) > 2**53
        arrays.append(np.array(part.to_pylist(), object) if is_wide and is_mixed else part.to_numpy())
    kinds = {array.dtype.kind for array in arrays}
    if len(kinds) > 1 and not kinds <= set("bif"):
        arrays = [array.astype(object) for array in arrays]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _spells(text: Any, value: Any) -> bool:
    if not isinstance(text, str) or not isinstance(value, int | float):
        return False
    if isinstance(value, bool):
        return text.lower() == str(value).lower()
    if not _PLAIN_NUMBER.fullmatch(text):
        return False
    number = int(text) if text.lstrip("-").isdecimal() else float(text)
    return number == value and text.startswith("-") == str(value).startswith("-")


def changed(old: Array, new: Array) -> Array:
    """Which values differ. New rows can change the type that a column is read as, and that is no change."""
    found = differs(old, new)
    if "O" in (old.dtype.kind, new.dtype.kind):
        pairs = zip(old[found].tolist(), new[found].tolist(), strict=True)
        found[np.flatnonzero(found)] = [not (_spells(a, b) or _spells(b, a)) for a, b in pairs]
    if {old.dtype.kind, new.dtype.kind} == {"i", "f"}:
        wide = np.flatnonzero(np.abs(old if old.dtype.kind == "i" else new) > 2**53)
        found[wide] = old[wide].astype(object) != new[wide].astype(object)
    return found


def key_kind(column: Any) -> str:
    if pa.types.is_timestamp(column.type):
        return "times with a zone" if column.type.tz else "times without a zone"
    return "text" if pa.types.is_large_string(column.type) else "numbers"


@dataclass
class Sheet:
    """A table whose keys are complete and unique."""

    keys: dict[str, Any]
    values: dict[str, Any]
    size: int


def key_texts(keys: dict[str, Any], rows: Array) -> list[dict[str, str]]:
    def texts(column: Any) -> list[str]:
        zone = "Z" if getattr(column.type, "tz", None) else ""
        shown = (str(scalar(value)) for value in column.take(rows).to_numpy())
        return [text + zone if "T" in text else text for text in shown]

    return [dict(zip(keys, row, strict=True)) for row in zip(*map(texts, keys.values()), strict=True)]


def float_distances(old: Array, new: Array) -> list[int | None]:
    if old.dtype.kind != "f" or new.dtype.kind != "f":
        return [None] * len(old)
    return np.where(
        np.isfinite(old) & np.isfinite(new), ulps(old, new).astype(object), np.array(None)
    ).tolist()


def _codes(columns: Sequence[Any]) -> Array:
    """Numbers that are equal where all the columns are."""
    codes = None
    for column in columns:
        if pa.types.is_timestamp(column.type) or pa.types.is_integer(column.type):
            numbers = column.cast(pa.int64()).to_numpy()
        else:
            numbers = pc.index_in(column, pc.unique(column)).to_numpy().astype(np.int64)
        if codes is not None:
            first, second = pd.factorize(codes)[0], pd.factorize(numbers)[0]
            numbers = first * (second.max(initial=0) + 1) + second
        codes = numbers
    assert codes is not None
    return codes


def sheet_of(frame: Any, key: Sequence[str], ignore: Sequence[str]) -> Sheet:
    names = [find_column(name, frame.columns, "--key") for name in key]
    if len(set(names)) < len(names):
        raise ValueError("--key names a column twice")
    ignored = set(map(fold, ignore))
    keys = {name: to_arrow(name, frame[name]) for name in names}
    for name, column in keys.items():
        if (row := pc.index(pc.is_null(column, nan_is_null=True), True).as_py()) >= 0:
            raise ValueError(f"data row {row + 1} has no {name!r}, and every row needs its key")
    values = {
        name: to_arrow(name, frame[name])
        for name in frame.columns
        if name not in keys and fold(name) not in ignored
    }
    sheet = Sheet(keys, values, len(frame))
    codes = _codes(list(keys.values()))
    if not pd.Index(codes).is_unique:
        second = int(np.argmax(pd.Index(codes).duplicated()))
        first = int(np.argmax(codes == codes[second]))
        shown = " ".join(f"{name}={value}" for name, value in key_texts(keys, np.array([second]))[0].items())
        others = [name for name, column in values.items() if key_kind(column) == "text"]
        raise ValueError(
            f"duplicate key {shown} in data rows {first + 1} and {second + 1}. Add the column that tells "
            f"them apart, as in --key {','.join(names)},{others[0] if others else 'ticker'}, or remove one"
        )
    return sheet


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
        parts = [part.cast(common) for part in parts]
    return pa.chunked_array([chunk for part in parts for chunk in part.chunks], parts[0].type)


def match_rows(old: dict[str, Any], new: dict[str, Any]) -> Array:
    """For each new row, the old row with its key, or -1. Both have their key columns in one order."""
    pairs = list(zip(old.values(), new.values(), strict=True))
    size, new_size = (len(column) for column in pairs[0])
    if size <= new_size and all(a.equals(b.slice(0, size)) for a, b in pairs):  # the file only grew
        return np.r_[np.arange(size), np.full(new_size - size, -1)]
    codes = _codes([unified(name, pair) for name, pair in zip(old, pairs, strict=True)])
    return pd.Index(codes[:size]).get_indexer(codes[size:])
