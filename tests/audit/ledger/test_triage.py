"""Groups of changes, accepting some of them, and what is stored of those that stand."""

import re
import sqlite3
from contextlib import closing
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import samebits as sb
from samebits._audit.ledger import wording
from samebits._audit.tables import names

KEY = {"key": "date,ticker"}


def panel(days, tickers):
    index = pd.MultiIndex.from_product([pd.bdate_range("2004-01-01", periods=days), tickers])
    return (
        pd.DataFrame({"p": 8.0 + np.arange(len(index))}, index).rename_axis(["date", "ticker"]).reset_index()
    )


def restated(table, tick=7):
    """A split in A, and one bad tick in B."""
    table = table.copy()
    table.loc[table["ticker"] == "A", "p"] /= 2
    table.loc[tick, "p"] += 0.5
    return table


def standing(outcome):
    return {(f["key"]["ticker"], f["column"]) for f in outcome[1]["findings"] if f["kind"] == "changed"}


def test_a_bad_tick_shows_beside_a_split_and_outlives_its_acceptance(shell):
    table = panel(5000, ["A", "B"])
    shell.record(table, **KEY)
    today = restated(table, 9001)
    status, text = shell.record(today, **KEY)
    assert status == 1 and "5,001 findings in 2 groups" in text and text.count("CHANGED") == 2
    assert (
        "CHANGED ticker=A p 5,000 values from 2004-01-01 to 2023-03-01; the largest change is at "
        "2023-03-01: 10006.0 became 5003.0 CHANGED date=2021-04-01 ticker=B p 9009.0 became 9009.5"
    ) in text
    outcome = shell.record(today, "--accept", "split", "--only", "ticker=A", **KEY, as_json=True)
    assert outcome[0] == 1 and standing(outcome) == {("B", "p")}
    assert len(shell.record(today, **KEY, as_json=True)[1]["findings"]) == 1
    assert shell.record(today.replace({"p": {9009.5: 9009}}), **KEY)[0] == 0
    assert "(accepted ticker=A: split; 1 not accepted)" in shell("show")[1]


@pytest.mark.parametrize("days", [1, 6])
def test_a_bad_tick_shows_among_more_groups_and_values_than_are_listed(days, shell, monkeypatch):
    monkeypatch.setattr(wording, "_MOST_FINDINGS", 50)
    table = panel(days, [f"T{n}" for n in range(300)])
    shell.record(table, **KEY)
    today = table.assign(p=table["p"].where(table["ticker"] == "T299", table["p"] * 1.01))
    today.loc[len(table) - 1, "p"] *= 10 if days == 1 else 1.001
    text = shell.record(today, **KEY)[1]
    assert "ticker=T299" in text and "and 275 more groups" in text
    assert ("T299", "p") in standing(shell.record(today, **KEY, as_json=True))


@pytest.mark.parametrize(
    ("terms", "left"),
    [
        (["column=q"], "Ap Bp Cp"),
        (["Q"], "Ap Bp Cp"),
        (["ticker=A", "ticker=C"], "Bp Bq"),
        (["ticker=A", "column=p"], "Aq Bp Bq Cp Cq"),
        (["date=2004-01-01", "date=2004-01-02", "ticker=B"], "Ap Aq Cp Cq"),
    ],
)
def test_only_adopts_what_it_names(terms, left, shell):
    table = panel(2, ["A", "B", "C"]).assign(q=1)
    shell.record(table, **KEY)
    today = table.assign(p=0.5, q=2)
    first = shell.record(today, "--accept", *(f"--only={term}" for term in terms), **KEY, as_json=True)
    assert (
        standing(first) == standing(shell.record(today, **KEY, as_json=True)) == set(map(tuple, left.split()))
    )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--only", "ticker=A"], "needs --accept"),
        (["--accept", "--only", "ticker=a"], "no row of the table has ticker=a"),
        (["--accept", "--only", "tikcer=A"], "is not in the key"),
        (["--meta", "model"], "takes NAME=VALUE"),
        (["--meta", "a=1", "--meta", "a=2"], "two values"),
    ],
)
def test_a_slip_records_nothing(flags, words, shell):
    shell.record(table := panel(5, ["A", "B"]), **KEY)
    before = Path("l.db").read_bytes()
    status, error = shell.record(restated(table), *flags, **KEY)
    assert status == 2 and words in error and Path("l.db").read_bytes() == before


def test_meta_that_differs_is_shown_beside_a_change_for_as_long_as_it_stands(shell):
    table = panel(5, ["A", "B"])
    shell.record(table, "--meta", "model=v1", "--meta", "commit=a=b", **KEY)
    flags = "--meta", "model=v2", "--meta", "commit=a=b"
    assert "v1" not in shell.record(table, *flags, **KEY)[1]
    for text in (
        *(shell.record(restated(table), *flags, **KEY)[1] for _ in range(2)),
        shell("diff", "1", "4")[1],
    ):
        assert "model is now 'v2', and was 'v1' in run 1" in text and "commit" not in text
    assert shell.json("show")[1]["runs"][0]["meta"] == {"model": "v1", "commit": "a=b"}


