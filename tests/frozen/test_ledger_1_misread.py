"""Ledgers of format 1 whose files were misread: they match today's reading, or the run says why not.

The release that wrote format 1 recorded each fixture from its file below. Never edit or remake them.
"""

import json
import shutil
from pathlib import Path

import pytest

from samebits._cli import main

# The key, and the file.
FILES = {
    "quotes": ("ticker", 'n, "ticker", "p"\n1, "AAA", 1.5\n2, "B", 2.5\n'),
    "yfinance": (
        "Date",
        "Price,Open,Close,Volume\nTicker,AAA,AAA,AAA\nDate,,,\n2024-01-02,1.25,1.5,100\n2024-01-03,2,2.5,200\n",
    ),
    "offsets": ("time", "time,p\nTue Jan 02 2024 10:00:00 GMT+0100,1.5\n"),
    "century": ("date", "date,p\n31-Dec-69,1.5\n31-Jan-99,2.5\n"),
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(name, command, edit=("", "")):
        shutil.copy(Path(__file__).parent / f"stored/ledger-1-{name}.db", "old.db")
        Path("day.csv").write_text(FILES[name][1].replace(*edit))
        status = main(["ledger", *command, "--json"])
        return status, json.loads(capsys.readouterr().out)

    return run


RECORD = ["record", "day.csv", "--db", "old.db"]


@pytest.mark.parametrize("command", [RECORD, ["diff", "old.db", "day.csv"]])
@pytest.mark.parametrize(("name", "values", "column"), [("quotes", 4, "p"), ("yfinance", 6, "column 3")])
def test_the_same_file_matches_and_a_change_is_found(name, values, column, command, run):
    status, report = run(name, command)
    assert (status, report["compared"], report["unchecked"]) == (0, values, [])
    status, report = run(name, command, ("1.5", "1.75"))
    assert (status, [(each["column"], each["after"]) for each in report["findings"]]) == (1, [(column, 1.75)])


def test_a_column_is_still_ignored_by_its_place(run):
    status, report = run("yfinance", [*RECORD, "--ignore", "column 3"], ("1.5", "1.75"))
    assert (status, report["compared"]) == (0, 4) and "'Open' is 'column 2'" in " ".join(report["notes"])


@pytest.mark.parametrize("name", ["offsets", "century"])
def test_times_that_cannot_match_are_explained(name, run):
    status, report = run(name, [*RECORD, "--strict"])
    assert status == 1 and "start a new ledger" in " ".join(report["notes"])


def test_a_ledger_of_today_gets_no_such_note(run):
    command = ["record", "day.csv", "--db", "new.db", "--key", "time"]
    run("offsets", command)
    notes = " ".join(run("offsets", command, ("10:00", "11:00"))[1]["notes"])
    assert "no key is shared" in notes and "misread" not in notes
