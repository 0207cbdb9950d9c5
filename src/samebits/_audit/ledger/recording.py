"""One run: what a file adds to the ledger."""

from typing import Any

import numpy as np

from samebits._audit.ledger.book import Book, Loose
from samebits._audit.ledger.comparison import Comparison
from samebits._audit.ledger.sheet import Sheet
from samebits._audit.ledger.store import Store
from samebits._experiments.bits import Array
from samebits._settings import info
from samebits._tables.names import fold
from samebits.reports import Report


def record_sheet(
    store: Store, book: Book, sheet: Sheet, source: str, accept: str | None, report: Report
) -> None:
    """A changed value replaces the recorded one only if `accept` gives a reason."""
    comparison = Comparison(book, Loose(sheet), report, "changed" if accept is None else "accepted")
    numbers, fresh = comparison.matches.copy(), np.flatnonzero(comparison.matches < 0)
    numbers[fresh] = book.size + np.arange(len(fresh))

    def add(name: str, role: str, rows: Array, values: Any) -> None:
        if len(rows):
            store.add_values(
                name, role, numbers[rows], values if len(rows) == sheet.size else values.take(rows)
            )

    key = {fold(name): name for name in store.key or sheet.keys}
    for name, values in sheet.keys.items():
        add(key[fold(name)], "key", fresh, values)
    names = []
    for name, values in sheet.values.items():
        difference = comparison.column(name)
        add(difference.name, "value", difference.unrecorded, values)
        add(difference.name, "seen" if accept is None else "accepted", difference.changed, values)
        names.append(difference.name)
    counts = comparison.conclude()
    if store.runs and store.runs[-1]["contract"] != info()["contract"]:
        report.notes.append(
            f"The last run was under contract {store.runs[-1]['contract']}, and this is {info()['contract']}."
        )
    if comparison.changed_values and accept is None:
        report.notes.append(
            'The recorded values stand. To adopt the new ones, run again with --accept "reason".'
        )
    number = store.add_run(
        source=source,
        key=list(key.values()),
        columns=names,
        rows=sheet.size,
        added=len(fresh),
        changed=comparison.changed_values,
        accepted=accept if comparison.changed_values else None,
    )
    report.summary = f"Run {number}: {counts} recorded."
