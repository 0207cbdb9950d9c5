import json
import os
import resource
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import samebits as sb
from samebits._audit.experiments import progress
from samebits._audit.ledger import database, store
from samebits._cli import main

DAY_ONE = "date,ticker,p\n2024-01-02,A,0.1\n2024-01-02,B,0.2\n"
DAY_TWO = DAY_ONE + "2024-01-03,A,0.3\n"
REVISED = DAY_TWO.replace("0.2", "0.20000000000000004")
RECORD = ["ledger", "record", "--db", "l.db", "--key"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(sb.__file__).parents[1]))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def run(*arguments):
        status = main([*arguments, "--json"])
        printed = capsys.readouterr()
        return status, json.loads(printed.out) if printed.out else printed.err

    return run


@pytest.fixture
def record(run):
    def record(text, *flags, key="date,ticker"):
        Path("day.csv").write_text(text)
        return run(*RECORD, key, "day.csv", *flags)

    return record


def changes(report):
    return [(*f["key"].values(), f["column"], f["before"], f["after"]) for f in report["findings"]]


def test_a_week_of_use(record, run):
    assert record(DAY_ONE)[0] == record(DAY_TWO)[0] == 0
    for _ in range(2):  # a change never replaces what was recorded
        status, report = record(REVISED + "2024-01-04,A,0.4\n")
        assert status == 1 and changes(report) == [("2024-01-02", "B", "p", 0.2, 0.20000000000000004)]
        assert report["findings"][0]["ulps"] == 1
    assert record(DAY_TWO)[0] == 0
    assert record(REVISED, "--accept", "vendor fix")[0] == record(REVISED)[0] == 0
    assert record(DAY_TWO)[0] == 1
    shown = run("ledger", "show", "--db", "l.db")[1]
    assert (shown["schema"], shown["rows"], shown["runs"][0]["contract"]) == (2, 4, None)
    assert [entry["accepted"] for entry in shown["runs"]] == [None] * 5 + ["vendor fix", None, None]
    assert [run("ledger", "diff", "2", other, "--db", "l.db")[0] for other in "356"] == [1, 0, 1]
    assert run("ledger", "diff", "l.db", "day.csv")[0] == 1
    assert run("ledger", "diff", "day.csv", "day.csv", "--key", "date,ticker")[0] == 0


def test_another_spelling_is_no_change(record):
    record(DAY_TWO)
    status, report = record("P ;TICKER;Date\r\n0,3;A;3 Jan 2024\r\n0,2;B;2 Jan 2024\r\n", key="Ticker, DATE")
    assert (status, report["compared"]) == (0, 2)
    assert "1 earlier row absent" in report["unchecked"][0]


def test_every_type_is_compared_exactly(record):
    header = "k,zero,gap,big,word,flag,count\n"
    record(header + "1,0.0,,9007199254740993,up,true,3\n2,1.0,nan,1,,false,4\n", key="k")
    report = record(header + "1,-0.0,1,9007199254740992,UP,false,3.0\n2,1,,1.5,,false,4\n", key="k")[1]
    found = [(key, column) for key, column, *_ in changes(report)]
    assert found == [("1", "zero"), ("1", "gap"), ("1", "big"), ("1", "word"), ("1", "flag"), ("2", "big")]


def test_a_new_column_is_recorded_from_then_on(record):
    record("k,a\n1,1\n2,2\n", key="k")
    assert record("k,a,b\n2,2,5\n", key="k")[0] == 0
    assert changes(record("k,b\n1,7\n2,6\n", key="k")[1]) == [("2", "b", 5, 6)]
    assert record("k,a,b\n1,1,0\n", "--ignore", "b", key="k")[0] == 0


@pytest.mark.parametrize(
    ("text", "key", "words"),
    [
        (DAY_TWO, "date", "duplicate key date=2024-01-02 in data rows 1 and 2"),
        (DAY_TWO, "day", "'day' is not one of the columns"),
        (DAY_TWO, "date,p", "the recorded key is date,ticker"),
        (DAY_TWO + ",C,1\n", "date,ticker", "data row 4 has no 'date'"),
        ("date,ticker,p\n", "date,ticker", "no data rows"),
        ("date,ticker,p\n2024-01-02T00:00+01:00,A,1\n", "date,ticker", "--timezone"),
        ("date,ticker,p\n45293,A,1\n", "date,ticker", "--date-format"),
    ],
)
def test_bad_input_records_nothing(text, key, words, record):
    record(DAY_ONE)
    before = Path("l.db").read_bytes()
    status, error = record(text, key=key)
    assert status == 2 and words in error
    assert Path("l.db").read_bytes() == before


