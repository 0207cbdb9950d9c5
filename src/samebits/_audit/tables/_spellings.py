"""Rewrites a date and its time in ISO 8601.

dateutil would take more spellings, but it turns GMT+0100 the other way, guesses a year that is missing, and
reads centuries and zone names by the machine's clock.
"""

import re
from dataclasses import dataclass

YEAR_LAST = re.compile(r"(\d{1,2})[-/.] ?(\d{1,2})[-/.] ?(\d{4}|\d{2})(?![\d.])")
FIRST_YEAR = 1969  # of the hundred that two digits can name, as in POSIX

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?"
_DAY, _MONTH = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?", r"(?P<month>[a-z]{3,9})\.?"
_YEAR = r"[-/,.' ]+(?P<year>\d{4}(?!\d)|\d\d(?![\d:]))"
_DATES = [
    re.compile(pattern, re.I)
    for pattern in (
        r"(?P<year>\d{4}) ?[-/.年] ?(?P<month>\d{1,2})(?: ?[-/.月] ?(?P<day>\d{1,2})(?!\d)日?|月?$)",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)(?!\d)",
        rf"(?:{_WEEKDAY},? )?{_DAY}[-/ ]{_MONTH}{_YEAR}",
        rf"(?:{_WEEKDAY},? )?{_MONTH} {_DAY}{_YEAR}",
    )
]
_YEAR_AFTER_TIME = re.compile(r"(.*[a-z] \d{1,2})( \d{1,2}:\d\d.*)( \d{4})", re.I)  # as in C's ctime
_TIME = re.compile(
    rf"(?:,? ?\(?{_WEEKDAY}\)?)?"
    r"(?:(?:,? at |,? | - |[,T:_]|-(?=\d\d:\d\d:))"
    r"(?P<hour>\d{1,2})(?:(?:[:h]|(?<=\d\d)(?=\d\d))(?P<minute>\d\d|(?<=:)\d)"
    r"(?::?(?P<second>\d\d|(?<=:)\d)(?:[.,](?P<fraction>\d+))?)?)?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?"
    r"(?: ?(?:UTC|GMT)?(?P<sign>[-+])(?P<hours>\d{1,2}?)(?::?(?P<minutes>\d\d))?(?: \([^()]*\))?)?)?"
    r"(?(sign)|(?P<utc> ?(?:Z|UTC|GMT))?)",
    re.I,
)


@dataclass(frozen=True)
class Date:
    year: str  # two digits or four
    month: int
    day: int
    rest: str

    @property
    def full_year(self) -> int:
        return int(self.year) if len(self.year) == 4 else FIRST_YEAR + (int(self.year) - FIRST_YEAR) % 100

    def iso(self) -> str:
        """Empty if what follows the date is no time."""
        time = _time(self.rest)
        return "" if time is None else f"{self.full_year:04}-{self.month:02}-{self.day:02}{time}"


def _month(text: str) -> int:
    """0 for a word that is no month."""
    if text.isdecimal():
        return int(text)
    return next(
        (number for number, name in enumerate(_MONTHS.split(), 1) if name.startswith(text.lower())), 0
    )


def _time(text: str) -> str | None:
    if not (match := _TIME.fullmatch(text)):
        return None
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if match["half"]:
        if hour > 12 and match["half"].lower() == "a":
            return None
        hour = hour % 12 + (12 if match["half"].lower() == "p" else 0) if hour < 24 else hour
    fraction = f".{match['fraction']}" if match["fraction"] else ""
    zone = "Z" if match["utc"] else ""
    if match["sign"]:
        zone = f"{match['sign']}{int(match['hours']):02}:{match['minutes'] or '00'}"
    return f"T{hour:02}:{minute:02}:{second:02}{fraction}{zone}"


def split_date(text: str, is_day_first: bool) -> Date | None:
    text = " ".join(text.split())
    if len(text) > 100:
        return None
    if match := YEAR_LAST.match(text):
        day, month = (match[1], match[2]) if is_day_first else (match[2], match[1])
        return Date(match[3], int(month), int(day), text[match.end() :])
    if match := _YEAR_AFTER_TIME.fullmatch(text):
        text = match[1] + match[3] + match[2]
    for pattern in _DATES:
        if match := pattern.match(text):
            return Date(match["year"], _month(match["month"]), int(match["day"] or 1), text[match.end() :])
    return None
