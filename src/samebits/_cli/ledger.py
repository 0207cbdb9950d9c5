"""`samebits ledger record | show | diff`."""

import argparse
import json
from typing import Any

from samebits._cli._flags import add_names_flag, add_reading_flags, add_report_flags, reading_options
from samebits._cli._reporting import check_page_path, emit, publish, working
from samebits._extras import needs
from samebits._wording import count, printable
from samebits.reports._text import as_text

_SHOWN_RUNS = 30


def add_parser(commands: Any) -> None:
    summary = "the daily check that old values did not change"
    actions = commands.add_parser("ledger", help=summary, description=summary).add_subparsers(
        dest="action", required=True, metavar="ACTION"
    )

    def add(name: str, summary: str, run: Any) -> Any:
        parser = actions.add_parser(name, help=summary, description=summary)
        parser.set_defaults(run=run)
        return parser

    record = add("record", "compare a file with what is recorded, and append its new rows", _record)
    record.add_argument("file", help="a CSV, TSV, Parquet, xlsx or npy file, or - for standard input")
    record.add_argument("--db", required=True, metavar="PATH", help="the ledger; made if it is not there")
    record.add_argument(
        "--accept", nargs="?", const="no reason given", metavar="REASON", help="adopt the changed values"
    )
    show = add("show", "list a ledger's runs", _show)
    show.add_argument("--db", required=True, metavar="PATH", help="the ledger")
    show.add_argument("--json", action="store_true", help="print one JSON object, with every run")
    diff = add("diff", "compare two files or ledgers, or two runs of one ledger", _diff)
    diff.add_argument("a", metavar="A", help="a file, a ledger, or with --db a run's number")
    diff.add_argument("b", metavar="B")
    diff.add_argument("--db", metavar="PATH", help="the ledger whose runs A and B may name")
    for parser in (record, diff):
        add_names_flag(parser, "--key", "such as date or date,ticker; default: the ledger's")
        add_names_flag(parser, "--ignore", "columns that may change, such as an export time")
        add_report_flags(parser)
        add_reading_flags(parser)


def _record(arguments: argparse.Namespace) -> int:
    with needs("tables", "the ledger"):
        from samebits._audit.ledger import record

    check_page_path(arguments, arguments.file, arguments.db)
    with working():
        options = reading_options(arguments)
        report = record(
            arguments.file, arguments.db, arguments.key, arguments.ignore, arguments.accept, options
        )
    # A run with no overlap has done its job too.
    publish(
        report, arguments, as_text(report, None if report.compared else "recorded, with nothing to compare")
    )
    return 1 if report.alarms else 0


def _show(arguments: argparse.Namespace) -> int:
    with needs("tables", "the ledger"):
        from samebits._audit.ledger import history

    with working():
        facts = history(arguments.db)
    if arguments.json:
        emit(json.dumps(facts))
        return 0
    runs, rows = facts["runs"], count(facts["rows"], "row")
    lines = [
        f"{arguments.db}: {rows} in {count(len(runs), 'run')}, schema version {facts['schema']}",
        f"key: {', '.join(facts['key'])}",
        f"columns: {', '.join(facts['columns'])}",
        "",
        f"{'run':>5}  {'time':<20}  {'contract':>8}  {'rows':>11}  {'new':>11}  {'changed':>9}  file",
    ]
    shown = [run for run in runs if run["changed"] or run["run"] > len(runs) - _SHOWN_RUNS]
    for run in shown:
        verdict = f"accepted: {run['accepted']}" if run["accepted"] is not None else "not accepted"
        lines.append(
            f"{run['run']:>5}  {run['time']:<20}  {run['contract']:>8}  {run['rows']:>11,}  "
            f"{run['added']:>11,}  {run['changed']:>9,}  {run['source']}"
            + (f" ({verdict})" if run["changed"] else "")
        )
    if len(shown) < len(runs):
        lines.append(
            f"and {count(len(runs) - len(shown), 'earlier run')} without a change; --json lists them all"
        )
    emit("\n".join(map(printable, lines)))
    return 0


def _diff(arguments: argparse.Namespace) -> int:
    with needs("tables", "the ledger"):
        from samebits._audit.ledger import diff

    sides = arguments.a, arguments.b
    check_page_path(arguments, *sides, arguments.db)
    with working():
        report = diff(sides, arguments.db, arguments.key, arguments.ignore, reading_options(arguments))
    return publish(report, arguments)
