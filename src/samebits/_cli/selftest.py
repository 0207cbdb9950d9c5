"""`samebits selftest`."""

import argparse
from typing import Any

from samebits._settings import info

_FRAMEWORKS = {"torch": "PyTorch", "tensorflow": "TensorFlow"}


def add_parser(commands: Any) -> None:
    summary = "check this build's bits against the frozen digests, on every instruction set"
    parser = commands.add_parser("selftest", help=summary, description=summary)
    parser.add_argument("--torch", action="store_true", help="also check the PyTorch front end")
    parser.add_argument("--tensorflow", action="store_true", help="also check the TensorFlow front end")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    from samebits import _selftest
    from samebits._selftest import digests

    known, facts = digests.read(digests.PATH), info()
    counts = " and ".join(map(str, _selftest.THREAD_COUNTS))
    print(f"contract {facts['contract']}, on {', '.join(facts['available_isas'])}, with {counts} threads")
    failed = False
    for part in _selftest.PARTS:
        title = _FRAMEWORKS.get(part, "kernels, NumPy API and random streams")
        if part in _FRAMEWORKS and not getattr(arguments, part):
            print(f"{title}: not checked; add --{part}")
            continue
        checked, failures, moved = _selftest.check(part, known)
        for name, problem in failures.items():
            print(f"FAILED {name} {problem}")
        for name in moved:
            print(f"note: {name} has other bits under this untested release of {title}, as it may")
        matching = f"{checked - len(moved)} of {checked}" if moved else f"all {checked}"
        verdict = f"{len(failures)} of {checked} cases FAILED" if failures else f"{matching} cases match"
        print(f"{title}: {verdict}", flush=True)
        failed |= bool(failures)
    return int(failed)
