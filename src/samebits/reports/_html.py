"""A report as one page with no script and no outside resource."""

from html import escape

from samebits.reports._model import NOTE_KINDS, Finding, Outcome, Trial
from samebits.reports._text import subject, ungrouped, verdict
from samebits.reports._triage_html import triage_html

_SHOWN = 500
_LABELS, _PLOT, _LINE = 250, 640, 16
_AXES = {  # what each tool's trials count
    "check": "position in the batch",
    "locate": "position in the batch",
    "snoop": "time step",
}

# Every rule stays inside the report's own element, since a notebook puts it in a page of its own.
_STYLE = """
.samebits { --ink: #1c2128; --dim: #59636e; --paper: #fff; --rule: #d8dee4;
  --alarm: #c62f22; --rounding: #a86400; --note: #0b62c4; --ok: #17753a; }
@media (prefers-color-scheme: dark) { .samebits { --ink: #e6edf3; --dim: #9aa4af; --paper: #11151b;
  --rule: #343c46; --alarm: #ff7b72; --rounding: #e3a93c; --note: #6cb6ff; --ok: #56d364; } }
.samebits { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 920px; padding: .5rem 1rem; overflow-wrap: anywhere; }
body.samebits { margin: 1.5rem auto; }
.samebits h1 { font-size: 1.5rem; margin-bottom: .2rem; }
.samebits h2 { font-size: 1.1rem; margin-top: 2rem; } .samebits h3 { font-size: 1rem; margin: 0; }
.samebits p { margin: .2rem 0; } .samebits .dim { color: var(--dim); }
.samebits article { border-left: 4px solid var(--tone); padding: .2rem .8rem; margin: .8rem 0; }
.samebits .alarm { --tone: var(--alarm); } .samebits .rounding { --tone: var(--rounding); }
.samebits .note { --tone: var(--note); } .samebits .ok { --tone: var(--ok); }
.samebits .same { --tone: var(--rule); } .samebits b { color: var(--tone); }
.samebits figure { margin: .6rem 0; overflow-x: auto; } .samebits svg { width: 100%; min-width: 720px; }
.samebits svg text { font-size: 11px; fill: var(--dim); } .samebits rect { fill: var(--tone); }
.samebits i { display: inline-block; width: .8em; height: .8em; background: var(--tone); margin-right: .3em; }
.samebits figcaption span { margin-right: 1.2em; white-space: nowrap; }
.samebits table { border-collapse: collapse; width: 100%; min-width: 720px; font-size: 13px; color: inherit; }
.samebits th, .samebits td { text-align: left; vertical-align: top; padding: .3rem .6rem .3rem 0;
  border-bottom: 1px solid var(--rule); background: var(--paper); overflow-wrap: break-word; }
.samebits .number { text-align: right; } .samebits .short { white-space: nowrap; }
"""


def _tone(kind: str) -> str:
    if kind in NOTE_KINDS:
        return "note"
    return "rounding" if kind in ("length", "batch", "position", "padding", "cache", "prefill") else "alarm"


def _card(finding: Finding) -> str:
    return (
        f'<article class="{_tone(finding.kind)}"><h3><b>{escape(finding.kind)}</b> '
        f"<code>{escape(subject(finding))}</code></h3><p>{escape(finding.message)}</p></article>"
    )


def _bar(trial: Trial, top: int, scale: float) -> str:
    def rectangle(first: int, last: int, tone: str) -> str:
        width = max((last + 1 - first) * scale, 3)  # one row in a million must still show
        return (
            f'<rect class="{tone}" x="{_LABELS + first * scale:.1f}" y="{top}" width="{width:.1f}" '
            f'height="{_LINE - 4}"><title>{first:,} to {last:,}</title></rect>'
        )

    label = f'<text x="{_LABELS - 8}" y="{top + 10}" text-anchor="end">{escape(trial.label)}</text>'
    spans = (rectangle(first, last, _tone(trial.kind)) for first, last in trial.changed)
    return label + rectangle(0, trial.extent - 1, "same") + "".join(spans)


def _plot(report: Outcome) -> str:
    extent = max(trial.extent for trial in report._trials)
    scale, bottom = _PLOT / extent, len(report._trials) * _LINE
    bars = "".join(_bar(trial, index * _LINE, scale) for index, trial in enumerate(report._trials))
    ticks = "".join(
        f'<text x="{_LABELS + (tick + 0.5) * scale:.1f}" y="{bottom + 12}" '
        f'text-anchor="middle">{tick:,}</text>'
        for tick in sorted({(extent - 1) * quarter // 4 for quarter in range(5)})
    )
    name = (
        f'<text x="{_LABELS + _PLOT / 2}" y="{bottom + 28}" text-anchor="middle">{_AXES[report.tool]}</text>'
    )
    kinds = dict.fromkeys(trial.kind for trial in report._trials if trial.changed)
    legend = '<span class="same"><i></i>compared, same bits</span>' + "".join(
        f'<span class="{_tone(kind)}"><i></i>changed ({escape(kind)})</span>' for kind in kinds
    )
    return (
        f"<h2>Which rows changed in which experiment</h2>"
        f'<figure><figcaption class="dim">{legend}</figcaption>'
        f'<svg role="img" aria-label="Changed rows in each experiment" '
        f'viewBox="0 -8 {_LABELS + _PLOT + 30} {bottom + 44}">{bars}{ticks}{name}</svg></figure>'
    )


def _cards(title: str, findings: list[Finding]) -> str:
    more = f'<p class="dim">and {len(findings) - _SHOWN:,} more</p>' if len(findings) > _SHOWN else ""
    return f"<h2>{title}</h2>{''.join(map(_card, findings[:_SHOWN]))}{more}" if findings else ""


def _items(title: str, items: list[str]) -> str:
    return (
        f"<h2>{title}</h2><ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>" if items else ""
    )


def _contents(report: Outcome) -> str:
    tone, single = "ok" if report.ok else "alarm" if report.alarms else "rounding", ungrouped(report)
    parts = [
        f'<h1>samebits {escape(report.tool)}: <b class="{tone}">{verdict(report)}</b></h1>',
        f'<p class="dim">{escape(report.summary)}</p>',
        _cards("Findings", [finding for finding in single if not finding.is_note]),
        triage_html(report._triage) if report._triage else "",
        _plot(report) if report._trials else "",
        _cards("Worth knowing", [finding for finding in single if finding.is_note]),
        _items("Notes", report.notes),
        _items("Not checked", report.unchecked),
    ]
    return "\n".join(part for part in parts if part)


def as_fragment(report: Outcome) -> str:
    """For a notebook. The other two classes keep it from typesetting the text between dollar signs."""
    classes = "samebits tex2jax_ignore mathjax_ignore"
    return f'<style>{_STYLE}</style><div class="{classes}">{_contents(report)}</div>'


def as_html(report: Outcome) -> str:
    return (
        '<!doctype html><html lang="en" style="color-scheme: light dark"><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>samebits {escape(report.tool)}: {verdict(report)}</title><style>{_STYLE}</style>\n"
        f'<body class="samebits">{_contents(report)}</body></html>\n'
    )
