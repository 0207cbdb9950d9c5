"""Text to numbers. Arrow's parser rounds correctly, so a float that was written in full comes back exact."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_MISSING = pa.array(
    ["", "na", "n/a", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none", "-", ".", "\u2013"]
)
_SPACES = "[ '\u2019\u00a0\u202f\u2009]"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_SAMPLE = 2000


def _number_pattern(decimal: str) -> str:
    group = "," if decimal == "." else r"\."
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{_SPACES}\d{{3}})+)"
    grouped = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+(?:[{decimal}]\d*)?"
    return rf"^[-+]?(?:(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+){_EXPONENT}|{grouped}|(?i:inf|infinity))$"


def _fits(texts: Any, decimal: str) -> Any:
    return pc.match_substring_regex(texts, _number_pattern(decimal))


def _normal(texts: Any) -> Any:
    """With one spelling of the sign, and null for each spelling of a missing value."""
    texts = pc.utf8_trim(pc.utf8_trim_whitespace(pc.utf8_normalize(texts, "NFKC")), '"')
    texts = pc.if_else(pc.is_in(pc.utf8_lower(texts), _MISSING), None, texts)
    return pc.replace_substring_regex(texts, "^\u2212(.+)$|" + r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2\3")


def _sample(texts: Any) -> Any:
    return _normal(texts.take(pa.array(range(0, len(texts), max(1, len(texts) // _SAMPLE)), pa.int64())))


def _first(texts: Any, chosen: Any) -> str | None:
    found = texts.filter(chosen)
    return found[0].as_py() if len(found) else None


def is_missing_or_infinite(text: str) -> bool:
    """Whether a cell that has no digits may yet belong in a column of numbers."""
    return text.lower() in _MISSING.to_pylist() or text.lower().lstrip("-+") in ("inf", "infinity")


def is_numeric(texts: Any) -> bool:
    """Whether most values are numbers. Codes are not: 007, or more digits than an int64 holds."""
    sample = _sample(texts).drop_null()
    if not len(sample):
        sample = _normal(texts.filter(pc.not_equal(texts, ""))).drop_null()
    if pc.any(pc.match_substring_regex(sample, r"^0\d+$")).as_py():
        return False
    if pc.all(pc.utf8_is_decimal(sample)).as_py() and any(
        int(text[:20]) >= 2**63 for text in sample.filter(pc.greater(pc.utf8_length(sample), 18)).to_pylist()
    ):
        return False
    numbers = pc.sum(pc.or_(_fits(sample, "."), _fits(sample, ","))).as_py() or 0
    return 2 * numbers > len(sample) or not len(sample)


def decimal_mark(columns: Mapping[str, Any], separator: str | None) -> str:
    """The mark that the file's values prove. A value such as 1,234 proves nothing."""
    proof: dict[str, tuple[str, str]] = {}
    unclear: dict[str, tuple[str, str]] = {}
    for name, texts in columns.items():
        sample = _sample(texts).drop_null()
        if separator is None:  # a workbook's true numbers say nothing about those stored as text
            sample = sample.filter(pc.invert(pc.match_substring(sample, "e")))
        fits = {mark: _fits(sample, mark) for mark in ".,"}
        for mark, other in (".,", ",."):
            if example := _first(sample, pc.and_not(fits[mark], fits[other])):
                proof.setdefault(mark, (name, example))
            if example := _first(sample, pc.and_(fits[other], pc.match_substring(sample, mark))):
                unclear.setdefault(mark, (name, example))
    if len(proof) == 2:
        (a, first), (b, second) = proof.values()
        raise ValueError(f"it mixes decimal marks: {first!r} in column {a!r} and {second!r} in column {b!r}")
    doubt = unclear.get(",") if separator != "," else None
    doubt = doubt or (unclear.get(".") if separator == ";" else None)
    if doubt and not proof:
        raise ValueError(
            f"column {doubt[0]!r} is ambiguous: {doubt[1]!r} may have a decimal mark or a thousands "
            "separator. Pass --decimal . or --decimal ,"
        )
    return next(iter(proof), ".")


def _cast(texts: Any) -> Any:
    floats = pc.cast(texts, pa.float64())
    if pc.any(pc.match_substring_regex(texts.slice(0, 100), r"[.eEn]")).as_py():
        return floats
    try:
        integers = pc.cast(texts, pa.int64())
    except pa.ArrowInvalid:
        return floats
    return floats if pc.any(pc.starts_with(texts, "-0")).as_py() else integers  # -0 is a float


def to_numbers(name: str, texts: Any, decimal: str) -> Any:
    """An int64 or float64 column, with null where a value is missing."""
    if decimal == ".":
        try:
            is_empty = pc.equal(texts, "")
            return _cast(pc.if_else(is_empty, None, texts) if pc.any(is_empty).as_py() else texts)
        except pa.ArrowInvalid:
            pass
    clean = _normal(texts)
    is_exact = pc.match_substring_regex(clean, r"^-?\d+\.\d+e[-+]?\d+$")  # from a workbook
    if (row := pc.index(pc.or_(_fits(clean, decimal), is_exact), False).as_py()) >= 0:
        raise ValueError(
            f"column {name!r} has {texts[row].as_py()!r} in data row {row + 1}, among numbers with the "
            f"decimal mark {decimal!r}. Mend it, pass --decimal, or keep it as text with --text {name!r}"
        )
    bare = pc.replace_substring_regex(clean, rf"^\+|{_SPACES}|[{',' if decimal == '.' else '.'}]", "")
    return _cast(pc.if_else(is_exact, clean, pc.replace_substring(bare, ",", ".")))
