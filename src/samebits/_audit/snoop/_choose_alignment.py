"""Chooses, by experiment, how an output's rows get their times."""

import datetime
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from samebits._audit.experiments.bits import beyond_rounding, by_row
from samebits._audit.snoop._alignment import Alignment, ByIndex, ByPosition, ByTime, position_alignments
from samebits._audit.snoop._baseline import Baseline
from samebits._audit.snoop._dataset import Dataset, Selection
from samebits._audit.snoop._frames import PandasFrame, Rows
from samebits._audit.snoop._outputs import Table
from samebits._audit.snoop._timeline import Timeline, label_values
from samebits._audit.tables.names import find_column, matching
from samebits._support.wording import count

# Runs the pipeline on its input tables and gives the same part of its result, or None if it failed.
Rerun = Callable[[list[Any]], Table | None]

_DATE = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}")


def _keeps_index(data: Dataset, frame: PandasFrame, alignment: ByIndex, table: Table, rerun: Rerun) -> bool:
    labels = alignment.labels(table)
    if not frame.index.is_unique or labels.nlevels != frame.index.nlevels or not labels.is_unique:
        return False
    if labels.dtype != frame.index.dtype or not (
        labels.equals(frame.index) or labels.isin(frame.index).all()
    ):
        return False
    if labels.dtype.kind not in "iu":
        return True
    # Numbers prove nothing, since reset_index and merge make them afresh. See if they follow the input's.
    moved = data.build_tables(data.whole, {})
    moved[alignment.source].index = frame.index + frame.size
    other = rerun(moved)
    return (
        other is not None and other.index is not None and alignment.labels(other).equals(labels + frame.size)
    )


def _by_index(data: Dataset, table: Table, rerun: Rerun) -> ByIndex | None:
    for source, (_, frame, line) in enumerate(data.tables):
        if isinstance(frame, PandasFrame) and table.index is not None:
            alignment = ByIndex(frame, line)
            alignment.source = source
            if _keeps_index(data, frame, alignment, table, rerun):
                if _is_backdated(line, table, alignment):
                    alignment.note = (
                        "has times that are earlier than its input rows'. Rows were matched by index; "
                        "reset the index to hold each row to its new time"
                    )
                return alignment
    return None


def _time_labels(line: Timeline, table: Table) -> list[Any]:
    """The output's labels that are named as the input's time is."""
    return [found for name in line.names for found in matching(name, table.labels)]


def _by_time(data: Dataset, table: Table) -> ByTime | None:
    is_dated = data.line.times.dtype.kind == "M"
    names = [
        (source, name) for source, own in enumerate(data.tables) for name in _time_labels(own.line, table)
    ]
    indexes = table.index.names if is_dated and table.index is not None else ()
    for candidates in (names, [(0, name) for name in indexes if table.labels[name].dtype.kind in "MO"]):
        readable = [
            (source, name, times)
            for source, name in candidates
            if name is not None or is_dated
            if (times := data.tables[source].line.times_of(table.labels[name])) is not None
        ]
        if len(readable) > 1 and candidates is names:
            # A join carries both tables' times. Those of the table that was looked up repeat.
            readable.sort(
                key=lambda one: (-len(np.unique(one[2])), abs(data.tables[one[0]].frame.size - table.size))
            )
        for source, name, times in readable:
            alignment = ByTime(data.tables[source].line, name, table, times)
            alignment.source = source
            return alignment
    return None


def _by_output_time(data: Dataset, table: Table, output_time: Any) -> ByTime:
    line, name = data.line, find_column(output_time, table.labels, "output_time")
    times = line.times_of(table.labels[name])
    if times is None or times.dtype.kind == "b":
        raise ValueError(f"output_time {name!r} must hold {line.kind}, as the input's time does")
    targets = [other for other in _time_labels(line, table) if other != name]
    return ByTime(line, name, table, times, next(iter(targets), None))


