"""No key depends on the other rows of its day, and no two columns are taken for one."""

from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import samebits as sb
from samebits._audit.ledger.store import opened
from samebits._audit.ledger.values import to_arrow
from samebits._audit.tables.names import fold


def day(shell, keys, changed=None, separator=","):
    rows = "".join(f"{key}{separator}{2 if key == changed else 1}\n" for key in keys)
    report = shell.record(f"k{separator}p\n{rows}", key="k", as_json=True)[1]
    return report["compared"], [finding["row"] for finding in report["findings"]]


@pytest.mark.parametrize(
    ("key", "first", "second"),
    [
        ("0.10", "base", "0.20"),
        ("0.10", "0.20", "base"),
        ("7", "007", "8"),
        ("7", "8", "007"),
        ("007", "base", "8"),
        ("1e3", "2", "base"),
        ("True", "base", "False"),
        ("True", "False", "base"),
        ("20240102", "5", "20240103"),
        ("9007199254740993", "1", "9007199254740992"),
    ],
)
def test_a_key_is_found_whatever_its_neighbours(key, first, second, shell):
    day(shell, [key, first])
    assert day(shell, [key, second], key) == (1, [0])
    assert day(shell, [second, first, key], key) == (3, [2])
    assert day(shell, [key], key) == (1, [0])


def test_a_decimal_comma_is_found_among_words(shell):
    day(shell, ["0,10", "0,2"], separator=";")
    assert day(shell, ["0,10", "base"], "0,10", separator=";") == (1, [0])


@settings(derandomize=True, max_examples=25, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    days=st.lists(
        st.sets(st.sampled_from(["0.10", "0.2", "3", "04", "5e1", "base", "NA"]), min_size=1), max_size=4
    )
)
def test_the_rows_compared_are_those_seen_before(days, shell):
    Path("l.db").unlink(missing_ok=True)
    seen = set()
    for keys in days:
        assert day(shell, sorted(keys)) == (len(keys & seen), [])
        seen |= keys


def test_keys_that_were_stored_as_numbers_beside_text_still_match(shell):
    """Format 1 stored each day's keys in that day's type, and read long codes as floats."""
    day(shell, ["a", "base"])
    with opened("l.db", writes=True) as store:
        rows = pd.RangeIndex(2, 5).to_numpy()
        store.add_values("k", "key", rows, to_arrow("k", pd.Series([0.2, 2134, 1.2345e104])))
        store.add_values("p", "value", rows, to_arrow("p", pd.Series([1, 1, 1])))
        store.add_run(source="", key=["k"], columns=["p"], rows=3, added=3, changed=0, accepted=None)
    assert day(shell, ["base", "0.20", "02134", "12345E100"], "02134") == (4, [2])


def test_a_workbooks_number_that_was_stored_with_its_mark_still_matches(shell):
    day(shell, ["0.1e0", "base"])
    assert day(shell, ["0.1", "base"], "0.1") == (2, [0])
    assert day(shell, ["0.1", "0.1e0"], "0.1") == (1, [])


def test_a_frames_numbers_find_keys_that_were_stored_as_text(tmp_path):
    ledger = sb.Ledger(tmp_path / "l.db", "k")
    ledger.record(pd.DataFrame({"k": ["0.10", "base"], "p": 1}))
    [finding] = ledger.record(pd.DataFrame({"k": [0.1, 0.2], "p": 2})).alarms
    assert finding.key == {"k": "0.10"}


def test_two_files_are_compared_as_if_the_first_were_recorded(shell):
    day(shell, ["x"])
    Path("a.csv").write_text("k,p\n0.10,1\nbase,1\n")
    Path("b.csv").write_text("k,p\n0.10,2\n0.20,1\n")
    assert [shell("diff", *sides, "--key", "k")[0] for sides in (("a.csv", "b.csv"), ("b.csv", "a.csv"))] == [
        1,
        1,
    ]


def test_a_gap_between_digits_tells_columns_apart(shell):
    assert fold("Lag 1  2") == fold("lag1_2") != fold("lag_12") == fold("LAG12")
    shell.record("k,lag_1_2\n1,5\n", key="k")
    status, report = shell.record("k,lag_12\n1,6\n", key="k", as_json=True)
    assert (status, report["compared"]) == (0, 0)
    status, report = shell.record("k,lag_1_2,lag_12\n1,5,7\n", key="k", as_json=True)
    assert [(f["column"], f["before"]) for f in report["findings"]] == [("lag_12", 6)]
