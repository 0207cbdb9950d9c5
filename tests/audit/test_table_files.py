"""Files as vendors and people save them: no row is lost and no value changes without a word."""

import csv
import datetime
import io
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from samebits._audit.tables.options import Options
from samebits._audit.tables.reader import read


@pytest.fixture
def load(tmp_path):
    """The table as lists, and the notes as one text. In a text, " / " ends a line."""

    def load(content, **options):
        if isinstance(content, str):
            content = "".join(
                line.strip(" ") + "\n" for line in f" {content} ".replace(" / / ", " /  / ").split(" / ")
            ).encode()
        (tmp_path / "data").write_bytes(content)
        notes = []
        return read(tmp_path / "data", Options(**options), notes).to_dict("list"), "\n".join(notes)

    return load


def day(text):
    return pd.Timestamp(text)


def workbook(rows, **cells):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for address, value in cells.items():
        book.active[address] = value
    book.save(stream)
    return stream.getvalue()


def edited(content, old, new, member="xl/worksheets/sheet1.xml"):
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(stream, "w") as target:
        for name in source.namelist():
            part = source.read(name).replace(b"<v></v>", b"<v/>").replace(b"<v />", b"<v/>")
            assert name != member or old in part
            target.writestr(name, part.replace(old, new) if name == member else part)
    return stream.getvalue()


# Rows


@pytest.mark.parametrize("keys", [["code"], []])
@pytest.mark.parametrize("first", ["130A", "base"])
def test_a_first_key_with_letters_is_no_unit(first, keys, load):
    table, _ = load(
        f"code,signal / {first},buy / 7203,sell / 6758,buy", keys=keys, text=[] if keys else ["code"]
    )
    assert table == {"code": [first, "7203", "6758"], "signal": ["buy", "sell", "buy"]}


@pytest.mark.parametrize("value", ["#DIV/0!", "halted", "10²"])
def test_a_damaged_first_value_is_no_unit(value, load):
    with pytest.raises(ValueError, match="in data row 1"):
        load(f"ticker,x / AAA,{value} / BBB,1 / CCC,2", keys=["ticker"])


@pytest.mark.parametrize("keys", [["step"], []])
def test_units_under_a_numeric_key_are_left_out_with_a_note(keys, load):
    table, notes = load("step,x / s,m / 1,2 / 3,4", keys=keys)
    assert table == {"step": [1, 3], "x": [2, 4]} and "'s, m'" in notes


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("Prices / / a,b / 1,2 / 3,4", "above the table: 1 row, from 'Prices'"),
        ("a,b / 1,2 / #5 / 3,4", "as comments: 1 line, from '#5'"),
        ("a,b / 1,2 / , / 3,4", "1 empty row"),
        ("a,b / 1,2 / 3,4 / / Copyright 2024 A. Vendor", "Row 5, 'Copyright 2024 A. Vendor'"),
    ],
)
def test_every_row_that_is_left_out_has_a_note(content, words, load):
    table, notes = load(content)
    assert table == {"a": [1, 3], "b": [2, 4]} and words in notes


def test_a_row_of_missing_values_is_no_header(load):
    table, _ = load("1,2 / 3,4 / NA,NA / 5,6")
    np.testing.assert_array_equal(table["0"], [1, 3, np.nan, 5])


def test_a_header_sorted_in_among_the_rows_is_refused(load):
    with pytest.raises(ValueError, match="rows of data stand above row 3"):
        load("1,2 / 3,4 / id,x / z,6", keys=["id"])


def test_text_under_an_unnamed_column_is_no_header(load):
    assert load(",name / a,x / b,y")[0] == {"column 1": ["a", "b"], "name": ["x", "y"]}


def test_a_made_up_name_does_not_hide_a_column(load):
    with pytest.raises(ValueError, match="same name"):
        load("id,,column 2 / 1,2,3 / 4,5,6")


# Quotes


@pytest.mark.parametrize("later", ["b", '"b"', '"b'])
def test_a_quote_that_is_not_closed(later, load):
    with pytest.raises(ValueError, match=r"the quote that opens '\"open' in line 3 is not closed"):
        load(f'date,note / 2024-01-02,ok / 2024-01-03,"open / 2024-01-04,{later}')


def test_a_quote_that_is_not_closed_far_down(load):
    with pytest.raises(ValueError, match="line 200,002"):
        load(b"n,note\n" + b'1,"fine"\n' * 200_000 + b'2,"open\n3,b\n')


