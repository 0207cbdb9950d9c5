"""The ledger's file format. Rows are only ever inserted, and one run is one transaction.

Each key has a row number, given in the order of first recording. A piece holds one column's values for some
row numbers, as an Arrow IPC stream, so that a million rows are a few inserts and every bit is kept. Its
column `value` holds the values, and `row` their row numbers, unless those count up from `first_row`.

    key, value   a cell as it was first recorded
    accepted     a revision; of these and the above, the last one that holds a cell counts
    seen         a change that was not accepted; it stands for its own run, and then for as long as each
                 run lists the column under `carries`. Runs that only retire are passed over
    cleared      rows whose carried change stands no longer; the values are null
    retired      rows that later files need not have, under the first key's name; the values are null

Short pieces of one run that share their role, rows and type are stored as one block, since a wide table would
otherwise cost an insert and a stream's header for each new cell. A block's role ends in " block", its name is
a JSON list of the columns, and its stream has their values, and their row numbers, end to end.

Format 1 lacks blocks, `carries`, `cleared` and `retired`, and means the same without them. So it is read as
it is, and the first run that writes to it only raises its number.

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

from samebits._audit.experiments.bits import Array
from samebits._audit.ledger.database import transaction
from samebits._settings import __version__

SCHEMA_VERSION = 2
_APPLICATION_ID = int.from_bytes(b"sbit")
_PIECE_ROWS = 1 << 19
_PIECE_BYTES = 1 << 26  # SQLite refuses a row of over 10^9 bytes
_BLOCK = " block"
_SHORT_BYTES, _BLOCK_COLUMNS = 1 << 13, 1 << 10  # of a piece that may join a block, and of the block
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
    role: str
    rows: Array | slice
    values: Any


class _Entry(NamedTuple):
    """Where a piece is stored: in which row of the table `pieces`, and as which of its equal parts."""

    id: int
    run: int
    role: str
    part: int
    parts: int


def _digest(data: Any, *fields: Any) -> bytes:
    state = hashlib.sha256(json.dumps(fields).encode())
    state.update(data)
    return state.digest()


class Store:
    def __init__(self, connection: sqlite3.Connection, path: str, writes: bool, only_keys: bool) -> None:
        self._connection, self._path = connection, path
        self.version = SCHEMA_VERSION
        self.runs: list[dict[str, Any]] = []
        self._entries: dict[str, list[_Entry]] = {}  # of each column
        self._blocks: dict[int, tuple[Array | slice, Any]] = {}  # the rows and values of those read so far
        self._waiting: dict[tuple[str, Any, bytes], list[tuple[str, Any]]] = {}  # for a block to be written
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
        problem = "ok" if only_keys else connection.execute("PRAGMA quick_check(1)").fetchone()[0]
        if problem != "ok" or version < 1:
            raise self._corrupt(problem if problem != "ok" else f"schema version {version}")
        self.version = version
        self._verify(only_keys)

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

    def _verify(self, only_keys: bool) -> None:
        """SQLite checks its own structure but not the bytes of a value, so everything carries a digest."""
        for number, details, digest in self._connection.execute("SELECT * FROM runs ORDER BY id"):
            if number != len(self.runs) + 1 or digest != _digest(str(details).encode(), number):
                raise self._corrupt(f"run {len(self.runs) + 1} does not match its digest")
            self.runs.append({"run": number, **json.loads(details)})
        query, found = "SELECT * FROM pieces WHERE role = 'key' OR NOT ? ORDER BY id", 0
        for number, *fields, digest, data in self._connection.execute(query, (only_keys,)):
            if not isinstance(data, bytes) or bytes in map(type, fields) or digest != _digest(data, *fields):
                raise self._corrupt(f"piece {number} does not match its digest")
            run, name, role, _ = fields
            names, role = json.loads(name) if role.endswith(_BLOCK) else [name], role.removesuffix(_BLOCK)
            for part, name in enumerate(names):
                self._entries.setdefault(name, []).append(_Entry(number, run, role, part, len(names)))
            found += 1
        if not only_keys and found != sum(run["pieces"] for run in self.runs):
            raise self._corrupt("some values are missing")

    def _load(self, entry: _Entry) -> tuple[Array | slice, Any]:
        query = "SELECT first_row, data FROM pieces WHERE id = ?"
        first, data = self._connection.execute(query, (entry.id,)).fetchone()
        table = pa.ipc.open_stream(data).read_all()
        size = len(table) // entry.parts
        rows = table["row"][:size].to_numpy() if table.num_columns > 1 else slice(first, first + size)
        return rows, table["value"]

    def _piece(self, entry: _Entry) -> Piece:
        if entry.parts == 1:
            return Piece(entry.run, entry.role, *self._load(entry))
        if entry.id not in self._blocks:
            self._blocks[entry.id] = self._load(entry)
        rows, values = self._blocks[entry.id]
        size = len(values) // entry.parts
        return Piece(entry.run, entry.role, rows, values.slice(entry.part * size, size))

    def pieces(self, name: str, *roles: str) -> list[Piece]:
        """Of one column, the oldest first."""
        return [self._piece(entry) for entry in self._entries.get(name, ()) if entry.role in roles]

    def add_values(self, name: str, role: str, rows: Array, values: Any) -> None:
        """They are all written by the time that `add_run` ends the run."""
        if role != "key" and len(rows) and rows.nbytes + values.nbytes <= _SHORT_BYTES:
            self._waiting.setdefault((role, values.type, rows.tobytes()), []).append((name, values))
            return
        for start in range(0, len(rows), _PIECE_ROWS):
            self._add_piece(name, role, rows[start : start + _PIECE_ROWS], values.slice(start, _PIECE_ROWS))

    def mark_rows(self, name: str, role: str, rows: Array) -> None:
        self.add_values(name, role, rows, pa.chunked_array([pa.nulls(len(rows), pa.bool_())]))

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
        self._insert(name, role, rows, values)

    def _add_blocks(self) -> None:
        for (role, kind, numbers), waiting in self._waiting.items():
            rows = np.frombuffer(numbers, np.int64)
            for start in range(0, len(waiting), _BLOCK_COLUMNS):
                names, columns = zip(*waiting[start : start + _BLOCK_COLUMNS], strict=True)
                if len(names) == 1:
                    self._insert(names[0], role, rows, columns[0])
                else:
                    values = pa.chunked_array([chunk for column in columns for chunk in column.chunks], kind)
                    self._insert(json.dumps(names), role + _BLOCK, rows, values)
        self._waiting.clear()

    def _insert(self, name: str, role: str, rows: Array, values: Any) -> None:
        columns = {"value": values.combine_chunks()}
        if not (np.diff(rows) == 1).all():
            columns["row"] = np.tile(rows, len(values) // len(rows))
        table = pa.table(columns)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema, options=_IPC) as writer:
            writer.write_table(table)
        fields, data = (len(self.runs) + 1, name, role, int(rows[0])), memoryview(sink.getvalue())
        self._connection.execute(
            "INSERT INTO pieces VALUES (NULL, ?, ?, ?, ?, ?, ?)", (*fields, _digest(data, *fields), data)
        )
        self._pieces_added += 1

    def add_run(self, **details: Any) -> int:
        self._add_blocks()
        number = len(self.runs) + 1
        if self.version < SCHEMA_VERSION:
            self._connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
        now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        # Nothing tells what computed a table, so a run names no contract.
        stamp = {"time": now, "samebits": __version__, "contract": None}
        text = json.dumps({**stamp, **details, "pieces": self._pieces_added})
        self._connection.execute(
            "INSERT INTO runs VALUES (?, ?, ?)", (number, text, _digest(text.encode(), number))
        )
        return number


@contextmanager
def opened(path: str, writes: bool = False, only_keys: bool = False) -> Iterator[Store]:
    """One transaction. A writer waits for all others, and holds its lock from first read to commit.

    With `only_keys`, the other pieces are neither verified nor given.
    """
    with transaction(path, writes) as connection:
        yield Store(connection, path, writes, only_keys)
