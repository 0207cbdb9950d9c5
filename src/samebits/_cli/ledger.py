"""`samebits ledger record | retire | show | diff | export`."""

import argparse
import json
import sys
from typing import Any

from samebits._cli._flags import add_names_flag, add_reading_flags, add_report_flags, reading_options
from samebits._cli._reporting import check_page_path, emit, publish, working
from samebits._support.extras import needs
from samebits._support.wording import count, printable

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
    record.add_argument(
        "--only",
        action="append",
        metavar="COLUMN=VALUE",
        help="with --accept, adopt just these, such as ticker=AAA or column=close; may be repeated",
    )
    record.add_argument(
        "--strict",
        action="store_true",
        help="also fail on missing, late, blank or no new rows, and lost columns",
    )
    record.add_argument(
        "--meta",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="keep this with the run, such as a model's digest or a commit; may be repeated",
    )
    retire = add("retire", "end a series or a column, so that later files may lack it", _retire)
    retire.add_argument("what", nargs="+", metavar="COLUMN=VALUE", help="such as ticker=AAA or column=close")
    retire.add_argument("--db", required=True, metavar="PATH", help="the ledger")
    show = add("show", "list a ledger's runs", _show)
    show.add_argument("--db", required=True, metavar="PATH", help="the ledger")
    show.add_argument("--json", action="store_true", help="print one JSON object, with every run")
    diff = add("diff", "compare two files or ledgers, or two runs of one ledger", _diff)
    diff.add_argument("a", metavar="A", help="a file, a ledger, or with --db a run's number")
    diff.add_argument("b", metavar="B")
    diff.add_argument("--db", metavar="PATH", help="the ledger whose runs A and B may name")
    export = add("export", "write the accepted values to a file", _export)
    export.add_argument("file", help="a .csv, .tsv, .parquet or .xlsx file, or - for CSV on standard output")
    export.add_argument("--db", required=True, metavar="PATH", help="the ledger")
    export.add_argument("--run", dest="until", type=int, metavar="N", help="as they stood after this run")
    for parser in (record, diff):
        add_names_flag(parser, "--key", "such as date or date,ticker; default: the ledger's")
        add_names_flag(parser, "--ignore", "columns that may change, such as an export time")
        add_report_flags(parser)
        add_reading_flags(parser)


def _selection(terms: list[str]) -> dict[str, list[str] | None]:
    """The values given for each name. A name alone is a column's."""
    asked: dict[str, list[str] | None] = {}
    for term in terms:
        name, has_value, value = term.partition("=")
        asked[name] = [*(asked.get(name) or ()), value] if has_value else asked.get(name)
    return asked


def _meta(terms: list[str]) -> dict[str, str]:
    meta: dict[str, str] = {}
    for term in terms:
        name, has_value, value = term.partition("=")
        if not name or not has_value:
            raise ValueError(f"--meta takes NAME=VALUE, not {term!r}")
        if meta.setdefault(name, value) != value:
            raise ValueError(f"--meta gives {name!r} two values")
    return meta


def _record(arguments: argparse.Namespace) -> int:
    with needs("tables", "the ledger"):
        from samebits._audit.ledger.commands import record_file
        from samebits._audit.ledger.recording import Request

    check_page_path(arguments, arguments.file, arguments.db)
    only = arguments.only and _selection(arguments.only)
    request = Request(arguments.strict, arguments.ignore, arguments.accept, only, _meta(arguments.meta))
    with working():
        report = record_file(arguments.file, arguments.db, arguments.key, request, reading_options(arguments))
    publish(report, arguments)
    return 1 if report.alarms else 0  # without --strict, a run with no overlap has done its job too


def _retire(arguments: argparse.Namespace) -> int:
    with needs("tables", "the ledger"):
        from samebits._audit.ledger.commands import retire

    with working():
        done = retire(arguments.db, _selection(arguments.what))
    emit(printable(done))
    return 0


def _export(arguments: argparse.Namespace) -> int:
    with needs("tables", "the ledger"):
        from samebits._audit.ledger.commands import accepted_table
        from samebits._audit.ledger.export import write_table

    with working():
        table = accepted_table(arguments.db, arguments.until)
    for note in write_table(table, arguments.file):
        print(note, file=sys.stderr)
    if arguments.file != "-":
        emit(
            printable(
                f"{arguments.file}: {count(table.num_rows, 'row')}, {count(table.num_columns, 'column')}"
            )
        )
    return 0


def _remarks(run: dict[str, Any]) -> str:
    """What a run's line says after its counts."""
    from samebits._audit.ledger.selection import spelled

    if "retired" in run:
        return f"retired {spelled(run['retired'])}"
    remarks = [f"refused: {', '.join(run['refused'])}"] if "refused" in run else []
    if run["accepted"] is not None:
        remarks.append(f"accepted{' ' + spelled(run['only']) if 'only' in run else ''}: {run['accepted']}")
    elif run["changed"]:
        remarks.append("not accepted")
    if "standing" in run:
        remarks.append(f"{run['standing']:,} not accepted")
    remarks += [f"{name}={value}" for name, value in run.get("meta", {}).items()]
    return run["source"] + (f" ({'; '.join(remarks)})" if remarks else "")


def _show(arguments: argparse.Namespace) -> int:
    with needs("tables", "the ledger"):
        from samebits._audit.ledger.commands import history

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
        f"{'run':>5}  {'time':<20}  {'rows':>11}  {'new':>11}  {'changed':>9}  file",
    ]
    shown = [
        run
        for run in runs
        if run["changed"] or "retired" in run or "refused" in run or run["run"] > len(runs) - _SHOWN_RUNS
    ]
    lines += [
        f"{run['run']:>5}  {run['time']:<20}  {run['rows']:>11,}  {run['added']:>11,}  {run['changed']:>9,}  "
        f"{_remarks(run)}"
        for run in shown
    ]
    if len(shown) < len(runs):
        lines.append(
            f"and {count(len(runs) - len(shown), 'earlier run')} without a change; --json lists them all"
        )
    emit("\n".join(map(printable, lines)))
    return 0


def _diff(arguments: argparse.Namespace) -> int:
    with needs("tables", "the ledger"):
        from samebits._audit.ledger.commands import diff

    sides = arguments.a, arguments.b
    check_page_path(arguments, *sides, arguments.db)
    with working():
        report = diff(sides, arguments.db, arguments.key, arguments.ignore, reading_options(arguments))
    return publish(report, arguments)
