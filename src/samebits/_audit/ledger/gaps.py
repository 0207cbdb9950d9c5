"""The ways in which a run proves less than it seems to. Each is a note, and with --strict a finding."""

import shlex
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from samebits._audit.experiments.bits import Array, missing
from samebits._audit.ledger.comparison import Comparison
from samebits._audit.ledger.keys import key_codes, key_label, key_texts, unified
from samebits._audit.ledger.panel import panel_of
from samebits._audit.ledger.sheet import Sheet
from samebits._audit.ledger.snapshot import Snapshot
from samebits._audit.ledger.values import is_missing
from samebits._audit.tables.names import fold
from samebits._support.wording import count, listing
from samebits.reports import Finding

_NAMED = 5  # rows or series, in one message


def _labels(keys: dict[str, Any], rows: Array) -> str:
    named = ", ".join(key_label(keys, row) for row in rows[:_NAMED])
    return named + (f" and {len(rows) - _NAMED:,} more" if len(rows) > _NAMED else "")


def _first_key(keys: dict[str, Any], rows: Array) -> dict[str, str]:
    return key_texts(keys, rows[:1])[0]


def _way_out(terms: dict[str, str]) -> str:
    """It may be pasted into a shell, where a name from a file must stay text."""
    words = shlex.join(f"{name}={value}" for name, value in terms.items())
    return f"If that is meant: samebits ledger retire {words} --db PATH"


