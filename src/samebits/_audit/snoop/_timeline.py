"""When each input row happened. A step is the rank of a row's time among the distinct times."""

import datetime
from collections.abc import Sequence
from typing import Any

import numpy as np

from samebits._audit.experiments.bits import Array, missing, scalar
from samebits._audit.experiments.nested import library
from samebits._audit.snoop._frames import Frame, Rows, column_values, is_zoned
from samebits._audit.tables.dates import day_order, parse_dates
from samebits._audit.tables.names import TIME_NAMES, find_column, fold


def label_values(label: Any) -> Array:
    return column_values(label) if library(label) in ("pandas", "polars") else np.asarray(label)


class Codes:
    """Numbers the distinct values of a label, in sorted order. A value not among them gets -1."""

    def __init__(self, label: Any) -> None:
        self._numbers = {text: number for number, text in enumerate(self._factorize(label)[1])}
        self.count = len(self._numbers)

    def of(self, label: Any) -> Array:
        codes, distinct = self._factorize(label)
        return np.array([self._numbers.get(text, -1) for text in distinct], np.int64)[codes]

    @staticmethod
    def _factorize(label: Any) -> tuple[Array, list[str]]:
        if library(label) == "pandas":
            codes, distinct = label.factorize(sort=True, use_na_sentinel=False)
        elif library(label) == "polars":
            label = label.cast(str).fill_null("") if not label.dtype.is_numeric() else label
            codes, distinct = label.rank("dense").fill_null(0).to_numpy().astype(np.int64) - 1, label.unique()
            distinct = distinct.sort(nulls_last=True)
        else:
            values = np.asarray(label)
            distinct, codes = np.unique(values.astype(str) if values.dtype == object else values, False, True)
        return codes, [str(value) for value in distinct]


def guess_time(labels: dict[Any, Any]) -> list[Any]:
    """The label that plainly holds the time, if there is one."""
    timed = [
        name for name, label in labels.items() if str(label.dtype).lower().startswith(("date", "period"))
    ]
    named = [name for name in labels if fold(name) in TIME_NAMES[:3]]
    return ([name for name in timed if name in named] or timed or named)[:1]


class Schedule:
    """The step of each row, from 0 up to `count`."""

    def __init__(self, steps: Array, count: int) -> None:
        self.steps, self.count = steps, count
        self.is_sorted = bool((steps[1:] >= steps[:-1]).all())
        self._order = None if self.is_sorted else np.argsort(steps, kind="stable")
        self._starts = np.r_[0, np.cumsum(np.bincount(steps, minlength=count))]

    def rows(self, first: int, stop: int) -> Rows:
        """The rows of the steps from `first` up to `stop`, in the data's own order."""
        span = slice(int(self._starts[min(first, self.count)]), int(self._starts[min(stop, self.count)]))
        if self._order is None or span == slice(0, len(self.steps)):
            return span
        return np.flatnonzero((self.steps >= first) & (self.steps < stop))

    def every(self, period: int, phase: int) -> Rows:
        """The rows of every period-th step."""
        if self.is_sorted and np.array_equal(self._starts, np.arange(len(self.steps) + 1)):
            return slice(phase, None, period)
        return np.flatnonzero(self.steps % period == phase)

    def first_row(self, step: int) -> int:
        start = min(int(self._starts[max(step, 0)]), len(self.steps) - 1)
        return start if self._order is None else int(self._order[start])

    def delayed(self, lag: int) -> "Schedule":
        """Each row at the step `lag` on, of those that have rows. Past the end, all share one extra step."""
        if not lag:
            return self
        own, ranks = np.unique(self.steps, return_inverse=True)
        later = np.r_[own, self.count].take(ranks + min(lag, len(own)), mode="clip")
        return Schedule(later, self.count + 1)


