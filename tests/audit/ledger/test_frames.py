"""`sb.Ledger`, and `ledger export`."""

import csv
import datetime
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import samebits as sb

DATES = [datetime.date(2024, 1, day) for day in (2, 3, 4)]
COLUMNS = {
    "date": DATES,
    "p": [0.1 + 0.2, -0.0, None],
    "n": [2**53 + 1, None, 3],
    "flag": [True, None, False],
    "note": ["007", None, "2024-01-02"],
}
PANDAS = pd.DataFrame({**COLUMNS, "n": pd.array(COLUMNS["n"]), "flag": pd.array(COLUMNS["flag"])})
FORMS = {
    "pandas": PANDAS,
    "index": PANDAS.set_index(pd.DatetimeIndex(DATES, name="date")).drop(columns="date"),
    "index and column": PANDAS.set_index("date", drop=False),
    "dates as text": PANDAS.assign(date=list(map(str, DATES))),
    "nullable": PANDAS.astype({"p": "Float64", "note": "string"}),
    "arrow": pa.table(COLUMNS).to_pandas(types_mapper=pd.ArrowDtype),
    "objects": PANDAS.astype(object),
    "categories": PANDAS.astype({"note": "category", "date": "category", "p": "category"}),
    "polars": pl.DataFrame(COLUMNS),
    "polars categories": pl.DataFrame(COLUMNS).cast({"note": pl.Categorical, "date": pl.Datetime("ms")}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_is_the_same_table(form, shell):
    ledger = sb.Ledger(Path("l.db"), key=["date"])
    assert not ledger.record(FORMS[form][:2])
    assert ledger.record(FORMS[form], ignore="p", strict=True).compared == 6
    assert ledger.record(FORMS[form]) and ledger.record(PANDAS).compared == 12
    got = sb.Ledger("l.db").read()
    assert got["date"].dt.date.tolist() == DATES
    assert repr(got["p"].tolist()) == "[0.30000000000000004, -0.0, nan]"
    for name in ("n", "flag", "note"):
        assert [None if pd.isna(value) else value for value in got[name].tolist()] == COLUMNS[name]
    assert shell.record("date,p\n2024-01-03,0.0\n")[0] == 1  # the command line shares the ledger


def test_read_gives_the_accepted_values_as_of_a_run(tmp_path):
    ledger = sb.Ledger(tmp_path / "l.db", key=["date", "ticker"])
    table = pd.DataFrame({"date": pd.Timestamp("2024-01-02"), "ticker": ["AAA", "B"], "p": [1, 2]})
    ledger.record(table, meta={"epoch": 1})
    assert len(ledger.record(table.assign(p=[3.5, 4.5])).alarms) == 2
    report = ledger.record(table.assign(p=[3.5, 4.5], q="x"), accept="split", only={"ticker": ["AAA"]})
    assert [finding.key["ticker"] for finding in report.alarms] == ["B"] and "was '1' in run 1" in str(report)
    for run in (1, 2):
        pd.testing.assert_frame_equal(ledger.read(run), table, check_dtype=False)
    pd.testing.assert_frame_equal(ledger.read(), table.assign(p=[3.5, 2], q="x"), check_dtype=False)
    with pytest.raises(ValueError, match="there is no run 4"):
        ledger.read(4)


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ([0.5], ["9007199254740993", "0.5"]),
        (["x"], ["9007199254740993", "x"]),
        ([np.nan], [2**53 + 1, pd.NA]),
    ],
)
def test_a_column_of_several_types_is_read_without_loss(later, expected, tmp_path):
    ledger = sb.Ledger(tmp_path / "l.db", "k")
    ledger.record(pd.DataFrame({"k": [1], "v": [2**53 + 1]}))
    ledger.record(pd.DataFrame({"k": [2], "v": later}))
    assert repr(ledger.read()["v"].tolist()) == repr(expected)


