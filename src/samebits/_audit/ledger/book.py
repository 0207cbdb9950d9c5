"""A ledger's contents, or a file's, as columns to compare."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from samebits._audit.ledger.keys import unified
from samebits._audit.ledger.sheet import Sheet
from samebits._audit.ledger.store import Piece, Store
from samebits._audit.ledger.values import joined
from samebits._experiments.bits import Array
from samebits._wording import count


class _Column(NamedTuple):
    values: Array
    places: Array | None = None  # of each row's newest value, or -1; None if the values are in row order

    def places_of(self, rows: Array) -> Array:
        return rows if self.places is None else self.places[rows]


class Book:
    """What a ledger holds: now, or as the file of run `until` had it."""

    def __init__(self, store: Store, until: int | None = None) -> None:
        if until is not None and not 1 <= until <= len(store.runs):
            raise ValueError(f"there is no run {until}: the ledger has {count(len(store.runs), 'run')}")
        self._store, self._until = store, until
        runs = store.runs[:until]
        self.size = sum(run["added"] for run in runs)
        self.names = list(dict.fromkeys(name for run in runs for name in run["columns"]))
        self.keys = {name: unified(name, [p.values for p in self._pieces(name)]) for name in store.key}

    def _pieces(self, name: str) -> list[Piece]:
        return [
            piece
            for piece in self._store.pieces(name)
            if piece.run <= (self._until or piece.run) and (piece.role != "seen" or piece.run == self._until)
        ]

    def column(self, name: str) -> _Column:
        pieces = self._pieces(name)
        values = joined([piece.values for piece in pieces]) if pieces else np.zeros(0)
        bounds = pairwise(accumulate((len(piece.values) for piece in pieces), initial=0))
        moves = [(piece.rows, slice(*span)) for piece, span in zip(pieces, bounds, strict=True)]
        if len(values) == self.size and all(isinstance(rows, slice) and rows == at for rows, at in moves):
            return _Column(values)
        places = np.full(self.size, -1)
        for rows, at in moves:
            places[rows] = np.arange(at.start, at.stop)
        return _Column(values, places)


class Loose:
    """A file's table, with the interface of a Book."""

    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self.size, self.names, self.keys = sheet.size, list(sheet.values), sheet.keys

    def column(self, name: str) -> _Column:
        return _Column(joined([self._sheet.values[name]]))
