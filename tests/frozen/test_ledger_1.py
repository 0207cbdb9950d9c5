"""A ledger of format 1 opens whole, and takes further runs. Never edit or remake the fixture."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import samebits as sb
from samebits._cli import main

STORED = Path(__file__).parent / "stored/ledger-1.db"

# What the fixture recorded. It has every stored type, and a key of two columns.
HEAD = "date,ticker,forecast,volume,halted,note,seen_at,tick"
A = "2024-01-02,Café,0.1,9007199254740993,false,up,2024-01-02T21:00:00+01:00,2024-01-02T09:30:00.000000001"
B = "2024-01-02,B,-0.0,20,true,,2024-01-02T20:00:00Z,2024-01-02T09:30:00.5"
C = "2024-01-03,Café,nan,30,false,007,,"
D = "2024-01-03,B,5e-324,40,false,down,2024-01-03T20:00:00Z,2024-01-03T09:30:00"
DAYS = [
    [HEAD, A, B],
    [f"{HEAD},score", f"{C},3", f"{B},2", f"{A},1"],  # a new row, a new column and another order
    [HEAD, A.replace("0.1", "0.2"), B, C],  # a change that was not accepted
    # A change that was accepted, and integers that turn into floats.
    [f"{HEAD},score", f"{A},1", f"{B.replace('-0.0', '0.0')},2", f"{C},3", f"{D},4.5"],
]
LAST_DAY = "\n".join(DAYS[-1])


@pytest.fixture
def ledger(tmp_path, monkeypatch, capsys):
    """Runs a ledger command beside a copy of the fixture, `old.db`, and gives its status and its JSON."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(STORED, "old.db")

    def run(*arguments, day=LAST_DAY):
        Path("day.csv").write_text(f"{day}\n", "utf-8")
        status = main(["ledger", *arguments, "--json"])
        return status, json.loads(capsys.readouterr().out)

    return run


def changes(report):
    return [(each["key"]["ticker"], each["column"], each["message"]) for each in report["findings"]]


def test_the_fixture_is_the_one_that_was_frozen():
    assert hashlib.sha256(STORED.read_bytes()).hexdigest()[:16] == "6ccfd98124929e7f"


def test_every_run_is_listed(ledger):
    _, shown = ledger("show", "--db", "old.db")
    assert (shown["schema"], shown["key"], shown["rows"]) == (1, ["date", "ticker"], 4)
    assert shown["columns"] == [*HEAD.split(",")[2:], "score"]
    facts = ("run", "contract", "rows", "added", "changed", "accepted")
    assert [tuple(run[fact] for fact in facts) for run in shown["runs"]] == [
        (1, 1, 2, 2, 0, None),
        (2, 1, 3, 1, 0, None),
        (3, 1, 3, 0, 1, None),
        (4, 1, 4, 1, 1, "vendor fix"),
    ]


def test_every_value_comes_back_and_reading_writes_nothing(ledger):
    status, report = ledger("diff", "old.db", "day.csv")
    assert (status, report["compared"], report["unchecked"]) == (0, 28, [])
    assert Path("old.db").read_bytes() == STORED.read_bytes()


@pytest.mark.parametrize(
    ("old", "new", "column"),
    [
        ("5e-324", "0.0", "forecast"),
        ("nan", "0", "forecast"),
        ("740993", "740992", "volume"),
        ("true", "false", "halted"),
        (",007", ",07", "note"),
        ("21:00:00+01:00", "21:00:00Z", "seen_at"),
        ("00.000000001", "00.000000002", "tick"),
        ("4.5", "4.500000000000001", "score"),
    ],
)
def test_the_least_change_to_each_type_is_seen(ledger, old, new, column):
    status, report = ledger("record", "day.csv", "--db", "old.db", day=LAST_DAY.replace(old, new))
    assert (status, [each["column"] for each in report["findings"]]) == (1, [column])


def test_old_changes_are_still_there(ledger):
    assert changes(ledger("diff", "2", "3", "--db", "old.db")[1]) == [("Café", "forecast", "0.1 became 0.2")]
    assert changes(ledger("diff", "2", "4", "--db", "old.db")[1]) == [("B", "forecast", "-0.0 became 0.0")]


def test_it_takes_new_rows_and_then_guards_them(ledger):
    longer = f"{LAST_DAY}\n2024-01-04,B,0.25,50,false,,,,5"
    status, report = ledger("record", "day.csv", "--db", "old.db", day=longer)
    assert (status, report["compared"]) == (0, 28)
    _, report = ledger("record", "day.csv", "--db", "old.db", day=longer.replace("0.25", "0.5"))
    assert changes(report) == [("B", "forecast", "0.25 became 0.5")]
    _, shown = ledger("show", "--db", "old.db")
    assert (shown["rows"], len(shown["runs"])) == (5, 6)


def stored_rows(path):
    with closing(sqlite3.connect(path)) as db:
        return [db.execute(f"SELECT * FROM {table} ORDER BY id").fetchall() for table in ("runs", "pieces")]


def test_the_first_write_raises_the_format_and_rewrites_nothing(ledger):
    before, values = stored_rows("old.db"), [sb.Ledger("old.db").read(run) for run in range(1, 5)]
    assert main(["ledger", "retire", "ticker=absent", "--db", "old.db"]) == 2
    assert Path("old.db").read_bytes() == STORED.read_bytes()
    ledger("record", "day.csv", "--db", "old.db", day=f"{LAST_DAY}\n2024-01-04,B,0.25,50,false,,,,5")
    assert ledger("show", "--db", "old.db")[1]["schema"] == 2
    assert [now[: len(old)] for old, now in zip(before, stored_rows("old.db"), strict=True)] == before
    assert all(sb.Ledger("old.db").read(run).equals(table) for run, table in enumerate(values, 1))
    test_old_changes_are_still_there(ledger)
    assert changes(ledger("diff", "4", "5", "--db", "old.db")[1]) == []


def test_the_same_days_give_the_same_ledger(ledger):
    for day in DAYS:
        accept = ["--accept", "vendor fix"] if day is DAYS[-1] else []
        ledger("record", "day.csv", "--db", "new.db", "--key", "date,ticker", *accept, day="\n".join(day))
    old, new = sb.Ledger("old.db"), sb.Ledger("new.db")
    assert all(old.read(run).equals(new.read(run)) for run in range(1, 5))
    assert old.read()["volume"].tolist() == [9007199254740993, 20, 30, 40]
