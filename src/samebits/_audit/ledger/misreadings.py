"""Ledgers of format 1 hold what their release made of a file, and it misread a few. They must still match."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samebits._audit.tables.names import fold

_UNNAMED = re.compile(r"column \d+")
_WORKBOOK_NUMBER = re.compile(r"-?[0-9]+\.[0-9]+e0")
_USUAL_TIMES = np.datetime64("1900-01-01"), np.datetime64("2050-01-01")


def _of_format_1(runs: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    return [run for run in runs if run["contract"] is not None]


def _as_read_today(text: str) -> str:
    if _WORKBOOK_NUMBER.fullmatch(text):  # as a workbook's 0.1 was stored, if its column had text too
        return text.removesuffix("e0")
    if len(text) > 2 and text[0] == text[-1] == '"':  # quotes were kept if a space stood before them
        return text[1:-1].replace('""', '"').strip()
    return text


def key_aliases(texts: Any) -> dict[str, str]:
    """Of these recorded keys, each that is read in another spelling today, by that spelling."""
    suspects = pc.unique(texts.filter(pc.or_(pc.ends_with(texts, "e0"), pc.starts_with(texts, '"'))))
    recorded = set(pc.unique(texts).to_pylist()) if len(suspects) else set()
    return {today: text for text in suspects.to_pylist() if (today := _as_read_today(text)) not in recorded}


def with_recorded_names(frame: Any, runs: Sequence[dict[str, Any]], notes: list[str]) -> Any:
    """Of yfinance's three header rows only the last was read, so the columns were named by their places."""
    recorded = {name for run in runs for name in run["columns"]}
    if not _of_format_1(runs) or not all(map(_UNNAMED.fullmatch, recorded)):
        return frame
    key = set(map(fold, runs[0]["key"]))
    places = {name: f"column {place}" for place, name in enumerate(frame, 1) if fold(name) not in key}
    if not places or any(map(_UNNAMED.fullmatch, frame)):
        return frame
    name, place = next(iter(places.items()))
    notes.append(
        f"The ledger knows its columns only by their places, so {name!r} is {place!r}, and so on. "
        "A new ledger would have their names."
    )
    return frame.rename(columns=places)


def misread_times(runs: Sequence[dict[str, Any]], keys: dict[str, Any], shares_a_key: bool) -> list[str]:
    """A note for a table whose times do not fit the recorded ones, if a misreading could be the cause."""
    size = sum(run["added"] for run in _of_format_1(runs))
    for name, column in keys.items():
        if size and pa.types.is_timestamp(column.type):
            times = column.slice(0, size).to_numpy()
            is_far = times.min() < _USUAL_TIMES[0] or times.max() >= _USUAL_TIMES[1]
            if is_far or (column.type.tz and not shares_a_key):
                return [
                    "The release that began this ledger misread some times: GMT+0100 as behind UTC, "
                    f"31-Dec-69 as in 2069, and Parquet's INT96 times after 2262. If {name!r} has such "
                    "times, their recorded keys are wrong: start a new ledger."
                ]
    return []
