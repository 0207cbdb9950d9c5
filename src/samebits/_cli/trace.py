"""`samebits trace record | diff`."""

import argparse
import gc
from typing import Any

from samebits._cli._flags import add_batch_arguments, add_report_flags, batch_source, target_files
from samebits._cli._reporting import check_output_path, check_page_path, publish, working


def add_parser(commands: Any) -> None:
    summary = "find the first op at which two machines, devices or library versions part"
    actions = commands.add_parser("trace", help=summary, description=summary).add_subparsers(
        dest="action", required=True, metavar="ACTION"
    )

    summary = "write a digest of each op's inputs and outputs to a file"
    record = actions.add_parser("record", help=summary, description=summary)
    add_batch_arguments(record)
    record.add_argument("--out", required=True, metavar="FILE", help="the trace to write")
    record.set_defaults(run=_record)

    summary = "name the first op at which two traces part"
    diff = actions.add_parser("diff", help=summary, description=summary)
    diff.add_argument("a", metavar="A", help="a file that trace record wrote")
    diff.add_argument("b", metavar="B")
    add_report_flags(diff)
    diff.set_defaults(run=_diff)


def _record(arguments: argparse.Namespace) -> int:
    from samebits._audit.trace.recording import record

    inputs = arguments.data, *target_files(arguments)
    check_output_path("--out", arguments.out, *inputs)
    check_page_path(arguments, arguments.out, *inputs)
    with working():
        report = record(arguments.target, arguments.invariant, batch_source(arguments), arguments.out)
    return publish(report, arguments)


def _diff(arguments: argparse.Namespace) -> int:
    from samebits._audit.trace.comparison import compare
    from samebits._audit.trace.file import read

    check_page_path(arguments, arguments.a, arguments.b)
    was_collecting = gc.isenabled()
    gc.disable()  # long traces are millions of objects in no cycle, and searching them takes most of the time
    try:
        report = compare(read(arguments.a), read(arguments.b))
    finally:
        if was_collecting:
            gc.enable()
    return publish(report, arguments)
