"""`samebits locate`."""

import argparse
import importlib
from typing import Any

from samebits._cli._batch import add_batch_arguments, load_batch
from samebits._cli._reporting import check_page_path, publish, working
from samebits._cli._targets import blaming, load_target


def add_parser(commands: Any) -> None:
    summary = "name the op, module and line where a row's result starts to differ"
    parser = commands.add_parser("locate", help=summary, description=summary)
    add_batch_arguments(parser)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    check_page_path(
        arguments, arguments.data or arguments.data_flag or "", arguments.target.rpartition(":")[0]
    )
    notes: list[str] = []
    with working(), blaming(arguments.target):
        target = load_target(arguments.target, arguments.invariant)
        if target.framework not in ("torch", "tensorflow"):
            raise ValueError(f"{arguments.target} uses neither torch nor TensorFlow; try samebits check")
        locate = importlib.import_module(f"samebits.{target.framework}").locate
        report = locate(target.call, load_batch(arguments, target, notes), axis=arguments.axis)
    report.notes[:0] = notes
    return publish(report, arguments)
