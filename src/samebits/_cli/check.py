"""`samebits check`."""

import argparse
from typing import Any

from samebits._cli._flags import add_batch_arguments, batch_source, target_files
from samebits._cli._reporting import check_page_path, publish, working


def add_parser(commands: Any) -> None:
    summary = "test whether a row's result depends on the batch, its position, its neighbours or padding"
    parser = commands.add_parser("check", help=summary, description=summary)
    add_batch_arguments(parser)
    parser.add_argument("--mask", metavar="FILE", help="1 at real steps and 0 at padding")
    parser.add_argument("--lengths", metavar="FILE", help="each row's number of real steps")
    parser.add_argument("--huge", action="store_true", help="also try a batch of over 2^31 elements")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    from samebits._audit.targets import check_target

    padding = arguments.mask, arguments.lengths
    check_page_path(arguments, arguments.data, *target_files(arguments), *padding)
    with working():
        source = batch_source(arguments)
        report = check_target(arguments.target, arguments.invariant, source, *padding, arguments.huge)
    return publish(report, arguments)
