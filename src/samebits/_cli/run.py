"""`samebits run`."""

import argparse
import atexit
import sys
from collections import Counter
from pathlib import Path
from typing import Any

_DESCRIPTION = """
Run an unchanged script as `python SCRIPT ARG ...` would, with every PyTorch op invariant or refused by name.
That covers the script's threads and its multiprocessing workers. It does not cover programs started through
subprocess, nor NumPy or TensorFlow calls. The exit status is the script's own.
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

    from samebits.torch import _script

    def report_idle() -> None:
        # A script that failed has said why itself.
        if status in (0, None) and not _script.has_run_an_op():
            print(_NO_OPS, file=sys.stderr)

    status: object = 1
    stock_ops = _script.cover_process(arguments.allow)
    atexit.register(report_idle)
    atexit.register(_report, stock_ops)
    try:
        status = returned = _script.run_as_main(source, argv)
    except SystemExit as stop:
        status = stop.code
        raise
    return returned
