"""One SQLite transaction on a file: its lock, and its failures in words."""

import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from samebits._audit.experiments import progress

_WAIT_SECONDS = 600
_TRY_SECONDS = 0.2  # SQLite's own wait cannot be interrupted, so it is kept short and repeated

# Python 3.12 announced that by default it will one day open transactions by itself.
_MANUAL: dict[str, Any] = {"autocommit": True} if sys.version_info >= (3, 12) else {"isolation_level": None}


def is_database(path: str) -> bool:
    if not Path(path).is_file():
        return False
    with open(path, "rb") as stream:
        return stream.read(16) == b"SQLite format 3\0"


def _error_name(error: sqlite3.Error) -> str:
    return getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")


def _begin(connection: sqlite3.Connection, path: str, writes: bool) -> None:
    """Takes all the locks that the transaction will need, so that nothing later has to wait."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            if not connection.in_transaction:
                connection.execute("PRAGMA synchronous = EXTRA")
                connection.execute("PRAGMA foreign_keys = ON")  # the default depends on the build
                connection.execute("BEGIN EXCLUSIVE" if writes else "BEGIN")
            connection.execute("PRAGMA schema_version").fetchall()  # a reader locks at its first read
            return
        except sqlite3.OperationalError as error:
            if not _error_name(error).startswith("BUSY"):
                raise
        if time.monotonic() > deadline:
            raise OSError(f"{path} stayed locked by another process for {_WAIT_SECONDS} seconds")
        progress.announce(f"waiting for another process to finish with {path}")


def _worded(error: Exception, path: str, writes: bool) -> Exception:
    name = _error_name(error) if isinstance(error, sqlite3.Error) else ""
    if name == "READONLY_ROLLBACK":
        return OSError(
            f"{path} holds an interrupted run, and undoing it needs write access. Run the command once as "
            f"a user who has it, or on a copy of both {path} and {path}-journal"
        )
    if not name.startswith(("FULL", "IOERR", "READONLY", "CANTOPEN", "PERM", "BUSY")):
        return ValueError(f"{path} is corrupt or not a ledger ({error}), and was left untouched")
    if not writes:
        return OSError(f"{path}: {error}. Check the permissions of the file and its folder")
    return OSError(
        f"{path}: {error}. Is the disk full, or the file or its folder read-only? "
        "Nothing was recorded, and earlier runs are intact"
    )


@contextmanager
def transaction(path: str, writes: bool) -> Iterator[sqlite3.Connection]:
    file = Path(path).absolute()
    if file.is_dir():
        raise ValueError(f"{path} is a folder; --db takes a file, such as {Path(path, 'ledger.db')}")
    if not (file.parent.is_dir() if writes else file.exists()):
        raise FileNotFoundError(f"{path}: no such {'folder to put it in' if writes else 'ledger'}")
    if file.exists() and not file.is_file():
        raise ValueError(f"{path} is a device or a pipe, and a ledger must be a file")
    # A reader too opens for writing where it may, so that it can undo an interrupted run.
    address = f"{file.as_uri()}?mode={'rwc' if writes else 'rw'}"
    try:
        with closing(sqlite3.connect(address, timeout=_TRY_SECONDS, uri=True, **_MANUAL)) as connection:
            _begin(connection, path, writes)
            yield connection
            connection.execute("COMMIT")
    except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite's message may quote damaged text
        raise _worded(error, path, writes) from None
