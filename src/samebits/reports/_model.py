"""What `check`, `locate`, `snoop` and the ledger find."""

from dataclasses import dataclass, field
from typing import Any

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


@dataclass(frozen=True)
class Group:
    """The changes that a ledger found in one column of one series."""

    kind: str
    series: str  # empty if the table has only one
    column: str
    count: int
    first: str  # the times of the first and the last change
    last: str
    largest: str  # that change in words
    largest_at: str  # its time
    largest_key: str  # its whole key
    bins: tuple[int, ...]  # the stretches of the time axis that hold a change


@dataclass(frozen=True)
class Triage:
    """A ledger's changes, summed up. The text and the page show it in place of a finding for each value."""

    groups: tuple[Group, ...]  # the most telling first; it may be only some
    total: int  # groups
    standing: int  # those that were not accepted
    axis: str
    ticks: tuple[tuple[float, str], ...]  # places on the axis, from 0 to 1, and their labels
    counts: dict[str, tuple[int, ...]]  # for each kind, the changes in each stretch of the axis

    def shown(self, limit: int) -> list[Group]:
        """The most telling groups: the alarms first, and the longest of those first."""
        return sorted(self.groups[:limit], key=lambda group: (group.kind in NOTE_KINDS, -group.count))


@dataclass(repr=False)
class Outcome:
    """What a report holds, without the forms that it takes."""

    tool: str
    summary: str = ""
    findings: list[Finding] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    compared: int = 0  # values
    runs: int = 0  # calls of the user's function
    _trials: list[Trial] = field(default_factory=list, init=False, compare=False)
    _triage: Triage | None = field(default=None, init=False, compare=False)
    _headline: str | None = field(default=None, init=False, compare=False)  # in place of the usual verdict

    @property
    def alarms(self) -> list[Finding]:
        """The findings that are not notes."""
        return [finding for finding in self.findings if not finding.is_note]

    @property
    def ok(self) -> bool:
        return self.compared > 0 and not self.alarms
