"""Runs the pipeline on a variation of the data, and says which old outputs changed."""

import warnings
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from samebits._audit.experiments import progress
from samebits._audit.experiments.bits import Array, Gap, beyond_rounding, by_row, differs, gap, spans
from samebits._audit.experiments.nested import Path, path_name
from samebits._audit.experiments.trace import signature
from samebits._audit.snoop._baseline import Baseline, Pairs
from samebits._audit.snoop._choose_alignment import choose_alignment, other_times
from samebits._audit.snoop._dataset import Dataset, Selection
from samebits._audit.snoop._futures import Futures, Style
from samebits._audit.snoop._outputs import Table, tables_of
from samebits._audit.snoop._survival import Delisting
from samebits._audit.tables.names import find_column, matching
from samebits._support.wording import listing
from samebits.reports import Report

ROWS = "(rows)"  # stands for a column, where what changed is which rows there are
COLUMNS = "(columns)"  # likewise, as when features are selected on the whole sample

_MEASURED_ROWS = 4096


@dataclass(frozen=True)
class Change:
    """How one output column changed in one run."""

    first: int  # step
    spans: tuple[tuple[int, int], ...]
    gap: Gap | None  # in the first changed row
    rounding: bool
    fingerprint: Hashable  # equal in two runs that changed it in the same way


@dataclass
class Outcome:
    changes: dict[Any, Change] = field(default_factory=dict)
    lost_rows: int = 0
    waiting_steps: int = 0  # from the first of those rows to the cut
    ends_early: bool = False  # the only extra rows stand for a period that the cut falls in
    failed: bool = False


