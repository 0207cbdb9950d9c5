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
        checked, failures, unfrozen = _selftest.check(part, known)
        for name, problem in failures.items():
            print(f"FAILED {name} {problem}")
        verdict = f"{len(failures)} of {checked} cases FAILED" if failures else f"all {checked} cases match"
        print(f"{title}: {verdict}", flush=True)
        for version in unfrozen:
            print(f"{title}: gradients not checked; they hold for one version, and {version} has no digests")
        failed |= bool(failures)
    return int(failed)