def test_a_quote_that_an_inch_mark_closes_has_a_note(load):
    assert "line 2 runs on over lines" in load('id,size / 1,"open / 2,5" / 3,c')[1]


def test_quotes_after_a_space(load):
    table, notes = load('id, name / 1, "Smith, J" / 2, 5" disk / 3, "a""b"')
    assert table["name"] == ["Smith, J", '5" disk', 'a"b'] and not notes


def test_a_long_text(load):
    limit = csv.field_size_limit()
    assert load(f"id,text / 1,{'x' * 140_000} / 2,b")[0]["text"] == ["x" * 140_000, "b"]
    assert load(f'id,text / 1,"{"x, " * 10**6}y" / 2,b')[0]["id"] == [1, 2]
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (lambda: b"a,b\n1," + b"x" * (17 << 20), "more than 8 MiB"),
        (lambda: b"a,b\n" + b"1,2\n" * 300 + b"1," + b"x" * (17 << 20), "more than 8 MiB"),
        (lambda: b"1," * 100_000 + b"1\n", "100,001 columns"),
    ],
)
def test_limits_are_named(content, words, load):
    with pytest.raises(ValueError, match=words):
        load(content())


# Types


@pytest.mark.parametrize("keys", [["zip"], []])
def test_one_leading_zero_makes_a_column_of_codes(keys, load):
    codes = [str(10_000 + row) for row in range(10_000)]
    codes[5_001] = "02134"
    assert load(" / ".join(["zip,x", *(f"{code},1" for code in codes)]), keys=keys)[0]["zip"] == codes


@pytest.mark.parametrize("keys", [["id"], []])
@pytest.mark.parametrize(
    "codes", [["92826E839", "12345E100"], ["-99999999999999999999", "-99999999999999999998"]]
)
def test_codes_that_no_number_would_keep(codes, keys, load):
    assert load(f"id,x / {codes[0]},1 / {codes[1]},2", keys=keys)[0]["id"] == codes


def test_two_keys_never_become_one(load):
    table, notes = load("version,x / 1.1,1 / 1.10,2", keys=["version"])
    assert table["version"] == ["1.1", "1.10"] and "stays text" in notes


def test_a_key_that_is_respelled_has_a_note(load):
    table, notes = load("rate,x / 0.10,1 / 0.25,2", keys=["rate"])
    assert table["rate"] == [0.1, 0.25] and "'0.10' is 0.1" in notes
    assert not load("rate,x / 0.1,1 / 2.0,2", keys=["rate"])[1]


def test_nan_does_not_round_a_large_integer(load):
    assert load("id,x / 1,9007199254740993 / 2,NaN")[0]["x"][0] == 2**53 + 1


@pytest.mark.parametrize("value", ["10²", "1₂", "①", "⁻5"])
def test_a_power_is_no_digit(value, load):
    with pytest.raises(ValueError, match=f"'{value}' in data row 2"):
        load(f"id,x / 1,5 / 2,{value} / 3,7")


def test_full_width_digits_are_digits(load):
    assert load("id,x / 1,5 / 2,\uff11\uff12\uff0e\uff15")[0]["x"] == [5, 12.5]


def test_one_cell_far_down_proves_the_decimal_mark(load):
    values = ["1,234"] * 10_000
    values[5_001] = "0,5"
    assert load(" / ".join(["id;x", *(f"1;{value}" for value in values)]))[0]["x"][0] == 1.234


def test_dates_that_start_far_down(load):
    assert load(" / ".join(["id,sold", *["1,"] * 300, "2,2024-01-02"]))[0]["sold"][-1] == day("2024-01-02")


def test_numbers_with_units_stay_text_with_a_note(load):
    table, notes = load("date,Vol.,Change % / 2024-01-02,105.76K,0.02% / 2024-01-03,1.2M,-1.10%")
    assert table["Vol."] == ["105.76K", "1.2M"] and table["Change %"] == ["0.02%", "-1.10%"]
    assert "Kept as text" in notes and "'Vol.', 'Change %'" in notes


