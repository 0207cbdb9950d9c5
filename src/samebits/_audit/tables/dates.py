"""Dates in any common spelling. One spelling must fit the whole column, so no value is guessed alone."""

import re
import unicodedata
import zoneinfo
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samebits._audit.tables._spellings import FIRST_YEAR, YEAR_LAST, Date, split_date

_YEAR_FIRST = r"\d{4}\s?[-/.年]\s?\d{1,2}(\s?[-/.月]\s?\d{1,2}|$)|\d{8}(T\d|$)"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NAMED = rf"([a-z]+,? )?(\d{{1,2}}\w*[- /]{_MONTH}|{_MONTH}\.? \d{{1,2}}\w*)\W+\d{{2}}"
_DATE = re.compile(f"{_YEAR_FIRST}|{YEAR_LAST.pattern}|(?i:{_NAMED})")
_ZONE = re.compile(r"(:\d\d|T\d+)(\.\d+)?\s*(Z|UTC|GMT|[-+]\d\d?(:?\d\d)?)$", re.I)
_FAR_YEAR = 2050  # from here on, two digits more likely mean the century before
_ORDERS = ("day-first", "month-first")
_COUNTS = {"excel": ("D", "1899-12-30"), "s": ("s", "unix"), "ms": ("ms", "unix"), "us": ("us", "unix")}


def looks_like_date(text: str) -> bool:
    return _DATE.match(text) is not None


def day_order(texts: list[str], column: Any) -> str | None:
    """Whether dates such as 01/02/2024 put the day or the month first; None if there is no such date."""
    dates = [match for text in texts if (match := YEAR_LAST.match(text))]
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


def _check_short_years(dates: dict[str, Date], column: Any, is_order_given: bool, notes: list[str]) -> None:
    """Two digits name no century, and may be a day."""
    years = {text: date.full_year for text, date in dates.items() if len(date.year) == 2}
    if not years:
        return
    first, last = min(years, key=years.__getitem__), max(years, key=years.__getitem__)
    if years[last] >= _FAR_YEAR:
        if years[first] < 2000:
            raise ValueError(
                f"column {column!r} has years of two digits, and the century is unclear: {first!r} would be "
                f"in {years[first]}, and {last!r} in {years[last]}. Save the years with four digits"
            )
        notes.append(
            f"Column {column!r} has {last!r}, which was read as in {years[last]}: years of two digits run "
            f"from {FIRST_YEAR} to {FIRST_YEAR + 99}."
        )
    fields = [[int(part) for part in match.groups()] for text in years if (match := YEAR_LAST.match(text))]
    could_be_days = all(month <= 12 and 1 <= day <= 31 for _, month, day in fields)
    if (
        could_be_days
        and not is_order_given
        and len({row[0] for row in fields}) < len({row[2] for row in fields})
    ):
        notes.append(
            f"Column {column!r} has {last!r}, which was read as in {years[last]}. If the year comes first, "
            "pass a pattern such as --date-format %y-%m-%d."
        )


def _in_iso(texts: list[str], column: Any, spelling: str | None, notes: list[str]) -> list[str]:
    """With the empty text for what is no date."""
    order = spelling if spelling in _ORDERS else day_order(texts, column)
    dates = {text: date for text in texts if (date := split_date(text, order == "day-first"))}
    _check_short_years(dates, column, spelling in _ORDERS, notes)
    return [dates[text].iso() if text in dates else "" for text in texts]


def _parsed(texts: list[str], pattern: str) -> Any | None:
    """None if only some of the texts name a zone."""
    import pandas as pd

    zoned = {bool(_ZONE.search(text)) for text in texts if text}
    if len(zoned) > 1:
        return None
    texts = ["" if text in ("now", "today") else text for text in texts]  # pandas would read the clock
    try:
        return pd.to_datetime(texts, format=pattern, errors="coerce", utc=any(zoned) or "%z" in pattern)
    except re.error:
        raise ValueError(f"--date-format {pattern!r} names a part of the date twice") from None


def _from_counts(numbers: Any, column: Any, spelling: str) -> Any:
    import pandas as pd

    unit, origin = _COUNTS[spelling]
    try:
        with np.errstate(all="raise"):
            parsed = pd.to_datetime(numbers, unit=unit, origin=origin).round("ms" if unit == "D" else "us")
        if not parsed.hasnans and parsed.year.min() >= 1 and parsed.year.max() <= 9999:
            return parsed
    except (ValueError, ArithmeticError):
        pass
    raise ValueError(
        f"column {column!r} has {numbers[np.argmax(np.abs(numbers))]}, which is out of range for "
        f"--date-format {spelling}"
    )


def _plain(text: str) -> str:
    """Without full-width forms and odd spaces. A power stays, so that it is not taken for a digit."""
    has_power = not text.isascii() and any(unicodedata.category(letter) == "No" for letter in text)
    return (text if has_power else unicodedata.normalize("NFKC", text)).strip()


def parse_dates(
    texts: NDArray[Any], column: Any, spelling: str | None = None, notes: list[str] | None = None
) -> Any:
    """A pandas DatetimeIndex, in UTC if the texts name zones. `spelling` is the value of --date-format."""
    import pandas as pd

    codes, unique = pd.factorize(texts)
    if (
        spelling in _COUNTS
        and len(unique)
        and pd.notna(numbers := pd.to_numeric(unique, errors="coerce")).all()
    ):
        return _from_counts(numbers, column, spelling).take(codes, fill_value=pd.NaT)
    if spelling and spelling not in (*_ORDERS, *_COUNTS) and "%" not in spelling:
        choices = ", ".join((*_ORDERS, *_COUNTS))
        raise ValueError(f"--date-format {spelling!r} is none of {choices}, nor a pattern such as %d%m%Y")
    clean = known = [_plain(str(text)) for text in unique]
    if spelling and "%" in spelling:
        parsed = _parsed(clean, spelling)
    elif (parsed := _parsed(clean, "ISO8601")) is None or parsed.hasnans:
        known = _in_iso(clean, column, spelling, [] if notes is None else notes)
        parsed = _parsed(known, "ISO8601")
    if parsed is None:
        examples = {bool(_ZONE.search(iso)): text[:80] for iso, text in zip(known, clean, strict=True) if iso}
        raise ValueError(
            f"column {column!r} mixes times with and without a zone: "
            f"{examples[True]!r} and {examples[False]!r}"
        )
    if parsed.hasnans:
        bad = int(np.argmax(parsed.isna()))
        raise ValueError(
            f"column {column!r} has {clean[bad][:80]!r} in data row {int(np.argmax(codes == bad)) + 1}, "
            "which is not a date that samebits can read. Mend it, or give the spelling with --date-format"
        )
    if not len(parsed):
        return pd.DatetimeIndex([pd.NaT] * len(codes))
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
