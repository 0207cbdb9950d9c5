"""Changes in groups of one series and one column, so that a lone bad value shows beside a restatement."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from samebits._audit.experiments.bits import Array, scalar, ulps
from samebits._audit.ledger.comparison import Changes
from samebits._audit.ledger.keys import key_codes, key_label, key_texts
from samebits._audit.ledger.panel import panel_of
from samebits._support.wording import count
from samebits.reports._model import Group, Triage

_MOST_GROUPS = 200  # that a report holds
_BINS = 160  # of the plot's axis


def float_distances(old: Array, new: Array) -> list[int | None]:
    if old.dtype.kind != "f" or new.dtype.kind != "f":
        return [None] * len(old)
    return np.where(
        np.isfinite(old) & np.isfinite(new), ulps(old, new).astype(object), np.array(None)
    ).tolist()


def change_text(old: Any, new: Any, distance: int | None) -> str:
    before, after = ("missing" if value is None or value != value else repr(value) for value in (old, new))
    size = f" ({count(distance, 'ulp')})" if distance and distance < 10**6 else ""
    return f"{before} became {after}{size}"


def _sizes(changes: Changes) -> tuple[Array, Array]:
    """Each change's size, and its share of the value. A change that has no measure counts as infinite."""
    if not {changes.before.dtype.kind, changes.after.dtype.kind} <= set("if"):
        return np.full(len(changes.rows), np.inf), np.full(len(changes.rows), np.inf)
    before, after = changes.before.astype(float), changes.after.astype(float)
    with np.errstate(all="ignore"):
        sizes = np.abs(after - before)
        sizes[np.isnan(sizes)] = np.inf
        shares = np.where(sizes > 0, sizes / np.minimum(np.abs(before), np.abs(after)), 0)
    return sizes, np.where(np.isnan(shares), np.inf, shares)


def _ranks(values: Array) -> Array:
    return np.argsort(np.argsort(values, kind="stable"))


class Grouping:
    """Of the changes in a table that has these keys."""

    def __init__(self, keys: dict[str, Any], changes: Sequence[Changes]) -> None:
        self._keys, self._changes = keys, changes
        panel, size = panel_of(keys), len(next(iter(keys.values())))
        self._series = {name: keys[name] for name in panel.series}
        # What places a row within its series.
        self._along = {name: keys[name] for name in panel.times or keys if name not in self._series}
        self._axis = panel.times[0] if panel.times else None
        self._times = (
            keys[self._axis].to_numpy().astype(float) if self._axis else np.arange(size, dtype=float)
        )
        self._times = np.nan_to_num(self._times, posinf=1e300, neginf=-1e300)
        low, high = self._times.min(), self._times.max()
        self._shares = (self._times - low) / (high - low) if high > low else np.full(size, 0.5)
        self._codes = key_codes(list(self._series.values())) if self._series else np.zeros(size, int)

        # For each group: its column, the place of its largest change, its count and that change's share.
        parts = [self._measure(column, each) for column, each in enumerate(changes)]
        self._columns, self._largest, counts, shares = map(np.concatenate, zip(*parts, strict=True))
        # A restatement may span many rows, or many series. A bad value is among the fewest or the largest.
        by_count = np.argsort(np.lexsort((-shares, counts)))
        order = np.argsort(np.minimum(by_count, _ranks(-shares)), kind="stable")
        is_accepted = np.array([each.kind == "accepted" for each in changes])[self._columns]
        self._shown = order[np.argsort(is_accepted[order], kind="stable")][:_MOST_GROUPS]
        self._standing = int((~is_accepted).sum())

    def _measure(self, column: int, changes: Changes) -> tuple[Array, Array, Array, Array]:
        sizes, shares = _sizes(changes)
        codes = self._codes[changes.rows]
        order = np.lexsort((-sizes, codes))
        codes = codes[order]
        bounds = np.flatnonzero(np.concatenate([[True], codes[1:] != codes[:-1], [True]]))
        starts, counts = bounds[:-1], np.diff(bounds)
        return np.full(len(starts), column), order[starts], counts, shares[order[starts]]

    def _bins(self, rows: Array) -> Array:
        return np.minimum((self._shares[rows] * _BINS).astype(int), _BINS - 1)

    def _group(self, number: int) -> Group:
        changes, at = self._changes[self._columns[number]], self._largest[number]
        row = changes.rows[at]
        rows = changes.rows[self._codes[changes.rows] == self._codes[row]]
        ends = rows[[self._times[rows].argmin(), self._times[rows].argmax()]]
        first, last, when = (" ".join(key.values()) for key in key_texts(self._along, np.r_[ends, row]))
        before, after = changes.before[at : at + 1], changes.after[at : at + 1]
        return Group(
            kind=changes.kind,
            series=key_label(self._series, row) if self._series else "",
            column=changes.name,
            count=len(rows),
            first=first,
            last=last,
            largest=change_text(scalar(before[0]), scalar(after[0]), float_distances(before, after)[0]),
            largest_at=when,
            largest_key=key_label(self._keys, row),
            bins=tuple(np.unique(self._bins(rows)).tolist()),
        )

    def _ticks(self) -> tuple[tuple[float, str], ...]:
        rows = np.unique([np.abs(self._shares - quarter / 4).argmin() for quarter in range(5)])
        names = {self._axis: self._keys[self._axis]} if self._axis else {}
        labels = [key[self._axis] for key in key_texts(names, rows)] if self._axis else map(str, rows + 1)
        return tuple(sorted(zip(self._shares[rows].tolist(), labels, strict=True)))

    def triage(self) -> Triage:
        counts = {kind: np.zeros(_BINS, int) for kind in dict.fromkeys(each.kind for each in self._changes)}
        for each in self._changes:
            counts[each.kind] += np.bincount(self._bins(each.rows), minlength=_BINS)
        return Triage(
            groups=tuple(map(self._group, self._shown)),
            total=len(self._columns),
            standing=self._standing,
            axis=self._axis or "row of the table",
            ticks=self._ticks(),
            counts={kind: tuple(each.tolist()) for kind, each in counts.items()},
        )

    def largest(self) -> list[Array]:
        """For each column's changes, the places of the largest in each group that the triage holds."""
        columns, places = self._columns[self._shown], self._largest[self._shown]
        return [places[columns == column] for column in range(len(self._changes))]
