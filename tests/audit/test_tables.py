import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samebits._audit.tables import _size
from samebits._audit.tables.options import Options
from samebits._audit.tables.reader import read
from samebits.testing import assert_same_bits

CLEAN = "date,ticker,close,volume\n2024-01-12,NA,1234.5,10\n2024-01-13,Café,0.30000000000000004,20\n"
EXPECTED = {
    "date": np.array(["2024-01-12", "2024-01-13"], "datetime64[us]"),
    "ticker": np.array(["NA", "Café"], object),
    "close": np.array([1234.5, 0.1 + 0.2]),
    "volume": np.array([10, 20]),
}


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        (tmp_path / "data").write_bytes(content.encode() if isinstance(content, str) else content)
        return read(tmp_path / "data", Options(**options), [])

    return load


def in_microseconds(table):
    """pandas 2 parses dates to nanoseconds."""
    return table.astype({"date": "datetime64[us]"})


def dated(first, second):
    return CLEAN.replace("2024-01-12", first).replace("2024-01-13", second)


def workbook(*sheets):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(stream)
    return stream.getvalue()


def saved(save, *values, **options):
    stream = io.BytesIO()
    save(stream, *values, **options)
    return stream.getvalue()


def parquet(columns, **options):
    return saved(lambda stream: pyarrow.parquet.write_table(pa.table(columns), stream, **options))


NPY = saved(np.save, np.arange(6.0).reshape(3, 2))
SEMICOLONS = CLEAN.replace(",", ";")
SPELLINGS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "decimal comma": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "declared separator": "sep=;\n" + SEMICOLONS,
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "gzip": gzip.compress(CLEAN.encode()),
    "titles": "Prices, daily\nExported:,2024-02-01\n\n" + CLEAN,
    "blank rows": CLEAN.replace("10\n", "10\n\n , , ,\n  \n"),
    "totals": CLEAN + "Total,,1234.8,30\n",
    "units": CLEAN.replace("volume\n", "volume\n,,USD,shares\n"),
    "dashes for units": CLEAN.replace("volume\n", "volume\n,,-,-\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "day first": dated("12.01.2024", "13.01.2024"),
    "month first": dated("1/12/24", "1/13/24"),
    "month names": dated("12 Jan 2024", '"January 13, 2024"'),
    "midnight": dated("2024/01/12 00:00", "2024/01/13 00:00"),
    "digits": dated("20240112", "20240113"),
    "Parquet": pd.DataFrame(EXPECTED).set_index("date").to_parquet(),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_clean_table(name, load):
    for keys in ((), ("Date",)):
        assert_same_bits(in_microseconds(load(SPELLINGS[name], keys=keys)), EXPECTED)


def test_workbook(load):
    day = pd.Timestamp("2024-01-12").to_pydatetime()
    rows = [["Prices"], [], [None, "date", "close"], [None, day, 1.234], [None, "2024-01-13", "2,5"]]
    table = load(workbook([["Read me"], ["Some notes"]], rows))
    assert_same_bits(in_microseconds(table), {"date": EXPECTED["date"], "close": np.array([1.234, 2.5])})
    with pytest.raises(ValueError, match="--sheet"):
        load(workbook(rows, rows))


def test_zones(load):
    zoned = load("t,x\n2024-03-09T23:00-05:00,1\n2024-03-11T00:00-04:00,2\n")["t"]
    local = load("t,x\n2024-03-09 23:00,1\n2024-03-11 00:00,2\n", timezone="America/New_York")["t"]
    assert list(zoned) == list(local) == [pd.Timestamp(f"2024-03-{day}T04:00Z") for day in (10, 11)]


@pytest.mark.parametrize(
    ("content", "words", "flags", "value"),
    [
        (
            "x,y\n01/02/2024,1\n",
            "--date-format day-first",
            {"date_format": "day-first"},
            pd.Timestamp("2024-02-01"),
        ),
        ("x;y\n1,234;5\n", "--decimal", {"decimal": ","}, 1.234),
        ("x;y\n1.234;5\n", "--decimal", {"decimal": ","}, 1234),
        ("x,y\n1,1\n2,2\n3 kg,3\n", "'3 kg' in data row 3", {"text": ("x",)}, "1"),
    ],
)
def test_ambiguity_names_the_flag_that_settles_it(content, words, flags, value, load):
    with pytest.raises(ValueError, match=words):
        load(content)
    assert load(content, **flags)["x"][0] == value


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"\x7fELF\x02\x01\x01" + bytes(range(256)), "not a CSV"),
        (gzip.compress(CLEAN.encode())[:-12], "cut short"),
        (b"PK\x03\x04 nonsense", "not a readable xlsx"),
        (b"PAR1 nonsense", "not a readable Parquet"),
        (parquet({"x": ["abc"]}, compression="none").replace(b"abc", b"\xffbc"), "not a readable Parquet"),
        (NPY[:-1], "cut short"),
        (NPY.replace(b"(3, 2), }" + b" " * 12, b"(3000000000000, 2), }"), "cut short"),
        (NPY.replace(b"(3, 2)", b"(3, 2 "), "not a readable npy"),
        (NPY + NPY, "one array"),
        (saved(np.savez, np.ones(2)), "npz"),
        ("a,A \n1,2\n", "same name"),
        (CLEAN + "2024-01-14,X,1\n", "3 fields, not 4"),
        (CLEAN + "2024-02-30,X,1,1\n", "'2024-02-30' in data row 3"),
        (CLEAN + "2024-13-01,X,1,1\n", "'2024-13-01' in data row 3"),
        (dated("13/01/2024", "01/14/2024"), "mixes day-first and month-first"),
        (dated("2024-01-12T10:00Z", "2024-01-13T10:00"), "with and without a zone"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_name_the_cause(content, words, load):
    with pytest.raises(ValueError, match=words):
        load(content)


def test_values_that_a_careless_reader_loses(load):
    table = load("code,big,zero,gap\n007,9007199254740993,-0,n/a\n010,,1,2\n")
    assert list(table["code"]) == ["007", "010"] and table["big"][0] == 2**53 + 1
    assert np.signbit(table["zero"][0]) and np.isnan(table["gap"][0])


def test_npy_never_unpickles(load):
    with pytest.raises(ValueError, match="pickled objects"):
        load(saved(np.save, np.array([{}])))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.floats(), min_size=1, max_size=20), st.sampled_from([",.", ";,", "\t.", "\t,"]))
