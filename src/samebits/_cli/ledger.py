"""`samebits ledger record | show | diff`."""

import argparse
import json
from contextlib import ExitStack
from typing import Any

from samebits._cli._reading import add_reading_flags, read_data
from samebits._cli._reporting import add_report_flags, check_page_path, emit, publish, working
from samebits._tables.names import split_names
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
    show.add_argument("ledger", nargs="?", metavar="PATH")
    show.add_argument("--db", metavar="PATH", help="the same, as a flag")
    show.add_argument("--json", action="store_true", help="print one JSON object, with every run")
    diff = add("diff", "compare two files or ledgers, or two runs of one ledger", _diff)
    diff.add_argument("a", metavar="A", help="a file, a ledger, or with --db a run's number")
    diff.add_argument("b", metavar="B")
    diff.add_argument("--db", metavar="PATH", help="the ledger whose runs A and B may name")
    for parser in (record, diff):
        parser.add_argument(
            "--key", metavar="COLUMNS", help="such as date or date,ticker; default: the ledger's"
        )
        parser.add_argument(
            "--ignore", metavar="COLUMNS", help="columns that may change, such as an export time"
        )
        add_report_flags(parser)
        add_reading_flags(parser)


def _sheet(path: str, key: list[str], arguments: argparse.Namespace, notes: list[str]) -> Any:
    from samebits._audit.ledger.columns import sheet_of
    from samebits._tables.reader import as_frame

    if not key:
        raise ValueError("name the columns that identify a row, as in --key date or --key date,ticker")
    frame = as_frame(read_data(path, arguments, notes, key))
    if frame.empty:
        raise ValueError(f"{path} has no data rows")
    sheet = sheet_of(frame, key, split_names(arguments.ignore))
    if not sheet.values:
        raise ValueError(f"{path} has no column to compare besides its key")
    return sheet


def _record(arguments: argparse.Namespace) -> int:
    from pathlib import Path

    from samebits._audit.ledger.book import record
    from samebits._audit.ledger.store import opened

    check_page_path(arguments, arguments.file, arguments.db)
    notes: list[str] = []
    key = split_names(arguments.key)
    with working():
        if not key and Path(arguments.db).exists():
            with opened(arguments.db) as store:
                key = store.runs[0]["key"] if store.runs else []
        sheet = _sheet(arguments.file, key, arguments, notes)
        with opened(arguments.db, writes=True) as store:
            report = record(store, sheet, arguments.file, arguments.accept, arguments.timezone)
    report.notes[:0] = notes
    # A run with no overlap has done its job too.
    publish(
        report, arguments, as_text(report, None if report.compared else "recorded, with nothing to compare")
    )
    return 1 if report.alarms else 0


def _show(arguments: argparse.Namespace) -> int:
    from samebits._audit.ledger.store import SCHEMA_VERSION, opened

    path = arguments.db or arguments.ledger
    if path is None:
        raise ValueError("name the ledger, as in: samebits ledger show --db PATH")
    with opened(path) as store:
        runs = store.runs
    key, rows = runs[0]["key"] if runs else [], sum(run["added"] for run in runs)
    columns = list(dict.fromkeys(name for run in runs for name in run["columns"]))
    if arguments.json:
        emit(
            json.dumps({"schema": SCHEMA_VERSION, "key": key, "columns": columns, "rows": rows, "runs": runs})
        )
        return 0
    lines = [
        f"{path}: {count(rows, 'row')} in {count(len(runs), 'run')}, schema version {SCHEMA_VERSION}",
        f"key: {', '.join(key)}",
        f"columns: {', '.join(columns)}",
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
    from samebits._audit.ledger.book import Book, Loose, diff
    from samebits._audit.ledger.store import is_ledger, opened

    check_page_path(arguments, arguments.a, arguments.b, arguments.db or "")
    notes: list[str] = []
    names = arguments.a, arguments.b
    with working(), ExitStack() as stack:
        store = stack.enter_context(opened(arguments.db)) if arguments.db else None
        books = {name: Book(stack.enter_context(opened(name))) for name in names if is_ledger(name)}
        books |= {name: Book(store, int(name)) for name in names if store and name.isdecimal()}
        key = split_names(arguments.key) or next((book.key for book in books.values()), [])
        if empty := [name for name, book in books.items() if not book.size]:
            raise ValueError(f"{empty[0]} has no recorded rows")
        old, new = (books.get(name) or Loose(_sheet(name, key, arguments, notes)) for name in names)
        report = diff(old, new, split_names(arguments.ignore))
    report.notes[:0] = notes
    return publish(report, arguments)
