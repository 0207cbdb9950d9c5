"""Comparing two tables, each a ledger or a file."""

from typing import Any, NamedTuple

import numpy as np

from samebits._audit.ledger.book import Book, Loose
from samebits._audit.ledger.causes import likely_cause
from samebits._audit.ledger.keys import key_texts, match_rows
from samebits._audit.ledger.values import changed
from samebits._experiments import progress
from samebits._experiments.bits import Array, scalar, spans, ulps
from samebits._tables.names import fold
from samebits._wording import count, listing
from samebits.reports._model import Finding, Report, Trial

_MOST_FINDINGS = 100_000
_BLOCK_ROWS = 1 << 16  # compared at a time: temporaries as long as a large table cost more than the work


class _Difference(NamedTuple):
    name: str  # as the older table spells it
    changed: Array  # rows of the newer table
    unrecorded: Array  # its rows that have no older value


def _float_distances(old: Array, new: Array) -> list[int | None]:
    if old.dtype.kind != "f" or new.dtype.kind != "f":
        return [None] * len(old)
    return np.where(
        np.isfinite(old) & np.isfinite(new), ulps(old, new).astype(object), np.array(None)
    ).tolist()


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
        self._causes: dict[str, list[str]] = {}  # the columns that each explains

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
        if len(rows) and self._kind == "changed" and (cause := likely_cause(before, after)):
            self._causes.setdefault(cause, []).append(name)
        listed = rows[: max(_MOST_FINDINGS - len(report.findings), 1)]
        keys = key_texts(self._new.keys, listed)
        distances = _float_distances(before[: len(listed)], after[: len(listed)])
        for row, key, old, new, distance in zip(
            listed.tolist(), keys, before, after, distances, strict=False
        ):
            old, new = scalar(old), scalar(new)
            size = f" ({count(distance, 'ulp')})" if distance and distance < 10**6 else ""
            message = f"{_shown(old)} became {_shown(new)}{size}"
            report.findings.append(
                Finding(self._kind, message, name, row, key=key, before=old, after=new, ulps=distance)
            )

    def conclude(self) -> str:
        """Adds the notes, and gives the counts in words."""
        old, new, report = self._old, self._new, self._report
        report.findings.sort(key=lambda finding: finding.row or 0)
        report.notes += [f"In {listing(names)}, {cause}" for cause, names in self._causes.items()]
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
