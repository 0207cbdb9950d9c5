"""A ledger of format 2 opens whole, and takes further runs. Never edit or remake the fixture."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pytest

import samebits as sb
from samebits._cli import main

STORED = Path(__file__).parent / "stored/ledger-2.db"


def table(*rows, head="date,ticker,p,q,old"):
    return "\n".join([head, *(f"2024-01-0{row}" for row in rows), ""])


FIRST = ("2,A,0.1,0.5,x", "2,B,0.2,0.6,y", "2,C,0.3,0.7,z")
LAST = table("2,A,1.1,1.5", "2,B,0.2,0.6", "3,A,0.4,0.8", "3,B,0.25,0.9", head="date,ticker,p,q")
MOVED = ("2,A,1.1,1.5,x", FIRST[1], "2,C,1.3,1.7,z")
# What the fixture recorded. It has blocks, every role of a piece, and every detail of a run.
RUNS = [
    (table(*FIRST), "record day.csv --key date,ticker --meta model=v1"),
    (table(*MOVED), "record day.csv"),
    (table(*MOVED), "record day.csv"),  # carried whole
    (table(*MOVED[:2]), "record day.csv --strict"),  # refused, and the changes of C are cleared
    ("", "retire ticker=C"),
    ("", "retire column=old"),
    (LAST, "record day.csv --strict --accept split --only column=p"),
]


@pytest.fixture
def ledger(tmp_path, monkeypatch, capsys):
    """Runs a ledger command on a copy of the fixture, `old.db`, and gives its JSON."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(STORED, "old.db")

    def run(command, day=LAST):
        Path("day.csv").write_text(day)
        main(["ledger", *command.split(), "--db", "old.db", "--json"])
        return json.loads(capsys.readouterr().out)

    return run


def changes(report):
    return [(each["key"]["ticker"], each["column"], each["after"]) for each in report["findings"]]


def test_the_fixture_is_the_one_that_was_frozen():
    assert hashlib.sha256(STORED.read_bytes()).hexdigest()[:16] == "1f7a970978f788a6"


def test_every_run_is_listed(ledger):
    shown = ledger("show")
    assert (shown["schema"], shown["rows"], shown["columns"]) == (2, 5, ["p", "q", "old"])
    assert [run["changed"] for run in shown["runs"]] == [0, 4, 4, 2, 0, 0, 2]
    extras = ("meta", "refused", "retired", "only", "standing")
    assert [{name: run[name] for name in extras if name in run} for run in shown["runs"]] == [
        {"meta": {"model": "v1"}},
        {},
        {},
        {"refused": ["missing", "stale"]},
        {"retired": {"ticker": ["C"]}},
        {"retired": {"column": ["old"]}},
        {"only": {"column": ["p"]}, "standing": 1},
    ]


def test_every_value_comes_back_and_reading_writes_nothing(ledger):
    assert sb.Ledger("old.db").read().to_csv(index=False) == table(
        "2,A,1.1,0.5,x", *FIRST[1:], "3,A,0.4,0.8,", "3,B,0.25,0.9,"
    )
    assert sb.Ledger("old.db").read(6).to_csv(index=False) == table(*FIRST)
    of_a, of_c = [("A", "p", 1.1), ("A", "q", 1.5)], [("C", "p", 1.3), ("C", "q", 1.7)]
    assert [changes(ledger(f"diff 1 {run}")) for run in range(2, 8)] == [of_a + of_c] * 2 + [of_a] * 4
    assert Path("old.db").read_bytes() == STORED.read_bytes()


def test_what_was_retired_stays_so_and_the_alarm_still_stands(ledger):
    report = ledger("record day.csv --strict", f"{LAST}2024-01-04,A,1,1\n2024-01-04,B,1,1\n")
    assert changes(report) == [("A", "q", 1.5)] and "was 'v1' in run 1" in report["notes"][1]


def contents(path):
    """All but the times, the release and the digests, read without samebits."""
    with closing(sqlite3.connect(path)) as db:
        schema = [db.execute(f"PRAGMA {name}").fetchone() for name in ("application_id", "user_version")]
        schema += db.execute("SELECT sql FROM sqlite_master ORDER BY name")
        runs = [
            json.loads(text) | {"time": 0, "samebits": 0} for [text] in db.execute("SELECT details FROM runs")
        ]
        pieces = [
            (*fields, repr(pa.ipc.open_stream(data).read_all()))
            for *fields, data in db.execute("SELECT run, name, role, first_row, data FROM pieces")
        ]
    return schema, runs, pieces


def write(path):
    for day, command in RUNS:
        Path("day.csv").write_text(day)
        main(["ledger", *command.split(), "--db", path])


def test_the_same_days_are_written_the_same_way(ledger):
    write("new.db")
    assert contents("new.db") == contents("old.db")