def test_a_ledger_in_a_files_place_and_a_run_without_a_ledger_are_named(record, run):
    record(DAY_ONE)
    status, message = run("ledger", "record", "l.db", "--db", "l.db")
    assert status == 2 and "l.db is a database" in message
    status, message = run("ledger", "diff", "1", "2")
    assert status == 2 and "name its ledger with --db" in message


def test_flags_settle_other_kinds_of_time(record):
    record(DAY_ONE)
    assert record("date,ticker,p\n2024-01-01T23:00Z,A,1\n", "--timezone", "Europe/Paris")[0] == 1
    assert record("date,ticker,p\n45293,A,1\n", "--date-format", "excel")[0] == 1


DAMAGE = {
    "newer": lambda data: data[:63] + b"\x03" + data[64:],
    "not a samebits ledger": lambda data: data[:68] + bytes(4) + data[72:],
    "not a ledger": lambda data: b"date,p\n" * 100,
    "ledger, and was left": lambda data: b"\n",
    "corrupt or": lambda data: data[: len(data) // 2],
    "piece 3 does not match": lambda data: data.replace(np.float64(0.2).tobytes(), np.float64(0.3).tobytes()),
    "run 1 does not match": lambda data: data.replace(b'"added": 2', b'"added": 3'),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_a_corrupt_or_newer_file_is_refused_and_left_untouched(words, record, run):
    record(DAY_ONE)
    Path("l.db").write_bytes(damaged := DAMAGE[words](Path("l.db").read_bytes()))
    for status, error in (record(DAY_TWO), run("ledger", "show", "--db", "l.db")):
        assert status == 2 and words in error
    assert Path("l.db").read_bytes() == damaged and sorted(os.listdir()) == ["day.csv", "l.db"]


def test_sql_cannot_overwrite_by_accident(record):
    record(DAY_ONE)
    with closing(sqlite3.connect("l.db")) as connection, pytest.raises(sqlite3.Error, match="append-only"):
        connection.execute("DELETE FROM pieces")


def write_many(name, first, size=300_000):
    keys = np.arange(first, first + size)
    pd.DataFrame({"k": keys, "p": keys / 7}).to_parquet(name)


def start(name, prelude="", **options):
    code = f"{prelude}\nfrom samebits._cli import main\nraise SystemExit(main())"
    command = [sys.executable, "-c", code, *RECORD, "k", name]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options)


@pytest.mark.parametrize("is_first_run", [False, True])
def test_killed_in_mid_write(is_first_run, run):
    write_many("small", 0, 10)
    write_many("large", 0)
    assert is_first_run or run(*RECORD, "k", "small")[0] == 0
    die = "import os, samebits._audit.ledger.store as s; "
    die += "s.Store.add_run = lambda *a, **k: os.kill(os.getpid(), 9)"
    with start("large", die) as process:
        assert process.wait() == -signal.SIGKILL
    assert Path("l.db").stat().st_size > 1 << 20 and Path("l.db-journal").exists()  # it had begun to write
    assert run("ledger", "show", "--db", "l.db")[1]["rows"] == (0 if is_first_run else 10)
    status, report = run(*RECORD, "k", "large")
    assert (status, report["compared"]) == (0, 0 if is_first_run else 10)


def test_full_disk(run):
    write_many("small", 0, 10)
    write_many("large", 0)
    run(*RECORD, "k", "small")
    process = start("large", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)))
    assert "Nothing was recorded" in process.communicate()[1] and process.returncode == 2
    assert run("ledger", "diff", "l.db", "large")[1]["compared"] == 10


def test_two_writers(run):
    write_many("a", 0)
    write_many("b", 100_000)
    dawdle = (
        "import time, samebits._audit.ledger.store as s; add = s.Store.add_run\n"
        "s.Store.add_run = lambda *a, **k: time.sleep(1) or add(*a, **k)"
    )
    processes = [start(name, dawdle) for name in "ab"]
    assert [(process.communicate()[1], process.returncode)[1] for process in processes] == [0, 0]
    assert run("ledger", "show", "--db", "l.db")[1]["rows"] == 400_000
    assert [run("ledger", "diff", "l.db", name)[1]["compared"] for name in "ab"] == [300_000] * 2


