"""Random tables in random dialects come back as they were, and random bytes never do worse than a message."""

import csv
import datetime
import gzip
import io
import math
import random
import re
import resource
import subprocess
import sys
import tempfile
import warnings
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samebits._audit.tables.options import Options
from samebits._audit.tables.reader import read

DATE_SPELLINGS = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%b-%Y",
    "%B %d, %Y",
    "%a %b %d %Y",
]
CLOCKS = ["", " %H:%M:%S", " %I:%M:%S %p", " %H:%M:%S GMT%z", " %H:%M:%S%z"]
# With a letter that no number, date or missing value has.
WORDS = st.tuples(*[st.text("ab é,;|\t\"'#\n1.-", max_size=5)] * 2).map(lambda parts: "q".join(parts).strip())
VALUES = {
    "integer": st.integers(-(2**63), 2**63 - 1) | st.integers(-2000, 2000),
    "float": st.floats(allow_nan=False) | st.integers(-(10**7), 10**7).map(lambda number: number / 1000),
    "text": WORDS,
    "time": st.datetimes(datetime.datetime(1900, 1, 1), datetime.datetime(2100, 1, 1)),
}
KEYS = st.from_regex(r"0\d{4}|[1-9]\d{3}|\d{3}[A-D]|[1-9]\d{4}E\d{3}|-9{19}\d|NA|INF", fullmatch=True).filter(
    str.isascii
)


@dataclass
class Dialect:
    separator: str
    decimal: str
    is_grouped: bool
    quoting: int
    line_end: str
    encoding: str
    date: str
    clock: str
    offset: int
    title: str
    missing: str
    is_zipped: bool

    def spelled(self, value):
        """The text of a cell, and what it means."""
        if value is None:
            return "", None
        if isinstance(value, datetime.datetime):
            zone = datetime.timezone(datetime.timedelta(minutes=self.offset)) if "%z" in self.clock else None
            value = value.replace(microsecond=0, tzinfo=zone) if self.clock else pd.Timestamp(value.date())
            return value.strftime(self.date + self.clock), value
        if isinstance(value, str):
            return value, value
        text = f"{value:,}" if self.is_grouped else repr(value)
        return text.translate(str.maketrans(".,", ",.")) if self.decimal == "," else text, value

    def file(self, rows):
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self.separator, quoting=self.quoting, lineterminator="\r\n")
        writer.writerows(rows)
        content = (self.title + text.getvalue()).replace("\r\n", self.line_end).encode(self.encoding)
        return gzip.compress(content) if self.is_zipped else content


DIALECTS = st.builds(
    Dialect,
    st.sampled_from(",;\t|"),
    st.sampled_from(".,"),
    st.booleans(),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(DATE_SPELLINGS),
    st.sampled_from(CLOCKS),
    st.sampled_from([0, 60, -330]),
    st.sampled_from(["", "Prices\r\n\r\n"]),
    st.sampled_from(["", "NA", "#N/A", "null"]),
    st.booleans(),
)


@st.composite
def tables(draw):
    keys = draw(st.lists(KEYS, min_size=1, max_size=6, unique=True))
    kinds = draw(st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=4))
    size = {"min_size": len(keys), "max_size": len(keys)}
    columns = {
        f"{kind} {'abcd'[at]}": draw(st.lists(VALUES[kind] | st.none(), **size))
        for at, kind in enumerate(kinds)
    }
    return keys, columns


def check_round_trip(table, dialect, path):
    """With the flags, the table must come back. Without them it may be refused, but only by naming one."""
    keys, columns = table
    cells = {name: [dialect.spelled(value) for value in values] for name, values in columns.items()}
    texts = [
        [text or (dialect.missing if name.startswith(("integer", "float")) else "") for text, _ in column]
        for name, column in cells.items()
    ]
    path.write_bytes(dialect.file([["id", *columns], *zip(keys, *texts, strict=True)]))
    numbers = "".join(
        text for name in cells for text, _ in cells[name] if name.startswith(("integer", "float"))
    )
    order = "month-first" if dialect.date.startswith("%m") else "day-first"
    for flags in ({"decimal": dialect.decimal, "date_format": order}, {}):
        notes = []
        try:
            frame = read(path, Options(keys=["id"], **flags), notes)
        except ValueError as error:
            assert not flags and re.search("is ambiguous.*Pass --", str(error)), error
            continue
        assert list(frame) == ["id", *columns] and list(map(str, frame["id"])) == keys
        if dialect.decimal == "," and any("taken to separate thousands" in note for note in notes):
            continue
        # Where nothing speaks for the comma, 1.234 is what it is in any program's output.
        has_groups = dialect.decimal == "," and dialect.is_grouped
        if not flags and has_groups and dialect.separator != ";" and "," not in numbers:
            continue
        for name, column in cells.items():
            found = [None if pd.isna(value) else value for value in frame[name].tolist()]
            assert found == [value for _, value in column], (name, notes)
            if name.startswith("float"):
                signs = [(got, value) for got, (_, value) in zip(found, column, strict=True) if value == 0]
                assert all(math.copysign(1, got) == math.copysign(1, value) for got, value in signs)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(tables(), DIALECTS)
def test_tables_come_back_in_any_dialect(tmp_path_factory, table, dialect):
    check_round_trip(table, dialect, tmp_path_factory.getbasetemp() / "table.csv")


@pytest.mark.slow
@settings(derandomize=True, max_examples=1000, deadline=None)
@given(tables(), DIALECTS)
def test_many_tables_come_back(tmp_path_factory, table, dialect):
    check_round_trip(table, dialect, tmp_path_factory.getbasetemp() / "table.csv")


