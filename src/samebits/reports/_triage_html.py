"""A ledger's changes on the page: one table of their groups, and a plot of them over time."""

from html import escape

from samebits._support.wording import count
from samebits.reports._model import NOTE_KINDS, Group, Triage

_PLOTTED = 25  # groups
_LABELS, _PLOT, _MARGIN = 190, 660, 70  # widths
_BARS, _LINE = 90, 16  # heights
_LABEL_CHARACTERS, _CHARACTER = 28, 7


def _tone(kind: str) -> str:
    return "note" if kind in NOTE_KINDS else "alarm"


def _row(group: Group, has_series: bool) -> str:
    series = f"<td>{escape(group.series)}</td>" if has_series else ""
    at = f'<br><span class="dim">at {escape(group.largest_at)}</span>' if group.count > 1 else ""
    return (
        f'<tr><td><b class="{_tone(group.kind)}">{escape(group.kind)}</b></td>{series}'
        f'<td>{escape(group.column)}</td><td class="number">{group.count:,}</td>'
        f'<td class="short">{escape(group.first)}</td><td class="short">{escape(group.last)}</td>'
        f"<td>{escape(group.largest)}{at}</td></tr>"
    )


def _table(triage: Triage) -> str:
    groups = triage.shown(len(triage.groups))
    has_series = any(group.series for group in groups)
    more = triage.total - len(groups)
    return (
        f"<h2>Changes</h2><figure><table><tr><th></th>{'<th>Series</th>' if has_series else ''}"
        '<th>Column</th><th class="number">Values</th><th>First</th><th>Last</th><th>Largest change</th></tr>'
        f"{''.join(_row(group, has_series) for group in groups)}</table></figure>"
        + (f'<p class="dim">and {count(more, "more group")}</p>' if more else "")
    )


def _text(x: float, y: float, anchor: str, text: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _box(tone: str, x: float, y: float, width: float, height: float, title: str = "") -> str:
    place = f'x="{_LABELS + x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect class="{tone}" {place}>{f"<title>{title}</title>" if title else ""}</rect>'


def _histogram(triage: Triage, width: float) -> str:
    stacks = list(zip(*triage.counts.values(), strict=True))
    most = max(map(sum, stacks))
    parts = [_text(_LABELS - 8, 10, "end", count(most, "value")), _text(_LABELS - 8, _BARS, "end", "0")]
    for at, stack in enumerate(stacks):
        top = float(_BARS)
        for kind, number in zip(triage.counts, stack, strict=True):
            if number:
                height = max(_BARS * number / most, 2)  # one value in a million must still show
                top -= height
                parts.append(_box(_tone(kind), at * width, top, width, height, f"{number:,} {escape(kind)}"))
    return "".join(parts) + _box("same", 0, _BARS, _PLOT, 1)


def _strip(group: Group, top: int, width: float) -> str:
    label = f"{group.series} {group.column}".lstrip()
    if len(label) > _LABEL_CHARACTERS:
        label = "…" + label[1 - _LABEL_CHARACTERS :]
    marks = (_box(_tone(group.kind), at * width, top, width, _LINE - 4) for at in group.bins)
    return (
        _text(_LABELS - 8, top + 10, "end", label) + _box("same", 0, top, _PLOT, _LINE - 4) + "".join(marks)
    )


def _axis(triage: Triage, top: int) -> str:
    parts, free = [_text(_LABELS + _PLOT / 2, top + 30, "middle", triage.axis)], 0.0
    for share, label in triage.ticks:
        x, half = _LABELS + share * _PLOT, len(label) * _CHARACTER / 2
        if x - half >= free:  # uneven dates may put two ticks side by side
            parts.append(_text(x, top + 12, "middle", label))
            free = x + half
    return "".join(parts)


def _plot(triage: Triage) -> str:
    width = _PLOT / len(next(iter(triage.counts.values())))
    groups, top = triage.shown(_PLOTTED), _BARS + 12
    strips = "".join(_strip(group, top + at * _LINE, width) for at, group in enumerate(groups))
    bottom = top + len(groups) * _LINE
    legend = "".join(f'<span class="{_tone(kind)}"><i></i>{escape(kind)}</span>' for kind in triage.counts)
    return (
        f'<h2>Changes over time</h2><figure><figcaption class="dim">{legend}</figcaption>'
        '<svg role="img" aria-label="How many values changed over time, and when in each group" '
        f'viewBox="0 -8 {_LABELS + _PLOT + _MARGIN} {bottom + 46}">'
        f"{_histogram(triage, width)}{strips}{_axis(triage, bottom)}</svg></figure>"
    )


def triage_html(triage: Triage) -> str:
    return _table(triage) + _plot(triage)
