"""The ways to tell which time each row of an output belongs to."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from samebits._audit.experiments.bits import Array
from samebits._audit.snoop._frames import PandasFrame, Rows
from samebits._audit.snoop._outputs import Table
from samebits._audit.snoop._timeline import Timeline
from samebits._audit.tables.names import matching


class Aligned(NamedTuple):
    """Where a table's rows belong. Equal keys mean the same row in two runs; -1 matches none."""

    keys: Array
    steps: Array
    kept: Rows = slice(None)  # the table's rows that the keys are for


class Alignment(ABC):
    source = 0  # the input table that the rows follow
    basis = "position"  # what gives a row its time, for the report
    note: str | None = None
    follows_start = True  # whether keys stay right when the data starts later

    @abstractmethod
    def align(self, table: Table, rows: Rows) -> Aligned:
        """`rows` are the input rows of the run that gave the table."""


class ByIndex(Alignment):
    """The output keeps the input's pandas index, at least as its last level."""

    basis = "the input's index"

    def __init__(self, frame: PandasFrame, line: Timeline) -> None:
        self._frame, self._line, self._all = frame, line, np.arange(frame.size)

    def labels(self, table: Table) -> Any:
        extra_levels = table.index.nlevels - self._frame.index.nlevels
        return table.index.droplevel(list(range(extra_levels))) if extra_levels > 0 else table.index

    def align(self, table: Table, rows: Rows) -> Aligned:
        labels, given = self.labels(table), self._all[rows]
        if not self._frame.is_numbered:
            if labels.equals(self._frame.index[rows]):
                return Aligned(given, self._line.steps[rows])
            keys = self._frame.index.get_indexer(labels)
        elif getattr(labels, "step", None) == 1 and 0 <= labels.start <= labels.stop <= len(given):
            span = slice(labels.start, labels.stop)
            return Aligned(given[span], self._line.steps[rows][span])
        else:
            numbers = labels.to_numpy(np.int64)
            keys = np.where((numbers >= 0) & (numbers < len(given)), given.take(numbers, mode="clip"), -1)
        return Aligned(keys, np.where(keys < 0, self._line.count, self._line.steps[keys]))


class ByTime(Alignment):
    """The output carries the time, and perhaps the groups.

    Rows that share both count in their order, or in that of `target`: the column of times that they forecast.
    """

    def __init__(self, line: Timeline, name: Any, base: Table, times: Array, target: Any = None) -> None:
        self._line, self.name, self.target = line, name, target
        self.basis = "its index" if name is None else repr(name)
        by = [found[0] for column in line.by if (found := matching(column, base.labels))]
        self._by = by if len(by) == len(line.by) else []
        self._times = np.unique(times)
        self._groups = np.unique(self._groups_of(base))
        self._base: tuple[Array, Array, Aligned] | None = None
        aligned = self.align(base, slice(None))
        self._base = times.copy(), self._groups_of(base), aligned

    def _groups_of(self, table: Table) -> Array:
        return self._line.groups_of([table.labels[name] for name in self._by], table.size)

    def align(self, table: Table, rows: Rows) -> Aligned:
        times = self._line.times_of(table.labels[self.name]) if table.size else self._times[:0]
        if times is None:
            raise ValueError(f"its {self.name!r} no longer holds times")
        groups, size = self._groups_of(table), table.size
        if self._base is not None and self.target is None:
            old_times, old_groups, old = self._base
            if np.array_equal(times, old_times[:size]) and np.array_equal(groups, old_groups[:size]):
                return Aligned(old.keys[:size], old.steps[:size])
        time_codes, group_codes = position_in(self._times, times), position_in(self._groups, groups)
        keys = time_codes * len(self._groups) + group_codes
        keys[(time_codes < 0) | (group_codes < 0)] = -1
        if not (keys[1:] > keys[:-1]).all():
            targets = None if self.target is None else self._line.times_of(table.labels[self.target])
            repeats = _repeats_so_far(keys, targets) * (len(self._times) * len(self._groups))
            keys = np.where(keys < 0, -1, keys + repeats)
        return Aligned(keys, self._line.steps_of(times))


class ByPosition(Alignment):
    """The output has no labels: its rows follow the input's in some order, less the first few."""

    def __init__(self, line: Timeline, order: Array | None, dropped: int, in_each_group: bool) -> None:
        self._line, self._order, self._dropped, self._in_each_group = line, order, dropped, in_each_group
        self._all = np.arange(len(line.steps))

    def expected(self, rows: Rows) -> Array:
        """The input rows that should have an output."""
        given = self._all[rows]
        if self._order is not None:
            present = np.zeros(len(self._all), bool)
            present[rows] = True
            given = self._order[present[self._order]]
        if self._in_each_group:
            return given[_repeats_so_far(self._line.groups[given]) >= self._dropped]
        return given[self._dropped :]

    def align(self, table: Table, rows: Rows) -> Aligned:
        keys = self.expected(rows)[: table.size]
        return Aligned(keys, self._line.steps[keys], slice(len(keys)))


def position_alignments(line: Timeline, size: int) -> Iterator[ByPosition]:
    """The likely readings of an unlabelled output of `size` rows, the likeliest first."""
    orders: list[Array | None] = [None]
    dropped = max(len(line.steps) - size, 0)
    first_rows, groups = np.unique(line.groups, return_index=True, return_inverse=True)[1:]
    if not line.is_sorted or line.by:
        sortings = ((line.steps, groups), (line.steps, first_rows[groups]), (groups, line.steps))
        for order in map(np.lexsort, sortings):
            known = (np.arange(len(order)) if other is None else other for other in orders)
            if not any(np.array_equal(order, other) for other in known):
                orders.append(order)
    for reading in orders:
        if line.by and dropped and dropped % len(first_rows) == 0:
            yield ByPosition(line, reading, dropped // len(first_rows), True)
        yield ByPosition(line, reading, dropped, False)


def position_in(ordered: Array, values: Array) -> Array:
    """Where each value is in a sorted array, or -1."""
    if not len(ordered):
        return np.full(len(values), -1)
    places = np.minimum(np.searchsorted(ordered, values), len(ordered) - 1)
    return np.where(ordered[places] == values, places, -1)


def _repeats_so_far(values: Array, ranks: Array | None = None) -> Array:
    order = np.argsort(values, kind="stable") if ranks is None else np.lexsort((ranks, values))
    ordered, numbers = values[order], np.arange(len(values))
    starts = np.where(np.r_[True, ordered[1:] != ordered[:-1]][: len(values)], numbers, 0)
    repeats = np.empty_like(numbers)
    repeats[order] = numbers - np.maximum.accumulate(starts)
    return repeats
