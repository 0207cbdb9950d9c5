"""Checks this build against the frozen digests.

The cases come in parts, by what they need: NumPy alone, torch, ONNX, scikit-learn or TensorFlow. A
framework's cases start with its name. Bits that the framework has a hand in, such as gradients, may change
with its minor release.
"""

import importlib
from collections.abc import Mapping
from typing import NamedTuple

from samebits import _core
from samebits._cuda import devices
from samebits._selftest import digests
from samebits._selftest.case import Case
from samebits._settings import using
from samebits._support.extras import TESTED

THREAD_COUNTS = (1, 3)

# TensorFlow comes last, because importing it changes the floating-point settings of the process.
PARTS = {
    "numpy": (
        "kernel_cases",
        "exact_cases",
        "solving_cases",
        "spectral_cases",
        "numpy_cases",
        "random_cases",
    ),
    "torch": ("torch_op_cases", "torch_linalg_cases", "torch_training_cases"),
    "onnx": ("onnx_cases",),
    "sklearn": ("sklearn_cases",),
    "tensorflow": ("tensorflow_cases", "keras_cases"),
}


class Outcome(NamedTuple):
    checked: int
    failures: dict[str, str]  # what is wrong, by the case's name
    moved: list[str]  # the cases that an untested release of the framework computes differently, as it may


def cases_of(part: str) -> list[Case]:
    """Imports the part's framework."""
    return [case for name in PARTS[part] for case in importlib.import_module(f"{__name__}.{name}").CASES]


def part_of(name: str) -> str:
    framework = name.partition("/")[0]
    return framework if framework in PARTS else "numpy"


def may_move(case: Case) -> bool:
    return case.release is not None and case.release > TESTED[part_of(case.name)][1]


def digests_of(case: Case) -> dict[str, str]:
    """The case's digest under each instruction set and thread count."""
    found = {}
    for isa in _core.available_isas():
        for threads in THREAD_COUNTS:
            with using(isa, threads):
                found[f"{isa} with {threads} thread{'s' * (threads > 1)}"] = case.digest()
    return found


def _digests_on(device: str, case: Case) -> dict[str, str]:
    if device == "cpu":
        return digests_of(case)
    if part_of(case.name) != "torch":
        found = {}
        for setting, cramped in {device: False, f"{device} with the routes of large arrays": True}.items():
            with devices.offloading(devices.index_of(device), cramped):
                found[setting] = case.digest()
        return found
    from samebits._selftest.torch_family import on_device

    return {device: on_device(case, device).digest()}


def check(part: str, known: Mapping[str, str], device: str = "cpu") -> Outcome:
    """On a GPU, torch's cases take tensors that are there, and the others send each op's arrays there."""
    all_cases, failures, moved = cases_of(part), {}, []
    cases = [case for case in all_cases if case.is_available and (device == "cpu" or not case.is_cpu_only)]
    for case in cases:
        line = digests.line_for(case, known)
        if line not in known:
            failures[case.name] = "has no digest"
            continue
        try:
            found = _digests_on(device, case)
        except Exception as error:  # the other cases still say how far the fault reaches
            failures[case.name] = f"raised {type(error).__name__}: {error}"
            continue
        wrong = [setting for setting, digest in found.items() if digest != known[line]]
        if wrong and may_move(case) and len(set(found.values())) == 1:
            moved.append(case.name)
        elif wrong:
            failures[case.name] = f"differs on {', '.join(wrong)}"
    stale = stale_lines(part, all_cases, known)
    return Outcome(
        len(cases) + len(stale), failures | dict.fromkeys(stale, "has a digest, but no case"), moved
    )


def stale_lines(part: str, cases: list[Case], known: Mapping[str, str]) -> list[str]:
    names = {case.name for case in cases}
    return [line for line in known if part_of(line) == part and line.partition("@")[0] not in names]
