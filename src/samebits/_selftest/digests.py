"""The file of known answers: a case's name and its digest on each line.

A line called NAME@2.14 takes over from the line NAME at that release of the framework, and one called
NAME@<2.12 holds for the releases before that one.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from samebits._selftest.case import DIGITS, Case, release_of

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


def line_for(case: Case, lines: Iterable[str]) -> str:
    """The name of the line that holds for this case under the installed framework."""
    if case.release is None:
        return case.name
    marks = {line.partition("@")[2]: line for line in lines if line.startswith(f"{case.name}@")}
    earlier = {release_of(mark[1:]): line for mark, line in marks.items() if mark.startswith("<")}
    if ahead := [release for release in earlier if case.release < release]:
        return earlier[min(ahead)]
    later = {release_of(mark): line for mark, line in marks.items() if not mark.startswith("<")}
    reached = [release for release in later if release <= case.release]
    return later[max(reached)] if reached else case.name
