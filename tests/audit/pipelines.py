"""Leaky and honest pipelines on daily prices, for the tests and the comparison benchmark.

Each returns a table with an honest column and the column "x" under study.
"""

from functools import cache

import numpy as np
import pandas as pd
import torch
from arch.data import nasdaq, sp500

import samebits.torch as sbt


@cache
def prices(market="sp500"):
    table = {"sp500": sp500, "nasdaq": nasdaq}[market].load().reset_index()
    table = table.rename(columns=str.lower).drop(columns="adj close")
    table["quote"] = table["close"].mask(table.index.isin([700, 701, 2345, 4100]))
    return table


def as_pipeline(feature):
    return lambda d: pd.DataFrame({"range": d["high"] - d["low"], "x": feature(d)}, index=d.index)


def month(d):
    return d["date"].dt.to_period("M")


def returns(d):
    return torch.tensor(100 * d["close"].pct_change().fillna(0).to_numpy(), dtype=torch.float32)[:, None]


@cache
def network(name):
    torch.manual_seed(0)
    return {
        "lstm": lambda: torch.nn.LSTM(1, 8),
        "gru": lambda: torch.nn.GRU(1, 8),
        "both_ways": lambda: torch.nn.LSTM(1, 4, bidirectional=True),
        "embed": lambda: torch.nn.Linear(1, 8),
        "block": lambda: torch.nn.TransformerEncoderLayer(8, 1, 16, batch_first=True),
        "head": lambda: torch.nn.Linear(8, 1),
    }[name]().eval()


@torch.no_grad()
def recurrent(d, name):
    return network("head")(network(name)(returns(d))[0])[:, 0].numpy()


@torch.no_grad()
def transformer(d, block=64):
    """Causal attention within consecutive blocks of days."""
    x = network("embed")(returns(d))
    whole = len(x) // block * block
    outputs = []
    for part in (x[:whole].reshape(-1, block, 8), x[None, whole:]):
        if part.numel():
            mask = torch.nn.Transformer.generate_square_subsequent_mask(part.shape[1])
            outputs.append(network("block")(part, mask, is_causal=True).reshape(-1, 8))
    return network("head")(torch.cat(outputs))[:, 0].numpy()


def rsi(d):
    move = d["close"].diff()
    up, down = (side.clip(lower=0).ewm(alpha=1 / 14).mean() for side in (move, -move))
    return 100 - 100 / (1 + up / down)


# name: (feature, the input that it reads ahead, how far if that is fixed)
LEAKS = {
    "negative shift": (lambda d: d["close"].shift(-3), "close", 3),
    "centred window": (lambda d: d["high"].rolling(21, center=True).max(), "high", 10),
    "whole-sample z-score": (lambda d: (d["close"] - d["close"].mean()) / d["close"].std(), "close", 5030),
    "whole-sample maximum": (lambda d: d["volume"] / d["volume"].max(), "volume", None),
    "whole-sample rank": (lambda d: d["low"].rank(pct=True), "low", None),
    "winsorising": (lambda d: d["open"].clip(upper=d["open"].quantile(0.99)), "open", None),
    "backfill of 4 gaps": (lambda d: d["quote"].bfill(), "quote", None),
    "backfilled warm-up": (lambda d: d["close"].rolling(20).mean().bfill(), "close", 19),
    "interpolation": (lambda d: d["quote"].interpolate(), "quote", None),
    "month's last value": (lambda d: d.groupby(month(d))["close"].transform("last"), "close", None),
    "tomorrow's direction": (lambda d: d["close"].shift(-1) > d["close"], "close", 1),
    "1e-7 of tomorrow": (lambda d: d["close"] + 1e-7 * d["open"].shift(-1).fillna(0), "open", 1),
    "tomorrow after a crash": (
        lambda d: d["close"].mask(d["close"].pct_change() < -0.085, d["open"].shift(-1)),
        "open",
        1,
    ),
    "tomorrow on one day": (
        lambda d: d["close"].mask(d["date"] == "2012-06-13", d["close"].shift(-1)).ewm(span=10).mean(),
        "close",
        1,
    ),
    "bidirectional LSTM": (lambda d: recurrent(d, "both_ways"), "close", None),
}

