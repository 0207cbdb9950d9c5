"""Comparing two tables, each a ledger or a file."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from samebits._audit.experiments import progress
from samebits._audit.experiments.bits import Array
from samebits._audit.ledger.keys import match_rows
from samebits._audit.ledger.sheet import Sheet
from samebits._audit.ledger.snapshot import Snapshot
from samebits._audit.ledger.values import changed
from samebits._audit.tables.names import fold

_BLOCK_ROWS = 1 << 16  # compared at a time: temporaries as long as a large table cost more than the work


class Changes(NamedTuple):
    """The values of one column that differ."""

    name: str  # as the older table spells it
    rows: Array  # of the newer table, in order
    before: Array
    after: Array
    kind: str = "changed"

    def part(self, chosen: Array, kind: str) -> "Changes":
        return Changes(self.name, self.rows[chosen], self.before[chosen], self.after[chosen], kind)


class Comparison:
    """Of a newer table with an older one, over the keys and columns that they share."""

    def __init__(self, old: Snapshot | Sheet, new: Snapshot | Sheet, ignore: list[str]) -> None:
        self.old, self.new = old, new
        new_keys = {fold(name): column for name, column in new.keys.items()}
        if old.size and set(map(fold, old.keys)) != set(new_keys):
            raise ValueError(f"the recorded key is {','.join(old.keys)}, not {','.join(new.keys)}")
        self.new_keys = {name: new_keys[fold(name)] for name in old.keys or new.keys}  # under the older names
        self.matches = match_rows(old.keys, self.new_keys) if old.size else np.full(new.size, -1)
        self.shared, self.fresh = np.flatnonzero(self.matches >= 0), np.flatnonzero(self.matches < 0)

        self.ignored = set(map(fold, ignore))
        old_names = {fold(name): name for name in old.names}
        new_names = {fold(name): name for name in new.names}
        retired = old.retired_names if isinstance(old, Snapshot) else set()
        self.absent_names = [
            n for folded, n in old_names.items() if folded not in new_names and n not in retired
        ]
        self.fresh_names = [name for folded, name in new_names.items() if folded not in old_names]
        # These three are by the newer table's names.
        self.old_name = {name: old_names.get(folded, name) for folded, name in new_names.items()}
        self.changes: dict[str, Changes] = {}
        self.unrecorded: dict[str, Array] = {}  # a mask of the rows that have no older value

        self.compared = 0  # values
        self.changed_runs: set[int] = set()  # those that recorded the values that changed
        for folded, name in new_names.items():
            self.unrecorded[name] = np.ones(new.size, bool)
            if folded in old_names and folded not in self.ignored:
                self._compare(name)

    def _compare(self, name: str) -> None:
        progress.announce(f"column {name}")
        old, new, found = self.old.column(self.old_name[name]), self.new.column(name), []
        for start in range(0, len(self.shared), _BLOCK_ROWS):
            rows = self.shared[start : start + _BLOCK_ROWS]
            old_places, new_places = old.places_of(self.matches[rows]), new.places_of(rows)
            both = (old_places >= 0) & (new_places >= 0)
            compared, before, after = rows[both], old.values[old_places[both]], new.values[new_places[both]]
            if (different := changed(before, after)).any():
                found.append((compared[different], before[different], after[different]))
            self.compared += len(compared)
            self.unrecorded[name][compared] = False
        if found:
            rows, before, after = map(np.concatenate, zip(*found, strict=True))
            self.changes[name] = Changes(self.old_name[name], rows, before, after)
            self.changed_runs |= old.runs_of(self.matches[rows])

    @cached_property
    def is_absent(self) -> Array:
        """For each older row, whether the newer table lacks it though it was not retired."""
        absent = ~self.old.is_retired if isinstance(self.old, Snapshot) else np.ones(self.old.size, bool)
        absent[self.matches[self.shared]] = False
        return absent
