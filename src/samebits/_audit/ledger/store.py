"""The ledger's file format. Rows are only ever inserted, and one run is one transaction.

Each key has a row number, given in the order of first recording. A piece holds one column's values for some
row numbers, as an Arrow IPC stream, so that a million rows are a few inserts and every bit is kept. Its
column `value` holds the values, and `row` their row numbers, unless those count up from `first_row`.
Of the pieces that hold a cell, the last one counts; a `seen` piece counts only for its own run.

A digest is the SHA-256 of a JSON list, as `json.dumps` writes it by default, and then the data: `[id]` and
`details` for a run, `[run, name, role, first_row]` and `data` for a piece.
"""

import datetime
import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from samebits._audit.ledger.database import transaction
from samebits._experiments.bits import Array
from samebits._settings import info

SCHEMA_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"sbit")
_PIECE_ROWS = 1 << 19
_PIECE_BYTES = 1 << 26  # SQLite refuses a row of over 10^9 bytes
# Without options, environment variables choose the version of the stream.
_IPC = pa.ipc.IpcWriteOptions(metadata_version=pa.ipc.MetadataVersion.V5, use_legacy_format=False)

_TABLES = {
    "runs": "id INTEGER PRIMARY KEY, details TEXT NOT NULL, digest BLOB NOT NULL",
    "pieces": "id INTEGER PRIMARY KEY, run INTEGER NOT NULL REFERENCES runs DEFERRABLE INITIALLY DEFERRED, "
    "name TEXT NOT NULL, role TEXT NOT NULL, first_row INTEGER NOT NULL, digest BLOB NOT NULL, "
    "data BLOB NOT NULL",
}


class Piece(NamedTuple):
    run: int
    role: str  # "key", "value", "accepted" for a revision, or "seen" for a change that was not accepted
    rows: Array | slice
    values: Any


def _digest(data: Any, *fields: Any) -> bytes:
    state = hashlib.sha256(json.dumps(fields).encode())
    state.update(data)
    return state.digest()


class Store:
    def __init__(self, connection: sqlite3.Connection, path: str, writes: bool) -> None:
        self._connection, self._path = connection, path
        self.runs: list[dict[str, Any]] = []
        self._ids: dict[str, list[int]] = {}  # of each column's pieces
        self._pieces_added = 0
        owner, version, tables = (
            connection.execute(query).fetchone()[0]
            for query in (
                "PRAGMA application_id",
                "PRAGMA user_version",
                "SELECT count(*) FROM sqlite_master",
            )
        )
        if not os.path.getsize(path):  # new, or its first run was interrupted
            if writes:
                self._create()
            return
        if owner != _APPLICATION_ID or not tables:
            raise ValueError(f"{path} is not a samebits ledger, and was left untouched")
        if version > SCHEMA_VERSION:
            raise ValueError(
                f"{path} has schema version {version}, newer than this samebits knows ({SCHEMA_VERSION}). "
                "It was left untouched; upgrade samebits"
            )
        problem = connection.execute("PRAGMA quick_check(1)").fetchone()[0]
        if problem != "ok" or version != SCHEMA_VERSION:
            raise self._corrupt(problem if problem != "ok" else f"schema version {version}")
        self._verify()

    @property
    def key(self) -> list[str]:
        return self.runs[0]["key"] if self.runs else []

    def _corrupt(self, problem: str) -> ValueError:
        return ValueError(f"{self._path} is corrupt ({problem}). It was left untouched; restore a backup")

    def _create(self) -> None:
        execute = self._connection.execute
        execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
        for table, columns in _TABLES.items():
            execute(f"CREATE TABLE {table} ({columns})")
            for action in ("UPDATE", "DELETE"):
                execute(
                    f"CREATE TRIGGER {table}_no_{action.lower()} BEFORE {action} ON {table} "
                    "BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END"
                )

    def _verify(self) -> None:
        """SQLite checks its own structure but not the bytes of a value, so everything carries a digest."""
        for number, details, digest in self._connection.execute("SELECT * FROM runs ORDER BY id"):
            if number != len(self.runs) + 1 or digest != _digest(str(details).encode(), number):
                raise self._corrupt(f"run {len(self.runs) + 1} does not match its digest")
            self.runs.append({"run": number, **json.loads(details)})
        for number, *fields, digest, data in self._connection.execute("SELECT * FROM pieces ORDER BY id"):
            if not isinstance(data, bytes) or bytes in map(type, fields) or digest != _digest(data, *fields):
                raise self._corrupt(f"piece {number} does not match its digest")
            self._ids.setdefault(fields[1], []).append(number)
        if sum(map(len, self._ids.values())) != sum(run["pieces"] for run in self.runs):
            raise self._corrupt("some values are missing")

    def pieces(self, name: str) -> list[Piece]:
        """Of one column, the oldest first."""
        pieces = []
        for number in self._ids.get(name, ()):
            query = "SELECT run, role, first_row, data FROM pieces WHERE id = ?"
            run, role, first, data = self._connection.execute(query, (number,)).fetchone()
            table = pa.ipc.open_stream(data).read_all()
            rows = table["row"].to_numpy() if table.num_columns > 1 else slice(first, first + len(table))
            pieces.append(Piece(run, role, rows, table["value"]))
        return pieces

    def add_values(self, name: str, role: str, rows: Array, values: Any) -> None:
        for start in range(0, len(rows), _PIECE_ROWS):
            self._add_piece(name, role, rows[start : start + _PIECE_ROWS], values.slice(start, _PIECE_ROWS))

    def _add_piece(self, name: str, role: str, rows: Array, values: Any) -> None:
        if values.nbytes > _PIECE_BYTES:
            if len(rows) == 1:
                raise ValueError(
                    f"column {name!r} has a value over {_PIECE_BYTES >> 20} MiB; leave it out with --ignore"
                )
            half = len(rows) // 2
            self._add_piece(name, role, rows[:half], values.slice(0, half))
            self._add_piece(name, role, rows[half:], values.slice(half))
            return
        columns = {"value": values.combine_chunks()}
        table = pa.table(columns if (np.diff(rows) == 1).all() else columns | {"row": rows})
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema, options=_IPC) as writer:
            writer.write_table(table)
        fields, data = (len(self.runs) + 1, name, role, int(rows[0])), memoryview(sink.getvalue())
        self._connection.execute(
            "INSERT INTO pieces VALUES (NULL, ?, ?, ?, ?, ?, ?)", (*fields, _digest(data, *fields), data)
        )
        self._pieces_added += 1

    def add_run(self, **details: Any) -> int:
        number, versions = len(self.runs) + 1, info()
        now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        stamp = {"time": now, "samebits": versions["version"], "contract": versions["contract"]}
        text = json.dumps({**stamp, **details, "pieces": self._pieces_added})
        self._connection.execute(
            "INSERT INTO runs VALUES (?, ?, ?)", (number, text, _digest(text.encode(), number))
        )
        return number


@contextmanager
def opened(path: str, writes: bool = False) -> Iterator[Store]:
    """One transaction. A writer waits for all others, and holds its lock from first read to commit."""
    with transaction(path, writes) as connection:
        yield Store(connection, path, writes)