def other_times(data: Dataset, table: Table, alignment: Alignment) -> Iterator[Any]:
    """The output's times that might have said when its rows were known, and were not used."""
    line = data.tables[alignment.source].line
    used = [alignment.name] if isinstance(alignment, ByTime) else _time_labels(line, table)
    inputs = [name for own in data.tables for name in own.frame.names]
    for name, label in (table.labels or table.columns).items():
        if name is None or name in used or (not table.labels and name in line.names):
            continue
        sample = label_values(label[:: max(1, table.size // 64)])
        first = sample.flat[0] if sample.size else None
        if line.times.dtype.kind == "M":
            is_text = isinstance(first, str) and _DATE.match(first)
            if sample.dtype.kind == "M" or isinstance(first, datetime.date) or is_text:
                yield name
        elif (
            line.names
            and name not in inputs
            and sample.dtype == line.times.dtype
            and np.isin(sample, line.times).all()
            and sample.max() >= line.times[line.count // 2]  # which a weekday or a flag is not
        ):
            yield name


def _is_backdated(line: Timeline, table: Table, alignment: ByIndex) -> bool:
    labels = (table.labels[name] for name in _time_labels(line, table))
    stated = (times for label in labels if (times := line.times_of(label)) is not None)
    return any((line.steps_of(times) < alignment.align(table, slice(None)).steps).any() for times in stated)


def _agreement(alignment: ByPosition, table: Table, shorter: Table, rows: Rows, last: int) -> float:
    base = Baseline(table, alignment)
    pairs = base.pair(shorter, rows, 0, last)
    paired = (base.values(name, shorter, pairs) for name in base.columns)
    return sum(float((~by_row(beyond_rounding(*values))).sum()) for values in paired if values)


def _by_position(data: Dataset, source: int, table: Table, rerun: Rerun) -> Alignment | str:
    _, frame, line = data.tables[source]
    last = max(line.count * 3 // 4 - 1, 0)
    selection: Selection = data.rows(0, last + 1)
    rows = selection[source]
    alignments = list(position_alignments(line, table.size))
    if table.size == frame.size and len(alignments) == 1:
        return alignments[0]
    shorter = rerun(data.build_tables(selection, {}))
    if shorter is None:
        return (
            alignments[0] if table.size == frame.size else "it has no time labels and fails on shorter data"
        )
    if shorter.size == table.size:
        return "its length does not follow the data's"
    extra = max(table.size - frame.size, 0)
    fitting = [alignment for alignment in alignments if len(alignment.expected(rows)) + extra == shorter.size]
    if not fitting:
        if extra or not line.is_sorted or line.by or len(data.tables) > 1:
            return "its rows cannot be matched to times; keep the time column in the output"
        # Whichever rows were dropped, an output row is no later than this reading says: no false alarm.
        alignment = alignments[0]
        alignment.follows_start = False
        alignment.note = (
            "has no time labels and drops rows unevenly, so a short look-ahead can go unseen. "
            "Keep the time column or the index in the output"
        )
        return alignment
    alignment = fitting[0]
    if len(fitting) > 1:
        alignment = max(fitting, key=lambda reading: _agreement(reading, table, shorter, rows, last))
    if table.size < frame.size:
        alignment.note = (
            f"has no time labels and is {count(frame.size - table.size, 'row')} short. They were taken to be "
            "warm-up rows; if the last rows are the missing ones, a look-ahead that short goes unseen"
        )
    return alignment


def choose_alignment(data: Dataset, table: Table, output_time: Any, rerun: Rerun) -> Alignment | str:
    """How to find the time of the table's rows, or the reason why there is no way."""
    if not table.size:
        return "it has no rows"
    if output_time is not None and matching(output_time, table.labels):
        return _by_output_time(data, table, output_time)
    if labelled := _by_index(data, table, rerun) or _by_time(data, table):
        return labelled
    gaps = [abs(own.frame.size - table.size) for own in data.tables]
    source = gaps.index(min(gaps))
    steps = data.tables[source].line.steps
    for gap, own in zip(gaps, data.tables, strict=True):
        if gap == min(gaps) and not np.array_equal(own.line.steps, steps):
            return "its rows could follow more than one table; keep the time column in the output"
    alignment = _by_position(data, source, table, rerun)
    if not isinstance(alignment, str):
        alignment.source = source
    return alignment
