"""Progress while a tool runs, and its report afterwards."""

import argparse
import contextlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from samebits._audit.experiments import progress
from samebits._support.wording import printable
from samebits.reports import Report

_QUIET_SECONDS = 2.0


def check_page_path(arguments: argparse.Namespace, *inputs: str | None) -> None:
    """Before the work starts, so that none is wasted and no input is overwritten."""
    if arguments.html:
        check_output_path("--html", arguments.html, *inputs)


def check_output_path(flag: str, output: str, *inputs: str | None) -> None:
    file = Path(output).resolve()
    if file.is_dir() or not file.parent.is_dir():
        raise ValueError(f"{flag} {output} is not a file in a folder that exists")
    if any(file == Path(path).resolve() for path in inputs if path):
        raise ValueError(f"{flag} {output} would overwrite an input")


@contextlib.contextmanager
def working() -> Iterator[None]:
    """Shows progress on long runs, and keeps what the user's code prints out of the report."""
    is_terminal = sys.stderr.isatty()
    start = time.monotonic()
    due = start + (_QUIET_SECONDS if is_terminal else 10)

    def show(text: str) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + (0.2 if is_terminal else 10)
            line = printable(f"{now - start:.0f} s, {text}")[:79]
            print(f"\r\x1b[K{line}" if is_terminal else f"{line}\n", end="", file=sys.stderr, flush=True)

    token = progress.listener.set(show)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        progress.listener.reset(token)
        if is_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def emit(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # as under `| head`, which must not change the exit status
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def publish(report: Report, arguments: argparse.Namespace) -> int:
    """Prints the report, and gives the exit status."""
    emit(report.to_json() if arguments.json else str(report))
    if arguments.html:
        Path(arguments.html).write_text(report.to_html(), encoding="utf-8", errors="backslashreplace")
    return 1 if report.alarms else 0 if report.ok else 2
