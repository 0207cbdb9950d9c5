"""`locate` for any framework that can show the ops it runs."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from samebits._audit.experiments.batches import Batch, Subject, take
from samebits._audit.experiments.divergence import (
    CopiesTracker,
    MixtureTracker,
    PaddingTracker,
    RepeatTracker,
    Tracker,
)
from samebits._audit.experiments.models import keeping_state
from samebits._audit.experiments.nested import Path, leaves
from samebits._audit.experiments.padding import Padding, find_padding, prepare, vary_all
from samebits._audit.experiments.precision import PrecisionWatch
from samebits._audit.experiments.trace import Culprit, Event, Operand, Recording
from samebits._audit.experiments.variations import Case, Variations, mixed
from samebits._support.wording import count, listing
from samebits.reports import Finding, Report

Listener = Callable[[Event], None] | PrecisionWatch


class Tracer(Protocol):
    def listening(self, listener: Listener) -> AbstractContextManager[object]:
        """Inside the block, the listener hears of every op."""

    def operand(self, value: Any) -> Operand | None:
        """None if the value is not one of the framework's tensors."""


@dataclass
class _Search:
    tracer: Tracer
    subject: Subject
    variations: Variations
    padding: Padding | None
    output: Path = ()  # faults count only if they reach this part of the result

    def trace(self, batch: Batch, listener: Listener) -> list[Operand]:
        result = self.subject.call(batch, inside=self.tracer.listening(listener))
        parts = (leaf for path, leaf in leaves(result) if path[: len(self.output)] == self.output)
        return [operand for leaf in parts if (operand := self.tracer.operand(leaf))]

    def _record(self, batch: Batch, keeps_values: bool = False) -> Recording:
        recording = Recording(keeps_values)
        self.trace(batch, recording)
        return recording

    def _padding_culprits(self, padding: Padding, case: Case, variant: Batch) -> list[Culprit]:
        bare = padding.unpadded(case.batch)[0]
        if not (right := padding.run(bare, "A row with no padding")):
            return []
        for batch in (case.batch, variant):
            if any(self.variations.compare(right, padding.run(batch), np.arange(1))):
                tracker = PaddingTracker(self._record(bare, True), padding.unpadded(batch)[1])
                return tracker.culprits(self.trace(batch, tracker))
        return []

    def culprits(self, case: Case) -> list[Culprit]:
        if self.padding and case.variant is not None:
            return self._padding_culprits(self.padding, case, case.variant)
        tracker: Tracker
        batch = case.batch
        if case.kind == "nondeterministic":
            tracker = RepeatTracker(self._record(batch))
        elif case.others is not None and case.kept is not None:
            runs = batch, case.others, mixed(~case.kept, batch, case.others)
            tracker, batch = MixtureTracker(*map(self._record, runs)), mixed(case.kept, batch, case.others)
        else:  # neighbours' values do not matter, so copies of the row show the same difference
            rows, fewer = self.subject.inputs.batch, self.subject.smallest_size
            tracker = CopiesTracker(self._record(take(rows, [case.row] * fewer), True), fewer, case.size)
            batch = take(rows, [case.row] * case.size)
        return tracker.culprits(self.trace(batch, tracker))


def _cases_to_trace(variations: Variations, own_size: int) -> Iterator[Case]:
    """The smallest case of each kind, then larger ones, since an op may go wrong only past some size."""
    rounding = [case for case in variations.cases if case.kind == "batch" and variations.is_open(case.output)]
    larger = [case for case in rounding if case.size == own_size][:1] + rounding[-1:]
    larger += [case for case in rounding if not case.gap.rounding][:1]
    seen = set()
    for case in (*variations.smallest_cases(), *larger):
        if (
            key := ("batch" if case.kind == "position" else case.kind, case.size, case.variant is None)
        ) not in seen:
            seen.add(key)
            yield case


def _finding(kind: str, culprit: Culprit, message: str, **fields: Any) -> Finding:
    op, module, line, caller = culprit.site
    message += f" Reached from {caller}." if caller and caller != line else ""
    return Finding(kind, message, op=op, module=module, line=line, **fields)


def _blame(case: Case, culprit: Culprit) -> Finding:
    result = case.finding()
    if culprit.gap and case.variant is not None:
        message = (
            f"Its inputs agree for row {case.row} with and without padding, and its output does not: "
            f"{culprit.gap}."
        )
    elif culprit.gap:
        message = (
            f"Its inputs agree for row {case.row} alone and in a batch of {case.size}, and its output does "
            f"not: {culprit.gap}."
        )
    else:
        message = f"Its inputs agree and its output does not. {result.message}"
    if back := culprit.returns_at:
        place = f" at {back.line}" if back.line else ""
        message += f" The value left as a Python number or an array, and came back in {back.op}{place}."
    fields = (culprit.gap or case.gap).fields
    return _finding(
        case.kind, culprit, message, column=result.column, row=case.row, batch_size=case.size, **fields
    )


def findings_with_ops(
    tracer: Tracer, subject: Subject, variations: Variations, padding: Padding | None
) -> list[Finding]:
    """`check`'s findings, each with the first op at fault, where one shows."""
    findings = []
    for case in variations.smallest_cases():
        finding = case.finding()
        for site, *_ in _Search(tracer, subject, variations, padding, case.output).culprits(case)[:1]:
            message = f"It reaches the output {finding.column!r}. {finding.message}"
            finding = replace(finding, message=message, op=site.op, module=site.module, line=site.line)
        findings.append(finding)
    return findings


def locate_with(tracer: Tracer, fn: Callable[..., Any], x: Any, axis: int) -> Report:
    report = Report("locate")
    found: dict[Any, tuple[float, Finding]] = {}
    with keeping_state(fn):
        call, inputs, marks = prepare(fn, x, axis, *find_padding(fn, x, axis))
        subject = Subject(call, inputs, report)
        variations, padding = vary_all(subject, marks)
        search = _Search(tracer, subject, variations, padding)
        unplaced = []
        for case in _cases_to_trace(variations, subject.inputs.size):
            culprits = search.culprits(case)
            unplaced += [] if culprits else [case]
            for culprit in culprits:
                found.setdefault(culprit.site, (culprit.progress, _blame(case, culprit)))
        if found:  # an op at fault explains the other kinds, but not a dependence on padding
            unplaced = [case for case in unplaced if case.variant is not None]
        if unplaced:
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
    if not padding:
        report.unchecked.append("Padding: x holds no mask or lengths that fit its steps.")
    report.summary = (
        f"{count(subject.inputs.size, 'row')}, {count(report.runs, 'run')}, "
        f"{count(watch.count, 'op')} traced, {watch.recomputed:,} recomputed in float64."
    )
    return report
