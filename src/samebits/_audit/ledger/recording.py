"""One run: what a table adds to the ledger."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from samebits._audit.experiments.bits import Array
from samebits._audit.ledger.comparison import Changes, Comparison
from samebits._audit.ledger.gaps import Gaps
from samebits._audit.ledger.misreadings import misread_times
from samebits._audit.ledger.selection import Selection, select
from samebits._audit.ledger.sheet import Sheet
from samebits._audit.ledger.snapshot import Snapshot
from samebits._audit.ledger.store import Store
from samebits._audit.ledger.values import changed
from samebits._audit.ledger.wording import describe
from samebits.reports import Report


class Request(NamedTuple):
    """What the user asks of a run. Each is the flag of the same name."""

    strict: bool
    ignore: list[str]
    accept: str | None  # the reason to adopt changed values
    only: Mapping[str, Any] | None
    meta: dict[str, str]


def _adopted(comparison: Comparison, only: Selection | None) -> dict[str, Array]:
    """For each column, which of its changes --accept covers."""
    names = set(comparison.changes if only is None or only.names is None else only.names)
    rows = np.ones(comparison.new.size, bool) if only is None or only.rows is None else only.rows
    covered = {name: rows[each.rows] for name, each in comparison.changes.items() if name in names}
    return {name: chosen for name, chosen in covered.items() if chosen.any()}


class _Writer:
    """Stores parts of a table."""

    def __init__(self, store: Store, ledger: Snapshot, sheet: Sheet, comparison: Comparison) -> None:
        self._store, self._ledger, self._sheet, self._comparison = store, ledger, sheet, comparison
        self._numbers = comparison.matches.copy()  # of the table's rows, in the ledger
        self._numbers[comparison.fresh] = ledger.size + np.arange(len(comparison.fresh))
        self.carries: list[str] = []

    def _add(self, name: str, role: str, rows: Array, values: Any) -> None:
        if len(rows):
            is_stretch = rows[-1] - rows[0] + 1 == len(rows)  # rows are in order
            taken = values.slice(rows[0], len(rows)) if is_stretch else values.take(rows)
            self._store.add_values(name, role, self._numbers[rows], taken)

    def add_new_cells(self) -> None:
        comparison = self._comparison
        for name, values in comparison.new_keys.items():
            self._add(name, "key", comparison.fresh, values)
        for name, values in self._sheet.values.items():
            self._add(comparison.old_name[name], "value", np.flatnonzero(comparison.unrecorded[name]), values)

    def add_changes(self, name: str, changes: Changes) -> None:
        """Of a change that stood at the last run too, nothing is stored but that it is carried."""
        rows = changes.rows
        if changes.kind == "accepted":
            self._add(changes.name, "accepted", rows, self._sheet.values[name])
            return
        if (standing := self._ledger.standing(changes.name)) is None:
            self._add(changes.name, "seen", rows, self._sheet.values[name])
            return
        numbers = self._numbers[rows]
        places = standing.places_of(numbers)
        is_known = places >= 0
        is_known[is_known] = ~changed(standing.values[places[is_known]], changes.after[is_known])
        if is_known.any():
            self.carries.append(changes.name)
            has_ended = standing.places_of(np.arange(self._ledger.size)) >= 0
            has_ended[numbers] = False
            self._store.mark_rows(changes.name, "cleared", np.flatnonzero(has_ended))
        self._add(changes.name, "seen", rows[~is_known], self._sheet.values[name])


def _split(comparison: Comparison, adopted: dict[str, Array]) -> list[tuple[str, Changes]]:
    """Each column's changes: those that stand, and those that are accepted."""
    parts = []
    for name, changes in comparison.changes.items():
        if name in adopted:
            parts.append((name, changes.part(~adopted[name], "changed")))
            parts.append((name, changes.part(adopted[name], "accepted")))
        else:
            parts.append((name, changes))
    return [(name, changes) for name, changes in parts if len(changes.rows)]


def record_sheet(
    store: Store, ledger: Snapshot, sheet: Sheet, source: str, request: Request, report: Report
) -> None:
    comparison = Comparison(ledger, sheet, request.ignore)
    only = None if request.only is None else select(request.only, sheet.keys, sheet.names, "the table")
    adopted = {} if request.accept is None else _adopted(comparison, only)
    search = Gaps(ledger, sheet, comparison)
    gaps = search.find(adopts=bool(adopted))
    # A ledger cannot forget, so the shifted dates or the blanks of a faulty table must not get into it.
    is_refused = request.strict and bool(gaps) and ledger.size > 0
    parts = _split(comparison, {} if is_refused else adopted)

    writer = _Writer(store, ledger, sheet, comparison)
    if not is_refused:
        writer.add_new_cells()
    for name, changes in parts:
        writer.add_changes(name, changes)
    changed_values = sum(len(changes.rows) for _, changes in parts)
    standing = sum(len(changes.rows) for _, changes in parts if changes.kind == "changed")
    unknown = set(comparison.fresh_names if is_refused else ())
    optional = {
        "meta": request.meta,
        "only": only.wording if only and changed_values > standing else None,
        "standing": standing if changed_values > standing else None,
        "refused": list(dict.fromkeys(gap.kind for gap in gaps)) if is_refused else None,
        "carries": writer.carries,
    }
    number = store.add_run(
        source=source,
        key=list(comparison.new_keys),
        columns=[old for name, old in comparison.old_name.items() if name not in unknown],
        rows=sheet.size,
        added=0 if is_refused else len(comparison.fresh),
        changed=changed_values,
        accepted=request.accept if changed_values > standing else None,
        **{name: value for name, value in optional.items() if value},
    )

    counts = describe(report, comparison, [changes for _, changes in parts], request.meta)
    report.summary = f"Run {number}: {counts}{'; nothing' if is_refused else ''} recorded."
    if request.strict:
        report.findings[:0] = gaps
    elif ledger.size:
        report.notes += [gap.message for gap in gaps]
    if any(gap.kind == "late" for gap in gaps) or not len(comparison.shared):
        report.notes += misread_times(ledger.runs, ledger.keys, shares_a_key=len(comparison.shared) > 0)
    report.notes += search.remarks + _advice(request, ledger, is_refused, standing)
    if not report.compared and not report.alarms:
        report._headline = "recorded, with nothing to compare"
    elif gaps and not report.alarms:
        report._headline = "ok, but see the notes"


def _advice(request: Request, ledger: Snapshot, is_refused: bool, standing: int) -> list[str]:
    notes = []
    if is_refused:
        notes.append(
            "Under --strict, nothing of such a table is added or accepted. To take it as it is, record it "
            "once without --strict."
        )
    elif request.strict and not ledger.size:
        notes.append(
            "The table was recorded. A first run has nothing to compare, so leave --strict out of it."
        )
    if standing:
        notes.append(
            'The recorded values stand. To adopt the new ones, run again with --accept "reason"; add '
            "--only COLUMN=VALUE to adopt some."
        )
    return notes
