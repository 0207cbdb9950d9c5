"""A run that proves less than it seems to: a note, and with --strict a failure."""

import shlex

import numpy as np
import pandas as pd
import pytest

DAYS = pd.DataFrame({"date": pd.bdate_range("2024-01-01", periods=12), "p": np.arange(12) / 7})
TEN, ELEVEN = DAYS[:10], DAYS[:11]
PANEL = DAYS.merge(pd.DataFrame({"ticker": ["A", "B", "C"]}), how="cross")
KEY = {"key": "date,ticker"}

# What the ledger holds, the day's file, the kinds of finding, and words that the report has.
FAULTS = {
    "renamed": (TEN, ELEVEN.rename(columns={"p": "pred"}), ["unmatched", "missing"], ["'p'", "'pred'"]),
    "one of two renamed": (TEN.assign(q=1), ELEVEN.assign(r=1), ["missing"], ["'q'", "'r'"]),
    "shifted": (
        TEN,
        ELEVEN.assign(date=ELEVEN["date"] + pd.Timedelta(hours=16)),
        ["unmatched"],
        ["no key is shared"],
    ),
    "a day gone": (TEN, ELEVEN.drop(4), ["missing"], ["inside its span: date=2024-01-05"]),
    "a late day": (TEN.drop(4), ELEVEN, ["late"], ["dated before", "date=2024-01-05"]),
    "stale": (TEN, TEN, ["stale"], ["no new row"]),
    "older still": (TEN, TEN[:7], ["stale"], ["ends with date=2024-01-09"]),
    "blank": (TEN, ELEVEN.assign(p=TEN["p"]), ["blank"], ["All values of 'p' are missing", "2024-01-15"]),
}


def kinds(outcome):
    status, report = outcome
    found = [finding["kind"] for finding in report["findings"] if not finding["is_note"]]
    assert status == bool(found)
    return found


@pytest.mark.parametrize("fault", FAULTS)
def test_strict_fails_and_keeps_the_faulty_table_out(fault, shell):
    recorded, today, expected, words = FAULTS[fault]
    shell.record(recorded)
    status, text = shell.record(today, "--strict")
    assert status == 1 and all(each in text for each in words)
    assert kinds(shell.record(today, "--strict", "--accept", as_json=True)) == expected
    repaired = pd.concat([recorded, recorded[-1:].assign(date=DAYS["date"][10])])
    assert kinds(shell.record(repaired, "--strict", as_json=True)) == []


@pytest.mark.parametrize("fault", FAULTS)
def test_without_strict_it_is_a_note(fault, shell):
    recorded, today, _, words = FAULTS[fault]
    shell.record(recorded)
    status, report = shell.record(today, as_json=True)
    assert (status, report["findings"]) == (0, [])
    assert all(each in " ".join(report["notes"]) for each in words)


def test_a_note_shows_in_the_headline(shell):
    shell.record(TEN)
    assert shell.record(ELEVEN)[1].startswith("samebits ledger: ok Run 2")
    assert shell.record(ELEVEN)[1].startswith("samebits ledger: ok, but see the notes")


def test_a_new_ledger_compares_nothing_but_is_started(shell):
    assert kinds(shell.record(TEN, "--strict", as_json=True)) == ["unmatched"]
    assert shell.record(ELEVEN, "--strict")[0] == 0


def forecasts(days):
    made = pd.DataFrame({"cutoff": DAYS["date"][:days]}).merge(pd.DataFrame({"h": [1, 9, 20]}), how="cross")
    return made.assign(ds=made["cutoff"] + pd.to_timedelta(made["h"], "D"))


HONEST = {
    "a window": (lambda n: DAYS[n - 5 : n], "date"),
    "newest first": (lambda n: PANEL[: 3 * n][::-1], "ticker,date"),
    "steps": (lambda n: DAYS.assign(step=range(12))[n - 5 : n], "step"),
    "ids in no order": (lambda n: DAYS.assign(id=range(12, 0, -1))[:n], "id"),
    "a listing": (lambda n: PANEL[: 3 * n].query("ticker != 'C' or index > 27"), "date,ticker"),
    "holidays": (lambda n: PANEL[: 3 * n].drop([4, 28], errors="ignore"), "date,ticker"),
    "an order a row": (lambda n: DAYS.assign(order=list("abcdefghijkl"))[:n], "date,order"),
    "dividends": (lambda n: DAYS.assign(paid=pd.Series({1: 0.5, 7: 0.5}), never=np.nan)[:n], "date"),
    "two dates": (forecasts, "ds,cutoff"),
}


@pytest.mark.parametrize("job", HONEST)
def test_an_honest_job_passes(job, shell):
    table, key = HONEST[job]
    shell.record(table(7), key=key)
    assert [kinds(shell.record(table(n), "--strict", key=key, as_json=True)) for n in range(8, 13)] == [
        []
    ] * 5


