"""A report for the terminal, and the phrases that findings share."""

import textwrap
from collections.abc import Iterable
from typing import Any

from samebits.reports._model import Finding, Report

_WIDTH = 100
_SHOWN_OF_A_KIND = 25


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(names: Iterable[Any], limit: int = 8) -> str:
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:limit]) + (f" and {len(quoted) - limit} more" if len(quoted) > limit else "")


def printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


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


def as_text(report: Report, headline: str | None = None, limit: int = _SHOWN_OF_A_KIND) -> str:
    lines = [f"samebits {report.tool}: {headline or verdict(report)}", _paragraph(report.summary)]
    for kind in dict.fromkeys(finding.kind for finding in report.findings):
        findings = [finding for finding in report.findings if finding.kind == kind]
        lines.append("")
        for finding in findings[:limit]:
            label = f"{kind} (note)" if finding.is_note else kind.upper()
            lines += [printable(f"{label}  {subject(finding)}".rstrip()), _paragraph(finding.message)]
        if len(findings) > limit:
            lines.append(f"... and {len(findings) - limit:,} more of this kind; --json lists them all")
    for title, items in (("Notes", report.notes), ("Not checked", report.unchecked)):
        if items:
            lines += ["", f"{title}:", *(_paragraph(item, "  - ") for item in items)]
    return "\n".join(lines)
