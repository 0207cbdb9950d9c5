"""`snoop`: the look-ahead alarm."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from samebits._audit.experiments.bits import missing
from samebits._audit.experiments.models import keeping_state
from samebits._audit.snoop._cuts import planned_cuts, suspected_cuts
from samebits._audit.snoop._dataset import Dataset
from samebits._audit.snoop._futures import Style
from samebits._audit.snoop._history import history_notes
from samebits._audit.snoop._runner import ROWS, Runner
from samebits._audit.snoop._search import Search
from samebits._audit.snoop._timeline import Timeline
from samebits._support.wording import count, listing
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
    output_time: Any = None,
    lag: Mapping[Any, int] | None = None,
) -> Report:
    """Finds the outputs of `fn(data)` that later rows can change, by re-running it and comparing bits.

    `data` is a pandas or Polars table, an array, or a dict of arrays; it is never modified. `time` names its
    time column or index, or gives one time for each row. `by` names the columns that tell a panel's series
    apart. `exempt` names outputs that are meant to look ahead, such as labels. Outputs before `start` are not
    compared, which suits a model fitted on that span. `cuts` is a number, a list of times, or "all".

    `data` may also be a dict of tables, with `time` a dict of their time columns; None there marks a table
    that is known all along. `output_time` names the output column that says when each row was known, as a
    forecast's cutoff does. `lag` maps input columns to how many steps after its row a value is known.
    """
    if not callable(fn):
        raise TypeError(f"snoop takes a function of the data first, not {type(fn).__name__}")
    dataset = Dataset(data, time, by, lag)
    line = dataset.line
    if line.count < 2:
        raise ValueError(f"snoop needs at least two distinct times, and every row is at {line.label(0)}")
    first_step = -1 if start is None else line.step_of(start, "start")
    wanted = _wanted_cuts(cuts, line, first_step)
    report = Report("snoop")
    with keeping_state(fn):
        runner = Runner(fn, dataset, output_time, report, seed)
        runner.first_step = first_step
        labels = runner.find_exempt([exempt] if isinstance(exempt, str | int) else exempt)
        runner.ignore(labels)
        search = Search(runner, has_labels=bool(labels))
        if runner.outputs:
            _investigate(runner, search, wanted, seed)
    report.summary = (
        f"{count(dataset.size, 'row')} at {count(line.count, 'time step')}, "
        f"{count(len(search.cuts), 'cut')}, {count(report.runs, 'run')}, "
        f"{count(report.compared, 'value')} compared bit for bit."
    )
    _state_limits(runner, search, labels)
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


def _investigate(runner: Runner, search: Search, wanted: int | list[int] | None, seed: int) -> None:
    report = runner.report
    number, combs = _EFFORT[runner.data.size >= _LARGE_FROM_ROWS]
    search.repeat()
    report.compared = 0  # a repeat alone says nothing about look-ahead
    if isinstance(wanted, list):
        search.cut_at(wanted)
    elif runner.outputs:
        search.cut_at(planned_cuts(runner, wanted or number, seed), thorough=wanted is not None)
    for period, style, suspects in combs if wanted is None and runner.futures.columns else ():
        if set(runner.outputs) - set(search.leaks):
            search.cut_at(suspected_cuts(runner, period, style, search.leaks, suspects))
    search.end_series()
    compared = report.compared
    report.findings = search.findings()
    report.compared = compared
    report.findings += history_notes(runner, {finding.column for finding in report.findings})


def _state_limits(runner: Runner, search: Search, labels: list[Any]) -> None:
    line, report = runner.line, runner.report
    if line.is_row_order:
        report.notes.append("No time was given, so the rows were taken to be in time order.")
    elif not line.by and len(np.unique(line.steps)) < len(line.steps):
        report.notes.append("Rows that share a time were cut together. For a panel, name its series with by.")
    elif not line.by and not line.is_sorted and np.all(np.diff(line.steps) < 0):
        report.notes.append("The rows are newest first, and the pipeline got them in that order.")
    if runner.unfinished:
        columns = [name for name in runner.unfinished if name != ROWS]
        report.notes.append(
            f"The newest row{f' of {listing(columns)}' if columns else ''} can stand for an unfinished "
            f"period, as with the data ending at {line.label(min(runner.unfinished.values()))}. It "
            "changes until the period ends, so use it only then."
        )
    if runner.data.static:
        report.unchecked.append(
            f"Tables without a time, taken as known all along: {listing(runner.data.static)}."
        )
    if labels:
        report.unchecked.append(f"Exempt outputs: {listing(labels)}.")
    if runner.first_step > 0:
        report.unchecked.append(f"Outputs before {line.label(runner.first_step)}.")
    empty = [
        name
        for base in runner.baselines.values()
        for name, values in base.columns.items()
        if missing(values[-1:]).all() and missing(values).all()
    ]
    if empty:
        report.unchecked.append(f"Outputs that are missing in every row: {listing(empty)}.")
    lost, cut = max(((runner.prefix(cut).lost_rows, cut) for cut in search.cuts), default=(0, 0))
    if lost:
        report.unchecked.append(
            f"Rows that appear only once later rows exist, such as {lost:,} with the data ending at "
            f"{line.label(cut)}. Rows that await a label do that."
        )
    if search.cuts and not search.delisted_runs and any(table.line.by for table in runner.data.tables):
        report.unchecked.append("Which series survive: no run worked in which one of two series ended early.")
    if runner.futures.fixed:
        names = listing(runner.data.columns[index].name for index in runner.futures.fixed)
        report.unchecked.append(
            f"Other values for {names}: dates, constants and empty columns stay as they are."
        )
    if runner.failures:
        report.unchecked.append(
            f"{count(len(runner.failures), 'run')} in which the pipeline failed, "
            f"such as {runner.failures[0]}."
        )
    if search.cuts and not runner.changed_runs:
        report.unchecked.append(
            "Changed future values: no such run worked, so a length finding may be a leak."
        )
    if 0 < len(search.cuts) < line.count - 1 - max(runner.first_step, 0):
        report.unchecked.append(
            f"Cuts at the other {count(line.count - 1 - len(search.cuts), 'step')}. A leak that fires on "
            'very few rows can escape; cuts="all" (--cuts all) tries every step.'
        )
    report.unchecked.append("Data that the pipeline gets elsewhere, and leaks already in the input's values.")
