"""What `check`, `locate`, `snoop` and the ledger return."""

import json
import math
from dataclasses import asdict, dataclass, field
from typing import Any

FORMAT_VERSION = 1

# These kinds inform; they leave a report ok.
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
    trials: list[Trial] = field(default_factory=list)
    axis: str = "row"  # what the trials' spans count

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

    def to_json(self, **extra: Any) -> str:
        """Strict JSON: NaN and the infinities are written as strings."""
        content = {"format": FORMAT_VERSION, "ok": self.ok, **vars(self), **extra}
        content["findings"] = [vars(finding) for finding in self.findings]
        content["trials"] = [asdict(trial) for trial in self.trials]
        return json.dumps(plain(content), allow_nan=False)

    def to_html(self) -> str:
        """One self-contained page."""
        from samebits.reports._html import as_html

        return as_html(self)


def plain(value: Any) -> Any:
    """`value` in JSON's types."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(value)
    return value if value is None or isinstance(value, str | int) else str(value)
