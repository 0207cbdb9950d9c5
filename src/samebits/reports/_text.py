"""A report for the terminal."""

import textwrap

from samebits._wording import count, printable
from samebits.reports._model import Finding, Report

_WIDTH = 100
_SHOWN_OF_A_KIND = 25


def verdict(report: Report) -> str:
    if report.alarms:
        return count(len(report.alarms), "finding")
    return "ok" if report.ok else "nothing was compared"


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


def as_text(report: Report, headline: str | None = None) -> str:
    lines = [f"samebits {report.tool}: {headline or verdict(report)}", _paragraph(report.summary)]
    for kind in dict.fromkeys(finding.kind for finding in report.findings):
        findings = [finding for finding in report.findings if finding.kind == kind]
        lines.append("")
        for finding in findings[:_SHOWN_OF_A_KIND]:
            label = f"{kind} (note)" if finding.is_note else kind.upper()
            lines += [printable(f"{label}  {subject(finding)}".rstrip()), _paragraph(finding.message)]
        if (more := len(findings) - _SHOWN_OF_A_KIND) > 0:
            lines.append(f"... and {more:,} more of this kind; --json lists them")
    for title, items in (("Notes", report.notes), ("Not checked", report.unchecked)):
        if items:
            lines += ["", f"{title}:", *(_paragraph(item, "  - ") for item in items)]
    return "\n".join(lines)
