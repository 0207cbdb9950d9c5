"""`locate` for any framework that can show the ops it runs."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol

from samebits._experiments.batches import Batch, Inputs, Subject, take
from samebits._experiments.judges import CopiesJudge, Judge, MixtureJudge, RepeatJudge
from samebits._experiments.models import keeping_state
from samebits._experiments.nested import leaves
from samebits._experiments.precision import PrecisionWatch
from samebits._experiments.trace import Culprit, Event, Operand, Recording
from samebits._experiments.variations import Case, Variations, mixed
from samebits._wording import count, listing
from samebits.reports import Finding, Report

Listener = Callable[[Event], None] | PrecisionWatch


class Tracer(Protocol):
    def listening(self, listener: Listener) -> AbstractContextManager[object]:
        """Inside the block, the listener hears of every op."""

    def operand(self, value: Any) -> Operand | None:
        """None if the value is not one of the framework's tensors."""


class _Search:
    def __init__(self, fn: Callable[..., Any], x: Any, axis: int, tracer: Tracer, report: Report) -> None:
        self._tracer = tracer
        self.subject = Subject(fn, Inputs(x, axis), report)

    def trace(self, batch: Batch, listener: Listener) -> list[Operand]:
        result = self.subject.call(batch, inside=self._tracer.listening(listener))
        return [operand for _, leaf in leaves(result) if (operand := self._tracer.operand(leaf))]

    def _record(self, batch: Batch, keeps_values: bool = False) -> Recording:
        recording = Recording(keeps_values)
        self.trace(batch, recording)
        return recording

    def culprits(self, case: Case) -> list[Culprit]:
        judge: Judge
        batch = case.batch
        if case.kind == "nondeterministic":
            judge = RepeatJudge(self._record(batch))
        elif case.others is not None and case.kept is not None:
            runs = batch, case.others, mixed(~case.kept, batch, case.others)
            judge, batch = MixtureJudge(*map(self._record, runs)), mixed(case.kept, batch, case.others)
        else:  # neighbours' values do not matter, so copies of the row show the same difference
            rows, fewer = self.subject.inputs.batch, self.subject.smallest_size
            judge = CopiesJudge(self._record(take(rows, [case.row] * fewer), True), fewer, case.size)
            batch = take(rows, [case.row] * case.size)
        return judge.culprits(self.trace(batch, judge))


def _cases_to_trace(variations: Variations, own_size: int) -> Iterator[Case]:
    """The smallest case of each kind, then larger ones, since an op may go wrong only past some size."""
    rounding = [case for case in variations.cases if case.kind == "batch" and variations.is_open(case.output)]
    larger = [case for case in rounding if case.size == own_size][:1] + rounding[-1:]
    larger += [case for case in rounding if not case.gap.rounding][:1]
    seen = set()
    for case in (*variations.smallest_cases(), *larger):
        if (key := ("batch" if case.kind == "position" else case.kind, case.size)) not in seen:
            seen.add(key)
            yield case


def _finding(kind: str, culprit: Culprit, message: str, **fields: Any) -> Finding:
    op, module, line, caller = culprit.site
    message += f" Reached from {caller}." if caller and caller != line else ""
    return Finding(kind, message, op=op, module=module, line=line, **fields)


def _blame(case: Case, culprit: Culprit) -> Finding:
    result = case.finding()
    if culprit.gap:
        message = (
            f"Its inputs agree for row {case.row} alone and in a batch of {case.size}, and its output does "
            f"not: {culprit.gap}."
        )
    else:
        message = f"Its inputs agree and its output does not. {result.message}"
    fields = (culprit.gap or case.gap).fields
    return _finding(
        case.kind, culprit, message, column=result.column, row=case.row, batch_size=case.size, **fields
    )


def locate_with(tracer: Tracer, fn: Callable[..., Any], x: Any, axis: int) -> Report:
    report = Report("locate")
    found: dict[Any, tuple[float, Finding]] = {}
    with keeping_state(fn):
        search = _Search(fn, x, axis, tracer, report)
        subject = search.subject
        variations = Variations(subject)
        variations.all()
        unplaced = []
        for case in _cases_to_trace(variations, subject.inputs.size):
            culprits = search.culprits(case)
            unplaced += [] if culprits else [case]
            for culprit in culprits:
                found.setdefault(culprit.site, (culprit.progress, _blame(case, culprit)))
        if unplaced and not found:
            found[None] = 1, unplaced[0].finding()
            report.notes.append(
                "No single op shows the difference. It arises in compiled or fused code, outside the "
                "framework, or in an op that only moves rows."
            )
        watch = PrecisionWatch()
        results = search.trace(subject.rows(min(subject.inputs.size, 64)), watch)
    for culprit, message in watch.culprits([result.values for result in results]):
        found["precision", culprit.site] = culprit.progress, _finding("precision", culprit, message)
    report.findings = [finding for _, finding in sorted(found.values(), key=lambda entry: entry[0])]
    subject.state_limits()
    if watch.skipped:
        report.unchecked.append(f"The precision of {listing(sorted(watch.skipped))}: no float64 form ran.")
    report.unchecked.append("Padding: check varies it.")
    report.summary = (
        f"{count(subject.inputs.size, 'row')}, {count(report.runs, 'run')}, "
        f"{count(watch.count, 'op')} traced, {watch.recomputed:,} recomputed in float64."
    )
    return report