class Gaps:
    """Of a day's table against the ledger."""

    def __init__(self, ledger: Snapshot, sheet: Sheet, comparison: Comparison) -> None:
        self._ledger, self._sheet, self._comparison = ledger, sheet, comparison
        self._new_keys = comparison.new_keys
        both = {name: unified(name, [old, self._new_keys[name]]) for name, old in ledger.keys.items()}
        self._panel = panel = panel_of(both)
        # The recorded times and the table's, for each key column that holds times.
        self._times = [np.split(both[name].to_numpy(), [ledger.size]) for name in panel.times]
        self._series = [both[name] for name in panel.series]
        # A row with a mistyped year would make every later one late, so retiring it must end that.
        self._guarded = np.flatnonzero(~ledger.is_retired)
        self.remarks: list[str] = []  # what is worth a note, but is no gap

    def find(self, adopts: bool) -> list[Finding]:
        """`adopts` says that the run accepts a change, which is reason enough for it."""
        if not self._ledger.size:
            return [Finding("unmatched", "Nothing was compared: the ledger is new. Is its path right?")]
        if not len(self._comparison.shared):
            return [self._no_shared_key(), *self._missing_columns()]
        found = [*self._missing_columns(), *self._missing_rows(), *self._late_rows(), *self._blank_columns()]
        if not self._comparison.compared:
            found.insert(0, Finding("unmatched", "Nothing was compared: the shared rows share no column."))
        return [*found, *self._stopped_series(), *(() if adopts else self._no_new_row())]

    def _no_shared_key(self) -> Finding:
        old = key_label(self._ledger.keys, self._ledger.size - 1)
        new = key_label(self._new_keys, self._sheet.size - 1)
        return Finding(
            "unmatched",
            f"Nothing was compared: no key is shared. The ledger ends with {old}, and the table with {new}.",
        )

    def _missing_columns(self) -> Iterator[Finding]:
        comparison = self._comparison
        if names := [name for name in comparison.absent_names if fold(name) not in comparison.ignored]:
            fresh = f", and has the new {listing(comparison.fresh_names)}" if comparison.fresh_names else ""
            yield Finding(
                "missing",
                f"The table lacks {count(len(names), 'recorded column')}, {listing(names)}{fresh}. "
                + _way_out({"column": names[0]}),
                names[0],
            )

    def _missing_rows(self) -> Iterator[Finding]:
        """A table may be a window on the past. One that has no times has no span, and must have all rows."""
        is_missing_row = self._comparison.is_absent.copy()
        for old, new in self._times:
            is_missing_row &= (old >= new.min()) & (old <= new.max())
        if not len(rows := np.flatnonzero(is_missing_row)):
            return
        keys, where = self._ledger.keys, " inside its span" if self._times else ""
        named, example = _labels(keys, rows), _first_key(keys, rows)
        if len(rows) > _NAMED:  # they may be whole series or whole days, which is shorter to say
            for names in filter(None, (self._panel.series, self._panel.times)):
                part = {name: keys[name] for name in names}
                firsts = rows[np.sort(np.unique(key_codes(list(part.values()))[rows], return_index=True)[1])]
                if len(firsts) <= _NAMED:
                    named, example = f"all with {_labels(part, firsts)}", _first_key(part, firsts)
                    break
        yield Finding(
            "missing",
            f"The table lacks {count(len(rows), 'recorded row')}{where}: {named}. {_way_out(example)}",
            key=_first_key(keys, rows),
        )

    def _late_rows(self) -> Iterator[Finding]:
        if not self._times or not len(self._guarded):
            return
        rows = self._comparison.fresh
        for old, new in self._times:  # of a forecast's two dates, one may well be an old one
            rows = rows[new[rows] < old[self._guarded].max()]
        if len(rows):
            name = self._panel.times[0]
            newest = self._guarded[self._times[0][0][self._guarded].argmax()]
            last = key_label({name: self._ledger.keys[name]}, int(newest))
            yield Finding(
                "late",
                f"The table has {count(len(rows), 'new row')} dated before the last recorded one ({last}): "
                f"{_labels(self._new_keys, rows)}.",
                row=int(rows[0]),
                key=_first_key(self._new_keys, rows),
            )

    def _no_new_row(self) -> Iterator[Finding]:
        """The rows of a run that raised an alarm are still new to the run that follows the repair."""
        comparison = self._comparison
        if not len(comparison.fresh) and comparison.matches.max() < self._ledger.passed_size:
            last = int(self._times[0][1].argmax()) if self._times else self._sheet.size - 1
            yield Finding(
                "stale",
                f"The table has no new row, and ends with {key_label(self._new_keys, last)}. Is it stale?",
            )

    def _is_usually_filled(self, name: str) -> bool:
        """On most dates since its first value. A column of dividends is not, and may well be empty today."""
        column = self._ledger.column(name)
        places = column.places_of(np.arange(self._ledger.size))
        times = self._times[0][0] if self._times else np.arange(self._ledger.size)
        times, places = times[places >= 0], places[places >= 0]
        filled = np.unique(times[~missing(column.values[places])])
        return len(filled) > 0 and 2 * len(filled) > len(np.unique(times[times >= filled[0]]))

    def _blank_columns(self) -> Iterator[Finding]:
        comparison = self._comparison
        rows, where = comparison.fresh, "in the new rows"
        if not len(rows):
            return
        if self._times:
            name, times = self._panel.times[0], self._times[0][1][rows]
            rows = rows[times == times.max()]
            where = f"in the new rows of {key_label({name: self._new_keys[name]}, rows[0])}"
        names = [
            comparison.old_name[name]
            for name, values in self._sheet.values.items()
            if not comparison.unrecorded[name].all()
            and not _has_value(values, rows)
            and self._is_usually_filled(comparison.old_name[name])
        ]
        if names:
            yield Finding("blank", f"All values of {listing(names)} are missing {where}.", names[0])

    def _stopped_series(self) -> Iterator[Finding]:
        """Those that reach the last recorded date and not the table's, though the table has their past."""
        if not self._times or not self._series or not len(self._guarded):
            return
        old, new = self._times[0]
        if (newest := new.max()) <= (last := old[self._guarded].max()):
            return
        old_codes, new_codes = np.split(key_codes(self._series), [len(old)])
        rows = self._guarded[(old[self._guarded] == last) & ~self._comparison.is_absent[self._guarded]]
        rows = rows[~np.isin(old_codes[rows], new_codes[new == newest])]
        if not len(rows):
            return
        rows = rows[np.unique(old_codes[rows], return_index=True)[1]]  # one for each series, by its code
        dates, steps = np.unique(old[self._guarded], return_inverse=True)
        codes = old_codes[self._guarded]
        own = np.isin(codes, old_codes[rows])
        pairs = np.unique(np.c_[codes[own], steps[own]], axis=0)
        _, starts, lengths = np.unique(pairs[:, 0], return_index=True, return_counts=True)
        # A series that has skipped a date before may only be on holiday, and a lone row is no series.
        is_regular = lengths == len(dates) - pairs[starts, 1]
        series = {name: self._ledger.keys[name] for name in self._panel.series}
        day = key_label({self._panel.times[0]: self._new_keys[self._panel.times[0]]}, int(new.argmax()))
        if len(paused := rows[~is_regular]):
            self.remarks.append(
                f"No row of {day} for {_labels(series, paused)}, which skipped dates before too."
            )
        if len(stopped := rows[is_regular & (lengths > 1)]):
            yield Finding(
                "stopped",
                f"No row of {day} for {_labels(series, stopped)}, which had one on every date so far. "
                + _way_out(_first_key(series, stopped)),
                key=_first_key(series, stopped),
            )


def _has_value(values: Any, rows: Array) -> bool:
    first = values[int(rows[0])].as_py()  # nearly always enough, and far quicker on a wide table
    return (first is not None and first == first) or not pc.all(is_missing(values.take(rows))).as_py()
