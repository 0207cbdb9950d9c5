"""snoop where a row's date is not when it was known: forecasts, joins, late values and survivors."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from audit.pipelines import HONEST_SETUPS, LEAKY_SETUPS
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import samebits as sb
from samebits._cli import main

WALK = 100 * np.exp(np.cumsum(np.random.default_rng(0).normal(0, 0.01, (4, 120)), axis=1))
DAYS = pd.bdate_range("2023-01-02", periods=120)
SERIES = pd.DataFrame({"ds": DAYS, "y": WALK[0]})
WIDE = pd.DataFrame({"date": DAYS, **dict(zip("abcd", WALK, strict=True))})
FILINGS = pd.DataFrame({"published": DAYS[7::15] + pd.Timedelta(hours=18), "eps": WALK[1, :8]})
TIMES = {"prices": "ds", "filings": "published"}


def alarms(report):
    assert report.compared or report.alarms, report
    return [(finding.kind, finding.column, finding.inputs) for finding in report.alarms]


@pytest.mark.parametrize("name", HONEST_SETUPS)
def test_no_alarm_on_honest_setups(name):
    fn, data, options = HONEST_SETUPS[name]
    report = sb.snoop(fn, data(), **options)
    assert report.ok, report


@pytest.mark.parametrize("name", LEAKY_SETUPS)
def test_leaky_setups(name):
    fn, data, options, inputs = LEAKY_SETUPS[name]
    assert alarms(sb.snoop(fn, data(), **options)) == [("lookahead", "x", inputs)]


def forecast(d, peek):
    ds, y = np.asarray(d["ds"]), np.asarray(d["y"])
    return {"cutoff": ds[:-5], "ds": ds[5:], "yhat": y[5:] if peek else y[:-5]}


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, dict])
@pytest.mark.parametrize("data", [SERIES, SERIES.assign(ds=np.arange(120))], ids=["dates", "numbers"])
def test_a_forecast_that_copies_its_target(form, data):
    def run(peek, **options):
        return sb.snoop(lambda d: form(forecast(d, peek)), data, time="ds", cuts=8, **options)

    [leak] = run(True, output_time="cutoff").alarms
    assert (leak.kind, leak.column, leak.inputs, leak.horizon) == ("lookahead", "yhat", ("y",), 5)
    assert run(False, output_time="cutoff").ok
    [line] = [line for line in run(True).unchecked if "output_time" in line]
    assert line.startswith("'cutoff'") and (form is dict or "dated by 'ds'" in line)


def test_the_command_takes_output_time(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    SERIES.to_csv("y.csv", index=False)
    source = "def f(d):\n    return d[5:].reset_index(drop=True).assign(cutoff=d.ds[:-5].values)\n"
    (tmp_path / "copier.py").write_text(source)
    command = ["snoop", "copier.py:f", "y.csv", "--cuts", "4"]
    assert main(command) == 0 and "'cutoff' as the time" in capsys.readouterr().out
    assert main([*command, "--output-time", "cutoff"]) == 1 and "LOOKAHEAD  y" in capsys.readouterr().out


def test_one_time_column_needs_no_remark():
    assert "output_time" not in str(sb.snoop(lambda d: d.assign(x=d["y"].diff()), SERIES, cuts=2))


def test_horizons_are_matched_in_any_order():
    def table(d):
        parts = [d.assign(cutoff=d["ds"], ds=d["ds"].shift(-h), y=h * d["y"]) for h in (3, 1, 2)]
        return pd.concat(parts).dropna()

    assert sb.snoop(table, SERIES, output_time="cutoff", cuts=8).ok


def joined(d, direction):
    return pd.merge_asof(d["prices"], d["filings"], left_on="ds", right_on="published", direction=direction)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("finish", [lambda t: t, lambda t: {"eps": t["eps"].to_numpy()}])
def test_several_tables(order, finish):
    data = dict([("prices", SERIES), ("filings", FILINGS)][::order])
    assert sb.snoop(lambda d: finish(joined(d, "backward")), data, TIMES, cuts=8).ok
    found = alarms(sb.snoop(lambda d: finish(joined(d, "forward")), data, TIMES, cuts=8))
    assert found[0] == ("lookahead", "eps", ("filings.eps",))


def test_a_join_on_the_day_misses_that_filings_come_after_the_close():
    def same_day(d):
        filings = d["filings"].with_columns(ds=pl.col("published").dt.truncate("1d")).drop("published")
        return d["prices"].join(filings, on="ds", how="left", maintain_order="left")

    data = {"prices": pl.from_pandas(SERIES), "filings": pl.from_pandas(FILINGS)}
    assert alarms(sb.snoop(same_day, data, TIMES)) == [("lookahead", "eps", ("filings.eps",))]


def test_a_table_without_a_time_is_passed_whole_and_named():
    def scaled(d):
        d["weights"]["w"] *= 2
        return d["prices"]["y"] * d["weights"]["w"].sum()

    weights = pd.DataFrame({"w": [1.0, 2.0]})
    report = sb.snoop(scaled, {"prices": SERIES, "weights": weights}, {"weights": None}, cuts=4)
    assert report.ok and "known all along: 'weights'" in str(report)
    assert weights["w"].tolist() == [1, 2]


@settings(derandomize=True, max_examples=12, deadline=None, phases=[Phase.generate])
@given(st.integers(0, 6), st.integers(0, 6), st.sampled_from([float, int]), st.booleans())
def test_a_late_value_must_be_shifted_by_its_lag(lag, shift, dtype, shuffled):
    def pipeline(d):
        d = d.sort_values("date")
        return (d["a"].shift(shift) + d["b"]).rename("x")

    data = WIDE.assign(a=(100 * WALK[0]).astype(dtype))
    report = sb.snoop(
        pipeline, data.sample(frac=1, random_state=0) if shuffled else data, lag={"a": lag}, cuts=6
    )
    assert [(f.inputs, f.horizon) for f in report.alarms] == [(("a",), lag - shift)] * (shift < lag)
    assert report.compared


def test_a_lag_counts_the_steps_of_its_own_table():
    def pipeline(d, shift):
        return joined(d | {"filings": d["filings"].assign(eps=d["filings"]["eps"].shift(shift))}, "backward")

    data, options = {"prices": SERIES, "filings": FILINGS}, {"lag": {"filings.eps": 2}, "cuts": 8}
    assert sb.snoop(lambda d: pipeline(d, 2), data, TIMES, **options).ok
    assert not sb.snoop(lambda d: pipeline(d, 1), data, TIMES, **options).ok


def panel(*ends):
    parts = [
        pd.DataFrame({"date": DAYS, "ticker": "ABCD"[i], "p": WALK[i]})[:end] for i, end in enumerate(ends)
    ]
    return pd.concat(parts, ignore_index=True)


def survivors(d):
    return d[d["ticker"].isin(d.loc[d["date"] == d["date"].max(), "ticker"])]


SURVIVAL = {
    "daily mean": (lambda d: survivors(d).groupby("date")["p"].mean(), "p"),
    "daily count": (lambda d: survivors(d).groupby("date")["p"].count(), "p"),
    "rows": (survivors, None),
    "long series": (lambda d: d.groupby("ticker").filter(lambda rows: len(rows) > 100), None),
    "full columns": (lambda d: d.pivot(index="date", columns="ticker", values="p").dropna(axis=1), None),
    "days left": (lambda d: d.groupby("ticker").cumcount(ascending=False).rename("left"), "left"),
}


@pytest.mark.parametrize("ends", [(120, 60, 120), (120, 110), (120, 120, 120, 120)])
@pytest.mark.parametrize("name", SURVIVAL)
def test_keeping_the_survivors_is_lookahead(name, ends):
    fn, column = SURVIVAL[name]
    assert ("lookahead", column, ("ticker",)) in alarms(sb.snoop(fn, panel(*ends), by="ticker", cuts=8))


def test_allow_length_passes_a_length_and_not_survivors():
    data, options = panel(120, 60, 120), {"by": "ticker", "allow_length": True}
    for fn in (lambda d: d["p"] / len(d), lambda d: d["date"].max() - d["date"]):
        assert sb.testing.assert_no_lookahead(fn, data, cuts=8, **options).alarms
    with pytest.raises(AssertionError, match="survive"):
        sb.testing.assert_no_lookahead(SURVIVAL["daily mean"][0], data, **options)


@pytest.mark.parametrize("horizon", [10, 45])
def test_rows_that_await_a_label_are_not_survivors(horizon):
    def labelled(d):
        d = d.assign(y=d.groupby("ticker")["p"].shift(-horizon)).dropna()
        return d.assign(rank=d.groupby("date")["p"].rank())

    data = panel(120, 120, 120)
    assert sb.snoop(labelled, data, by="ticker", exempt="y").ok
    assert not sb.snoop(lambda d: labelled(survivors(d)), data, by="ticker", exempt="y", cuts=8).ok


@pytest.mark.parametrize(
    ("feature", "inputs"),
    [
        (lambda d: d["a"].shift(-9) + d["gappy"].bfill(), ("a", "gappy")),
        (lambda d: d["c"].shift(-1).where(d["a"].shift(-1) > 150, 0), ("a", "c")),
        (lambda d: (d["b"].shift(-1) > 150) & (d["d"].shift(-1) > 150), ("b", "d")),
        (lambda d: d["a"].shift(-9) + d["b"].shift(-1).clip(upper=70).fillna(70), ("a", "b")),
    ],
)
def test_inputs_is_complete(feature, inputs):
    data = WIDE.assign(gappy=WIDE["b"].mask(WIDE.index.isin([4, 117])))
    assert alarms(sb.snoop(lambda d: {"x": feature(d)}, data)) == [("lookahead", "x", inputs)]


@pytest.mark.parametrize(
    "fn",
    [
        lambda d: d.resample("W", on="ds").mean(),
        lambda d: d.groupby(d["ds"].dt.to_period("M")).tail(1),
    ],
)
def test_an_unfinished_period_is_a_note(fn):
    report = sb.snoop(fn, SERIES)
    assert report.ok and "unfinished period" in " ".join(report.notes), report
    assert "unfinished" not in str(sb.snoop(lambda d: d[d["ds"].dt.day_of_week == 4], SERIES, cuts=8))


PANEL_CONTROLS = {
    "month's last row": lambda d: d.groupby(["ticker", d["date"].dt.to_period("M")]).tail(1),
    "weekly": lambda d: d.groupby("ticker").resample("W", on="date")["p"].last(),
    "wide and back": lambda d: (
        d.pivot(index="date", columns="ticker", values="p").ffill().diff().stack().dropna()
    ),
    "dummies": lambda d: d.join(pd.get_dummies(d["ticker"])),
}


@pytest.mark.parametrize("name", PANEL_CONTROLS)
def test_honest_panels_with_a_delisting(name):
    report = sb.snoop(PANEL_CONTROLS[name], panel(120, 120, 120, 70), by="ticker", cuts=6)
    assert report.ok, report


BOTH = {"prices": SERIES, "filings": FILINGS}


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (SERIES, {"output_time": "cutoff"}, "output_time 'cutoff' is not one of the outputs: 'ds', 'y'"),
        (SERIES, {"output_time": "y"}, "must hold times without a zone"),
        (SERIES, {"lag": {"close": 1}}, "lag 'close' is not one of the columns of values: 'y'"),
        (SERIES, {"lag": {"y": -1}}, "whole number"),
        (SERIES, {"lag": 1}, "must map columns"),
        (SERIES, {"time": TIMES}, "must be a dict of tables"),
        (BOTH, {"time": {"price": "ds"}}, "time names 'price'"),
        (BOTH, {"time": "ds"}, "table 'filings': time 'ds' is not one"),
        (BOTH, {"by": "ticker"}, "not a column of any table"),
        (BOTH | {"more": FILINGS}, {"lag": {"eps": 1}}, "'filings.eps', 'more.eps'"),
        (BOTH | {"filings": FILINGS[["eps"]]}, {}, "table 'filings': name its time column"),
        (BOTH | {"filings": FILINGS[:0]}, {}, "table 'filings': it has no rows"),
        (BOTH | {"prices": SERIES.assign(ds=DAYS.tz_localize("UTC"))}, {}, "one kind of time"),
    ],
)
def test_bad_input(data, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        sb.snoop(lambda d: d, data, **options)
