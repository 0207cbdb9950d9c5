"""The result on the unchanged data, and how another run's rows pair up with its rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from samebits._audit.experiments.bits import Array, by_row, missing
from samebits._audit.snoop._alignment import Alignment, position_in
from samebits._audit.snoop._frames import Rows
from samebits._audit.snoop._outputs import Table


@dataclass
class Pairs:
    """The rows that two runs share within some steps, and the steps of those that only one has."""

    mine: Rows
    theirs: Rows
    steps: Array
    lost: Array
    gained: Array


def _as_slice(rows: Array) -> Rows:
    """Ascending, distinct row numbers, as a slice if they are consecutive. A slice copies nothing."""
    consecutive = len(rows) and rows[-1] - rows[0] == len(rows) - 1
    return slice(int(rows[0]), int(rows[-1]) + 1) if consecutive else rows


class Baseline:
    """One table of the result."""

    def __init__(self, table: Table, alignment: Alignment, rows: Rows = slice(None)) -> None:
        self.alignment = alignment
        aligned = alignment.align(table, rows)
        self.keys, self.steps = aligned.keys, aligned.steps
        self.columns = {name: table.values(name)[aligned.kept].copy() for name in table.columns}
        self._names = set(self.columns)  # exempt ones too
        self._is_sorted = bool((self.steps[1:] >= self.steps[:-1]).all())

    @cached_property
    def _by_key(self) -> tuple[Array, Array]:
        order = np.argsort(self.keys, kind="stable")
        return order, self.keys[order]

    def is_periodic(self, steps: int) -> bool:
        """Whether it has a row for every few steps only, as a weekly table from daily data does."""
        return 1 < len(np.unique(self.steps)) <= steps // 2

    def pair(self, table: Table, rows: Rows, first: int, last: int) -> Pairs:
        keys, steps, _ = self.alignment.align(table, rows)
        if self._is_sorted:
            start, stop = (int(row) for row in np.searchsorted(self.steps, [first, last + 1]))
            size, rest = stop - start, steps[stop - start :]
            if np.array_equal(self.keys[start:stop], keys[:size]) and (not len(rest) or rest.min() > last):
                return Pairs(slice(start, stop), slice(size), self.steps[start:stop], steps[:0], steps[:0])
        theirs = np.flatnonzero((steps >= first) & (steps <= last))
        wanted = (self.steps >= first) & (self.steps <= last)
        if np.array_equal(keys, self.keys):
            return Pairs(_as_slice(theirs), _as_slice(theirs), steps[theirs], steps[:0], steps[:0])
        order, ordered = self._by_key
        places = np.where(keys[theirs] < 0, -1, position_in(ordered, keys[theirs]))
        mine = order[places[places >= 0]]
        wanted[mine] = False
        return Pairs(
            _as_slice(mine) if (mine[1:] > mine[:-1]).all() else mine,
            _as_slice(theirs[places >= 0]),
            self.steps[mine],
            self.steps[wanted & (self.keys >= 0)],
            steps[theirs[places < 0]],
        )

    def values(self, name: Any, table: Table, pairs: Pairs) -> tuple[Array, Array] | None:
        """The paired values of a column, unless the other run lacks it."""
        if name not in table.columns:
            return None
        old, new = self.columns[name][pairs.mine], table.values(name)[pairs.theirs]
        return (old, new) if old.shape == new.shape else None

    def reshaped_steps(self, table: Table, pairs: Pairs) -> Array:
        """Of the paired rows that hold something in a column which only one run has in that shape.

        Zeros and gaps do not count: a new category or ticker rightly adds a column of them to old rows.
        """
        lone = [table.values(name)[pairs.theirs] for name in table.columns if name not in self._names]
        for name, old in self.columns.items():
            new = table.columns.get(name)
            if new is None or (isinstance(new, np.ndarray) and new.shape[1:] != old.shape[1:]):
                lone.append(old[pairs.mine])
        filled = np.zeros(len(pairs.steps), bool)
        for values in lone:
            filled |= by_row(~missing(values) & (values != 0 if values.dtype.kind in "biuf" else True))
        return pairs.steps[filled]