class Timeline(Schedule):
    def __init__(self, frame: Frame, time: Any, by: Any) -> None:
        labels = frame.labels()
        by = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
        self.by = [find_column(name, labels, "by") for name in by]
        self.names: list[Any] = []  # of the time label: one, or none if the time is not in the data
        if time is None:
            self.names = guess_time(labels)
            label = labels[self.names[0]] if self.names else np.arange(frame.size)
        elif isinstance(time, str | int | tuple):
            unnamed = time == "index" and time not in labels and None in labels
            self.names = [None if unnamed else find_column(time, labels, "time")]
            label = labels[self.names[0]]
        else:
            label = time
        self.is_row_order = time is None and not self.names
        self._zoned = is_zoned(label)
        self._spelling: str | None = None
        times = self._comparable(label_values(label))
        if times.shape != (frame.size,):
            raise ValueError(f"time must give one value for each of the {frame.size} rows, not {times.shape}")
        if (unknown := missing(times)).any():
            raise ValueError(f"row {int(np.argmax(unknown))} has no time; drop such rows first")
        if (times[1:] >= times[:-1]).all():
            fresh = np.r_[True, times[1:] != times[:-1]][: frame.size]
            self.times, steps = times[fresh], np.cumsum(fresh) - 1
        else:
            self.times, steps = np.unique(times, return_inverse=True)
        super().__init__(steps, len(self.times))
        self._codes = [Codes(labels[name]) for name in self.by]
        self.groups = self.groups_of([labels[name] for name in self.by], frame.size)

    @property
    def kind(self) -> str:
        """Times of two kinds cannot be put in one order."""
        if self.times.dtype.kind != "M":
            return "numbers"
        return "times in a zone" if self._zoned else "times without a zone"

    def move_to(self, times: Array) -> None:
        """Counts steps on a finer axis, which other tables share."""
        super().__init__(np.searchsorted(times, self.times)[self.steps], len(times))
        self.times = times

    def _comparable(self, values: Array) -> Array:
        """Times as numbers or datetime64. Text would sort by its spelling."""
        if values.dtype.kind not in "OUS" or not values.size:
            return values
        name, first = self.names[0] if self.names else "time", values.flat[0]
        if type(first) is datetime.date:
            return values.astype("datetime64[D]")
        if isinstance(first, int | float):
            return values.astype(np.float64)
        texts = values.astype(str)
        if all(len(text) == 10 and text[4] == "-" for text in texts[:100]) and texts.dtype.itemsize == 40:
            return texts.astype("datetime64[D]")  # the commonest spelling needs no pandas
        self._spelling = self._spelling or day_order(np.unique(texts).tolist(), name)
        return column_values(parse_dates(texts, name, self._spelling))

    def times_of(self, label: Any) -> Array | None:
        """An output's label as times on this line, or None if it holds something else."""
        try:
            times = self._comparable(label_values(label))
        except (ValueError, TypeError):
            return None
        same_kind = (times.dtype.kind == "M") == (self.times.dtype.kind == "M")
        return times if same_kind and is_zoned(label) == self._zoned and times.ndim == 1 else None

    def steps_of(self, times: Array) -> Array:
        """The last step at or before each time. A missing time counts as the newest."""
        return np.searchsorted(self.times, times, "right") - 1

    def step_of(self, time: Any, role: str) -> int:
        """The step of a time as the user wrote it."""
        try:
            value = np.array([time])
            if self.times.dtype.kind == "M" and value.dtype.kind not in "iuf":
                value = self._comparable(value.astype(str))
            elif value.dtype.kind == "U":
                value = value.astype(np.float64)
            if (value.dtype.kind == "M") != (self.times.dtype.kind == "M"):
                raise TypeError
            return int(self.steps_of(value)[0])
        except (ValueError, TypeError):
            raise ValueError(f"{role} has {time!r}, which is not a time like {self.label(0)}") from None

    def groups_of(self, labels: Sequence[Any], size: int) -> Array:
        groups = np.zeros(size, np.int64)
        for codes, label in zip(self._codes, labels, strict=False):
            groups = groups * (codes.count + 1) + codes.of(label) + 1
        return groups

    def label(self, step: int) -> str:
        text = str(scalar(self.times[max(step, 0)]))
        return f"row {text}" if self.is_row_order else text
