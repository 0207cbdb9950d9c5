"""The ledger: an append-only record of published values, against which each day's file is compared."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from samebits._audit.ledger.book import Book, Loose
from samebits._audit.ledger.comparison import Comparison
from samebits._audit.ledger.database import is_database
from samebits._audit.ledger.recording import record_sheet
from samebits._audit.ledger.sheet import Sheet, in_zone_of, sheet_of
from samebits._audit.ledger.store import SCHEMA_VERSION, opened
from samebits._tables.names import fold
from samebits._tables.options import Options
from samebits._tables.reader import as_frame, read
from samebits.reports import Report


def _read_sheet(
    path: str, key: Sequence[str], ignore: Sequence[str], options: Options, notes: list[str]
) -> Sheet:
    if is_database(path):
        raise ValueError(f"{path} is a database, not a data file; a ledger goes after --db")
    if not key:
        raise ValueError("name the columns that identify a row, as in --key date or --key date,ticker")
    frame = as_frame(read(path, replace(options, keys=tuple(key)), notes))
    if frame.empty:
        raise ValueError(f"{path} has no data rows")
    sheet = sheet_of(frame, key, ignore)
    if not sheet.values:
        raise ValueError(f"{path} has no column to compare besides its key")
    return sheet


def record(
    path: str, ledger: str, key: Sequence[str], ignore: Sequence[str], accept: str | None, options: Options
) -> Report:
    """Compares a file with the ledger, and appends what is new. `accept` is the reason to adopt changes."""
    report = Report("ledger")
    if not key and Path(ledger).exists():
        with opened(ledger) as store:
            key = store.key
    sheet = _read_sheet(path, key, ignore, options, report.notes)  # before the lock, which others wait for
    with opened(ledger, writes=True) as store:
        book = Book(store)
        record_sheet(store, book, in_zone_of(book.keys, sheet, options.timezone), path, accept, report)
    return report


def history(ledger: str) -> dict[str, Any]:
    with opened(ledger) as store:
        book = Book(store)
    runs = [{name: value for name, value in run.items() if name != "pieces"} for run in store.runs]
    return {
        "schema": SCHEMA_VERSION,
        "key": store.key,
        "columns": book.names,
        "rows": book.size,
        "runs": runs,
    }


def diff(
    sides: tuple[str, str], ledger: str | None, key: Sequence[str], ignore: Sequence[str], options: Options
) -> Report:
    """Each side is a data file, a ledger, or the number of a run of `ledger`."""
    report = Report("ledger diff")
    if not ledger and (runs := [side for side in sides if side.isdecimal() and not Path(side).exists()]):
        raise ValueError(f"{runs[0]}: no such file; to compare run {runs[0]}, name its ledger with --db")
    # Closing any handle to a file drops this process's locks on it, so look before SQLite takes them.
    ledgers = list(filter(is_database, sides))
    with ExitStack() as stack:
        books = {side: Book(stack.enter_context(opened(side))) for side in ledgers}
        if ledger:
            store = stack.enter_context(opened(ledger))
            books |= {side: Book(store, int(side)) for side in sides if side.isdecimal()}
        if empty := [side for side, book in books.items() if not book.size]:
            raise ValueError(f"{empty[0]} has no recorded rows")
        recorded = next((book.keys for book in books.values()), {})

        def loose(path: str) -> Loose:
            sheet = _read_sheet(path, key or list(recorded), ignore, options, report.notes)
            return Loose(in_zone_of(recorded, sheet, options.timezone))

        old, new = (books.get(side) or loose(side) for side in sides)
        comparison = Comparison(old, new, report)
        for name in new.names:
            if fold(name) not in map(fold, ignore):
                comparison.column(name)
    report.summary = f"{comparison.conclude()}."
    return report
