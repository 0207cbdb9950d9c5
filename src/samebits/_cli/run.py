"""`samebits run`."""

import argparse
import atexit
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

_DESCRIPTION = """
Run an unchanged script as `python SCRIPT ARG ...` would, with every PyTorch op invariant or refused by name.
That covers the script's threads and its multiprocessing workers. It does not cover programs started through
subprocess, nor NumPy, pandas, scikit-learn or TensorFlow calls; a line at the end names those that it saw.
The exit status is the script's own.
"""

_NO_OPS = (
    "samebits run: the script's main process ran no PyTorch op, so nothing there was made invariant. "
    "NumPy and TensorFlow calls stay stock."
)


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="run an unchanged PyTorch script in the invariant mode",
        usage="%(prog)s [-h] [--allow OP[,OP...]] SCRIPT [ARG ...]",
        description=_DESCRIPTION,
    )
    parser.add_argument(
        "--allow",
        action="extend",
        type=lambda names: [name.strip() for name in names.split(",")],
        default=[],
        metavar="OP[,OP...]",
        help="accept stock bits from these ops where they are not covered",
    )
    # One positional for both, or argparse would drop a `--` that is meant for the script.
    parser.add_argument("argv", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.set_defaults(run=_run)


def _report(stock_ops: Counter[str]) -> None:
    if stock_ops:
        counts = ", ".join(f"{name} ({count})" for name, count in stock_ops.items())
        print(f"samebits run: ran with stock bits: {counts}", file=sys.stderr)


def _run(arguments: argparse.Namespace) -> int:
    argv = arguments.argv[1:] if arguments.argv[:1] == ["--"] else arguments.argv
    if not argv:
        raise ValueError("name the script to run, as in: samebits run predict.py")
    source = Path(argv[0]).read_bytes()
    path = str(Path(argv[0]).absolute())  # the script may change its folder

    from samebits._audit.uncovered import watching
    from samebits.torch import _script

    def report_gaps() -> None:
        if status not in (0, None):  # a script that failed has said why itself
            return
        if not _script.has_run_an_op():
            print(_NO_OPS, file=sys.stderr)
        for note in watch.notes(path):
            print(f"samebits run: {note}", file=sys.stderr)

    status: object = 1
    stock_ops = _script.cover_process(arguments.allow)
    until_exit = ExitStack()
    watch = until_exit.enter_context(watching())
    atexit.register(until_exit.close)
    atexit.register(report_gaps)
    atexit.register(_report, stock_ops)
    try:
        status = returned = _script.run_as_main(source, argv)
    except SystemExit as stop:
        status = stop.code
        raise
    return returned