# Dates


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("Tue Jan 02 2024 10:00:00 GMT+0100", "2024-01-02 09:00Z"),
        ("Tue Jan 02 2024 10:00:00 GMT-0530 (Some Standard Time)", "2024-01-02 15:30Z"),
        ("2024-01-02 10:00 UTC+1", "2024-01-02 09:00Z"),
        ("Tue, 02 Jan 2024 10:00:00 GMT", "2024-01-02 10:00Z"),
        ("Tue Jan 02 10:00:00 +0100 2024", "2024-01-02 09:00Z"),
        ("Tue Jan 2 10:00:00 2024", "2024-01-02 10:00"),
        ("02/Jan/2024:10:00:00 -0100", "2024-01-02 11:00Z"),
        ("January 2nd, 2024 at 12:05 AM", "2024-01-02 00:05"),
        ("1/13/2024 1:05:09 pm", "2024-01-13 13:05:09"),
        ("2024-01-02 10:00:00,25", "2024-01-02 10:00:00.25"),
        ("2024年1月2日", "2024-01-02"),
    ],
)
def test_spellings_of_a_time(text, time, load):
    assert load(f'time,x / "{text}",1')[0]["time"] == [day(time)]


@pytest.mark.parametrize("text", ["now", "Jan 02 10:00", "2024-01-02 10:00 CST", "2024-01-0²", "31 Feb 2024"])
def test_a_time_that_would_be_a_guess(text, load):
    with pytest.raises(ValueError, match="in data row 3"):
        load(f"time,x / 2024-01-01,1 / 2024-01-02,1 / {text},1")


@pytest.mark.parametrize("spelling", ["31-{}-{}", "31/{}/{}"])
def test_short_years_lie_in_one_century(spelling, load):
    december, january = ("Dec", "Jan") if "-" in spelling else ("12", "01")

    def table(year):
        dates = [(december, year), (january, 70), (january, 99)]
        return " / ".join(["date,x", *(spelling.format(*date) + ",1" for date in dates)])

    assert load(table(69))[0]["date"] == [day("1969-12-31"), day("1970-01-31"), day("1999-01-31")]
    with pytest.raises(ValueError, match="the century is unclear"):
        load(table(68))


def test_short_years_that_may_be_something_else_have_a_note(load):
    assert "read as in 2062" in load("date,x / 31-Dec-61,1 / 31-Jan-62,2")[1]
    content = "date,x / 24-01-02,1 / 24-01-03,2"
    assert "If the year comes first" in load(content)[1]
    assert load(content, date_format="%y-%m-%d")[0]["date"] == [day("2024-01-02"), day("2024-01-03")]


@pytest.mark.parametrize("store_schema", [False, True])
@pytest.mark.parametrize(
    "times",
    [
        np.array(["9999-12-31T01:02:03.000004", "NaT", "1500-01-01", "2544-01-01"], "datetime64[us]"),
        np.array(["2024-01-02T00:00:00.000000001", "1960-01-02T00:00:00.000000001"], "datetime64[ns]"),
    ],
)
def test_int96_times(times, store_schema, tmp_path):
    options = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
    pyarrow.parquet.write_table(pa.table({"until": times}), tmp_path / "data", **options)
    np.testing.assert_array_equal(
        read(tmp_path / "data", Options(), [])["until"].to_numpy(), times, strict=True
    )


# Workbooks

ROWS = [["date", "x"], [datetime.date(2024, 1, 2), 1.5], [datetime.date(2024, 1, 3), 2.5]]
TABLE = {"date": [day("2024-01-02"), day("2024-01-03")], "x": [1.5, 2.5]}


def test_formulas_without_values(load):
    content = workbook(ROWS, B2="=1+0.5", B3="=B2+1")
    for unsaved in (content, edited(content, b"<v/>", b"<v>0</v>")):
        with pytest.raises(ValueError, match="no value was saved for 2 formulas, the first in B2"):
            load(unsaved)
    assert load(edited(content, b"<v/>", b"<v>7</v>"))[0]["x"] == [7, 7]
    assert load(workbook([*ROWS, ["Total", "=SUM(B2:B3)"]]))[0] == TABLE


def test_a_formula_that_gives_the_empty_text(load):
    content = edited(workbook(ROWS, B3='=""'), b'<c r="B3"', b'<c r="B3" t="str"')
    np.testing.assert_array_equal(load(content)[0]["x"], [1.5, np.nan])


