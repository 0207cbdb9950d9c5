"""The file of known answers: a case's name and its digest on each line."""

import re
from pathlib import Path

from samebits._selftest.case import DIGITS

PATH = Path(__file__).with_name("digests.txt")

_LINE = re.compile(rf"(\S+) +([0-9a-f]{{{DIGITS}}})")


def read(path: Path) -> dict[str, str]:
    known: dict[str, str] = {}
    for number, line in enumerate(path.read_text("ascii").splitlines(), 1):
        if not line or line.startswith("#"):
            continue
        found = _LINE.fullmatch(line)
        if not found or found[1] in known:
            raise ValueError(f"line {number} of {path} is not a new case's name and its digest: {line!r}")
        known[found[1]] = found[2]
    return known