def test_a_table_without_times_must_have_every_row(shell):
    shell.record("id,p\na,1\nb,2\n", key="id")
    status, text = shell.record("id,p\nb,2\nc,3\n", "--strict", key="id")
    assert status == 1 and "1 recorded row: id=a" in text


def test_an_ignored_or_retired_column_may_go(shell):
    shell.record(TEN.assign(q=1))
    assert shell.record(ELEVEN, "--strict", "--ignore", "Q")[0] == 0
    assert shell.record(DAYS, "--strict")[0] == 1
    assert shell("retire", "column=q")[0] == shell.record(DAYS, "--strict")[0] == 0
    assert kinds(shell.record(DAYS.assign(q=2), as_json=True)) == ["changed"] * 10  # its values are kept
    assert "missing" in kinds(shell.record(DAYS, "--strict", as_json=True))  # and it is in use again


def test_retiring_one_series_leaves_the_others_guarded(shell):
    shell.record(PANEL[:30], **KEY)
    without_b = PANEL[:33].query("ticker != 'B'")
    status, text = shell.record(without_b, "--strict", **KEY)
    assert status == 1 and "10 recorded rows inside its span: all with ticker=B" in text
    assert shell("retire", "Ticker=B") == (
        0,
        "Run 3: retired ticker=B (10 rows). The values stay in the ledger.",
    )
    assert shell.record(without_b.query("ticker != 'C'"), "--strict", **KEY)[0] == 1
    status, report = shell.record(without_b, "--strict", **KEY, as_json=True)
    assert (status, report["unchecked"]) == (0, [])
    assert "retired ticker=B" in shell("show")[1] and "(refused: missing)" in shell("show")[1]


def test_a_series_that_stops_must_be_retired_and_is_guarded_if_it_returns(shell):
    shell.record(PANEL[:27], **KEY)
    status, text = shell.record(PANEL[:29], "--strict", **KEY)
    assert status == 1 and "No row of date=2024-01-12 for ticker=C" in text
    shell("retire", "ticker=C")
    assert shell.record(PANEL[:29], "--strict", **KEY)[0] == 0
    assert shell.record(PANEL[:33].drop(29), "--strict", **KEY)[0] == 0
    assert kinds(shell.record(PANEL.drop([29, 32]), "--strict", **KEY, as_json=True)) == ["missing"]


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        (["ticker=Z"], "no row of l.db has ticker=Z"),
        (["p=1"], "'p' is not in the key"),
        (["ticker"], "needs a value"),
        (["column=q"], "'q' is not one of the columns"),
        (["date=01/02/2024"], "write the time as in"),
        (["date=2024-01-02T00:00Z"], "has a time zone"),
        (["ticker=A", "column=p"], "one kind at a time"),
    ],
)
def test_a_slip_retires_nothing(terms, words, shell):
    shell.record(PANEL, **KEY)
    status, error = shell("retire", *terms)
    assert status == 2 and words in error and len(shell.json("show")[1]["runs"]) == 1


def test_retire_makes_no_ledger(shell, tmp_path):
    assert shell("retire", "ticker=A")[0] == 2 and not list(tmp_path.iterdir())


def test_the_run_after_a_repair_is_not_stale_but_the_next_is(shell):
    shell.record(TEN)
    assert kinds(shell.record(ELEVEN.replace(0.0, 9.0), "--strict", as_json=True)) == ["changed"]
    assert [kinds(shell.record(ELEVEN, "--strict", as_json=True)) for _ in range(2)] == [[], ["stale"]]


def test_retiring_a_mistyped_date_frees_the_days_before_it(shell):
    typo = PANEL[:1].assign(date=pd.Timestamp("2204-01-01"))
    shell.record(pd.concat([PANEL[:27], typo]), **KEY)
    assert kinds(shell.record(PANEL[:30], "--strict", **KEY, as_json=True)) == ["late"]
    shell("retire", "date=2204-01-01")
    assert kinds(shell.record(PANEL[:30], "--strict", **KEY, as_json=True)) == []
    assert kinds(shell.record(PANEL[:32], "--strict", **KEY, as_json=True)) == ["stopped"]


def test_the_suggested_command_keeps_a_name_as_text(shell):
    odd = "Adj Close; echo $HOME's"
    shell.record(TEN.assign(**{odd: 1}))
    [finding] = shell.record(ELEVEN, "--strict", as_json=True)[1]["findings"]
    *words, _, _ = shlex.split(finding["message"].partition("samebits ledger ")[2])
    assert words == ["retire", f"column={odd}"]
    assert shell(*words)[0] == shell.record(ELEVEN, "--strict")[0] == 0
