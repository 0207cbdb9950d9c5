"""`samebits check`."""

import argparse
from typing import Any

from samebits._cli._batch import add_batch_arguments, as_tensor, load_batch
from samebits._cli._reading import read_data
from samebits._cli._reporting import check_page_path, publish, working
from samebits._cli._targets import blaming, load_target


def add_parser(commands: Any) -> None:
    summary = "test whether a row's result depends on the batch, its position, its neighbours or padding"
    parser = commands.add_parser("check", help=summary, description=summary)
    add_batch_arguments(parser)
    parser.add_argument("--mask", metavar="FILE", help="1 at real steps and 0 at padding")
    parser.add_argument("--lengths", metavar="FILE", help="each row's number of real steps")
    parser.add_argument("--huge", action="store_true", help="also try a batch of over 2^31 elements")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    import numpy as np

    from samebits._audit.check import check

    check_page_path(
        arguments, arguments.data or arguments.data_flag or "", arguments.target.rpartition(":")[0]
    )
    notes: list[str] = []
    with working(), blaming(arguments.target):
        target = load_target(arguments.target, arguments.invariant)
        x, padding = load_batch(arguments, target, notes), {}
        for name in ("mask", "lengths"):
            if path := getattr(arguments, name):
                marks = np.asarray(read_data(path, arguments, notes))[: arguments.rows]
                padding[name] = as_tensor(marks if name == "mask" else marks.ravel(), target)
        report = check(target.call, x, axis=arguments.axis, huge=arguments.huge, **padding)
    report.notes[:0] = notes
    return publish(report, arguments)
