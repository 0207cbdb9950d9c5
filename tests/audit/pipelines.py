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
