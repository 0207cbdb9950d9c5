"""Gives columns of text their types. Every cell has its say, wherever in the column it stands."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from samebits._audit.tables._extras import without_extras
from samebits._audit.tables._numbers import (
    EXACT_INTEGERS,
    Survey,
    decimal_mark,
    first_code,
    plain_numbers,
    surveys,
    to_numbers,
)
from samebits._audit.tables.dates import looks_like_date, parse_dates
from samebits._audit.tables.names import TIME_NAMES, fold
from samebits._audit.tables.options import Options
from samebits._support.wording import listing

_DIGITS_OF_A_DAY = re.compile(r"(19|20|21)\d\d(0\d|1[0-2])[0-3]\d")
_NUMBER = re.compile(r"\d+\.?\d*")


def _texts(column: Any) -> Any:
    clean = pc.utf8_trim_whitespace(column)
    if not pc.all(pc.string_is_ascii(clean)).as_py():
        # Most releases of Arrow decompose where they are asked to compose.
        distinct = pc.unique(clean).drop_null()
        composed = pa.array([unicodedata.normalize("NFC", text) for text in distinct.to_pylist()], clean.type)
        clean = composed.take(pc.index_in(clean, distinct))
    return pc.if_else(pc.equal(clean, ""), None, clean)


def _is_key(name: str, options: Options) -> bool:
    return fold(name) in map(fold, options.keys)


def may_be_time(name: str, options: Options) -> bool:
    """Whether a column of numbers may hold dates. Elsewhere, 20240105 is a number."""
    return fold(name) in TIME_NAMES or _is_key(name, options)


def holds_dates(name: str, column: Any, options: Options) -> bool:
    is_time = fold(name) in TIME_NAMES or fold(name) in map(fold, options.keys[:1])
    if is_time and options.date_format and options.date_format not in ("day-first", "month-first"):
        return True
    counted = pc.value_counts(pc.utf8_trim_whitespace(column.cast(pa.large_string())).drop_null())
    counts = dict(zip(counted.field(0).to_pylist(), counted.field(1).to_pylist(), strict=True))
    counts.pop("", None)
    if counts and all(map(_DIGITS_OF_A_DAY.fullmatch, counts)):
        return may_be_time(name, options)
    dates = sum(counts[text] for text in filter(looks_like_date, counts) if not _NUMBER.fullmatch(text))
    return bool(2 * dates > sum(counts.values()))


def to_dates(name: str, column: Any, options: Options, notes: list[str] | None = None) -> Any:
    texts = _texts(column)
    if not options.date_format:
        for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):  # ISO 8601, at Arrow's speed
            try:
                pc.cast(texts.slice(0, 100), kind)  # a cast goes on past its first failure
                return pc.cast(texts, kind).to_pandas()
            except pa.ArrowInvalid:
                pass
    return pd.Series(parse_dates(texts.to_numpy(zero_copy_only=False), name, options.date_format, notes))


def to_series(column: Any) -> Any:
    """A column for a frame. Integers with gaps become floats, as in pandas, unless that would round them."""
    if pa.types.is_integer(column.type) and column.null_count:
        least, most = (bound or 0 for bound in pc.min_max(column).as_py().values())
        if max(-least, most) > EXACT_INTEGERS:
            return column.to_pandas(
                types_mapper=lambda kind: pd.UInt64Dtype() if kind == pa.uint64() else pd.Int64Dtype()
            )
    if pa.types.is_integer(column.type) or pa.types.is_floating(
        column.type
    ):  # far quicker for a short column
        return np.require(column.to_numpy(zero_copy_only=False), requirements="W")
    return column.to_pandas()


def _as_text(name: str, column: Any, is_workbook: bool, options: Options) -> Any:
    texts = _texts(column)
    if is_workbook:  # without the mark of a true number
        texts = pc.replace_substring_regex(texts, r"^(-?\d+\.\d+)e0$", r"\1")
    if _is_key(name, options) and fold(name) not in map(fold, options.text):
        texts = pc.replace_substring(texts, "\u00a0", " ")
    return texts


def _text_or_flags(texts: Any) -> Any:
    lower = pc.utf8_lower(texts)
    is_flag = not texts.null_count and pc.all(pc.is_in(lower, pa.array(["true", "false"]))).as_py()
    return (pc.equal(lower, "true") if is_flag else texts).to_pandas()


def _is_numeric(survey: Survey, is_key: bool) -> bool:
    """A key may mix numbers and names, NA or INF may be a ticker, and 12E4 a code."""
    if is_key:
        digits = pc.match_substring_regex(survey.texts, r"^\s*([-+]?[\d.,]+([eE][-+]?\d+)?)?\s*$")
        codes = pc.match_substring_regex(survey.texts, r"^\s*\d+(E\d+|e\d{3,})\s*$")
        if not pc.all(pc.and_not(digits, codes)).as_py() or (survey.present > survey.numeric).any():
            return False
    return (survey.mostly(survey.numeric) or not survey.present.any()) and first_code(survey) is None


def _key_numbers(name: str, texts: Any, numbers: Any, notes: list[str]) -> Any:
    """The numbers, unless they would make one key of two, as of 1.1 and 1.10."""
    if len(pc.unique(numbers)) < len(pc.unique(texts)):
        notes.append(
            f"The key {name!r} stays text, since some of its values are one number in two spellings."
        )
        return texts
    shown = numbers.cast(pa.string())
    row = pc.index(pc.equal(shown, pc.replace_substring_regex(texts, r"\.0$", "")), False).as_py()
    if row >= 0:
        notes.append(
            f"The key {name!r} was read as numbers, so {texts[row].as_py()[:80]!r} is "
            f"{numbers[row].as_py()}. To keep its spelling, pass --text {name!r}."
        )
    return numbers


def _note_near_numbers(kept: dict[str, str], notes: list[str]) -> None:
    if kept:
        notes.append(
            f"Kept as text, for values such as {listing(kept.values(), 3)} that are not plain numbers: "
            f"{listing(kept)}."
        )


def _near_number(survey: Survey) -> str | None:
    """The value that keeps a column from being numbers, if it has the look of such a column."""
    if 2 * (survey.numeric | survey.with_unit).sum() < survey.present.sum():
        return None
    return survey.example(survey.present & ~survey.numeric) or first_code(survey)


def typed(table: Any, separator: str | None, options: Options, notes: list[str]) -> Any:
    """A pandas frame of dates, numbers, booleans and text. A workbook has no separator."""
    if options.decimal not in (None, ".", ","):
        raise ValueError(f"--decimal takes . or , and not {options.decimal!r}")
    table = without_extras(table, options, notes)
    columns = dict(zip(table.column_names, table.columns, strict=True))
    result: dict[str, Any] = dict.fromkeys(columns)
    untyped = options.untyped(list(columns))

    def text(name: str) -> Any:
        return _as_text(name, columns[name], separator is None, options)

    plain, unsettled = {}, {}
    for name, column in columns.items():
        if name in untyped:
            result[name] = text(name).to_pandas()
        elif may_be_time(name, options) and holds_dates(name, column, options):
            result[name] = to_dates(name, column, options, notes)
        elif not _is_key(name, options) and (numbers := plain_numbers(column)) is not None:
            plain[name] = numbers
        else:
            unsettled[name] = column

    numeric, near_numbers = [], {}
    for survey in surveys(unsettled):
        name, is_key = survey.name, _is_key(survey.name, options)
        if _is_numeric(survey, is_key):
            numeric.append(survey)
        elif not may_be_time(name, options) and holds_dates(name, columns[name], options):
            result[name] = to_dates(name, columns[name], options, notes)
        else:
            result[name] = _text_or_flags(text(name))
            if not is_key and (example := _near_number(survey)):
                near_numbers[name] = example
    _note_near_numbers(near_numbers, notes)

    floats = {name: columns[name] for name, numbers in plain.items() if pa.types.is_floating(numbers.type)}
    decimal = options.decimal or decimal_mark(numeric, floats, separator, notes)
    for survey in (*numeric, *surveys(floats if decimal == "," else {})):
        plain[survey.name] = to_numbers(survey, decimal, notes)
    for name, numbers in plain.items():
        is_key = _is_key(name, options)
        result[name] = to_series(_key_numbers(name, text(name), numbers, notes) if is_key else numbers)
    return pd.DataFrame(result, copy=False)
