"""A daily job under --strict, with five faults planted and an operator who repairs each one."""

import json
import statistics
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest

from samebits._cli import main


class Job:
    """Each day it writes the whole history of a panel, and records it."""

    def __init__(self, days, tickers, capsys):
        self.capsys, self.seconds = capsys, []
        self.dates = pd.bdate_range("2024-01-01", periods=days)
        names = [f"T{number:03}" for number in range(tickers)]
        moves = np.random.default_rng(0).normal(0, 0.01, (days, tickers))
        index = pd.MultiIndex.from_product([self.dates, names], names=["date", "ticker"])
        columns = {"close": 100 * np.exp(moves.cumsum(0)).ravel(), "forecast": moves.ravel()}
        self.panel = pd.DataFrame(columns, index).reset_index()

    def table(self, day):
        return self.panel[self.panel["date"] <= self.dates[day]].copy()

    def record(self, table, *flags):
        pyarrow.csv.write_csv(pa.table(dict(table.astype({"date": "date32[pyarrow]"}))), "day.csv")
        start = time.process_time()
        status = main(
            ["ledger", "record", "day.csv", "--db", "l.db", "--key", "date,ticker", "--json", *flags]
        )
        self.seconds.append(time.process_time() - start)
        report = json.loads(self.capsys.readouterr().out)
        alarms = {
            (finding["kind"], (finding["key"] or {}).get("ticker"), finding["column"])
            for finding in report["findings"]
            if not finding["is_note"]
        }
        assert status == bool(alarms)
        return alarms


@pytest.mark.parametrize("history_stays", [False, True])
def test_a_month(history_stays, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    simulate(Job(20, 5, capsys), history_stays)


@pytest.mark.slow
def test_a_year(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    simulate(job := Job(250, 500, capsys), history_stays=False)
    with capsys.disabled():
        print(
            f"\nCPU seconds a run: median {statistics.median(job.seconds):.2f}, most {max(job.seconds):.2f}"
        )


def simulate(job, history_stays):
    """`history_stays` says whether a delisted ticker keeps its past rows in the file."""
    split, tick, delisting, renaming, stale = (len(job.dates) * tenth // 10 for tenth in (2, 4, 5, 7, 9))
    assert not job.record(job.table(0))
    stops = {}
    for day in range(1, len(job.dates)):
        if day == split:
            job.panel.loc[job.panel["ticker"] == "T001", "close"] /= 2
        if day == delisting:
            is_past = history_stays & (job.panel["date"] < job.dates[day])
            job.panel = job.panel[(job.panel["ticker"] != "T003") | is_past]
        table = job.table(day - 1 if day == stale else day)
        if day == tick:
            table.loc[(table["ticker"] == "T002") & (table["date"] == job.dates[3]), "close"] *= 10
        if day == renaming:
            table = table.rename(columns={"forecast": "prediction"})
        if alarms := job.record(table, "--strict"):
            stops[day] = alarms
        if day == split:
            assert not job.record(table, "--strict", "--accept", "split", "--only", "ticker=T001")
        if day == tick:
            assert not job.record(job.table(day), "--strict")
        if day == delisting:
            assert main(["ledger", "retire", "ticker=T003", "--db", "l.db"]) == 0
            job.capsys.readouterr()
    assert stops == {
        split: {("changed", "T001", "close")},
        tick: {("changed", "T002", "close")},
        delisting: {("stopped" if history_stays else "missing", "T003", None)},
        renaming: {("missing", None, "forecast")},
        stale: {("stale", None, None)},
    }
    assert main(["ledger", "export", "all.parquet", "--db", "l.db"]) == 0
    kept = job.panel.merge(pd.read_parquet("all.parquet"), on=["date", "ticker", "close", "forecast"])
    assert len(kept) == len(job.panel)
