"""The SQLite file. Rows are only ever inserted, and one run is one transaction.

Each key has a row number, given in the order of first recording. A piece holds one column's values for some
row numbers, as an Arrow IPC stream, so that a million rows are a few inserts and every bit is kept.
"""

import datetime
import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from samebits._experiments.bits import Array
from samebits._settings import info

SCHEMA_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"sbit")
_PIECE_ROWS = 1 << 19
_WAIT_SECONDS = 600

_TABLES = {
    "runs": "id INTEGER PRIMARY KEY, details TEXT NOT NULL, digest BLOB NOT NULL",
    "pieces": "id INTEGER PRIMARY KEY, run INTEGER NOT NULL REFERENCES runs, name TEXT NOT NULL, "
    "role TEXT NOT NULL, first_row INTEGER NOT NULL, digest BLOB NOT NULL, data BLOB NOT NULL",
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


def is_ledger(path: str) -> bool:
    if not Path(path).is_file():
        return False
    with open(path, "rb") as stream:
        return stream.read(16) == b"SQLite format 3\0"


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
            part = rows[start : start + _PIECE_ROWS]
            columns = {"value": values.slice(start, _PIECE_ROWS).combine_chunks()}
            table = pa.table(columns if (np.diff(part) == 1).all() else columns | {"row": part})
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table)
            fields, data = (len(self.runs) + 1, name, role, int(part[0])), memoryview(sink.getvalue())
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
    """One transaction. A writer waits for any other, and holds its lock from first read to commit."""
    if Path(path).is_dir():
        raise ValueError(f"{path} is a folder; --db takes a file, such as {Path(path, 'ledger.db')}")
    if not (Path(path).absolute().parent.is_dir() if writes else Path(path).exists()):
        raise FileNotFoundError(f"{path}: no such {'folder to put it in' if writes else 'ledger'}")
    # A reader too opens for writing where it may, so that it can undo an interrupted run.
    address = f"{Path(path).absolute().as_uri()}?mode={'rwc' if writes else 'rw'}"
    try:
        with closing(sqlite3.connect(address, _WAIT_SECONDS, isolation_level=None, uri=True)) as connection:
            connection.execute("PRAGMA synchronous = EXTRA")
            connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield Store(connection, path, writes)
            connection.execute("COMMIT")
    except sqlite3.Error as error:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith("SQLITE_BUSY"):
            raise OSError(f"{path} stayed locked by another process for {_WAIT_SECONDS} seconds") from None
        if name.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN")):
            advice = "Is the disk full or read-only? Nothing was recorded, and earlier runs are intact"
            raise OSError(f"{path}: {error}. {advice}") from None
        raise ValueError(f"{path} is corrupt or not a ledger ({error}), and was left untouched") from None