@settings(derandomize=True, max_examples=15, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.dictionaries(st.integers(0, 6), st.sampled_from([0.0, -0.0, 1.5, np.nan]), min_size=1),
            st.booleans(),
        ),
        max_size=5,
    )
)
def test_agrees_with_a_dictionary(days):
    Path("l.db").unlink(missing_ok=True)
    recorded = {}
    for values, accepts in days:
        Path("day.csv").write_text("k,p\n" + "".join(f"{key},{value}\n" for key, value in values.items()))
        differs = any(repr(recorded.get(key, value)) != repr(value) for key, value in values.items())
        assert main([*RECORD, "k", "day.csv", *["--accept"] * accepts]) == (differs and not accepts)
        recorded = recorded | values if accepts else values | recorded


def days(values):
    return "date,ticker,p\n" + "".join(f"2024-01-{day + 1:02},A,{p}\n" for day, p in enumerate(values))


@pytest.mark.parametrize(
    ("first", "rest", "revised"),
    [
        ("1.5", ["x", "y"], "1.5000000000000002"),
        ("7", ["007"], "07"),
        ("0.0", ["x", "y"], "-0.0"),
        ("True", [""], "False"),
        ("", ["2024-02-01"], "2024-02-02"),
        ("2024-02-01T00:00:00.000000", ["soon", "later"], "2024-02-02"),
        (2**53 + 1, [""], 2**53),
        (10**20 + 1, ["1"], 10**20 + 2),
    ],
)
def test_new_rows_that_change_a_columns_type_neither_fake_nor_hide_a_change(record, first, rest, revised):
    assert [record(days(values))[0] for values in ([first], [first, *rest], [first, *rest])] == [0, 0, 0]
    status, report = record(days([revised, *rest]))
    assert status == 1 and [finding["row"] for finding in report["findings"]] == [0]


@pytest.mark.parametrize("value", ["NaN", "NA", "-inf"])
def test_a_first_row_without_digits_is_not_taken_for_units(record, value):
    record(f"ticker,p\nA,{value}\nB,1\n", key="ticker")
    status, report = record("ticker,p\nA,2\nB,1\n", key="ticker")
    assert status == 1 and report["findings"][0]["key"] == {"ticker": "A"}


def test_finds_changes_in_every_block_of_a_long_table(run):
    table, rows = pd.DataFrame({"n": np.arange(200_000), "p": 0.5}), [0, 49_999, 50_000, 199_999]
    table.to_parquet("day.parquet")
    run(*RECORD, "n", "day.parquet")
    table.loc[rows, "p"] = 0.25
    table.to_parquet("day.parquet")
    report = run(*RECORD, "n", "day.parquet", "--accept")[1]
    assert [finding["row"] for finding in report["findings"]] == rows and report["compared"] == len(table)
    assert run(*RECORD, "n", "day.parquet")[0] == 0


def stored(name):
    with store.opened("l.db") as ledger:
        return [piece.values for piece in ledger.pieces(name, "value")]


@pytest.mark.parametrize(
    ("spellings", "kind", "value"),
    [
        ([pa.array([10**9], "timestamp[ns]"), pa.array([1000], "timestamp[ms]")], "timestamp[us]", "1000000"),
        ([pa.array([1], "timestamp[ns]")], "timestamp[ns]", "1"),
        (
            [pa.array([timedelta(1)], f"duration[{unit}]") for unit in ("s", "ns")],
            "large_string",
            "1 day, 0:00:00",
        ),
        ([pa.array([Decimal(text)]) for text in ("10.50", "10.5")], "large_string", "10.5"),
        ([pa.array([2**64 - 1], "uint64")], "large_string", str(2**64 - 1)),
        ([pa.array(["é"]), pa.array(["é"]).dictionary_encode()], "large_string", "é"),
    ],
)
def test_what_is_stored_follows_from_the_value_alone(spellings, kind, value, run):
    for column in spellings:
        Path("l.db").unlink(missing_ok=True)
        pyarrow.parquet.write_table(pa.table({"k": [1], "v": column}), "day")
        assert run(*RECORD, "k", "day")[0] == 0
        [values] = stored("v")
        shown = values.cast("int64") if "timestamp" in kind else values
        assert (str(values.type), str(shown[0])) == (kind, value)


def test_a_long_double_is_refused_rather_than_rounded(run):
    np.save("day.npy", np.ones((1, 2), np.longdouble) / 3)
    status, error = run(*RECORD, "0", "day.npy")
    assert status == 2 and "cannot be recorded" in error


def test_the_two_zeros_are_one_key(record):
    assert "duplicate key" in record("k,p\n0.0,1\n-0.0,2\n", key="k")[1]