def _change(steps: Array, values: tuple[Array, Array] | None = None, rows: Array | None = None) -> Change:
    if values is None or rows is None:
        return Change(int(steps.min()), spans(steps), None, False, signature(steps))
    first = rows[np.argmin(steps)]
    sample = np.r_[rows[:: max(1, len(rows) // _MEASURED_ROWS)], rows[-1]]
    overall = gap(values[0][sample], values[1][sample])
    example = gap(values[0][first : first + 1], values[1][first : first + 1])
    new = values[1][sample]
    fingerprint = signature(steps), signature(new) if new.dtype.kind in "biuf" else hash(str(new.tolist()))
    return Change(int(steps.min()), spans(steps), example, bool(overall and overall.rounding), fingerprint)


class Runner:
    def __init__(
        self, fn: Callable[[Any], Any], data: Dataset, output_time: Any, report: Report, seed: int
    ) -> None:
        self._fn, self.data, self.line, self.report = fn, data, data.line, report
        self.output_time = output_time
        self.futures = Futures(data, seed)
        self.first_step = -1  # outputs before it are not compared
        self.failures: list[str] = []
        self.changed_runs = 0
        self.unfinished: dict[Any, int] = {}  # outputs whose newest row is provisional, with such a cut
        self._outcomes: dict[Any, Outcome] = {}
        self._ignored: set[Any] = set()
        self.baselines: dict[Path, Baseline] = {}
        report.runs += 1
        tables = self._call(data.build_tables(data.whole, {}))
        parts = list(filter(None, tables.values()))
        for part in parts:  # the next call may reuse these buffers
            for arrays in (part.columns, part.labels):
                arrays.update({name: x.copy() for name, x in arrays.items() if isinstance(x, np.ndarray)})
        labels = [name for part in parts for name in part.labels]
        if output_time is not None and not matching(output_time, labels):
            names = [name for part in parts for name in part.columns]
            raise ValueError(f"output_time {output_time!r} is not one of the outputs: {listing(names, 20)}")
        for path, table in tables.items():
            self._add_baseline(path, table)

    def _add_baseline(self, path: Path, table: Table | None) -> None:
        unchecked, name, rerun = self.report.unchecked, path_name(path), partial(self._part, path)
        alignment = choose_alignment(self.data, table, self.output_time, rerun) if table else "it has no rows"
        if table is None or isinstance(alignment, str):
            unchecked.append(f"{name}: {alignment}.")
            return
        self.baselines[path] = Baseline(table, alignment)
        if alignment.note:
            unchecked.append(f"{name} {alignment.note}.")
        if self.output_time is not None and matching(self.output_time, table.labels):
            # The time that a row forecasts is rightly in its future.
            for time in self.line.names:
                self.ignore(matching(time, table.columns) + matching(f"{name}.{time}", table.columns))
        elif others := list(other_times(self.data, table, alignment)):
            unchecked.append(
                f"{listing(others)} as the time when a row of {name} was known: its rows were dated by "
                f"{alignment.basis}. For a forecast, name the column with output_time (--output-time)."
            )

    @property
    def outputs(self) -> list[Any]:
        return [name for base in self.baselines.values() for name in base.columns]

    def find_exempt(self, names: Iterable[Any]) -> list[Any]:
        return [find_column(name, [*self.outputs, *self._ignored], "exempt") for name in names]

    def ignore(self, names: Iterable[Any]) -> None:
        for name in names:
            self._ignored.add(name)
            for base in self.baselines.values():
                base.columns.pop(name, None)

    def _call(self, inputs: list[Any]) -> dict[Path, Table | None]:
        data = self.data.as_argument(inputs)
        result = self._fn(data)
        return tables_of(data if result is None else result, self.output_time)  # it may work in place

    def _run(self, inputs: list[Any], what: str) -> dict[Path, Table | None] | None:
        self.report.runs += 1
        progress.announce(f"run {self.report.runs}: {what}")
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                return self._call(inputs)
        except Exception as error:  # a pipeline may rightly refuse short or odd data
            self.failures.append(f"{what} ({type(error).__name__}: {str(error)[:200]})")
            return None

    def _part(self, path: Path, inputs: list[Any]) -> Table | None:
        tables = self._run(inputs, "matching output rows to times")
        if tables is None:
            self.failures.pop()
        return (tables or {}).get(path)

    def paired(
        self,
        what: str,
        rows: Selection,
        changes: Mapping[int, Array],
        first: int,
        last: int,
        baselines: Mapping[Path, Baseline] | None = None,
    ) -> Iterator[tuple[Baseline, Table, Pairs]]:
        """Runs on `rows`, and pairs each table's rows from step `first` to `last` with the baseline's."""
        tables = self._run(self.data.build_tables(rows, changes), what) or {}
        for path, base in (self.baselines if baselines is None else baselines).items():
            if (table := tables.get(path)) is not None:
                with self._tolerating_other_forms(what):
                    yield base, table, base.pair(table, rows[base.alignment.source], first, last)

    @contextmanager
    def _tolerating_other_forms(self, what: str) -> Iterator[None]:
        try:
            yield
        except (KeyError, ValueError, TypeError, AttributeError) as error:
            self.failures.append(f"{what} (the output changed its form: {error})")

    def _compare(self, what: str, rows: Selection, changes: Mapping[int, Array], last: int) -> Outcome:
        outcome, is_whole = Outcome(failed=True), rows is self.data.whole
        for base, table, pairs in self.paired(what, rows, changes, self.first_step, last):
            outcome.failed = False
            outcome.lost_rows += len(pairs.lost)
            waiting = last + 1 - int(pairs.lost.min(initial=last + 1))
            outcome.waiting_steps = max(outcome.waiting_steps, waiting)
            # Shorter data may not have a row yet. That changes no answer already given.
            moved = np.r_[pairs.gained, pairs.lost] if is_whole else pairs.gained
            if len(moved) and base.columns:
                is_provisional = not is_whole and moved.min() == last and base.is_periodic(self.line.count)
                outcome.ends_early = is_provisional and (outcome.ends_early or ROWS not in outcome.changes)
                outcome.changes[ROWS] = _change(moved)
            if is_whole and base.columns and len(reshaped := base.reshaped_steps(table, pairs)):
                outcome.changes[COLUMNS] = _change(reshaped)
            if not is_whole and not self.unfinished and table.size > len(pairs.steps):
                with self._tolerating_other_forms(what):
                    self._note_unfinished(base, table, rows, last)
            for name in base.columns:
                if values := base.values(name, table, pairs):
                    self.report.compared += values[0].size
                    changed = differs(*values)
                    if (
                        changes
                        and changed.any()
                        and _broke_down(base.columns[name], table.values(name), pairs)
                    ):
                        changed &= np.isfinite(values[1])
                    if changed.any():
                        where = np.flatnonzero(by_row(changed))
                        outcome.changes[name] = _change(pairs.steps[where], values, where)
        return outcome

    def _note_unfinished(self, base: Baseline, table: Table, rows: Selection, cut: int) -> None:
        """Looks for rows dated after the data's end, whose values later rows then change."""
        pairs = base.pair(table, rows[base.alignment.source], cut + 1, self.line.count - 1)
        for name in base.columns:
            if (values := base.values(name, table, pairs)) and beyond_rounding(*values).any():
                self.unfinished[name] = cut

    def repeat(self) -> Outcome:
        return self._compare("the same data again", self.data.whole, {}, self.line.count)

    def prefix(self, cut: int) -> Outcome:
        if cut not in self._outcomes:
            rows = self.data.rows(0, cut + 1)
            self._outcomes[cut] = self._compare(f"data up to {self.line.label(cut)}", rows, {}, cut)
        return self._outcomes[cut]

    def future(
        self, cut: int, style: Style, columns: Collection[int] | None = None, again: bool = False
    ) -> Outcome:
        """Changes some input columns, or all, after the cut."""
        chosen = frozenset(self.futures.columns if columns is None else columns)
        if again or (cut, style, chosen) not in self._outcomes:
            changes = self.futures.after(cut, style, chosen)
            what = f"values after {self.line.label(cut)} changed"
            outcome = self._compare(what, self.data.whole, changes, cut) if changes else Outcome(failed=True)
            self.changed_runs += not outcome.failed
            self._outcomes[cut, style, chosen] = outcome
        return self._outcomes[cut, style, chosen]

    def survival(self, delisting: Delisting, settled: int, last: int) -> Outcome:
        """Compares two endings of a panel: the values up to step `last`, and the rows up to `settled`."""
        what = f"some series ending at {self.line.label(delisting.cut)}"
        tables = self._run(self.data.build_tables(delisting.first, {}), what) or {}
        baselines = {}
        for path, base in self.baselines.items():
            if (table := tables.get(path)) and base.columns and base.alignment.follows_start:
                with self._tolerating_other_forms(what):
                    baselines[path] = Baseline(table, base.alignment, delisting.first[base.alignment.source])
        outcome = Outcome(failed=True)
        for base, table, pairs in self.paired(what, delisting.second, {}, self.first_step, last, baselines):
            outcome.failed = False
            for name in self._ignored:
                base.columns.pop(name, None)
            lone = {ROWS: np.r_[pairs.gained, pairs.lost], COLUMNS: base.reshaped_steps(table, pairs)}
            for name, steps in lone.items():
                if len(steps) and steps.min() <= settled:
                    outcome.changes[name] = _change(steps)
            for name in base.columns:
                # The rows have other places in the two runs, and a stock kernel may round by place.
                values = base.values(name, table, pairs)
                if values and len(where := np.flatnonzero(by_row(beyond_rounding(*values)))):
                    outcome.changes[name] = _change(pairs.steps[where], values, where)
        return outcome


def _broke_down(old: Array, new: Array, pairs: Pairs) -> bool:
    """Whether our made-up values drove later outputs to NaN.

    An honest causal mask multiplies later rows by zero, and zero times NaN reaches every old row.
    """
    if old.shape != new.shape or old.dtype.kind != "f" or new.dtype.kind != "f":
        return False
    later = np.ones(len(old), bool)
    later[pairs.mine] = False
    finite = np.isfinite(old[later])
    return bool(2 * (finite & ~np.isfinite(new[later])).sum() > finite.sum())