SEEDS = [
    'date,ticker,close\n2024-01-02,AAA,1.5\n2024-01-03,"B, C",-2e3\n',
    'Title\n\ndate;x\n;EUR\n13.01.2024;1.234,5\n14.01.2024;"(2,5)"\nTotal;3\n',
    "Price,Close,Volume\nTicker,AAA,AAA\nDate,,\n2024-01-02,1.5,100\n",
    "2024.01.02,00:00,1.1037,120\n2024.01.02,00:01,1.1040,0\n",
    "Notes\n\n,Mkt,RF\n202401,0.70,0.47\n202402,5.06,0.42\n\nAnnual\n,Mkt,RF\n2023,21.68,4.95\n",
    "sep=\t\ndate\tx\nTue Jan 02 2024 10:00:00 GMT+0100\t1\n31-Dec-69 1:00 pm Z\t2\n",
    "date\n45000\n1700000000\n",
]
NUMBER_PIECES = [*"0123456789" * 3, *".,-+eE() '%²\uff11\u2212\u00a0\u0663", "000", "inf", "NaN", "9" * 19]
DATE_PIECES = [
    *"0123-/.: T+Z,²",
    "2024",
    "12",
    "31",
    "69",
    "0000",
    "9999",
    "Jan",
    "Tue ",
    " GMT",
    " pm",
    ":00",
]
LAYOUT_PIECES = [*',;\t|""\n\n\r #\x1a\ufeff\0', "\n\n", "Total", "date", "NA", "sep=", "true"]
FLAGS = {
    "keys": [["date"], ["0"], ["0", "1"], ["x", "date"]],
    "header_row": [-1, 0, 1, 2, 10**30],
    "separator": [";", "space", "^", "]", "\\", '"'],
    "decimal": [".", ","],
    "date_format": ["day-first", "excel", "s", "us", "%d%m%Y", "%Y%Y", "%Q", "%Y-%m-%d %z"],
    "timezone": ["America/New_York"],
    "encoding": ["utf-16", "hex", "rot13", "unicode_escape"],
}


def mutated(rng):
    text = rng.choice(SEEDS)
    for _ in range(rng.randint(0, 4)):
        piece = rng.choice(rng.choice([NUMBER_PIECES, DATE_PIECES, LAYOUT_PIECES]))
        start = rng.randrange(len(text) + 1)
        times = 30_000 if rng.random() < 0.01 and piece not in ",;\t|" else 1  # shows a quadratic pattern
        text = text[:start] + piece * times + text[start + rng.choice([0, 0, 1, 3, 30]) :]
    return text


def fuzz_layout(rng, path):
    path.write_bytes(mutated(rng).encode())
    flags = {name: rng.choice(values) for name, values in FLAGS.items() if rng.random() < 0.12}
    try:
        read(path, Options(**flags), [])
    except ValueError as error:
        assert len(str(error)) < 100_000 and not re.search(
            "unpack|Invalid|Failed|empty seq|int\\(", str(error)
        ), flags


def fuzz_number(rng, path):
    """Whatever is read as a number has the digits that were written."""
    text = "".join(rng.choices(NUMBER_PIECES, k=rng.randint(1, 6)))
    path.write_text(f"id\tx\n1\t0.5\n2\t{text}\n3\t1.5\n", "utf-8")
    try:
        value = read(path, Options(), [])["x"][1]
    except ValueError as error:
        assert "column 'x'" in str(error)
        return
    if isinstance(value, str):
        assert value == text.strip()
    elif math.isfinite(value):
        digits = re.sub(r"[\s,'()]|-\s*$", "", text.replace("\u2212", "-"))
        is_negative = "(" in text or text.strip().endswith("-")
        assert value == float(Decimal(digits)) * (-1 if is_negative else 1) if len(digits) < 15 else True


def fuzz_date(rng, path):
    """Whatever is read as a date has a year that was written."""
    text = rng.choice(["2024-01-02", "13/01/", "31 Jan ", "Jan 2", ""])
    text += "".join(rng.choices(DATE_PIECES, k=rng.randint(1, 6)))
    path.write_text(f"id\tdate\n1\t{text}\n", "utf-8")
    try:
        value = read(path, Options(header_row=1, separator="tab"), [])["date"][0]
    except ValueError as error:
        assert "column 'date'" in str(error)
        return
    if isinstance(value, pd.Timestamp) and value.tz is None:
        assert f"{value.year % 100:02}" in text and str(value.day) in text + "1"


def fuzz(seed, cases, seconds):
    """Runs in a process of its own, which the kernel ends at the cap on CPU time."""
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    warnings.simplefilter("error")
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data")
        for case in range(cases):
            try:
                (fuzz_layout, fuzz_layout, fuzz_number, fuzz_date)[case % 4](rng, path)
            except BaseException:
                print(f"case {case}: {path.read_bytes()[:500]!r}", file=sys.stderr)
                raise
    # getrusage would report the parent's peak, if that is higher.
    assert int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) < 1 << 20  # KiB


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
@pytest.mark.parametrize(
    ("cases", "seconds"), [(400, 120), pytest.param(10_000, 600, marks=pytest.mark.slow)]
)
def test_damaged_files_give_a_table_or_a_message(cases, seconds):
    run = subprocess.run(
        [sys.executable, __file__, "0", str(cases), str(seconds)], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr[-3000:]


if __name__ == "__main__":
    fuzz(*map(int, sys.argv[1:]))
