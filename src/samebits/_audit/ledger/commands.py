"""What the command line and `Ledger` can do: each function is one transaction on a ledger."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from samebits._audit.ledger import frames
from samebits._audit.ledger.comparison import Comparison
from samebits._audit.ledger.database import is_database
from samebits._audit.ledger.key_types import is_read_verbatim
from samebits._audit.ledger.misreadings import with_recorded_names
from samebits._audit.ledger.recording import Request, record_sheet
from samebits._audit.ledger.selection import select, spelled
from samebits._audit.ledger.sheet import Sheet, in_zone_of, keyed_like, sheet_of
from samebits._audit.ledger.snapshot import Snapshot, key_parts
from samebits._audit.ledger.store import opened
from samebits._audit.ledger.wording import describe
from samebits._audit.tables.options import Options
from samebits._audit.tables.reader import as_frame, read
from samebits._support.wording import count
from samebits.reports import Report

_INTERNAL = ("pieces", "carries", "retired_columns")  # of a run's details


def _keyed(options: Options, key: Sequence[str], recorded: dict[str, list[Any]]) -> Options:
    """The options for reading a table that is to meet these recorded key columns."""
    if not key and not recorded:
        raise ValueError("name the columns that identify a row, as in --key date or --key date,ticker")
    verbatim = [name for name, parts in recorded.items() if is_read_verbatim(parts)]
    return replace(options, keys=tuple(key or recorded), verbatim=verbatim)


def _keys_and_runs(ledger: str) -> tuple[dict[str, list[Any]], list[dict[str, Any]]]:
    """What decides how a table is read for this ledger."""
    if not Path(ledger).exists():
        return {}, []
    with opened(ledger, only_keys=True) as store:
        return key_parts(store), store.runs


def _refuse_database(path: str) -> None:
    if is_database(path):
        raise ValueError(f"{path} is a database, not a data file; a ledger goes after --db")


def _read_sheet(
    path: str, options: Options, ignore: Sequence[str], runs: list[dict[str, Any]], notes: list[str]
) -> Sheet:
    frame = with_recorded_names(as_frame(read(path, options, notes)), runs, notes)
    return sheet_of(frame, options.keys, ignore, path)


def _record(
    sheet: Sheet, source: str, ledger: str, request: Request, zone: str | None, report: Report
) -> None:
    if request.only is not None and request.accept is None:
        raise ValueError('--only limits what is adopted, so it needs --accept "reason"')
    with opened(ledger, writes=True) as store:
        snapshot = Snapshot(store)
        sheet = keyed_like(snapshot.key_parts, in_zone_of(snapshot.keys, sheet, zone))
        record_sheet(store, snapshot, sheet, source, request, report)


def record_file(path: str, ledger: str, key: Sequence[str], request: Request, options: Options) -> Report:
    """Compares a file with the ledger, and appends what is new."""
    _refuse_database(path)
    parts, runs = _keys_and_runs(ledger)
    report, options = Report("ledger"), _keyed(options, key, parts)
    # Read it before taking the lock, which others wait for.
    sheet = _read_sheet(path, options, request.ignore, runs, report.notes)
    _record(sheet, path, ledger, request, options.timezone, report)
    return report


def record_frame(frame: Any, ledger: str, key: Sequence[str], request: Request) -> Report:
    report, options = Report("ledger"), _keyed(Options(), key, _keys_and_runs(ledger)[0])
    _record(
        frames.sheet_of_frame(frame, options, request.ignore), frames.SOURCE, ledger, request, None, report
    )
    return report


def retire(ledger: str, asked: Mapping[str, Any]) -> str:
    """Lets later tables lack these recorded rows or columns. Gives what was done, in words."""
    if not Path(ledger).exists():
        raise FileNotFoundError(f"{ledger}: no such ledger")
    with opened(ledger, writes=True) as store:
        snapshot = Snapshot(store)
        if not snapshot.size:
            raise ValueError(f"{ledger} has no recorded rows")
        rows, names, wording = select(asked, snapshot.keys, snapshot.names, ledger)
        if rows is not None and names is not None:
            raise ValueError("retire rows or columns, one kind at a time")
        if rows is not None:
            store.mark_rows(store.key[0], "retired", np.flatnonzero(rows & ~snapshot.is_retired))
        nothing: dict[str, Any] = {
            "source": "",
            "columns": [],
            "rows": 0,
            "added": 0,
            "changed": 0,
            "accepted": None,
        }
        number = store.add_run(key=store.key, **nothing, retired=wording, retired_columns=names or [])
    size = count(len(names or ()), "column") if rows is None else count(int(rows.sum()), "row")
    return f"Run {number}: retired {spelled(wording)} ({size}). The values stay in the ledger."


def accepted_table(ledger: str, run: int | None) -> Any:
    """An Arrow table of the values that were accepted by the end of that run, or of the last."""
    with opened(ledger) as store:
        if not store.runs:
            raise ValueError(f"{ledger} has no recorded rows")
        return Snapshot(store, run).table()


def history(ledger: str) -> dict[str, Any]:
    with opened(ledger) as store:
        snapshot = Snapshot(store)
    return {
        "schema": store.version,
        "key": store.key,
        "columns": snapshot.names,
        "rows": snapshot.size,
        "runs": [{name: value for name, value in run.items() if name not in _INTERNAL} for run in store.runs],
    }


def diff(
    sides: tuple[str, str], ledger: str | None, key: Sequence[str], ignore: list[str], options: Options
) -> Report:
    """Each side is a data file, a ledger, or the number of a run of `ledger`."""
    report = Report("ledger diff")
    if not ledger and (runs := [side for side in sides if side.isdecimal() and not Path(side).exists()]):
        raise ValueError(f"{runs[0]}: no such file; to compare run {runs[0]}, name its ledger with --db")
    # Closing any handle to a file drops this process's locks on it, so look before SQLite takes them.
    ledgers = list(filter(is_database, sides))
    with ExitStack() as stack:
        snapshots = {side: Snapshot(stack.enter_context(opened(side))) for side in ledgers}
        if ledger:
            store = stack.enter_context(opened(ledger))
            snapshots |= {
                side: Snapshot(store, int(side), as_seen=True) for side in sides if side.isdecimal()
            }
        if empty := [side for side, snapshot in snapshots.items() if not snapshot.size]:
            raise ValueError(f"{empty[0]} has no recorded rows")
        model = next(iter(snapshots.values()), None)  # the side whose types of keys a file takes
        parts, keys, model_runs = (model.key_parts, model.keys, model.runs) if model else ({}, {}, [])

        def table(side: str) -> Snapshot | Sheet:
            if side in snapshots:
                return snapshots[side]
            sheet = _read_sheet(side, _keyed(options, key, parts), ignore, model_runs, report.notes)
            return keyed_like(parts, in_zone_of(keys, sheet, options.timezone))

        old = table(sides[0])
        if isinstance(old, Sheet) and not model:  # as if the first file had been recorded
            parts = {name: [column] for name, column in old.keys.items()}
        new = table(sides[1])
        comparison = Comparison(old, new, ignore)
        meta = new.meta if isinstance(new, Snapshot) else None
        report.summary = f"{describe(report, comparison, list(comparison.changes.values()), meta)}."
    return report
