"""Recording a table, and comparing any two."""

import dataclasses
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samebits._audit.ledger.columns import (
    Sheet,
    changed,
    float_distances,
    joined,
    key_kind,
    key_texts,
    match_rows,
    unified,
)
from samebits._audit.ledger.store import Piece, Store
from samebits._experiments import progress
from samebits._experiments.bits import Array, scalar, spans
from samebits._settings import info
from samebits._tables.names import fold
from samebits._wording import count, listing
from samebits.reports._model import Finding, Report, Trial

MOST_FINDINGS = 100_000
_BLOCK_ROWS = 1 << 16  # compared at a time: temporaries as long as a large table cost more than the work


class _Column(NamedTuple):
    values: Array
    places: Array | None = None  # of each row's newest value, or -1; None if the values are in row order

    def places_of(self, rows: Array) -> Array:
        return rows if self.places is None else self.places[rows]


class Book:
    """What a ledger holds: now, or as the file of run `until` had it."""

    def __init__(self, store: Store, until: int | None = None) -> None:
        if until is not None and not 1 <= until <= len(store.runs):
            raise ValueError(f"there is no run {until}: the ledger has {count(len(store.runs), 'run')}")
        self._store, self._until = store, until
        runs = store.runs[:until]
        self.size = sum(run["added"] for run in runs)
        self.names = list(dict.fromkeys(name for run in runs for name in run["columns"]))
        self.key = list(runs[0]["key"]) if runs else []
        self.keys = {name: unified(name, [p.values for p in self._pieces(name)]) for name in self.key}

    def _pieces(self, name: str) -> list[Piece]:
        return [
            piece
            for piece in self._store.pieces(name)
            if piece.run <= (self._until or piece.run) and (piece.role != "seen" or piece.run == self._until)
        ]

    def column(self, name: str) -> _Column:
        pieces = self._pieces(name)
        values = joined([piece.values for piece in pieces]) if pieces else np.zeros(0)
        bounds = pairwise(accumulate((len(piece.values) for piece in pieces), initial=0))
        moves = [(piece.rows, slice(*span)) for piece, span in zip(pieces, bounds, strict=True)]
        if len(values) == self.size and all(isinstance(rows, slice) and rows == at for rows, at in moves):
            return _Column(values)
        places = np.full(self.size, -1)
        for rows, at in moves:
            places[rows] = np.arange(at.start, at.stop)
        return _Column(values, places)


class Loose:
    """A file's table, with the interface of a Book."""

    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self.size, self.names, self.keys = sheet.size, list(sheet.values), sheet.keys

    def column(self, name: str) -> _Column:
        return _Column(joined([self._sheet.values[name]]))


@dataclasses.dataclass
class _Difference:
    name: str  # as the older table spells it
    changed: Array  # rows of the newer table
    unrecorded: Array  # its rows that have no older value


def _shown(value: Any) -> str:
    return "missing" if value is None or value != value else repr(value)


