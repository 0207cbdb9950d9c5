"""`samebits snoop`."""

import argparse
from typing import Any

from samebits._cli._flags import add_names_flag, add_target_arguments, reading_options, target_files
from samebits._cli._reporting import check_page_path, publish, working


def add_parser(commands: Any) -> None:
    summary = "find outputs that later rows can change: look-ahead, and rounding that follows the length"
    parser = commands.add_parser("snoop", help=summary, description=summary)
    add_target_arguments(parser)
    parser.add_argument("data", help="a CSV, TSV, Parquet, xlsx or npy file, or a .txt file for a text model")
    parser.add_argument("--time", metavar="COLUMN", help="default: the column of dates")
    parser.add_argument(
        "--output-time", metavar="COLUMN", help="the output column that says when each row was known"
    )
    add_names_flag(parser, "--by", "what tells a panel's series apart, such as ticker")
    add_names_flag(parser, "--exempt", "outputs that are meant to look ahead")
    parser.add_argument("--start", metavar="TIME", help="compare no output before this time")
    parser.add_argument("--cuts", metavar="N", help="how many cuts to try, or all")
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--polars", action="store_true", help="give the function a Polars frame")
    forms.add_argument("--index", action="store_true", help="give the function the time as the pandas index")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    from samebits._audit.targets import snoop_target
    from samebits._audit.targets.inputs import Source

    check_page_path(arguments, arguments.data, *target_files(arguments))
    with working():
        report = snoop_target(
            arguments.target,
            arguments.invariant,
            Source(arguments.data, reading_options(arguments), arguments.columns),
            arguments.time,
            arguments.by,
            form="polars" if arguments.polars else "index" if arguments.index else "pandas",
            output_time=arguments.output_time,
            exempt=arguments.exempt,
            start=arguments.start,
            cuts=int(arguments.cuts) if (arguments.cuts or "").isdecimal() else arguments.cuts,
        )
    return publish(report, arguments)
