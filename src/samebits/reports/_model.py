"""What `check`, `locate`, `snoop` and the ledger return."""

import json
import math
from dataclasses import dataclass, field
from typing import Any

_JSON_FORMAT = 1
_JSON_MEMBERS = ("tool", "summary", "compared", "runs", "notes", "unchecked")

NOTE_KINDS = frozenset({"history", "accepted"})


@dataclass(frozen=True)
class Finding:
    """One proven dependence. Fields that do not apply to its kind are None."""

    kind: str
    message: str
    column: Any = None  # the output: a table's column, or a path into a nested result
    row: int | None = None  # the first row seen to change
    time: str | None = None  # that row's time
    key: dict[str, str] | None = None  # that row's key, in a ledger
    inputs: tuple[Any, ...] | None = None  # the input columns whose future it reads
    horizon: int | None = None  # how many time steps ahead it was seen to read
    warmup: int | None = None  # time steps after which the start no longer matters
    batch_size: int | None = None  # of the smallest failing case
    ulps: int | None = None  # the largest difference, in units in the last place
    before: Any = None
    after: Any = None
    op: str | None = None
    module: str | None = None
    line: str | None = None

    @property
    def is_note(self) -> bool:
        """Whether it only informs, and leaves the report ok."""
        return self.kind in NOTE_KINDS


@dataclass(frozen=True)
class Trial:
    """One experiment, for the plot: rows up to `extent` were compared, and the `changed` spans differed."""

    label: str
    kind: str
    extent: int
    changed: tuple[tuple[int, int], ...] = ()  # first and last row of each span


@dataclass(repr=False)
class Report:
    """`ok` is true if something was compared and no finding is more than a note."""

    tool: str
    summary: str = ""
    findings: list[Finding] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    compared: int = 0  # values
    runs: int = 0  # calls of the user's function
    _trials: list[Trial] = field(default_factory=list, init=False, compare=False)

    @property
    def alarms(self) -> list[Finding]:
        """The findings that are not notes."""
        return [finding for finding in self.findings if not finding.is_note]

    @property
    def ok(self) -> bool:
        return self.compared > 0 and not self.alarms

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        from samebits.reports._text import as_text

        return as_text(self)

    def to_json(self) -> str:
        """Strict JSON: NaN and the infinities are written as strings."""
        content: dict[str, Any] = {"format": _JSON_FORMAT, "ok": self.ok}
        content |= {name: getattr(self, name) for name in _JSON_MEMBERS}
        content["findings"] = [{**vars(finding), "is_note": finding.is_note} for finding in self.findings]
        return json.dumps(_plain(content), allow_nan=False)

    def to_html(self) -> str:
        """One self-contained page."""
        from samebits.reports._html import as_html

        return as_html(self)


def _plain(value: Any) -> Any:
    """`value` in JSON's types."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(value)
    return value if value is None or isinstance(value, str | int) else str(value)
