"""A comparison as findings, notes and counts."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from samebits._audit.experiments.bits import Array, scalar
from samebits._audit.ledger.causes import likely_cause
from samebits._audit.ledger.comparison import Changes, Comparison
from samebits._audit.ledger.keys import key_texts
from samebits._audit.ledger.snapshot import Snapshot
from samebits._audit.ledger.triage import Grouping, change_text, float_distances
from samebits._support.wording import count, listing
from samebits.reports import Finding, Report

_MOST_FINDINGS = 100_000
_SHOWN_META = 3  # earlier values of one name


def _scalars(values: Array) -> list[Any]:
    return values.tolist() if values.dtype.kind in "bif" else list(map(scalar, values))


def _findings(comparison: Comparison, changes: Sequence[Changes], largest: Sequence[Array]) -> list[Finding]:
    """One for each value, up to a limit. The largest of each shown group is among them, whatever the rest."""
    listed, room = [], _MOST_FINDINGS
    for column, kept in zip(changes, largest, strict=True):
        if len(column.rows) > room:
            column = column.part(np.union1d(np.arange(max(room, 1)), kept), column.kind)
        listed.append(column)
        room -= len(column.rows)
    all_rows = np.unique(np.concatenate([column.rows for column in listed]))
    keys = dict(zip(all_rows.tolist(), key_texts(comparison.new.keys, all_rows), strict=True))
    findings = []
    for name, rows, before, after, kind in listed:
        cells = zip(
            rows.tolist(), _scalars(before), _scalars(after), float_distances(before, after), strict=True
        )
        findings += [
            Finding(
                kind, change_text(old, new, ulps), name, row, key=keys[row], before=old, after=new, ulps=ulps
            )
            for row, old, new, ulps in cells
        ]
    return sorted(findings, key=lambda finding: finding.row or 0)


def _cause_notes(changes: Sequence[Changes]) -> list[str]:
    explained: dict[str, list[str]] = {}
    for column in changes:
        if column.kind == "changed" and (cause := likely_cause(column.before, column.after)):
            explained.setdefault(cause, []).append(column.name)
    return [f"In {listing(names)}, {cause}" for cause, names in explained.items()]


def _meta_notes(comparison: Comparison, meta: dict[str, str]) -> Iterator[str]:
    """Against the runs that recorded the changed values: the last run may already have had the new model."""
    if not isinstance(comparison.old, Snapshot):
        return
    earlier = {run: comparison.old.runs[run - 1].get("meta", {}) for run in sorted(comparison.changed_runs)}
    for name in dict.fromkeys(name for each in (meta, *earlier.values()) for name in each):
        first_runs: dict[str | None, int] = {}
        for run, each in earlier.items():
            if each.get(name) != meta.get(name):
                first_runs.setdefault(each.get(name), run)
        if first_runs:
            was = [f"{_given(value)} in run {run}" for value, run in list(first_runs.items())[-_SHOWN_META:]]
            now = _given(meta.get(name))
            yield f"Beside these changes, {name} is now {now}, and was {' and '.join(was)}."


def _given(value: str | None) -> str:
    return "not given" if value is None else repr(value)


def _unchecked(comparison: Comparison) -> Iterator[str]:
    if comparison.absent_names:
        yield f"Earlier columns that are absent or ignored now: {listing(comparison.absent_names)}."
    if len(rows := np.flatnonzero(comparison.is_absent)):
        ends = [" ".join(key.values()) for key in key_texts(comparison.old.keys, rows[[0, -1]])]
        span = ends[0] if len(rows) == 1 else f"the first is {ends[0]} and the last {ends[1]}"
        yield f"{count(len(rows), 'earlier row')} absent now: {span}."


def describe(
    report: Report, comparison: Comparison, changes: Sequence[Changes], meta: dict[str, str] | None
) -> str:
    """Fills in the report, and words the counts. `meta` is the newer table's, if it is a run of a ledger."""
    report.compared = comparison.compared
    outcome = "none changed"
    if changes:
        grouping = Grouping(comparison.new.keys, changes)
        report._triage = grouping.triage()
        report.findings = _findings(comparison, changes, grouping.largest())
        report.notes += _cause_notes(changes)
        report.notes += _meta_notes(comparison, meta) if meta is not None else ()
        values = sum(len(column.rows) for column in changes)
        if values > len(report.findings):
            report.notes.append(f"Only {len(report.findings):,} of the changed values are listed.")
        is_changed = np.zeros(comparison.new.size, bool)
        for column in changes:
            is_changed[column.rows] = True
        outcome = f"{count(values, 'value')} changed in {count(int(is_changed.sum()), 'row')}"
    if comparison.old.size and comparison.fresh_names:
        report.notes.append(f"New columns: {listing(comparison.fresh_names)}.")
    report.unchecked += _unchecked(comparison)
    shared, fresh = count(len(comparison.shared), "row"), count(len(comparison.fresh), "new row")
    return f"{shared} compared, {outcome}, {fresh}"
