"""What a ledger holds, now or as of an earlier run."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from samebits._audit.experiments.bits import Array
from samebits._audit.ledger.keys import unified
from samebits._audit.ledger.store import Piece, Store
from samebits._audit.ledger.values import Column, concatenated, joined
from samebits._support.wording import count


def key_parts(store: Store) -> dict[str, list[Any]]:
    """Each key column as it was stored: a part for each run that added rows, in that run's type."""
    return {name: [piece.values for piece in store.pieces(name, "key")] for name in store.key}


class Snapshot:
    """The accepted values after run `until`. With `as_seen`, that run's standing changes replace them."""

    def __init__(self, store: Store, until: int | None = None, as_seen: bool = False) -> None:
        if until is not None and not 1 <= until <= len(store.runs):
            raise ValueError(f"there is no run {until}: the ledger has {count(len(store.runs), 'run')}")
        self._store, self._as_seen = store, as_seen
        self.runs = store.runs[:until]
        self.size = sum(run["added"] for run in self.runs)
        self.names = list(dict.fromkeys(name for run in self.runs for name in run["columns"]))
        self.key_parts = {name: [p.values for p in self._pieces(name, "key")] for name in store.key}
        self.keys = {name: unified(name, parts) for name, parts in self.key_parts.items()}
        self._recordings = [run for run in self.runs if "retired" not in run]

    def _pieces(self, name: str, *roles: str) -> list[Piece]:
        return [piece for piece in self._store.pieces(name, *roles) if piece.run <= len(self.runs)]

    def _places(self, pieces: Sequence[Piece]) -> Array:
        """Where each row's newest value is among the pieces' values, or -1."""
        places, start = np.full(self.size, -1), 0
        for piece in pieces:
            end = start + len(piece.values)
            places[piece.rows] = -1 if piece.role == "cleared" else np.arange(start, end)
            start = end
        return places

    def _column(self, pieces: Sequence[Piece]) -> Column:
        values = joined([piece.values for piece in pieces]) if pieces else np.zeros(0)
        ends = tuple(accumulate(len(piece.values) for piece in pieces))
        is_in_order = len(values) == self.size and all(
            isinstance(piece.rows, slice) and piece.rows == slice(*span) and piece.role != "cleared"
            for piece, span in zip(pieces, pairwise((0, *ends)), strict=True)
        )
        places = None if is_in_order else self._places(pieces)
        return Column(values, places, ends, tuple(piece.run for piece in pieces))

    def _in_force(self, pieces: Sequence[Piece]) -> list[Piece]:
        """The pieces, cut down to the cells that no later one replaces or clears."""
        places, kept, start = self._places(pieces), [], 0
        for piece in pieces:
            end = start + len(piece.values)
            rows = np.r_[piece.rows]
            counts = places[rows] == np.arange(start, end)
            if counts.any():
                kept.append(piece._replace(rows=rows[counts], values=piece.values.filter(counts)))
            start = end
        return kept

    @cached_property
    def _carried_from(self) -> dict[str, int]:
        """For each column that the last run carries, the first run whose changes may still stand."""
        first: dict[str, int] = {}
        for before, run in pairwise(self._recordings):
            first = {name: first.get(name, before["run"]) for name in run.get("carries", ())}
        return first

    def _standing(self, name: str) -> list[Piece]:
        if not self._recordings:
            return []
        first = self._carried_from.get(name, self._recordings[-1]["run"])
        pieces = [piece for piece in self._pieces(name, "seen", "cleared") if piece.run >= first]
        return self._in_force(pieces) if pieces else []

    def standing(self, name: str) -> Column | None:
        """The changed values that the last run saw and did not accept, if there are any."""
        return self._column(pieces) if (pieces := self._standing(name)) else None

    def column(self, name: str) -> Column:
        pieces = self._pieces(name, "value", "accepted")
        return self._column(pieces + self._standing(name) if self._as_seen else pieces)

    def table(self) -> Any:
        """The keys and the accepted values, in the order of first recording."""
        columns = dict(self.keys)
        for name in self.names:
            pieces = self._in_force(self._pieces(name, "value", "accepted"))
            places = self._places(pieces)
            columns[name] = concatenated([p.values for p in pieces]).take(pa.array(places, mask=places < 0))
        return pa.table(columns)

    @cached_property
    def is_retired(self) -> Array:
        """For each row."""
        if len(self._recordings) == len(self.runs):
            return np.zeros(self.size, bool)
        return self._places(self._pieces(self._store.key[0], "retired")) >= 0

    @cached_property
    def retired_names(self) -> set[str]:
        """The columns that were retired, and that no run has recorded since."""
        names: set[str] = set()
        for run in self.runs:
            names |= set(run.get("retired_columns", ()))
            if names and "refused" not in run:
                names -= set(run["columns"])
        return names

    @property
    def meta(self) -> dict[str, str]:
        """What the last run was told with --meta."""
        return self._recordings[-1].get("meta", {}) if self._recordings else {}

    @property
    def passed_size(self) -> int:
        """The rows that it had when a run last ended with no alarm standing."""
        size = passed = 0
        for run in self._recordings:
            size += run["added"]
            standing = run.get("standing", run["changed"] if run["accepted"] is None else 0)
            if not standing and "refused" not in run:
                passed = size
        return passed
