"""A bad setting is found while samebits is imported, before the command line can catch anything."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def _is_the_command() -> bool:
    program = sys.argv[0] if getattr(sys, "argv", None) else ""
    if program == "-m":  # Python is still looking for the module, and has only its arguments in argv
        return sys.orig_argv[-len(sys.argv)] in ("samebits", "-msamebits")
    return os.path.basename(program) == "samebits"


@contextmanager
def brief_errors_for_the_command() -> Iterator[None]:
    """`import samebits` raises the ValueError; the `samebits` command prints one line and exits with 2."""
    try:
        yield
    except ValueError as error:
        if not _is_the_command():
            raise
        print(f"samebits: {error}", file=sys.stderr)
        raise SystemExit(2) from None
