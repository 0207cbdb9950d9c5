"""Adds the digests of new selftest cases to src/samebits/_selftest/digests.txt.

    python tools/digests.py [numpy] [torch] [onnx] [sklearn] [tensorflow]

A line that is there is a promise, so this changes or removes none without --force.
To support a new release of a framework, run this under it before you raise `TESTED` in _extras.py: a
gradient that differs there gets a line of its own, called NAME@RELEASE. For older releases, newest first,
pass --older: such a line is called NAME@<RELEASE.
"""

import argparse
import sys
from pathlib import Path

from samebits import _selftest
from samebits._selftest import digests
from samebits._selftest.case import Case

HEADER = """\
# The frozen bits of numeric contract 1 and random streams 1. `samebits selftest` checks a build against them.
# Each line has a case's name, and the start of the SHA-256 of its results' digests.
# tools/digests.py adds lines. A line never changes.
# Random streams 1 are the lines that start with random/, torch/seeded/ and torch/data/.
"""


def digest_of(case: Case) -> str:
    by_setting = _selftest.digests_of(case)
    if len(set(by_setting.values())) > 1:
        sys.exit(f"{case.name} has no one digest: {by_setting}")
    return by_setting.popitem()[1]


def update(path: Path, parts: list[str], force: bool, older: bool = False) -> None:
    old = digests.read(path)
    lines = dict(old)
    for part in parts:
        cases = _selftest.cases_of(part)
        for case in (case for case in cases if case.is_available):
            line, digest = digests.line_for(case, old), digest_of(case)
            if _selftest.may_move(case) and old.get(line, digest) != digest:
                line = f"{case.name}@{'.'.join(map(str, case.release))}"
            elif older and case.release is not None and old.get(line, digest) != digest:
                line = f"{case.name}@<{case.release[0]}.{case.release[1] + 1}"
            lines[line] = digest
        for line in _selftest.stale_lines(part, cases, old):
            del lines[line]
    broken = [name for name in old if lines.get(name) != old[name]]
    for name in broken:
        print(f"{'changed' if name in lines else 'removed'}: {name}")
    if broken and not force:
        sys.exit(f"{len(broken)} frozen lines would change, so nothing was written")
    path.write_text(HEADER + "".join(f"{name:<55} {lines[name]}\n" for name in sorted(lines)), "ascii")
    print(f"{len(lines.keys() - old.keys())} lines added, {len(lines)} in all")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="the default is all")
    parser.add_argument("--force", action="store_true", help="change and remove lines too")
    parser.add_argument("--older", action="store_true", help="the framework is older than any with lines")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(_selftest.PARTS):
        parser.error(f"there is no part called {unknown.pop()}")
    parts = [part for part in _selftest.PARTS if part in arguments.parts or not arguments.parts]
    update(digests.PATH, parts, arguments.force, arguments.older)


if __name__ == "__main__":
    main()
