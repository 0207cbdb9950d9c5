"""Text to numbers. Arrow's parser rounds correctly, so a float that was written in full comes back exact."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Mask = NDArray[np.bool_]

_EMPTY = pa.scalar("")  # made once, since a wide table would make it for each column
EXACT_INTEGERS = 2**53

_MISSING = ("", "na", "n/a", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none", "-", ".", "\u2013")
_SPACES = "[ '\u2019]"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_CODE = r"^(0\d+|\d{4,}E\d+)$"  # a postal code; a CUSIP
_WITH_UNIT = r"^[-+(]?(\p{Sc} ?[-+]?[\d.,]*\d ?[KMBTk]?|[\d.,]*\d ?([KMBTk%]|bn|bps?|\p{Sc}))\)?$"
# Full-width digits and the kinds of space are other forms of the same thing. Powers and fractions are not.
_FAITHFUL = r"^[\x00-\x7f\p{Zs}\x{ff01}-\x{ff5e}\x{2212}\x{2019}]*$"
_BATCH_CELLS = 1 << 18


def _number_pattern(decimal: str) -> str:
    group = "," if decimal == "." else r"\."
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{_SPACES}\d{{3}})+)"
    grouped = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+(?:[{decimal}]\d*)?"
    return rf"^[-+]?(?:(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+){_EXPONENT}|{grouped}|(?i:inf|infinity))$"


def is_missing_or_infinite(text: str) -> bool:
    """Whether a cell that has no digits may yet belong in a column of numbers."""
    return text.lower() in _MISSING or text.lower().lstrip("-+") in ("inf", "infinity")


@dataclass(frozen=True)
class Survey:
    """What each cell of a column could be."""

    name: str
    texts: Any
    bare: Any  # with one spelling of the sign and no spaces; null for each spelling of a missing value
    present: Mask
    numeric: Mask  # at a glance, as 10² is
    with_point: Mask  # a number if the decimal mark is a point
    with_comma: Mask
    marked: Mask  # has a point or a comma
    exact: Mask  # in Python's notation, as a workbook's true numbers are
    whole: Mask
    code: Mask
    with_unit: Mask  # such as 1.2M or 5%

    def fits(self, decimal: str) -> Mask:
        return self.with_point if decimal == "." else self.with_comma

    def example(self, chosen: Mask) -> str | None:
        return str(self.texts[int(chosen.argmax())].as_py())[:80] if chosen.any() else None

    def mostly(self, chosen: Mask) -> bool:
        return bool(2 * chosen.sum() > self.present.sum())


def _matches(texts: Any, pattern: str) -> Mask:
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


def _examined(texts: Any) -> tuple[Any, dict[str, Mask]]:
    clean = pc.utf8_trim(pc.utf8_trim_whitespace(pc.utf8_normalize(texts, "NFKC")), '"')
    clean = pc.if_else(pc.is_in(pc.utf8_lower(clean), pa.array(_MISSING, clean.type)), None, clean)
    clean = pc.replace_substring_regex(clean, "^\u2212(.+)$|" + r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2\3")
    point, comma = (_matches(clean, _number_pattern(mark)) for mark in ".,")
    faithful = _matches(texts, _FAITHFUL)
    return pc.replace_substring_regex(clean, rf"^\+|{_SPACES}", ""), {
        "present": np.asarray(clean.is_valid()),
        "numeric": point | comma,
        "with_point": point & faithful,
        "with_comma": comma & faithful,
        "marked": _matches(clean, "[.,]"),
        "exact": _matches(clean, r"^-?\d+\.\d+e[-+]?\d+$") & faithful,
        "whole": _matches(clean, r"^[-+]?\d+$"),
        "code": _matches(clean, _CODE) & faithful,
        "with_unit": _matches(clean, _WITH_UNIT),
    }


def surveys(columns: Mapping[str, Any]) -> Iterator[Survey]:
    """Short columns are examined together, since compiling the patterns costs more than matching them."""
    names = list(columns)
    size = len(columns[names[0]]) if names else 0
    step = max(1, _BATCH_CELLS // max(size, 1))
    for batch in (names[start : start + step] for start in range(0, len(names), step)):
        chunks = [chunk for name in batch for chunk in columns[name].chunks]
        cells = pa.chunked_array(chunks, pa.string()).cast(pa.large_string())
        distinct = pc.unique(cells)
        bare, masks = _examined(distinct)
        codes = pc.index_in(cells, distinct).to_numpy().reshape(len(batch), size)
        for name, rows in zip(batch, codes, strict=True):
            yield Survey(
                name, columns[name], bare.take(rows), **{key: mask[rows] for key, mask in masks.items()}
            )


def first_code(survey: Survey) -> str | None:
    """A value that looks like a number, but that no number would keep: 007, or more than an int64 holds."""
    if survey.code.any():
        return survey.example(survey.code)
    if (survey.whole == survey.present).all() and (
        long := np.asarray(pc.utf8_length(survey.bare)) > 18
    ).any():
        texts = survey.bare.filter(pa.array(long)).to_pylist()
        return next(
            (text[:80] for text in texts if len(text) > 20 or not -(2**63) <= int(text) < 2**63), None
        )
    return None


def _narrowed(texts: Any, floats: Any) -> Any:
    """Integers, if all are written as such."""
    if pc.any(pc.match_substring_regex(texts.slice(0, 100), r"[.eEn]")).as_py():
        return floats
    try:
        integers = pc.cast(texts, pa.int64())
    except pa.ArrowInvalid:
        return floats
    return floats if pc.any(pc.starts_with(texts, "-0")).as_py() else integers  # -0 is a float


def plain_numbers(texts: Any) -> Any | None:
    """The quick way, for a column as programs write it. None if any cell needs a closer look."""
    is_empty = pc.equal(texts, _EMPTY)
    texts = pc.if_else(is_empty, None, texts) if pc.any(is_empty).as_py() else texts
    try:
        if len(texts) > 100:
            pc.cast(texts.slice(0, 100), pa.float64())  # a cast goes on past its first failure
        floats = pc.cast(texts, pa.float64())
    except pa.ArrowInvalid:
        return None
    values = floats.to_numpy()
    if (np.abs(values) >= EXACT_INTEGERS).any():
        return None
    is_whole = values == np.trunc(values)
    if is_whole.any() and pc.any(pc.match_substring_regex(texts, _CODE)).as_py():
        return None
    return _narrowed(texts, floats) if is_whole.sum() + floats.null_count == len(values) else floats


def decimal_mark(
    surveyed: Iterable[Survey], plain: Mapping[str, Any], separator: str | None, notes: list[str]
) -> str:
    """The mark that the file's values prove. A value such as 1,234 proves nothing.

    `plain` has the columns that Arrow reads as floats. They matter only if something speaks for the comma.
    """
    proof: dict[str, tuple[str, str]] = {}
    unclear: dict[str, tuple[str, str]] = {}

    def weigh(survey: Survey) -> None:
        # A workbook's true numbers say nothing about those stored as text.
        marked = survey.marked & ~survey.exact if separator is None else survey.marked
        for mark, other in (".,", ",."):
            if example := survey.example(marked & survey.fits(mark) & ~survey.fits(other)):
                proof.setdefault(mark, (survey.name, example))
        if (both := marked & survey.with_point & survey.with_comma).any():
            commas = np.asarray(pc.match_substring(survey.bare, ",").fill_null(False))
            for mark, cells in ((",", both & commas), (".", both & ~commas)):
                if example := survey.example(cells):
                    unclear.setdefault(mark, (survey.name, example))

    for survey in surveyed:
        weigh(survey)
    if separator == ";" or "," in proof or "," in unclear:
        for survey in surveys(plain):
            weigh(survey)
            if "." in proof:
                break
    if len(proof) == 2:
        (a, first), (b, second) = proof.values()
        raise ValueError(f"it mixes decimal marks: {first!r} in column {a!r} and {second!r} in column {b!r}")
    doubt = unclear.get(",") or (unclear.get(".") if separator == ";" else None)
    if doubt and not proof:
        if separator != ",":
            raise ValueError(
                f"column {doubt[0]!r} is ambiguous: {doubt[1]!r} may have a decimal mark or a thousands "
                "separator. Pass --decimal . or --decimal ,"
            )
        notes.append(
            f"The comma of {doubt[1]!r} in column {doubt[0]!r} was taken to separate thousands. If it is "
            "the decimal mark, pass --decimal ,"
        )
    return next(iter(proof), ".")


def to_numbers(survey: Survey, decimal: str, notes: list[str]) -> Any:
    """An int64 or float64 column, with null where a value is missing."""
    name = survey.name
    if (bad := survey.present & ~survey.fits(decimal) & ~survey.exact).any():
        raise ValueError(
            f"column {name!r} has {survey.example(bad)!r} in data row {bad.argmax() + 1}, among numbers with "
            f"the decimal mark {decimal!r}. Mend it, pass --decimal, or keep it as text with --text {name!r}"
        )
    ungrouped = pc.replace_substring(survey.bare, "," if decimal == "." else ".", "")
    texts = pc.if_else(survey.exact, survey.bare, pc.replace_substring(ungrouped, ",", "."))
    floats = pc.cast(texts, pa.float64())
    is_infinite = np.isinf(floats.to_numpy(zero_copy_only=False))
    if is_infinite.any() and (example := survey.example(is_infinite & _matches(texts, r"\d"))):
        notes.append(f"Column {name!r} has {example!r}, which is too large for a float and became infinite.")
    return _narrowed(texts, floats)
