"""`samebits locate`."""

import argparse
from typing import Any

from samebits._cli._flags import add_batch_arguments, batch_source, target_files
from samebits._cli._reporting import check_page_path, publish, working


def add_parser(commands: Any) -> None:
    summary = "name the op, module and line where a row's result starts to differ"
    parser = commands.add_parser("locate", help=summary, description=summary)
    add_batch_arguments(parser)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    from samebits._audit.targets import locate_target

    check_page_path(arguments, arguments.data, *target_files(arguments))
    with working():
        report = locate_target(arguments.target, arguments.invariant, batch_source(arguments))
    return publish(report, arguments)
