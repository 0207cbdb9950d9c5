"""Fixtures for running the ledger's commands in an empty folder."""

import json
from pathlib import Path

import pytest

from samebits._cli import main


class Shell:
    """Runs `samebits ledger` on `l.db`."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments):
        """The exit status, and what was printed with its lines joined."""
        status = main(["ledger", *arguments, "--db", "l.db"])
        return status, " ".join("".join(self._capsys.readouterr()).split())

    def json(self, *arguments):
        status = main(["ledger", *arguments, "--db", "l.db", "--json"])
        return status, json.loads(self._capsys.readouterr().out)

    def record(self, table, *flags, key="date", as_json=False):
        Path("day.csv").write_text(table if isinstance(table, str) else table.to_csv(index=False))
        return (self.json if as_json else self)("record", "day.csv", "--key", key, *flags)


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Shell(capsys)
