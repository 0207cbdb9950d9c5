"""The few types in which the ledger keeps values, and when two values are the same.

What is stored follows from the values alone, never from the release of pandas or Arrow that read them.
"""

import datetime
import decimal
import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samebits._experiments.bits import Array, differs

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,308})(\.\d*)?([eE][-+]?\d+)?")  # 007 is a code
_EXACT_INTEGERS = 2**53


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
        return pa.chunked_array([series.to_numpy(np.float64)])
    column = pa.table({"values": series}).column(0)
    kind = column.type
    if pa.types.is_boolean(kind):
        return column
    if pa.types.is_integer(kind):
        return _narrowed(column, pa.int64(), pa.large_string())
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
    except pa.ArrowException as error:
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
