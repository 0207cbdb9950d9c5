"""A report for the terminal."""

import textwrap

from samebits._support.wording import count, listing, printable
from samebits.reports._model import NOTE_KINDS, Finding, Group, Outcome

_WIDTH = 100
_SHOWN_OF_A_KIND = 25
_SHOWN_WARMUPS = 8


def verdict(report: Outcome) -> str:
    if not (alarms := len(report.alarms)):
        return report._headline or ("ok" if report.ok else "nothing was compared")
    others = sum(not finding.is_note for finding in ungrouped(report))
    groups = others + (report._triage.standing if report._triage else 0)
    findings = count(alarms, "finding")
    return f"{findings} in {count(groups, 'group')}" if groups < alarms else findings


def ungrouped(report: Outcome) -> list[Finding]:
    """The findings to show one by one: those that no triage sums up."""
    kinds = report._triage.counts if report._triage else ()
    return _with_one_history([finding for finding in report.findings if finding.kind not in kinds])


def _with_one_history(findings: list[Finding]) -> list[Finding]:
    """Most indicators need a warm-up, and a note for each would bury the alarms."""
    notes = [finding for finding in findings if finding.kind == "history"]
    if len(notes) < 2:
        return findings
    needs = sorted((note for note in notes if note.warmup is not None), key=lambda note: -(note.warmup or 0))
    sentences = [f"{count(len(notes), 'output')} depend on where the data starts."]
    if endless := [note.column for note in notes if note.warmup is None]:
        sentences.append(f"A later start still shows at the end in {listing(endless)}.")
    if needs:
        longest = ", ".join(f"{note.column!r} {note.warmup:,}" for note in needs[:_SHOWN_WARMUPS])
        more = f" and {len(needs) - _SHOWN_WARMUPS} more" if len(needs) > _SHOWN_WARMUPS else ""
        sentences.append(f"Steps of warm-up, after which only rounding can differ: {longest}{more}.")
    sentences.append("The report's findings, and --json, have each one.")
    others = [finding for finding in findings if finding.kind != "history"]
    return [*others, Finding("history", " ".join(sentences))]


def subject(finding: Finding) -> str:
    """What the finding is about: an op and its place, or an output."""
    if finding.op:
        return finding.op + "".join(
            f" {word} {place}" for word, place in (("in", finding.module), ("at", finding.line)) if place
        )
    key = " ".join(f"{name}={value}" for name, value in (finding.key or {}).items())
    return " ".join(part for part in (key, "" if finding.column is None else str(finding.column)) if part)


def _paragraph(text: str, first: str = "    ") -> str:
    return textwrap.fill(
        printable(text), _WIDTH, initial_indent=first, subsequent_indent="    ", break_on_hyphens=False
    )


def _entry(kind: str, about: str, message: str) -> list[str]:
    label = f"{kind} (note)" if kind in NOTE_KINDS else kind.upper()
    return [printable(f"{label}  {about}".rstrip()), _paragraph(message)]


def _group_entry(group: Group) -> list[str]:
    if group.count == 1:
        return _entry(group.kind, f"{group.largest_key} {group.column}", group.largest)
    return _entry(
        group.kind,
        f"{group.series} {group.column}".lstrip(),
        f"{group.count:,} values from {group.first} to {group.last}; the largest change is at "
        f"{group.largest_at}: {group.largest}",
    )


def as_text(report: Outcome) -> str:
    lines = [f"samebits {report.tool}: {verdict(report)}", _paragraph(report.summary)]
    single = ungrouped(report)
    for kind in dict.fromkeys(finding.kind for finding in single):
        findings = [finding for finding in single if finding.kind == kind]
        lines.append("")
        for finding in findings[:_SHOWN_OF_A_KIND]:
            lines += _entry(kind, subject(finding), finding.message)
        if (more := len(findings) - _SHOWN_OF_A_KIND) > 0:
            lines.append(f"... and {more:,} more of this kind; --json lists them")
    if triage := report._triage:
        lines += ["", *(line for group in triage.shown(_SHOWN_OF_A_KIND) for line in _group_entry(group))]
        if (more := triage.total - _SHOWN_OF_A_KIND) > 0:
            lines.append(
                f"... and {count(more, 'more group')}; --html shows more, and --json lists the values"
            )
    for title, items in (("Notes", report.notes), ("Not checked", report.unchecked)):
        if items:
            lines += ["", f"{title}:", *(_paragraph(item, "  - ") for item in items)]
    return "\n".join(lines)
