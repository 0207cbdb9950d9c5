"""snoop on twenty years of real prices."""

import numpy as np
import pytest
from audit.pipelines import HONEST, LEAKS, as_pipeline, prices, recurrent, transformer

import samebits as sb

MARKETS = ["sp500", pytest.param("nasdaq", marks=pytest.mark.slow)]


@pytest.mark.parametrize("market", MARKETS)
@pytest.mark.parametrize("name", LEAKS)
def test_names_the_leaking_column(name, market):
    feature, source, horizon = LEAKS[name]
    is_costly = "LSTM" in name and market == "sp500"  # the slow market runs it on all the days
    report = sb.snoop(as_pipeline(feature), prices(market)[: 300 if is_costly else None], time="date")
    assert not report.ok
    [finding] = report.alarms
    assert (finding.kind, finding.column, finding.inputs) == ("lookahead", "x", (source,))
    assert horizon in (None, finding.horizon)


@pytest.mark.parametrize("market", MARKETS)
@pytest.mark.parametrize("name", HONEST)
def test_no_alarm_on_honest_pipelines(name, market):
    report = sb.snoop(as_pipeline(HONEST[name]), prices(market), time="date")
    assert report.ok, report
    assert not any("failed" in item for item in report.unchecked), report


def test_rounding_by_length_is_not_lookahead():
    def planted(d):
        close = d["close"].to_numpy()
        return close / 3 if len(close) % 2 else close * (1 / 3)

    def forecasts(d):
        return {"planted": planted(d), "lstm": recurrent(d, "lstm"), "transformer": transformer(d)}

    report = sb.snoop(forecasts, prices("nasdaq")[:600], time="date")
    assert {finding.kind for finding in report.alarms} == {"length"}
    assert (report.alarms[0].column, report.alarms[0].ulps) == ("planted", 1)


def test_history_is_a_note_with_the_warm_up():
    def features(d):
        close = d["close"]
        return {"top": close.rolling(30).max(), "mean": close.rolling(20).mean(), "total": np.cumsum(close)}

    report = sb.snoop(features, prices("nasdaq"), time="date")
    assert report.ok
    assert {(f.kind, f.column, f.warmup) for f in report.findings} == {
        ("history", "top", 29),
        ("history", "mean", 19),
        ("history", "total", None),
    }
    text = " ".join(str(report).split())
    assert text.count("history (note)") == report.to_html().count("<article") == 1
    assert "at the end in 'total'" in text and "'top' 29, 'mean' 19" in text
