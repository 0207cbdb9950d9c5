"""The command line: argument parsing and printing, nothing else.

Each module here without a leading underscore is one command. Its `add_parser(commands)` adds a parser whose
`run` default takes the arguments and returns the exit status: 0 holds, 1 findings, 2 could not run.
A command imports frameworks only once it runs.
"""

import argparse
import importlib
import pkgutil
import sys
import traceback
from collections.abc import Sequence
from typing import Any

from samebits._settings import __version__
from samebits._support.errors import UnsupportedError

COULD_NOT_RUN = 2


class _Parser(argparse.ArgumentParser):
    """Takes flags only in full, so that a new flag can never break a script that shortened an old one."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="samebits",
        description="The same row gives the same bits. Start with `samebits demo`.",
        epilog="Exit status: 0 holds, 1 findings, 2 could not run.",
    )
    parser.add_argument("--version", action="version", version=f"samebits {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            importlib.import_module(f"{__name__}.{module.name}").add_parser(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    try:
        return arguments.run(arguments)
    except (UnsupportedError, ImportError, MemoryError, OSError, ValueError) as error:
        print(f"samebits {arguments.command}: {str(error) or type(error).__name__}", file=sys.stderr)
    except Exception:  # left alone, Python would exit with 1, which means findings
        traceback.print_exc()
    return COULD_NOT_RUN