HONEST = {
    "lagged return": lambda d: d["close"].pct_change().shift(1),
    "moving average": lambda d: d["close"].rolling(20).mean(),
    "rolling z-score": lambda d: (d["close"] - d["close"].rolling(60).mean()) / d["close"].rolling(60).std(),
    "expanding z-score": lambda d: (d["low"] - d["low"].expanding().mean()) / d["low"].expanding().std(),
    "RSI": rsi,
    "drawdown": lambda d: d["close"] / d["close"].cummax() - 1,
    "on-balance volume": lambda d: (np.sign(d["close"].diff()) * d["volume"]).cumsum(),
    "forward fill": lambda d: d["quote"].ffill(),
    "month to date": lambda d: d.groupby(month(d))["high"].cummax(),
    "last month's close": lambda d: (month(d) - 1).map(d.groupby(month(d))["close"].last()),
    "rolling rank": lambda d: d["volume"].rolling(50).rank(),
    "crossover signal": lambda d: d["close"].ewm(span=12).mean() > d["close"].ewm(span=26).mean(),
    "LSTM under samebits": sbt.invariant()(lambda d: recurrent(d, "lstm")),
    "GRU under samebits": sbt.invariant()(lambda d: recurrent(d, "gru")),
    "causal transformer under samebits": sbt.invariant()(transformer),
}


def recent():
    return prices()[-400:].reset_index(drop=True)[["date", "open", "close", "volume"]]


def with_reports():
    """Each month's mean volume, published twelve days after the month ends."""
    daily = recent()
    monthly = daily.resample("ME", on="date")["volume"].mean().rename("level").rename_axis("period")
    reports = monthly.reset_index()
    return {"daily": daily, "reports": reports.assign(published=reports["period"] + pd.Timedelta(days=12))}


def markets():
    """A panel in which one series ends early and one starts late."""
    spans = {
        "A": ("sp500", 0, 300),
        "B": ("nasdaq", 0, 300),
        "C": ("sp500", 0, 170),
        "D": ("nasdaq", 90, 300),
    }
    parts = [
        prices(market)[start:stop][["date", "close"]].assign(ticker=name, close=lambda t, k=k: k * t["close"])
        for k, (name, (market, start, stop)) in enumerate(spans.items(), 1)
    ]
    return pd.concat(parts, ignore_index=True)


def ratio_to_report(d, on):
    both = pd.merge_asof(d["daily"], d["reports"][[on, "level"]], left_on="date", right_on=on)
    return both[["date"]].assign(x=both["volume"] / both["level"])


def drift_forecast(d, drift):
    """For one to three days ahead."""
    parts = [
        pd.DataFrame(
            {"cutoff": d["date"], "date": d["date"] + pd.offsets.BDay(h), "x": d["close"] + h * drift}
        )
        for h in (1, 2, 3)
    ]
    return pd.concat(parts).dropna().sort_values(["date", "cutoff"], ignore_index=True)


def panel_forecast(d):
    own = d.groupby("ticker")
    table = d.assign(cutoff=d["date"], date=own["date"].shift(-5), x=own["close"].cummax())
    return table.dropna().reset_index(drop=True)


def index_return(d):
    moves = d.assign(x=d.groupby("ticker")["close"].pct_change())
    return moves.groupby("date")[["x"]].mean()


def seasoned(d):
    return d[d.groupby("ticker").cumcount() >= 20]


def still_listed(d):
    return d[d.groupby("ticker")["date"].transform("max") == d["date"].max()]


def gap(d, lag):
    return {"x": d["open"] / d["close"].shift(lag)}


_JOIN = {"time": {"daily": "date", "reports": "published"}}
_LATE = {"time": "date", "lag": {"close": 1, "volume": 1}}
_FORECAST = {"time": "date", "output_time": "cutoff"}
_PANEL = {"time": "date", "by": "ticker"}

# name: (pipeline, what makes its data, snoop's options)
HONEST_SETUPS = {
    "join on the day of publication": (lambda d: ratio_to_report(d, "published"), with_reports, _JOIN),
    "gap from yesterday's close": (lambda d: gap(d, 1), recent, _LATE),
    "forecast by past drift": (
        lambda d: drift_forecast(d, d["close"].diff().expanding().mean()),
        recent,
        _FORECAST,
    ),
    "forecast for a panel": (panel_forecast, markets, _FORECAST | _PANEL),
    "index of series with 20 days of history": (lambda d: index_return(seasoned(d)), markets, _PANEL),
}

# The same, and the inputs that "x" reads ahead.
LEAKY_SETUPS = {
    "join on the period's end": (
        lambda d: ratio_to_report(d, "period"),
        with_reports,
        _JOIN,
        ("reports.level",),
    ),
    "gap from today's close": (lambda d: gap(d, 0), recent, _LATE, ("close",)),
    "forecast by tomorrow's move": (
        lambda d: drift_forecast(d, -d["close"].diff(-1)),
        recent,
        _FORECAST,
        ("close",),
    ),
    "index of today's members": (lambda d: index_return(still_listed(d)), markets, _PANEL, ("ticker",)),
}
