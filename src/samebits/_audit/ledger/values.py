"""The few types in which the ledger keeps values, and when two values are the same.

What is stored follows from the values alone, never from the release of pandas or Arrow that read them.
"""

import datetime
import decimal
import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from samebits._audit.experiments.bits import Array, differs

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,308})(\.\d*)?([eE][-+]?\d+)?")  # 007 is a code
_EXACT_INTEGERS = 2**53
_FLOAT = pa.float64()


class Column(NamedTuple):
    """A table's column, to compare."""

    values: Array
    places: Array | None = None  # of each row's newest value, or -1; None if the values are in row order
    ends: tuple[int, ...] = ()  # in a ledger, the place at which each piece ends
    runs: tuple[int, ...] = ()  # and the run that recorded it

    def places_of(self, rows: Array) -> Array:
        return rows if self.places is None else self.places[rows]

    def runs_of(self, rows: Array) -> set[int]:
        """Those that recorded the values of these rows."""
        if not self.runs:
            return set()
        pieces = np.bincount(np.searchsorted(self.ends, self.places_of(rows), "right"))
        return {run for run, cells in zip(self.runs, pieces.tolist(), strict=False) if cells}


def _narrowed(column: Any, narrow: Any, wide: Any) -> Any:
    try:
        return column.cast(narrow)
    except pa.ArrowInvalid:
        return column.cast(wide)


def _spelled(value: decimal.Decimal | datetime.time | datetime.timedelta | None) -> str | None:
    if not isinstance(value, decimal.Decimal):
        return None if value is None else str(value)
    text = format(value, "f")
    return text.rstrip("0").rstrip(".") if "." in text else text


def _stored(series: Any) -> Any:
    if series.dtype.kind == "f" and series.dtype.itemsize <= 8:  # NaN stays a value, with its bits
        return pa.chunked_array([pa.array(series.to_numpy(np.float64), _FLOAT)], _FLOAT)
    column = pa.table({"values": series}).column(0)
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _stored(pd.Series(pd.arrays.ArrowExtensionArray(column.cast(kind.value_type))))
    if pa.types.is_boolean(kind):
        return column
    if pa.types.is_floating(kind):  # from a column of Python's objects
        return column.cast(pa.float64())
    if pa.types.is_integer(kind):
        return _narrowed(column, pa.int64(), pa.large_string())
    if pa.types.is_date(kind):
        return column.cast(pa.timestamp("us"))
    if pa.types.is_timestamp(kind):
        zone = "UTC" if kind.tz else None
        return _narrowed(column, pa.timestamp("us", zone), pa.timestamp("ns", zone))
    if pa.types.is_duration(kind):
        column = column.cast(pa.duration("us"))
    if pa.types.is_decimal(kind) or pa.types.is_time(kind) or pa.types.is_duration(kind):
        return pa.chunked_array([pa.array(map(_spelled, column.to_pylist()), pa.large_string())])
    if pa.types.is_nested(kind):
        raise pa.ArrowInvalid("it holds lists or records, not single values")
    return column.cast(pa.large_string())


def to_arrow(name: str, series: Any) -> Any:
    """float64, int64, bool, text, or timestamps in microseconds unless a value needs nanoseconds."""
    try:
        return _stored(series)
    except (pa.ArrowException, OverflowError) as error:
        raise ValueError(
            f"column {name!r} cannot be recorded ({error.args[0]}); leave it out with --ignore"
        ) from None


def is_missing(column: Any) -> Any:
    return pc.is_null(column, nan_is_null=True)


def _objects(array: Array) -> Array:
    """NumPy's own cast would make integers of times in nanoseconds."""
    return np.fromiter(array, object, len(array)) if array.dtype.kind == "M" else array.astype(object)


def joined(parts: Sequence[Any]) -> Array:
    """Arrow columns, perhaps of several types, as one array in which every value is exact."""
    if all(part.type == _FLOAT for part in parts):  # most are, and a wide table has thousands
        arrays = [part.to_numpy() for part in parts]
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
    parts = [
        pa.chunked_array([chunk for part in alike for chunk in part.chunks], kind)
        for kind, alike in groupby(parts, lambda part: part.type)
    ]
    times = next((part.type for part in parts if pa.types.is_timestamp(part.type)), None)
    if times:  # a column of dates that was still empty was read as numbers
        parts = [
            pa.chunked_array([pa.nulls(len(part), times)]) if pc.all(is_missing(part)).as_py() else part
            for part in parts
        ]
    arrays, is_mixed = [], len(parts) > 1 or parts[0].null_count
    for part in parts:
        is_wide = pa.types.is_integer(part.type) and (pc.max(pc.abs(part)).as_py() or 0) > _EXACT_INTEGERS
        arrays.append(np.array(part.to_pylist(), object) if is_wide and is_mixed else part.to_numpy())
    kinds = {array.dtype.kind for array in arrays}
    if len(kinds) > 1 and not kinds <= set("bif"):
        arrays = list(map(_objects, arrays))
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def concatenated(parts: Sequence[Any]) -> Any:
    """Arrow columns as one, with null for NaN. It is text if no other type holds every value exactly."""
    parts = [pc.if_else(is_missing(part), None, part) for part in parts]
    types = {part.type for part in parts if part.null_count < len(part)} or {parts[0].type}
    common = next(iter(types)) if len(types) == 1 else pa.large_string()
    if types == {pa.int64(), pa.float64()}:
        common = pa.float64()
    elif len(types) > 1 and all(map(pa.types.is_timestamp, types)) and len({kind.tz for kind in types}) == 1:
        common = pa.timestamp("ns", next(iter(types)).tz)

    def as_type(kind: Any) -> Any:
        cast = (
            part.cast(kind).chunks if part.null_count < len(part) else [pa.nulls(len(part), kind)]
            for part in parts
        )
        return pa.chunked_array([chunk for chunks in cast for chunk in chunks], kind)

    try:
        return as_type(common)
    except pa.ArrowInvalid:  # an integer that no float holds, or a date beyond the nanoseconds' range
        return as_type(pa.large_string())


def _spells_time(text: str, value: np.datetime64) -> bool:
    try:
        time = datetime.datetime.fromisoformat(text)
    except ValueError:
        return False
    offset = np.timedelta64(time.utcoffset() or datetime.timedelta())
    return bool(np.datetime64(time.replace(tzinfo=None)) - offset == value)


def _spells(text: Any, value: Any) -> bool:
    if not isinstance(text, str):
        return False
    if isinstance(value, np.datetime64):
        return _spells_time(text, value)
    if isinstance(value, bool):
        return text.lower() == str(value).lower()
    if not isinstance(value, int | float) or not _PLAIN_NUMBER.fullmatch(text):
        return False
    number = int(text) if text.lstrip("-").isdecimal() else float(text)
    return number == value and text.startswith("-") == str(value).startswith("-")


def changed(old: Array, new: Array) -> Array:
    """Which values differ. New rows can change the type that a column is read as, and that is no change."""
    kinds = {old.dtype.kind, new.dtype.kind}
    if "O" in kinds or ("M" in kinds and len(kinds) > 1):
        old, new = _objects(old), _objects(new)
        found = differs(old, new)
        pairs = zip(old[found], new[found], strict=True)
        found[np.flatnonzero(found)] = [not (_spells(a, b) or _spells(b, a)) for a, b in pairs]
        return found
    found = differs(old, new)
    if kinds == {"i", "f"}:
        wide = np.flatnonzero(np.abs(old if old.dtype.kind == "i" else new) > _EXACT_INTEGERS)
        found[wide] = old[wide].astype(object) != new[wide].astype(object)
    return found