class Comparison:
    """Of a newer table with an older one, over the keys and columns that they share."""

    def __init__(self, old: Book | Loose, new: Book | Loose, report: Report, kind: str = "changed") -> None:
        self._old, self._new, self._report, self._kind = old, new, report, kind
        new_keys = {fold(name): column for name, column in new.keys.items()}
        if old.size and set(map(fold, old.keys)) != set(new_keys):
            raise ValueError(f"the recorded key is {','.join(old.keys)}, not {','.join(new.keys)}")
        self.matches = np.full(new.size, -1)
        if old.size:
            self.matches = match_rows(old.keys, {name: new_keys[fold(name)] for name in old.keys})
        self._shared = np.flatnonzero(self.matches >= 0)
        self._spelling = {fold(name): name for name in old.names}
        self._changed_rows = np.zeros(new.size, bool)
        self.changed_values = 0

    def column(self, name: str) -> _Difference:
        progress.announce(f"column {name}")
        old_name = self._spelling.get(fold(name), name)
        if fold(name) not in self._spelling:
            return _Difference(name, self._shared[:0], np.arange(self._new.size))
        old, new = self._old.column(old_name), self._new.column(name)
        unrecorded, changes = np.ones(self._new.size, bool), []
        for rows in np.array_split(self._shared, len(self._shared) // _BLOCK_ROWS + 1):
            old_places, new_places = old.places_of(self.matches[rows]), new.places_of(rows)
            both = (old_places >= 0) & (new_places >= 0)
            compared, before, after = rows[both], old.values[old_places[both]], new.values[new_places[both]]
            different = changed(before, after)
            changes.append((compared[different], before[different], after[different]))
            self._report.compared += len(compared)
            unrecorded[compared] = False
        rows, before, after = map(np.concatenate, zip(*changes, strict=True))
        self._note(old_name, rows, before, after)
        return _Difference(old_name, rows, np.flatnonzero(unrecorded))

    def _note(self, name: str, rows: Array, before: Array, after: Array) -> None:
        report = self._report
        self.changed_values += len(rows)
        self._changed_rows[rows] = True
        report._trials.append(Trial(name, self._kind, self._new.size, spans(rows)))
        listed = rows[: max(MOST_FINDINGS - len(report.findings), 1)]
        keys = key_texts(self._new.keys, listed)
        distances = float_distances(before[: len(listed)], after[: len(listed)])
        for row, key, old, new, ulps in zip(listed.tolist(), keys, before, after, distances, strict=False):
            old, new = scalar(old), scalar(new)
            size = f" ({count(ulps, 'ulp')})" if ulps is not None and ulps < 10**6 else ""
            message = f"{_shown(old)} became {_shown(new)}{size}"
            report.findings.append(
                Finding(self._kind, message, name, row, key=key, before=old, after=new, ulps=ulps)
            )

    def conclude(self) -> str:
        """Adds the notes, and gives the counts in words."""
        old, new, report = self._old, self._new, self._report
        report.findings.sort(key=lambda finding: finding.row or 0)
        if self.changed_values > len(report.findings):
            report.notes.append(f"Only {len(report.findings):,} of the changed values are listed.")
        if absent := [name for name in old.names if fold(name) not in set(map(fold, new.names))]:
            report.unchecked.append(f"Earlier columns that are absent or ignored now: {listing(absent)}.")
        if old.size and (fresh := [name for name in new.names if fold(name) not in self._spelling]):
            report.notes.append(f"New columns: {listing(fresh)}.")
        if old.size > len(self._shared):
            gone = np.ones(old.size, bool)
            gone[self.matches[self._shared]] = False
            rows = np.flatnonzero(gone)
            ends = [" ".join(key.values()) for key in key_texts(old.keys, rows[[0, -1]])]
            span = ends[0] if len(rows) == 1 else f"the first is {ends[0]} and the last {ends[1]}"
            report.unchecked.append(f"{count(len(rows), 'earlier row')} absent now: {span}.")
        changes = (
            f"{count(self.changed_values, 'value')} changed in {count(int(self._changed_rows.sum()), 'row')}"
        )
        return (
            f"{count(len(self._shared), 'row')} compared, "
            f"{changes if self.changed_values else 'none changed'}, "
            f"{count(new.size - len(self._shared), 'new row')}"
        )


def _in_recorded_zone(sheet: Sheet, book: Book, timezone: str | None) -> Sheet:
    """With --timezone, zoned times can meet a ledger of local ones."""
    local = {fold(name) for name, column in book.keys.items() if key_kind(column) == "times without a zone"}
    keys = dict(sheet.keys)
    for name, column in keys.items():
        if timezone and fold(name) in local and key_kind(column) == "times with a zone":
            keys[name] = pc.local_timestamp(column.cast(pa.timestamp(column.type.unit, timezone)))
    return dataclasses.replace(sheet, keys=keys)


def record(
    store: Store, sheet: Sheet, source: str, accept: str | None, timezone: str | None = None
) -> Report:
    """Compares, and appends what is new. A changed value counts only if `accept` gives a reason."""
    report = Report("ledger")
    book = Book(store)
    sheet = _in_recorded_zone(sheet, book, timezone)
    comparison = Comparison(book, Loose(sheet), report, "changed" if accept is None else "accepted")
    numbers, fresh = comparison.matches.copy(), np.flatnonzero(comparison.matches < 0)
    numbers[fresh] = book.size + np.arange(len(fresh))

    def add(name: str, role: str, rows: Array, values: Any) -> None:
        if len(rows):
            store.add_values(
                name, role, numbers[rows], values if len(rows) == sheet.size else values.take(rows)
            )

    key = {fold(name): name for name in book.key or sheet.keys}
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
    return report


def diff(old: Book | Loose, new: Book | Loose, ignore: Sequence[str] = ()) -> Report:
    report = Report("ledger diff")
    comparison = Comparison(old, new, report)
    for name in new.names:
        if fold(name) not in map(fold, ignore):
            comparison.column(name)
    report.summary = f"{comparison.conclude()}."
    return report
