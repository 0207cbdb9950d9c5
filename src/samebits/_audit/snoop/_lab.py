"""Runs the pipeline on a variation of the data, and says which old outputs changed."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from samebits._audit.snoop._baseline import Baseline, Pairs
from samebits._audit.snoop._frames import Frame, Rows
from samebits._audit.snoop._futures import Futures, Style
from samebits._audit.snoop._outputs import Table, tables_of
from samebits._audit.snoop._placing import choose_placer
from samebits._audit.snoop._timeline import Timeline
from samebits._experiments import progress
from samebits._experiments.bits import Array, Gap, by_row, differs, gap, spans
from samebits._experiments.nested import Path, path_name
from samebits._tables.names import find_column
from samebits.reports import Report

ROWS = "(rows)"  # stands for a column, where what changed is which rows there are
COLUMNS = "(columns)"  # likewise, as when features are selected on the whole sample

_ALL = slice(None)
_MEASURED_ROWS = 4096


@dataclass(frozen=True)
class Change:
    """How one output column changed in one run."""

    first: int  # step
    spans: tuple[tuple[int, int], ...]
    gap: Gap | None  # in the first changed row
    rounding: bool


@dataclass
class Outcome:
    changes: dict[Any, Change] = field(default_factory=dict)
    lost_rows: int = 0
    failed: bool = False


def _change(steps: Array, values: tuple[Array, Array] | None = None, rows: Array | None = None) -> Change:
    if values is None or rows is None:
        return Change(int(steps.min()), spans(steps), None, False)
    first = rows[np.argmin(steps)]
    sample = np.r_[rows[:: max(1, len(rows) // _MEASURED_ROWS)], rows[-1]]
    overall = gap(values[0][sample], values[1][sample])
    example = gap(values[0][first : first + 1], values[1][first : first + 1])
    return Change(int(steps.min()), spans(steps), example, bool(overall and overall.rounding))


class Lab:
    def __init__(self, fn: Callable[[Any], Any], frame: Frame, line: Timeline, report: Report, seed: int):
        self._fn, self.frame, self.line, self.report = fn, frame, line, report
        self.futures = Futures(frame, line, seed)
        self.first_step = -1  # outputs before it are not compared
        self.failures: list[str] = []
        self.changed_runs = 0
        self._outcomes: dict[Any, Outcome] = {}
        self.baselines: dict[Path, Baseline] = {}
        report.runs += 1
        tables = self._call(frame.build(_ALL, {}))
        for part in filter(None, tables.values()):  # the next call may reuse these buffers
            arrays = {name: x.copy() for name, x in part.columns.items() if isinstance(x, np.ndarray)}
            part.columns.update(arrays)
        for path, table in tables.items():
            placer = (
                choose_placer(frame, line, table, partial(self._part, path)) if table else "it has no rows"
            )
            if table is None or isinstance(placer, str):
                report.unchecked.append(f"{path_name(path)}: {placer}.")
                continue
            self.baselines[path] = Baseline(table, placer)
            if placer.note:
                report.unchecked.append(f"{path_name(path)} {placer.note}.")

    @property
    def outputs(self) -> list[Any]:
        return [name for base in self.baselines.values() for name in base.columns]

    def find_exempt(self, names: Iterable[Any]) -> list[Any]:
        return [find_column(name, self.outputs, "exempt") for name in names]

    def ignore(self, names: Iterable[Any]) -> None:
        for name in names:
            for base in self.baselines.values():
                base.columns.pop(name, None)

    def _call(self, data: Any) -> dict[Path, Table | None]:
        result = self._fn(data)
        return tables_of(data if result is None else result)  # a pipeline may work in place

    def _run(self, data: Any, what: str) -> dict[Path, Table | None] | None:
        self.report.runs += 1
        progress.announce(f"run {self.report.runs}: {what}")
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                return self._call(data)
        except Exception as error:  # a pipeline may rightly refuse short or odd data
            self.failures.append(f"{what} ({type(error).__name__}: {str(error)[:200]})")
            return None

    def _part(self, path: Path, data: Any) -> Table | None:
        tables = self._run(data, "matching output rows to times")
        if tables is None:
            self.failures.pop()
        return (tables or {}).get(path)

    def paired(
        self, what: str, rows: Rows, changes: Mapping[int, Array], first: int, last: int
    ) -> Iterator[tuple[Baseline, Table, Pairs]]:
        """Runs on `rows`, and pairs each table's rows from step `first` to `last` with the baseline's."""
        tables = self._run(self.frame.build(rows, changes), what) or {}
        for path, base in self.baselines.items():
            if (table := tables.get(path)) is not None:
                try:
                    yield base, table, base.pair(table, rows, first, last)
                except (KeyError, ValueError, TypeError, AttributeError) as error:
                    self.failures.append(f"{what} (the output changed its form: {error})")

    def _compare(self, what: str, rows: Rows, changes: Mapping[int, Array], last: int) -> Outcome:
        outcome = Outcome(failed=True)
        for base, table, pairs in self.paired(what, rows, changes, self.first_step, last):
            outcome.failed = False
            outcome.lost_rows += len(pairs.lost)
            # Shorter data may not have a row yet. That changes no answer already given.
            moved = np.r_[pairs.gained, pairs.lost] if rows is _ALL else pairs.gained
            if len(moved) and base.columns:
                outcome.changes[ROWS] = _change(moved)
            if rows is _ALL and base.columns and len(reshaped := base.reshaped_steps(table, pairs)):
                outcome.changes[COLUMNS] = _change(reshaped)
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

    def repeat(self) -> Outcome:
        return self._compare("the same data again", _ALL, {}, self.line.count)

    def prefix(self, cut: int) -> Outcome:
        if cut not in self._outcomes:
            rows = self.line.rows(0, cut + 1)
            self._outcomes[cut] = self._compare(f"data up to {self.line.label(cut)}", rows, {}, cut)
        return self._outcomes[cut]

    def future(self, cut: int, style: Style, column: int | None = None, again: bool = False) -> Outcome:
        """Changes one input column, or all, after the cut."""
        if again or (cut, style, column) not in self._outcomes:
            changes = self.futures.after(cut, style, self.futures.columns if column is None else [column])
            what = f"values after {self.line.label(cut)} changed"
            outcome = self._compare(what, _ALL, changes, cut) if changes else Outcome(failed=True)
            self.changed_runs += not outcome.failed
            self._outcomes[cut, style, column] = outcome
        return self._outcomes[cut, style, column]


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