def test_a_run_claims_no_contract(shell):
    shell.record(panel(5, ["A"]))
    assert shell.json("show")[1]["runs"][0]["contract"] is None and "contract" not in shell("show")[1]


def stored_bytes():
    with closing(sqlite3.connect("l.db")) as connection:
        return connection.execute("SELECT sum(length(data)) FROM pieces").fetchone()[0]


def test_an_alarm_that_stands_is_stored_once(shell):
    shell.record(table := panel(500, ["A", "B"]), **KEY)
    sizes = [stored_bytes()]
    for start in (0, 0, 2, 4):  # the last two are a window that moves on
        assert shell.record(restated(table)[start:], **KEY)[0] == 1
        sizes.append(stored_bytes())
    first, again, *windows = np.diff(sizes)
    assert first > 8 * 500 and again == 0 and max(windows) < 500
    assert [len(shell.json("diff", "1", run)[1]["findings"]) for run in "2345"] == [501, 501, 500, 499]


CELLS = st.dictionaries(st.integers(0, 3), st.sampled_from([0.0, 1.5, np.nan]), min_size=1)


@settings(derandomize=True, max_examples=12, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    days=st.lists(
        st.tuples(CELLS, st.sets(st.integers(0, 3), max_size=1), st.booleans()), min_size=3, max_size=7
    )
)
def test_every_run_is_remembered_as_it_was(days, shell):
    Path("l.db").unlink(missing_ok=True)
    ledger, accepted, past = sb.Ledger("l.db", "k"), {}, []
    for cells, adopt, retires in days:
        only = {"k": adopt} if adopt and adopt <= set(cells) else None
        table = pd.DataFrame({"k": list(cells), "p": list(cells.values())})
        report = ledger.record(table, accept=only and "why", only=only)
        accepted = cells | accepted | {k: cells[k] for k in (adopt if only else ())}
        assert {int(f.key["k"]) for f in report.alarms} == {
            k for k in cells if str(cells[k]) != str(accepted[k])
        }
        past.append((accepted, accepted | cells))
        if retires:
            shell("retire", f"k={min(cells)}")
            past.append(past[-1])
    for run, (accepted, seen) in enumerate(past, 1):
        assert str(sorted(ledger.read(run).itertuples(index=False, name=None))) == str(
            sorted(accepted.items())
        )
        pd.DataFrame({"k": list(seen), "p": list(seen.values())}).to_parquet("seen")
        status, report = shell.json("diff", str(run), "seen")
        assert (status, report["compared"]) == (0, len(seen))


def test_a_wide_table_costs_work_in_step_with_its_columns_and_few_inserts(shell):
    lookups = []
    for columns in (1100, 2200):
        Path("l.db").unlink(missing_ok=True)
        table = pd.DataFrame(np.arange(4.0 * columns).reshape(4, -1)).add_prefix("e").rename_axis("k")
        ledger = sb.Ledger("l.db", "k")
        ledger.record(table[:3])
        names._folded.cache_clear()
        assert ledger.record(table, strict=True).compared == 3 * columns
        lookups.append(sum(names._folded.cache_info()[:2]))
    assert 1100 < lookups[0] < lookups[1] <= 2 * lookups[0]
    with closing(sqlite3.connect("l.db")) as connection:
        assert connection.execute("SELECT count(*) FROM pieces").fetchone() == (8,)
    table.iloc[[0, 2], 1000:1100] = 0.5  # across two blocks, in rows that are not neighbours
    assert len(ledger.record(table, accept="why").findings) == 200
    assert np.array_equal(ledger.read().set_index("k"), table)


def tags_of(page):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.feed(page)
    return tags


def test_the_page_is_one_table_and_one_plot_and_users_text_stays_text(tmp_path):
    odd = '<script src="x">\x1b[2J'
    table = panel(300, ["A", odd]).rename(columns={"date": f"{odd}date"})
    ledger = sb.Ledger(tmp_path / "l.db", [f"{odd}date", "ticker"])
    ledger.record(table.rename(columns={"p": odd}), meta={odd: odd})
    report = ledger.record(restated(table).rename(columns={"p": odd}))
    for page in (report.to_html(), report._repr_html_()):
        tags = tags_of(page)
        assert [tags.count(tag) for tag in ("table", "tr", "svg", "article")] == [1, 3, 1, 0]
        assert not {"script", "src", "href", "link"} & set(tags)
        assert ">2004-01-01</text>" in page and ">2005-02-23</text>" in page
    assert "\x1b" not in str(report)


def test_a_notebook_gets_no_style_outside_the_report():
    fragment = sb.check(lambda x: x - x.mean(0), np.eye(3))._repr_html_()
    style = re.sub(r"@media[^{]*{", "", fragment.partition("<style>")[2].partition("</style>")[0])
    selectors = [each for rule in re.findall(r"([^{}]+){", style) for each in rule.split(",")]
    assert len(selectors) > 10 and all(".samebits" in each for each in selectors)
    assert (
        not {"html", "body", "title"} & set(tags_of(fragment.partition("<svg")[0])) and "coupling" in fragment
    )