def test_zoned_times_meet_local_ones_unless_an_hour_repeats(record, run):
    record("t,p\n2024-10-27 01:30,1\n", key="t")
    zone = "--timezone", "Europe/Paris"
    status, error = record("t,p\n2024-10-27T00:30Z,2\n2024-10-27T01:30Z,3\n", *zone, key="t")
    assert status == 2 and "repeat that hour" in error
    assert record("t,p\n2024-10-26T23:30Z,1\n", *zone, key="t")[1]["compared"] == 1
    assert run("ledger", "diff", "l.db", "day.csv", *zone)[0] == 0


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("", 0.5, "filled in"),
        (0.1, float(np.float32(0.1)), "same as float32"),
        (0.1428855, 0.14288552, "as small as rounding"),
        (0.1428855, 0.1429, "more than rounding"),
    ],
)
def test_an_alarm_names_the_likely_cause(before, after, words, record):
    record(days([0.25, before]))
    status, report = record(days([0.25, after]))
    assert status == 1 and words in report["notes"][0]


def test_long_texts_are_split_below_sqlites_limit(record, monkeypatch):
    monkeypatch.setattr(store, "_PIECE_BYTES", 300)
    monkeypatch.setattr(store, "_SHORT_BYTES", 100)
    texts = [letter * 100 for letter in "abcdefg"]
    record(days(texts))
    assert [len(values) for values in stored("p")] == [1, 2, 2, 2]
    assert [f["row"] for f in record(days([*texts[:5], "x", texts[6]]))[1]["findings"]] == [5]
    status, error = record(days([*texts, "h" * 400]))
    assert status == 2 and "column 'p' has a value over" in error


@pytest.mark.parametrize("name", ["a?mode=ro#b %41&.db", ":memory:", "file:x", os.fsdecode(b"\xff.db")])
def test_any_file_name_is_taken_as_it_is(name, record):
    assert [record(day, "--db", name)[0] for day in (DAY_ONE, REVISED)] == [0, 1]
    assert set(os.listdir()) == {"day.csv", name}


def test_a_pipe_is_no_ledger(record):
    os.mkfifo("l.db")
    assert "must be a file" in record(DAY_ONE)[1]


@contextmanager
def without_write_access(folder):
    user = os.geteuid()
    for path in folder.iterdir():
        path.chmod(0o444)
    folder.chmod(0o555)
    os.seteuid(user or 65534)  # root may write anywhere
    try:
        yield
    finally:
        os.seteuid(user)
        folder.chmod(0o755)


def test_a_read_only_ledger_can_be_read(record, run, monkeypatch):
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are closed to other users
        monkeypatch.chdir(folder)
        record(DAY_ONE)
        record(REVISED)
        with closing(sqlite3.connect("l.db")) as connection:  # copies what a killed writer leaves
            connection.executescript("PRAGMA cache_size = 1; BEGIN; CREATE TABLE t AS SELECT zeroblob(99999)")
            subprocess.run("cp l.db hot.db && cp l.db-journal hot.db-journal", shell=True, check=True)
        with without_write_access(Path(folder)):
            assert run("ledger", "diff", "l.db", "day.csv")[0] == 1
            assert "read-only? Nothing was recorded" in run(*RECORD, "date,ticker", "day.csv")[1]
            assert "undoing it needs write access" in run("ledger", "show", "--db", "hot.db")[1]


def test_waiting_for_a_lock_can_be_interrupted(record, run, monkeypatch):
    record(DAY_ONE)
    with closing(sqlite3.connect("l.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        start = time.monotonic()
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        with pytest.raises(KeyboardInterrupt):
            run("ledger", "show", "--db", "l.db")
        signal.signal(signal.SIGINT, handler)
        assert time.monotonic() - start < database._WAIT_SECONDS / 2
        monkeypatch.setattr(database, "_WAIT_SECONDS", 0)
        assert "stayed locked" in record(DAY_TWO)[1]


def test_comparing_a_ledger_with_its_own_run_keeps_the_lock(record, run, monkeypatch):
    record(DAY_ONE)
    write = "import sqlite3; sqlite3.connect('l.db', timeout=0).execute('BEGIN EXCLUSIVE')"
    errors = []

    def attempt(_):
        errors.append(subprocess.run([sys.executable, "-c", write], capture_output=True).stderr)

    monkeypatch.setattr(progress, "announce", attempt)
    assert run("ledger", "diff", "1", "l.db", "--db", "l.db")[0] == 0
    assert b"locked" in errors[0]