@pytest.mark.parametrize(
    ("frame", "options", "words"),
    [
        (PANDAS["p"], {}, "not Series"),
        (pl.DataFrame(COLUMNS).lazy(), {}, "not LazyFrame"),
        (PANDAS[:0], {}, "no data rows"),
        (PANDAS.assign(P=1), {}, "'p' and 'P' count as one"),
        (PANDAS.assign(date=["2024-01-02", "2024-01-02T00:00", "2024-01-03"]), {}, "duplicate key"),
        (PANDAS.assign(v=[1, "a", 2.0]), {}, "'v' cannot be recorded"),
        (PANDAS.assign(v=[2**70, 1, 2]), {}, "'v' cannot be recorded"),
        (PANDAS.assign(v=1j), {}, "'v' cannot be recorded"),
        (pl.DataFrame(COLUMNS).with_columns(v=[1, 2]), {}, "'v' cannot be recorded"),
        (PANDAS, {"accept": False}, "the reason as text"),
        (PANDAS, {"accept": "why", "only": ["p"]}, "only takes a dict"),
        (PANDAS, {"accept": "why", "only": {}}, "name a key or a column"),
        (PANDAS, {"accept": "why", "only": {"date": []}}, "needs a value"),
    ],
)
def test_bad_input_is_named_and_records_nothing(frame, options, words, tmp_path):
    ledger = sb.Ledger(tmp_path / "l.db", "date")
    ledger.record(PANDAS[:1])
    before = (tmp_path / "l.db").read_bytes()
    with pytest.raises((TypeError, ValueError), match=words):
        ledger.record(frame, **options)
    assert (tmp_path / "l.db").read_bytes() == before


def test_the_class_needs_no_table_library_until_it_is_used():
    code = "import sys; sys.modules['pandas'] = None; import samebits as sb; sb.Ledger('l.db').read()"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "the ledger needs pandas; install it with" in result.stderr


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.parquet", "out.XLSX"])
def test_an_export_holds_every_bit_as_of_its_run(name, shell):
    times = pd.to_datetime(["2024-01-02 10:00:00.000000001", "1850-01-01 00:00:00.0", None])
    table = PANDAS.assign(note=["up, or\tdown", None, 'a "b"'], x=[np.inf, 5e-324, 1e22], at=times)
    table["zoned"] = pd.date_range("2024-01-01", periods=3, tz="Europe/Paris")
    ledger = sb.Ledger("l.db", "date")
    ledger.record(table)
    ledger.record(table.assign(x=0.0), accept="why")
    assert shell("export", name, "--run", "1") == (0, f"{name}: 3 rows, 8 columns")
    status, report = shell.json("diff", "1", name)
    assert (status, report["findings"], report["compared"]) == (0, [], 21)
    assert shell("export", name)[0] == 0 and [shell("diff", run, name)[0] for run in "12"] == [1, 0]


TEXTS = ["=1+1", "+SUM(A1)", "-2+3", "@A1", " =1", "\t1", "#N/A", "007", "a;=1"]


def test_text_stays_text_in_a_spreadsheet(shell):
    sb.Ledger("l.db", "=k").record(pd.DataFrame({"=k": TEXTS, "p": -1.5}))
    shell("export", "out.xlsx")
    cells = [row[0] for row in openpyxl.load_workbook("out.xlsx").active.rows]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in ["=k", *TEXTS]]
    assert "7 cells would start a formula" in shell("export", "out.csv")[1]
    with open("out.csv", newline="") as stream:
        first, second = zip(*csv.reader(stream), strict=True)
    assert list(first) == [f"'{text}" for text in ["=k", *TEXTS[:6]]] + TEXTS[6:] and set(second[1:]) == {
        "-1.5"
    }
    assert '"a;=1",-1.5' in shell("export", "-")[1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["l.db"], "is a database"),
        (["out.txt"], "end the name in one of"),
        (["absent/out.csv"], "a folder that exists"),
        (["out.xlsx", "--run", "0"], "there is no run 0"),
        (["out.xlsx"], "control character"),
    ],
)
def test_a_failed_export_leaves_every_file_as_it_was(arguments, words, shell, tmp_path):
    sb.Ledger("l.db", "k").record(pd.DataFrame({"k": [1], "v": ["\x07"]}))
    Path("out.xlsx").write_text("yesterday's")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, error = shell("export", *arguments)
    assert status == 2 and words in error
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