def test_floats_come_back_exact(tmp_path_factory, values, dialect):
    path = tmp_path_factory.getbasetemp() / "floats.csv"
    lines = [f"{row}|{value!r}" for row, value in enumerate([0.5, *values])]
    path.write_text("\n".join(["row|x", *lines]).translate(str.maketrans("|.", dialect)))
    assert_same_bits(read(path, Options(), [])["x"], np.array([0.5, *values]))


def test_an_hour_that_the_clocks_skip_is_named(load):
    with pytest.raises(ValueError, match="2024-03-10 02:30:00, which the clocks of America/New_York skip"):
        load("t,x\n2024-03-10 02:30,1\n", timezone="America/New_York")


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.RangeIndex(4, 8, 2, name="step"), {"step": [4, 6]}),
        (pd.Index(["A", "B"]), {"index": ["A", "B"]}),
        (pd.MultiIndex.from_arrays([["A", "B"], [1, 2]]), {"level_0": ["A", "B"], "level_1": [1, 2]}),
        (pd.Index([7, 3]), {}),
    ],
)
def test_parquet_keeps_an_index_that_says_something(index, expected, load):
    table = load(pd.DataFrame({"x": [1, 2]}, index).to_parquet())
    assert table.to_dict("list") == {"x": [1, 2], **expected}


def test_parquet_finds_dates_as_csv_does(load):
    table = load(parquet({"date": [20240112], "id": ["12345678"], "code": ["2024-01-12"]}), text=["CODE"])
    assert table.iloc[0].tolist() == [pd.Timestamp("2024-01-12"), "12345678", "2024-01-12"]


def test_parquet_checksums_are_verified(load):
    content = parquet({"x": [0.1, 0.2, 0.3]}, compression="none", write_page_checksum=True)
    with pytest.raises(ValueError, match="checksum"):
        load(content.replace(np.float64(0.2).tobytes(), np.float64(0.25).tobytes()))


@pytest.mark.parametrize(
    "content",
    [
        b"1\n" * 10**5,
        gzip.compress(b"1\n" * 10**5),
        parquet({"x": np.zeros(10**5)}),
        workbook([["x" * 30_000]] * 4),
    ],
    ids=["csv", "gzip", "parquet", "xlsx"],
)
def test_contents_that_would_not_fit_in_memory_are_refused(content, load, monkeypatch):
    monkeypatch.setattr(_size, "free_bytes", lambda: 80_000)
    assert len(load(CLEAN)) == 2
    with pytest.raises(MemoryError, match="half of the free memory"):
        load(content)


@pytest.mark.parametrize("verbatim", [["KEY"], [0]])
@pytest.mark.parametrize(
    "keys", [["0.10", "0.20"], ["1e+5", "+7"], ["TRUE", "false"], ["20240112", "20240113"]]
)
def test_verbatim_columns_keep_their_spelling(keys, verbatim, load):
    text = f"key,x\n{keys[0]},1\n {keys[1]} ,2\n"
    for content in (
        text,
        parquet({"key": keys, "x": [1, 2]}),
        workbook([["key", "x"], *zip(keys, [1, 2], strict=True)]),
    ):
        assert load(content, keys=["key"], verbatim=verbatim).to_dict("list") == {"key": keys, "x": [1, 2]}
    assert load(text, keys=["key"])["key"].tolist() != keys


def test_a_verbatim_key_is_spelled_as_any_text_key(load):
    content = "key,x\n Cafe\u0301\u00a0A ,1\n"
    for verbatim in ([], ["key"]):
        assert load(content, keys=["key"], verbatim=verbatim)["key"].tolist() == ["Caf\u00e9 A"]