def test_a_stray_cell_costs_nothing(load):
    content = workbook(ROWS)
    far = b'<row r="1048576"><c r="XFD1048576"><v>1</v></c></row></sheetData>'
    load(content)  # for the imports
    tracemalloc.start()
    try:
        table, notes = load(edited(content, b"</sheetData>", far), keys=["date"])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert table == TABLE and "XFD1048576" in notes and peak < 4 << 20


def test_rows_that_a_workbook_stores_out_of_order(load):
    late = b'<row r="2"><c r="A2"><v>5</v></c></row></sheetData>'
    assert load(edited(workbook([["x"], [], [6]]), b"</sheetData>", late))[0] == {"x": [5, 6]}


def test_a_number_among_a_workbooks_texts(load):
    assert load(workbook([["id", "x"], [0.1, 1], ["base", 2]]), keys=["id"])[0]["id"] == ["0.1", "base"]


# Vendors


def as_workbook(content):
    return workbook([cell or None for cell in line.strip().split(",")] for line in content.split("/"))


FORMS = pytest.mark.parametrize("form", [str, as_workbook])


@FORMS
@pytest.mark.parametrize("keys", [["date"], []])
@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("Price,Close,Volume / Ticker,AAA,AAA", ["Close", "Volume"]),
        ("Ticker,AAA,AAA / Price,Close,Volume", ["Close", "Volume"]),
        ("Price,Close,Close / Ticker,AAA,7203.T", ["Close AAA", "Close 7203.T"]),
        ("Price,Close, / Ticker,AAA,BBB", ["Close AAA", "Close BBB"]),
    ],
)
def test_yfinance(header, names, keys, form, load):
    table, _ = load(form(f"{header} / Date,, / 2024-01-02,1.5,100"), keys=keys)
    assert table == {"Date": [day("2024-01-02")], names[0]: [1.5], names[1]: [100]}


@FORMS
def test_metatrader(form, load):
    """The second row holds the key's own numbers, as a header would."""
    table, notes = load(
        form("2024.01.02,00:00,1.1037,1.1040,120 / 2024.01.02,00:01,1.1040,1,0"), keys=["0", "1"]
    )
    assert "numbered from 0" in notes and table == {
        "0": [day("2024-01-02")] * 2,
        "1": ["00:00", "00:01"],
        "2": [1.1037, 1.104],
        "3": [1.104, 1],
        "4": [120, 0],
    }


def test_numbered_keys_with_and_without_a_header(load):
    table = {"0": ["A", "B"], "1": ["buy", "sell"], "2": [1.5, 2.5]}
    assert load("A,buy,1.5 / B,sell,2.5", keys=["0"])[0] == table
    assert load("0,1,2 / A,buy,1.5 / B,sell,2.5", keys=["0"])[0] == table
    assert "--header-row 0" in load("A,buy,1.5 / B,sell,2.5")[1]
    assert load("A,buy,1.5 / B,sell,2.5", header_row=0)[0] == table


@FORMS
def test_factor_libraries(form, load):
    content = form(
        "Notes / / ,Mkt,RF / 202401,0.70,0.47 / 202402,5.06,0.42 / / Annual / ,Mkt,RF / 2023,21.68,4.95"
    )
    table, notes = load(content)
    assert table == {"column 1": [202401, 202402], "Mkt": [0.7, 5.06], "RF": [0.47, 0.42]}
    assert "Only the first table was read. Row 7, 'Annual'" in notes
    assert load(content, header_row=8, keys=["0"])[0] == {"0": [2023], "Mkt": [21.68], "RF": [4.95]}


def test_a_second_table_far_down(load):
    months = [f"{year}{month:02},   0.70,   0.47" for year in range(1927, 2025) for month in range(1, 13)]
    notes = [
        "This file was made from the 202412 database.",
        "The bill return is from A, B and Sons, Inc.",
        "",
    ]
    later = [
        "",
        " Annual Factors: January-December ",
        ",Mkt-RF,RF",
        "  1927,  29.47,  3.12",
        "",
        "Copyright 2024",
    ]
    content = "\r\n".join([*notes, ",Mkt-RF,RF", *months, *later]).encode()
    assert len(load(content)[0]["RF"]) == len(months)
    assert load(content, header_row=len(months) + 7)[0]["RF"] == [3.12]


def test_a_blank_row_alone_does_not_end_a_table(load):
    table, _ = load("id,x / 7203,1 / 6758,2 / / 130A, / 9984,3", keys=["id"])
    assert table["id"] == ["7203", "6758", "130A", "9984"]
