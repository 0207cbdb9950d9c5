"""`snoop`: the look-ahead alarm."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from samebits._audit.snoop._cuts import planned_cuts, suspected_cuts
from samebits._audit.snoop._frames import frame_of
from samebits._audit.snoop._futures import Style
from samebits._audit.snoop._history import history_notes
from samebits._audit.snoop._lab import Lab
from samebits._audit.snoop._search import Search
from samebits._audit.snoop._timeline import Timeline
from samebits._experiments.bits import missing
from samebits._experiments.models import keeping_state
from samebits._wording import count, listing
from samebits.reports import Report

_LARGE_FROM_ROWS = 50_000
_EVERY_CUT_UP_TO = 64
# The number of planned cuts, and each comb's period, style and number of suspects.
_EFFORT = {
    False: (28, ((11, Style.NUDGE, 6), (13, Style.HIGH, 3), (13, Style.LOW, 3))),
    True: (12, ((7, Style.NUDGE, 3),)),
}


def snoop(
    fn: Callable[[Any], Any],
    data: Any,
    time: Any = None,
    *,
    by: Any = None,
    exempt: Any = (),
    start: Any = None,
    cuts: int | str | Iterable[Any] | None = None,
    seed: int = 0,
) -> Report:
    """Finds the outputs of `fn(data)` that later rows can change, by re-running it and comparing bits.

    `data` is a pandas or Polars table, an array, or a dict of arrays; it is never modified. `time` names its
    time column or index, or gives one time for each row. `by` names the columns that tell a panel's series
    apart. `exempt` names outputs that are meant to look ahead, such as labels. Outputs before `start` are not
    compared, which suits a model fitted on that span. `cuts` is a number, a list of times, or "all".
    """
    if not callable(fn):
        raise TypeError(f"snoop takes a function of the data first, not {type(fn).__name__}")
    frame = frame_of(data)
    if frame.size < 2:
        raise ValueError(f"snoop needs at least two rows, and the data has {frame.size}")
    line = Timeline(frame, time, by)
    if line.count < 2:
        raise ValueError(f"snoop needs at least two distinct times, and every row is at {line.label(0)}")
    first_step = -1 if start is None else line.step_of(start, "start")
    wanted = _wanted_cuts(cuts, line, first_step)
    report = Report("snoop")
    with keeping_state(fn):
        lab = Lab(fn, frame, line, report, seed)
        lab.first_step = first_step
        labels = lab.find_exempt([exempt] if isinstance(exempt, str | int) else exempt)
        lab.ignore(labels)
        search = Search(lab, has_labels=bool(labels))
        if lab.outputs:
            _investigate(lab, search, wanted, seed)
    report.summary = (
        f"{count(frame.size, 'row')} at {count(line.count, 'time step')}, {count(len(search.cuts), 'cut')}, "
        f"{count(report.runs, 'run')}, {count(report.compared, 'value')} compared bit for bit."
    )
    _state_limits(lab, search, labels)
    return report


def _wanted_cuts(cuts: Any, line: Timeline, first_step: int) -> int | list[int] | None:
    if first_step >= line.count - 1:
        raise ValueError(f"start leaves nothing to check: the data ends at {line.label(line.count - 1)}")
    if cuts is None:
        return line.count if line.count <= _EVERY_CUT_UP_TO else None
    if isinstance(cuts, str) and cuts == "all":
        return line.count
    if isinstance(cuts, int) and cuts > 0:
        return cuts
    if isinstance(cuts, str) or not isinstance(cuts, Iterable):
        raise ValueError(f'cuts must be a positive number, a list of times or "all", not {cuts!r}')
    steps = sorted({line.step_of(time, "cuts") for time in cuts})
    if not steps or steps[0] < 0 or steps[-1] > line.count - 2:
        raise ValueError(f"cuts must lie from {line.label(0)} to {line.label(line.count - 2)}")
    return steps


def _investigate(lab: Lab, search: Search, wanted: int | list[int] | None, seed: int) -> None:
    report = lab.report
    number, combs = _EFFORT[lab.frame.size >= _LARGE_FROM_ROWS]
    search.repeat()
    report.compared = 0  # a repeat alone says nothing about look-ahead
    if isinstance(wanted, list):
        search.cut_at(wanted)
    elif lab.outputs:
        search.cut_at(planned_cuts(lab, wanted or number, seed), thorough=wanted is not None)
    for period, style, suspects in combs if wanted is None and lab.futures.columns else ():
        if set(lab.outputs) - set(search.leaks):
            search.cut_at(suspected_cuts(lab, period, style, search.leaks, suspects))
    compared = report.compared
    report.findings = search.findings()
    report.compared = compared
    report.findings += history_notes(lab, {finding.column for finding in report.findings})


def _state_limits(lab: Lab, search: Search, labels: list[Any]) -> None:
    line, report = lab.line, lab.report
    if line.is_row_order:
        report.notes.append("No time was given, so the rows were taken to be in time order.")
    elif not line.by and line.count < lab.frame.size:
        report.notes.append("Rows that share a time were cut together. For a panel, name its series with by.")
    elif not line.by and not line.is_sorted and np.all(np.diff(line.steps) < 0):
        report.notes.append("The rows are newest first, and the pipeline got them in that order.")
    if labels:
        report.unchecked.append(f"Exempt outputs: {listing(labels)}.")
    if lab.first_step > 0:
        report.unchecked.append(f"Outputs before {line.label(lab.first_step)}.")
    empty = [
        name
        for base in lab.baselines.values()
        for name, values in base.columns.items()
        if missing(values[-1:]).all() and missing(values).all()
    ]
    if empty:
        report.unchecked.append(f"Outputs that are missing in every row: {listing(empty)}.")
    lost, cut = max(((lab.prefix(cut).lost_rows, cut) for cut in search.cuts), default=(0, 0))
    if lost:
        report.unchecked.append(
            f"Rows that appear only once later rows exist, such as {lost:,} with the data ending at "
            f"{line.label(cut)}. Rows that await a label do that, and so does keeping only the series that "
            "survive."
        )
    if lab.futures.fixed:
        names = listing(lab.frame.names[index] for index in lab.futures.fixed)
        report.unchecked.append(
            f"Other values for {names}: dates, constants and empty columns stay as they are."
        )
    if lab.failures:
        report.unchecked.append(
            f"{count(len(lab.failures), 'run')} in which the pipeline failed, such as {lab.failures[0]}."
        )
    if search.cuts and not lab.changed_runs:
        report.unchecked.append(
            "Changed future values: no such run worked, so a length finding may be a leak."
        )
    if 0 < len(search.cuts) < line.count - 1 - max(lab.first_step, 0):
        report.unchecked.append(
            f"Cuts at the other {count(line.count - 1 - len(search.cuts), 'step')}. A leak that fires on "
            'very few rows can escape; cuts="all" (--cuts all) tries every step.'
        )
    report.unchecked.append("Data that the pipeline gets elsewhere, and leaks already in the input's values.")
