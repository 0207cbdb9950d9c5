"""Other futures for the same past. Each keeps the shape, the dtypes, the times and the groups."""

import enum
from collections.abc import Iterable
from functools import cache, cached_property

import numpy as np

from samebits._audit.experiments.bits import Array, by_row, missing
from samebits._audit.snoop._dataset import Dataset
from samebits._audit.snoop._frames import Frame, Rows
from samebits._audit.snoop._timeline import Schedule


class Style(enum.Enum):
    HIGH = "above the column's range"
    LOW = "below the column's range"
    OTHER = "other rows' values"  # whole rows, so that checks such as high >= low still pass
    GAPS = "missing where there were values, and the reverse"  # only in columns that have gaps
    HUGE = "a thousand times larger"
    NUDGE = "a thousandth larger"


class Column:
    """Floats take new values. Anything else takes other rows' values, since it may be a code."""

    def __init__(self, frame: Frame, index: int, schedule: Schedule) -> None:
        self.schedule = schedule  # when each value becomes known
        self.values = frame.values(index)
        self.is_plain = frame.is_plain(index)
        self.is_float = self.values.dtype.kind == "f"
        absent = missing(self.values)
        self.absent = absent if absent.ndim == 1 else ~by_row(~absent)
        self.has_gaps = bool(self.absent.any())
        self.original = self.values if self.is_plain else np.arange(frame.size)

    @cached_property
    def _ranked(self) -> Array:
        """A sample of the rows that have a value, from the lowest to the highest."""
        rows = np.flatnonzero(~self.absent)
        sample = rows[:: max(1, len(rows) // 4096)]
        if self.values.ndim > 1 or not len(rows):
            return sample
        if self.values.dtype.kind not in "biuf":
            return sample[np.argsort([str(value) for value in self.values[sample]], kind="stable")]
        present = self.values[rows]
        sample = np.r_[rows[present.argmin()], sample, rows[present.argmax()]]
        return sample[np.argsort(self.values[sample], kind="stable")]

    @cached_property
    def _range(self) -> tuple[float, float]:
        low, high = np.fmin.reduce(self.values, None), np.fmax.reduce(self.values, None)
        if not (np.isfinite(low) and np.isfinite(high)):
            finite = self.values[np.isfinite(self.values)]
            low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
        return float(low), float(high)

    @property
    def may_be_code(self) -> bool:
        """As a month's number or a sector is."""
        sample = self.values[self._ranked]
        return not self.is_float or bool((sample == np.round(sample)).all())

    @property
    def can_change(self) -> bool:
        if self.absent.all():
            return False
        if self.values.ndim > 1 or (self.is_float and self.is_plain):
            return True
        return str(self.values[self._ranked[0]]) != str(self.values[self._ranked[-1]])

    def changed(self, style: Style, rows: Rows, noise: Array) -> Array:
        """What `rows` hold in that style. `noise` is in [0, 1), one value for each of them."""
        old = self.original[rows]
        if self.is_float and self.is_plain and style not in (Style.OTHER, Style.GAPS):
            return self._scaled(style, old, noise.reshape(-1, *[1] * (old.ndim - 1)))
        if style is Style.NUDGE:
            return old
        absent, ranked = self.absent[rows], self._ranked
        if style in (Style.OTHER, Style.GAPS):
            pool = np.linspace(0, len(self.values) - 1, min(len(self.values), 4096)).astype(np.intp)
            pool[self.absent[pool]] = ranked[len(ranked) // 2]
        else:
            tail = max(1, len(ranked) // 50)
            pool = ranked[:tail] if style is Style.LOW else ranked[-tail:]
        new = self.original[pool][(noise * len(pool)).astype(np.intp)]
        if self.has_gaps and style is Style.GAPS:
            new[~absent] = self.original[np.argmax(self.absent)]
        elif self.has_gaps:
            new[absent] = old[absent]
        return new

    def _scaled(self, style: Style, old: Array, noise: Array) -> Array:
        low, high = self._range
        reach = (max(high, 0) - min(low, 0)) or 1.0
        with np.errstate(all="ignore"):
            if style is Style.NUDGE:
                return old + old.dtype.type(reach / 1024)
            if style is Style.LOW and low >= 0 and high > 0:  # prices stay positive, for logarithms
                new = old * ((low or high) / high / (2 + noise))
            else:
                factor = {Style.HIGH: 1, Style.LOW: -1, Style.HUGE: 1000}[style]
                new = old + (1.25 + noise) * (factor * reach)
            limit = np.finfo(old.dtype).max
            return np.clip(new, -limit, limit) if 4000 * reach > limit else new


class Futures:
    """Keeps one working copy of each column, and rewrites only the rows between one cut and the next."""

    def __init__(self, data: Dataset, seed: int) -> None:
        self._noise = np.random.default_rng(seed).random(max(table.frame.size for table in data.tables))
        self._end = data.line.count + 1  # a late value may become known only after the last step
        self.columns: dict[int, Column] = {}
        self.fixed: list[int] = []
        for index, (_, table, position) in enumerate(data.columns):
            column = Column(data.tables[table].frame, position, data.schedule(index))
            if column.values.dtype.kind != "M" and column.can_change:
                self.columns[index] = column
            else:
                self.fixed.append(index)
        self._working = {index: column.original.copy() for index, column in self.columns.items()}
        # For each working copy, its style and the first step that has it.
        self._state = dict.fromkeys(self.columns, (Style.HIGH, self._end))
        self._scattered: dict[int, Rows] = {}

    def after(self, cut: int, style: Style, columns: Iterable[int]) -> dict[int, Array]:
        """The columns with all that is known only after `cut` changed. They are valid until the next call."""
        while self._scattered:
            index, scattered = self._scattered.popitem()
            self._write(index, None, scattered)
        rows = cache(Schedule.rows)  # most columns share a schedule
        changes = {}
        for index in columns:
            schedule = self.columns[index].schedule
            old_style, old_first = self._state[index]
            stop = old_first if style is old_style else self._end
            if old_first <= cut:
                self._write(index, None, rows(schedule, old_first, cut + 1))
            if cut + 1 < stop:
                self._write(index, style, rows(schedule, cut + 1, stop))
            self._state[index] = style, cut + 1
            changes[index] = self._working[index]
        return changes

    def comb(self, period: int, phase: int, style: Style) -> dict[int, Array]:
        """Every column, changed at every period-th step."""
        changes = self.after(self._end - 1, style, self.columns)
        teeth = cache(Schedule.every)
        for index, column in self.columns.items():
            self._scattered[index] = teeth(column.schedule, period, phase)
            self._write(index, style, self._scattered[index])
        return changes

    def _write(self, index: int, style: Style | None, rows: Rows) -> None:
        column = self.columns[index]
        noise = self._noise[: len(column.original)][rows]
        new = column.original[rows] if style is None else column.changed(style, rows, noise)
        self._working[index][rows] = new
