"""Checks this build against the frozen digests.

The cases come in parts, by what they need: NumPy alone, torch or TensorFlow. A framework's lines start with
its name. Bits that the framework has a hand in, such as gradients, hold for one minor version of it, and
their lines start with that too, as in `torch-2.13/`.
"""

import importlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from samebits import _core
from samebits._selftest.case import Case
from samebits._settings import using

THREAD_COUNTS = (1, 3)

# TensorFlow comes last, because importing it changes the floating-point settings of the process.
PARTS = {
    "numpy": ("kernel_cases", "numpy_cases", "random_cases"),
    "torch": ("torch_op_cases", "torch_training_cases"),
    "tensorflow": ("tensorflow_cases",),
}


class Outcome(NamedTuple):
    checked: int
    failures: dict[str, str]  # what is wrong, by the case's name
    unfrozen: list[str]  # the framework's version, if it has no lines of its own


def cases_of(part: str) -> list[Case]:
    """Imports the part's framework."""
    return [case for name in PARTS[part] for case in importlib.import_module(f"{__name__}.{name}").CASES]


def part_of(name: str) -> str:
    framework = name.partition("/")[0].partition("-")[0]
    return framework if framework in PARTS else "numpy"


def version_of(name: str) -> str:
    """Such as "torch-2.13", or "" for a case that holds for every version."""
    section = name.partition("/")[0]
    return section if "-" in section else ""


def digests_of(case: Case) -> dict[str, str]:
    """The case's digest under each instruction set and thread count."""
    found = {}
    for isa in _core.available_isas():
        for threads in THREAD_COUNTS:
            with using(isa, threads):
                found[f"{isa} with {threads} thread{'s' * (threads > 1)}"] = case.digest()
    return found


def check(part: str, known: Mapping[str, str]) -> Outcome:
    cases = {case.name: case for case in cases_of(part)}
    lines = {name: digest for name, digest in known.items() if part_of(name) == part}
    here, frozen = _versions(cases), _versions(lines)
    names = [name for name in {**cases, **lines} if version_of(name) not in here ^ frozen]
    failures = {name: problem for name in names for problem in _problems(cases.get(name), lines.get(name))}
    return Outcome(len(names), failures, sorted(here - frozen))


def _versions(names: Mapping[str, object]) -> set[str]:
    return set(map(version_of, names)) - {""}


def _problems(case: Case | None, expected: str | None) -> Iterator[str]:
    if case is None:
        yield "has a digest, but no case"
    elif expected is None:
        yield "has no digest"
    else:
        try:
            wrong = [setting for setting, digest in digests_of(case).items() if digest != expected]
        except Exception as error:  # the other cases still say how far the fault reaches
            yield f"raised {type(error).__name__}: {error}"
        else:
            if wrong:
                yield f"differs on {', '.join(wrong)}"
