"""A forecaster's whole pipeline, from prices to a ledger, on samebits and on the stock libraries.

Each of 60 days, the job gets one more day of S&P 500 prices and loses the oldest. It predicts every day since
training anew, and a ledger compares that with what it said before. Every 20 days the job moves to another
machine, with other threads and instructions, and trains again from scratch on the same dates.

Needs `pip install ".[sklearn,tables,tensorflow]" arch`.
"""

import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from arch.data import sp500

import samebits as sb

DAYS, HISTORY, WINDOW = 60, 900, 20
TRAINING = slice("2016-01-01", "2017-12-31")


class Tools(NamedTuple):
    """All that differs between the two pipelines."""

    rolling: Callable[..., Any]
    log: Callable[..., Any]
    wrap_estimator: Callable[..., Any]
    wrap_network: Callable[..., Any]


def toolboxes() -> dict[str, Tools]:
    import samebits.sklearn
    import samebits.tensorflow as sbtf

    return {
        "stock": Tools(pd.Series.rolling, np.log, lambda model: model, lambda model: model),
        "samebits": Tools(
            sb.rolling, sb.log, samebits.sklearn.wrap, lambda model: sbtf.wrap(model, train=True, seed=0)
        ),
    }


def features(prices: pd.DataFrame, tools: Tools) -> pd.DataFrame:
    change = pd.Series(100 * tools.log(prices["Close"] / prices["Close"].shift()), prices.index)
    table = {"change": change}
    for days in (5, 21, 63):
        table[f"trend{days}"] = tools.rolling(change, days).mean()
        table[f"risk{days}"] = tools.rolling(change, days).std()
        table[f"volume{days}"] = prices["Volume"] / tools.rolling(prices["Volume"], days).mean()
    return pd.DataFrame(table).dropna()


def windows(rows: np.ndarray) -> np.ndarray:
    return np.lib.stride_tricks.sliding_window_view(rows.astype("float32"), WINDOW, axis=0).swapaxes(1, 2)


def train(table: pd.DataFrame, tools: Tools) -> tuple[Any, Any]:
    import keras
    from sklearn.decomposition import PCA
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    known = table.loc[TRAINING]
    x, tomorrow = known[:-1], known["change"].to_numpy()[1:]
    linear = tools.wrap_estimator(make_pipeline(StandardScaler(), PCA(4), Ridge()))
    linear.fit(x, tomorrow)

    keras.utils.set_random_seed(0)
    network = tools.wrap_network(
        keras.Sequential([keras.layers.LSTM(16, dropout=0.1), keras.layers.Dense(1)])
    )
    network.compile("adam", "mse")
    network.fit(windows(linear[:-1].transform(x)), tomorrow[WINDOW - 1 :], epochs=2, verbose=0)
    return linear, network


def predict(table: pd.DataFrame, linear: Any, network: Any) -> pd.DataFrame:
    recent = table.loc[TRAINING.stop :]
    forecasts = recent[["risk21"]].assign(ridge=linear.predict(recent))[WINDOW - 1 :]
    return forecasts.assign(lstm=network.predict_on_batch(windows(linear[:-1].transform(recent)))[:, 0])


def serve(days: range) -> list[dict[str, pd.DataFrame]]:
    """What one machine does: it trains on its first day, and predicts on each."""
    prices = sp500.load()[-HISTORY - DAYS :]
    forecasts: list[dict[str, pd.DataFrame]] = [{} for _ in days]
    for name, tools in toolboxes().items():
        tables = [features(prices[day : day + HISTORY], tools) for day in days]
        models = train(tables[0], tools)
        for today, table in zip(forecasts, tables, strict=True):
            today[name] = predict(table, *models)
    return forecasts


def machines() -> Iterator[dict[str, str]]:
    """Settings that make a new process compute as another machine would, for samebits and for stock."""
    available = sb.info()["available_isas"]
    for threads, isa in zip("213", [available[-1], available[-2:][0], available[0]], strict=True):
        counts = dict.fromkeys(["SAMEBITS_NUM_THREADS", "OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"], threads)
        oldest = {"avx2": "AVX2", "scalar": "SSE41"}.get(isa, "ALL")
        yield {**counts, "SAMEBITS_ISA": isa, "ONEDNN_MAX_CPU_ISA": oldest}


def simulate() -> Iterator[dict[str, pd.DataFrame]]:
    for turn, settings in enumerate(machines()):
        fresh = multiprocessing.get_context("spawn")
        with patch.dict(os.environ, settings), ProcessPoolExecutor(1, fresh) as machine:
            yield from machine.submit(serve, range(turn * DAYS // 3, (turn + 1) * DAYS // 3)).result()


def main() -> None:
    first, *later = simulate()
    with tempfile.TemporaryDirectory() as folder:
        for name in first:
            ledger = sb.Ledger(Path(folder, f"{name}.db"), key=["Date"])
            ledger.record(first[name])
            alarms = sum(not ledger.record(today[name], strict=True).ok for today in later)
            print(f"{name}: an alarm on {alarms} of {len(later)} days")


if __name__ == "__main__":
    main()
