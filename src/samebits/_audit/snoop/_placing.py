"""Chooses, by experiment, how an output's rows get their times."""

from collections.abc import Callable
from typing import Any

from samebits._audit.snoop._baseline import Baseline
from samebits._audit.snoop._frames import Frame, PandasFrame, Rows
from samebits._audit.snoop._outputs import Table
from samebits._audit.snoop._placers import ByIndex, ByPosition, ByTime, Placer, position_placers
from samebits._audit.snoop._timeline import Timeline
from samebits._experiments.bits import beyond_rounding, by_row
from samebits._tables.names import matching
from samebits._wording import count

# Runs the pipeline on an input and gives the same part of its result, or None if it failed.
Rerun = Callable[[Any], Table | None]


def _keeps_index(frame: PandasFrame, placer: ByIndex, table: Table, rerun: Rerun) -> bool:
    labels = placer.labels(table)
    if not frame.index.is_unique or labels.nlevels != frame.index.nlevels or not labels.is_unique:
        return False
    if labels.dtype != frame.index.dtype or not (
        labels.equals(frame.index) or labels.isin(frame.index).all()
    ):
        return False
    if labels.dtype.kind not in "iu":
        return True
    # Numbers prove nothing, since reset_index and merge make them afresh. See if they follow the input's.
    moved = frame.build(slice(None), {})
    moved.index = moved.index + frame.size
    other = rerun(moved)
    return other is not None and other.index is not None and placer.labels(other).equals(labels + frame.size)


def _by_time(line: Timeline, table: Table) -> ByTime | None:
    names = [found for name in line.names for found in matching(name, table.labels)]
    if line.times.dtype.kind == "M" and table.index is not None:
        names += [name for name in table.index.names if table.labels[name].dtype.kind in "MO"]
    for name in names:
        if name is None and line.times.dtype.kind != "M":
            continue
        if (times := line.times_of(table.labels[name])) is not None:
            return ByTime(line, name, table, times)
    return None


def _is_backdated(line: Timeline, table: Table, placer: ByIndex) -> bool:
    labels = (table.labels[found] for name in line.names for found in matching(name, table.labels))
    stated = (times for label in labels if (times := line.times_of(label)) is not None)
    return any((line.steps_of(times) < placer.place(table, slice(None)).steps).any() for times in stated)


def _agreement(placer: ByPosition, table: Table, shorter: Table, rows: Rows, last: int) -> float:
    base = Baseline(table, placer)
    pairs = base.pair(shorter, rows, 0, last)
    paired = (base.values(name, shorter, pairs) for name in base.columns)
    return sum(float((~by_row(beyond_rounding(*values))).sum()) for values in paired if values)


def _by_position(frame: Frame, line: Timeline, table: Table, rerun: Rerun) -> Placer | str:
    last = max(line.count * 3 // 4 - 1, 0)
    rows = line.rows(0, last + 1)
    placers = list(position_placers(line, table.size))
    if table.size == frame.size and len(placers) == 1:
        return placers[0]
    shorter = rerun(frame.build(rows, {}))
    if shorter is None:
        return placers[0] if table.size == frame.size else "it has no time labels and fails on shorter data"
    if shorter.size == table.size:
        return "its length does not follow the data's"
    extra = max(table.size - frame.size, 0)
    fitting = [placer for placer in placers if len(placer.expected(rows)) + extra == shorter.size]
    if not fitting:
        if extra or not line.is_sorted or line.by:
            return "its rows cannot be matched to times; keep the time column in the output"
        # Whichever rows were dropped, an output row is no later than this reading says: no false alarm.
        placer = placers[0]
        placer.follows_start = False
        placer.note = (
            "has no time labels and drops rows unevenly, so a short look-ahead can go unseen. "
            "Keep the time column or the index in the output"
        )
        return placer
    placer = fitting[0]
    if len(fitting) > 1:
        placer = max(fitting, key=lambda reading: _agreement(reading, table, shorter, rows, last))
    if table.size < frame.size:
        placer.note = (
            f"has no time labels and is {count(frame.size - table.size, 'row')} short. They were taken to be "
            "warm-up rows; if the last rows are the missing ones, a look-ahead that short goes unseen"
        )
    return placer


def choose_placer(frame: Frame, line: Timeline, table: Table, rerun: Rerun) -> Placer | str:
    """How to find the time of the table's rows, or the reason why there is no way."""
    if not table.size:
        return "it has no rows"
    if isinstance(frame, PandasFrame) and table.index is not None:
        placer = ByIndex(frame, line)
        if _keeps_index(frame, placer, table, rerun):
            if _is_backdated(line, table, placer):
                placer.note = (
                    "has times that are earlier than its input rows'. Rows were matched by index; "
                    "reset the index to hold each row to its new time"
                )
            return placer
    return _by_time(line, table) or _by_position(frame, line, table, rerun)
