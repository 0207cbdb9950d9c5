"""Dates in any common spelling. One spelling must fit the whole column, so no value is guessed alone."""

import re
import unicodedata
import warnings
import zoneinfo
from typing import Any

import numpy as np
from numpy.typing import NDArray

_YEAR_FIRST = re.compile(r"\d{4}\s?[-/.年]\s?\d{1,2}(\s?[-/.月]\s?\d{1,2}|$)|\d{8}(T\d|$)")
_YEAR_LAST = re.compile(r"(\d{1,2})[-/.] ?(\d{1,2})[-/.] ?(\d{4}|\d{2})(?![\d.])")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NAMED = re.compile(rf"([a-z]+,? )?(\d{{1,2}}\w*[- /]{_MONTH}|{_MONTH}\.? \d{{1,2}}\w*)\W+\d{{2}}", re.I)
_ZONE = re.compile(r":\d\d(\.\d+)?\s*(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)$", re.I)
_ORDERS = ("day-first", "month-first")
_COUNTS = {"excel": ("D", "1899-12-30"), "s": ("s", "unix"), "ms": ("ms", "unix"), "us": ("us", "unix")}


def looks_like_date(text: str) -> bool:
    return any(pattern.match(text) for pattern in (_YEAR_FIRST, _YEAR_LAST, _NAMED))


def day_order(texts: list[str], column: Any) -> str | None:
    """Whether dates such as 01/02/2024 put the day or the month first; None if there is no such date."""
    dates = [match for text in texts if (match := _YEAR_LAST.match(text))]
    days = next((match[0] for match in dates if int(match[1]) > 12), None)
    months = next((match[0] for match in dates if int(match[2]) > 12), None)
    if days and months:
        raise ValueError(f"column {column!r} mixes day-first and month-first dates: {days!r} and {months!r}")
    if dates and not days and not months:
        unclear = next((match[0] for match in dates if int(match[1]) != int(match[2])), None)
        if unclear:
            raise ValueError(
                f"column {column!r} is ambiguous: {unclear!r} may put the day or the month first. "
                "Pass --date-format day-first or --date-format month-first (in Python, convert the column)"
            )
    return None if not dates else _ORDERS[0 if days else 1]


def _year_first(text: str, order: str | None) -> str:
    if match := _YEAR_LAST.match(text):
        day, month = (match[1], match[2]) if order == "day-first" else (match[2], match[1])
        year = int(match[3]) if len(match[3]) == 4 else 1969 + (int(match[3]) - 69) % 100  # as POSIX does
        return f"{year:04}-{month:0>2}-{day:0>2}{text[match.end() :]}"
    return re.sub("[年月]", "-", text).replace("日", "")


def parse_dates(texts: NDArray[Any], column: Any, spelling: str | None = None) -> Any:
    """A pandas DatetimeIndex, in UTC if the texts name zones. `spelling` is the value of --date-format."""
    import pandas as pd

    codes, unique = pd.factorize(texts)
    if spelling in _COUNTS and pd.notna(numbers := pd.to_numeric(unique, errors="coerce")).all():
        unit, origin = _COUNTS[spelling]
        parsed = pd.to_datetime(numbers, unit=unit, origin=origin).round("ms" if unit == "D" else "us")
        return parsed.take(codes, fill_value=pd.NaT)
    if spelling and spelling not in (*_ORDERS, *_COUNTS) and "%" not in spelling:
        choices = ", ".join((*_ORDERS, *_COUNTS))
        raise ValueError(f"--date-format {spelling!r} is none of {choices}, nor a pattern such as %d%m%Y")
    clean = [unicodedata.normalize("NFKC", str(text)).strip() for text in unique]
    zoned = [bool(_ZONE.search(text)) for text in clean]
    if any(zoned) and not all(zoned):
        examples = f"{clean[zoned.index(True)]!r} and {clean[zoned.index(False)]!r}"
        raise ValueError(f"column {column!r} mixes times with and without a zone: {examples}")
    options: dict[str, Any] = {"errors": "coerce", "utc": any(zoned)}
    if spelling and "%" in spelling:
        parsed = pd.to_datetime(clean, format=spelling, **options)
    elif (parsed := pd.to_datetime(clean, format="ISO8601", **options)).hasnans:
        order = spelling if spelling in _ORDERS else day_order(clean, column)
        known = [_year_first(text, order) if looks_like_date(text) else "" for text in clean]
        if (parsed := pd.to_datetime(known, format="ISO8601", **options)).hasnans:
            # The lenient parser would swap an impossible month with the day.
            known = ["" if re.match(r"\d{4}\D(1[3-9]|[2-9]\d)", text) else text for text in known]
            with warnings.catch_warnings(action="ignore"):
                parsed = pd.to_datetime(known, format="mixed", **options)
    if parsed.hasnans:
        bad = int(np.argmax(parsed.isna()))
        raise ValueError(
            f"column {column!r} has {clean[bad]!r} in data row {int(np.argmax(codes == bad)) + 1}, which is "
            "not a date that samebits can read. Mend it, or give the spelling with --date-format"
        )
    return parsed.take(codes, fill_value=pd.NaT)


def zone_named(name: str) -> zoneinfo.ZoneInfo:
    """Given only the name, pandas 2 and pandas 3 would each take their own rules for it."""
    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, OSError, ValueError):
        raise ValueError(f"--timezone {name!r} is not a zone such as America/New_York") from None


def in_zone(times: Any, column: Any, name: str) -> Any:
    """A pandas series of times, of which those without a zone are taken to be in this one."""
    if times.dt.tz:
        return times.dt.tz_convert(zone_named(name))
    zoned = times.dt.tz_localize(zone_named(name), ambiguous="NaT", nonexistent="NaT")
    if len(unclear := times[zoned.isna() & times.notna()]):
        raise ValueError(
            f"column {column!r} has {unclear.iloc[0]}, which the clocks of {name} skip or repeat. "
            "Save the times with their offsets, or in UTC"
        )
    return zoned
