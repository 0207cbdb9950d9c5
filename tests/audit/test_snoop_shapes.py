"""snoop on the many forms that data and outputs take."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import samebits as sb

WALK = 100 * np.exp(np.cumsum(np.random.default_rng(0).normal(0, 0.01, (3, 200)), axis=1))
DAYS = pd.bdate_range("2023-01-02", periods=200)
ONE = pd.DataFrame({"date": DAYS, "p": WALK[0], "q": WALK[1]})
PANEL = pd.concat(
    [
        pd.DataFrame({"date": DAYS, "ticker": name, "p": walk})[late:]
        for name, walk, late in zip("CAB", WALK, (0, 0, 50), strict=True)
    ],
    ignore_index=True,
)


def alarms(fn, data, **options):
    report = sb.snoop(fn, data, **options)
    assert report.compared or report.alarms, report
    return [(finding.kind, finding.column) for finding in report.alarms]


# The default search makes several times as many runs, so the quick suite gives it one case of each sweep.
def sweep(names, first):
    cases = [(name, 6) for name in names if name != first] + [(first, None)]
    cases += [pytest.param(name, None, marks=pytest.mark.slow) for name in names if name != first]
    return pytest.mark.parametrize(("form", "cuts"), cases)


def feature(d, lag):
    return d.assign(x=d["p"].rolling(5).max().shift(lag))


FORMS = {
    "drops warm-up": lambda d, lag: feature(d, lag).dropna(),
    "renumbers": lambda d, lag: feature(d, lag).dropna().reset_index(drop=True),
    "indexes by date": lambda d, lag: feature(d, lag).set_index("date")["x"],
    "sorts newest first": lambda d, lag: feature(d, lag)[::-1].reset_index(drop=True),
    "filters": lambda d, lag: feature(d, lag)[d["q"].diff() > 0][["x"]],
    "unlabelled": lambda d, lag: {"x": feature(d, lag)["x"].to_numpy()[10:]},
    "unlabelled series": lambda d, lag: feature(d, lag)["x"][10:].reset_index(drop=True),
    "text": lambda d, lag: (feature(d, lag)["x"] > d["p"]).map({True: "up", False: "down"}).rename("x"),
    "mutates": lambda d, lag: (d.update(d[["p"]] * 2), d.insert(0, "x", d.pop("p").shift(lag)), d)[2],
    "resamples": lambda d, lag: d.resample("W", on="date", label="right" if lag > 0 else "left").agg(
        x=("p", "last")
    ),
    "fills weekends": lambda d, lag: feature(d, lag).set_index("date")["x"].asfreq("D", method="ffill"),
}


@sweep(FORMS, "text")
def test_output_forms(form, cuts):
    data = ONE.copy()
    assert alarms(lambda d: FORMS[form](d, 1), data, time="date", cuts=cuts) == []
    assert alarms(lambda d: FORMS[form](d, -1), data, time="date", cuts=cuts) == [("lookahead", "x")]
    sb.testing.assert_same_bits(data, ONE)


INPUTS = {
    "date index": (ONE.set_index("date"), None),
    "unnamed index": (ONE.set_index("date").rename_axis(None), None),
    "periods": (ONE.set_index("date").to_period("D"), "date"),
    "zoned": (ONE.assign(date=DAYS.tz_localize("Asia/Tokyo")), "date"),
    "text dates": (ONE.assign(date=DAYS.strftime("%m/%d/%Y")), "DATE"),
    "date objects": (ONE.assign(date=DAYS.date), "date"),
    "offset index": (ONE[20:], "date"),
    "nullable": (ONE.convert_dtypes(), "date"),
    "integers": (ONE.assign(p=(100 * WALK[0]).astype(int)), "date"),
    "float32": (ONE.astype({"p": "float32"}), "date"),
    "categories": (ONE.assign(kind=pd.Categorical(["a", "b"] * 100), note=None), "date"),
}


@sweep(INPUTS, "nullable")
def test_input_forms(form, cuts):
    data, time = INPUTS[form]
    report = sb.snoop(lambda d: d.assign(old=d["p"].shift(2), new=d["p"].shift(-2)), data, time, cuts=cuts)
    assert [(f.column, f.inputs, f.horizon, f.row) for f in report.alarms] == [("new", ("p",), 2, 0)]


PANELS = {
    "by ticker": PANEL,
    "by date": PANEL.sort_values("date", kind="stable"),
    "levels": PANEL.set_index(["date", "ticker"]),
    "repeated index": PANEL.set_index(PANEL.groupby("ticker").cumcount()),
}


@sweep(PANELS, "by ticker")
@pytest.mark.parametrize("finish", ["whole", "array", "sorted array", "wide"])
def test_panels(form, cuts, finish):
    def pipeline(d, lag):
        d = d.sort_values(["ticker", "date"]) if finish == "sorted array" else d
        d = d.assign(x=d.groupby("ticker")["p"].shift(lag), rank=d.groupby("date")["p"].rank())
        if finish == "wide":
            return (
                d.reset_index()
                .pivot(index="date", columns="ticker", values="x")[["A"]]
                .rename(columns={"A": "x"})
            )
        return d if finish == "whole" else {"x": d["x"].to_numpy()}

    options = {"time": "date", "by": "ticker", "cuts": cuts}
    assert alarms(lambda d: pipeline(d, 1), PANELS[form], **options) == []
    assert alarms(lambda d: pipeline(d, -1), PANELS[form], **options) == [("lookahead", "x")]


def test_a_shift_across_tickers_reads_the_future():
    assert alarms(lambda d: d["p"].shift(1), PANEL, time="date", by="ticker") == [("lookahead", "p")]


@pytest.mark.parametrize("lazy", [False, True])
def test_polars(lazy):
    data = pl.from_pandas(PANEL.assign(p=PANEL["p"].mask(PANEL.index == 77))).with_columns(
        pl.col("date").dt.date()
    )

    def pipeline(d):
        p = pl.col("p")
        columns = {"old": p.forward_fill().over("ticker"), "new": p.backward_fill().over("ticker")}
        return d.with_columns(**columns).sort("date", "ticker")

    assert alarms(pipeline, data.lazy() if lazy else data, time="date", by="ticker") == [("lookahead", "new")]


def test_numpy():
    def pipeline(x):
        x *= 2
        return np.stack([np.cumsum(x[:, 0]), x[:, 1] / x[:, 2].max()], axis=1)

    data = WALK.T.copy()
    assert [(f.column, f.inputs) for f in sb.snoop(pipeline, data).alarms] == [(1, (2,))]
    assert np.array_equal(data, WALK.T)
    assert alarms(lambda x: np.lib.stride_tricks.sliding_window_view(x, 9).max(1), WALK[0], time=DAYS) == []
    assert alarms(lambda x: x[x > 100], WALK[0]) == []


@pytest.mark.parametrize("row", [120, 121, 122])
def test_one_row_of_tomorrows_direction(row):
    assert alarms(lambda d: (d["p"].shift(-1) > d["p"]) & (d.index == row), ONE) == [("lookahead", "p")]


def test_a_pipeline_that_works_in_place():
    assert alarms(lambda d: d.insert(0, "x", d["p"].shift(-1)), ONE) == [("lookahead", "x")]


def test_every_cut_finds_a_tiny_leak_inside_a_warm_up():
    def pipeline(d):
        smooth = d["p"].rolling(30, min_periods=1).mean()
        return smooth.mask(d.index == 25, smooth + 1e-7 * d["q"].shift(-1))

    assert [finding.row for finding in sb.snoop(pipeline, ONE[:80], cuts="all").alarms] == [25]


def test_labels_can_be_exempt():
    def pipeline(d):
        return d.assign(y=d["p"].shift(-5), x=d["p"].diff()).dropna()

    gappy = ONE.assign(p=ONE["p"].mask(ONE.index == 90))
    assert ("lookahead", "y") in alarms(pipeline, gappy)
    report = sb.snoop(pipeline, gappy, exempt="y")
    assert report.ok and "Exempt outputs: 'y'." in report.unchecked


def test_rows_chosen_by_the_future():
    assert alarms(lambda d: d[d["p"].shift(-1) > d["p"]], ONE) == [("lookahead", None)]


def test_a_training_span_is_left_out_with_start():
    def scaled(d):
        return d["p"] / d["p"][:60].max()

    assert alarms(scaled, ONE) == [("lookahead", "p")]
    assert alarms(scaled, ONE, start=DAYS[59]) == []


def test_length_and_nondeterminism():
    rng, calls = np.random.default_rng(0), []

    def pipeline(d):
        calls.append(1)
        return {"noise": rng.random(len(d)), "share": d["p"] / len(d), "drifts": d["p"] + (len(calls) > 20)}

    expected = [("length", "share"), ("nondeterministic", "noise"), ("nondeterministic", "drifts")]
    assert alarms(pipeline, ONE) == expected


def test_made_up_values_raise_no_false_alarm():
    def masked(d):  # zero times a NaN from the future would reach every row
        logs = np.log(d["p"].to_numpy() - 50)
        return sb.matmul(np.tri(len(d)), logs)

    def last_month(d):
        return (d["month"] - 1).map(d.groupby("month")["p"].last())

    def validated(d):
        assert d["p"].between(50, 200).all()
        return d["p"].shift(-1)

    assert alarms(masked, ONE) == []
    assert alarms(last_month, ONE.assign(month=DAYS.month)) == []
    assert alarms(validated, ONE) == [("lookahead", "p")]


def test_says_what_it_did_not_check():
    report = sb.snoop(lambda d: d["p"].mean(), ONE)
    assert not report.ok and "output: it has no rows." in report.unchecked
    report = sb.snoop(lambda d: d["p"] + 0 * d["p"].iloc[:30].to_numpy()[29].clip(0, 0), ONE)
    assert any("IndexError" in item for item in report.unchecked)


def test_a_large_table_survives_a_mutating_pipeline():
    def pipeline(d):
        d.iloc[:, 0] *= 2
        d.loc[d[1] > 0, 1] = 0
        return pd.DataFrame(
            {"honest": d[0].diff() + d[1], "rare": d[2].mask(d.index == 31_337, d[3].shift(-1))}
        )

    data = pd.DataFrame(np.random.default_rng(0).normal(size=(60_000, 9)))
    assert [(f.column, f.row, f.inputs) for f in sb.snoop(pipeline, data).alarms] == [("rare", 31_337, (3,))]


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (ONE, {"time": "when"}, "'when' is not one of the columns"),
        (ONE, {"exempt": ["y"]}, "exempt 'y'"),
        (ONE, {"cuts": 0}, "positive number"),
        (ONE, {"start": "soon"}, "not a time"),
        (ONE[:1], {}, "at least two rows"),
        (ONE.assign(date=DAYS.where(DAYS[3] != DAYS)), {}, "row 3 has no time"),
        ("prices.csv", {}, "not str"),
    ],
)
def test_bad_input(data, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        sb.snoop(lambda d: d, data, **options)


@settings(derandomize=True, max_examples=15, deadline=None, phases=[Phase.generate])
@given(st.integers(60, 190), st.integers(-3, 9), st.integers(1, 30))
def test_the_screen_finds_a_tiny_leak_in_one_row(row, ahead, window):
    def pipeline(d):
        smooth = d["p"].rolling(window, min_periods=1).mean()
        return smooth.mask(d.index == row, smooth + 1e-7 * d["q"].shift(-ahead))

    found = [(f.kind, f.row, f.inputs, f.horizon) for f in sb.snoop(pipeline, ONE).alarms]
    assert found == ([("lookahead", row, ("q",), ahead)] if ahead > 0 else [])


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (lambda d: d.assign(date=d["date"] - pd.offsets.BDay(1)), "earlier than its input rows'"),
        (lambda d: d.assign(x=d["p"].rolling(900).mean()), "missing in every row: 'x'"),
    ],
)
def test_says_where_ok_proves_little(fn, words):
    assert words in " ".join(sb.snoop(fn, PANEL, by="ticker", cuts=4).unchecked)
    assert words not in " ".join(sb.snoop(lambda d: d, PANEL, by="ticker", cuts=4).unchecked)


def test_an_unknown_name_lists_the_named_columns():
    with pytest.raises(ValueError, match="columns: 'date', 'p', 'q'"):
        sb.snoop(lambda d: d, ONE, time="dat")


@pytest.mark.parametrize(
    "fn",
    [
        lambda d: d[["p", "q"]].loc[:, lambda x: x.std() < 40],
        lambda d: d[["date", "p"] if d["q"].max() < 200 else ["date", "p", "q"]],
        lambda d: np.ones((len(d), 1 + (d["q"].max() > 200), 2)),
    ],
)
def test_columns_chosen_on_the_whole_sample(fn):
    [finding] = sb.snoop(fn, ONE, cuts=4).alarms
    assert (finding.kind, finding.column) == ("lookahead", None) and "Which columns" in finding.message


def test_a_later_category_may_add_a_column():
    def dummies(d):
        return pd.get_dummies(d["p"] // 10)

    assert alarms(dummies, ONE, cuts=8) == []
    assert alarms(lambda d: d.assign(band=d["p"] // 10).pivot(columns="band", values="q"), ONE, cuts=8) == []


def test_a_polars_struct_keeps_its_shape():
    assert alarms(lambda d: d.with_columns(both=pl.struct("p", "q")), pl.from_pandas(ONE), cuts=2) == []
