"""A daily forecaster whose old predictions never change.

Trains an LSTM on S&P 500 prices, saves it and loads it again. Then 100 days arrive one at a time, and each
day the whole history is predicted anew, at another batch size.

Needs `pip install ".[tensorflow]" arch`.
"""

import itertools
import tempfile
from pathlib import Path

import keras
import numpy as np
from arch.data import sp500

import samebits.tensorflow as sbtf

WINDOW, HISTORY, NEW_DAYS = 30, 20, 100
BATCH_SIZES = (32, 7, 1024, 33, 16)


def windows_and_targets() -> tuple[np.ndarray, np.ndarray]:
    """Each window holds 30 days of percentage changes, and its target is the next change in the close."""
    prices = sp500.load()[["Open", "High", "Low", "Close", "Volume"]]
    changes = (prices.pct_change().dropna() * [100, 100, 100, 100, 1]).to_numpy(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(changes[:-1], WINDOW, axis=0)
    return windows.swapaxes(1, 2), changes[WINDOW:, 3]


def train(windows: np.ndarray, targets: np.ndarray, path: Path) -> None:
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((WINDOW, 5)), keras.layers.LSTM(50), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(windows, targets, batch_size=256, verbose=0)
    model.save(path)


def changed_predictions(model: keras.Model, windows: np.ndarray) -> int:
    """How many days' predictions ever differ from the one that was first made."""
    published = model.predict(windows[:HISTORY], batch_size=1, verbose=0)
    changed: set[int] = set()
    for days, batch_size in zip(range(HISTORY + 1, len(windows) + 1), itertools.cycle(BATCH_SIZES)):
        today = model.predict(windows[:days], batch_size=batch_size, verbose=0)
        changed.update(np.flatnonzero(today[:-1].view(np.uint32) != published.view(np.uint32)))
        published = np.concatenate([published, today[-1:]])
    return len(changed)


def main() -> None:
    windows, targets = windows_and_targets()
    held_out = HISTORY + NEW_DAYS
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "forecaster.keras")
        train(windows[:-held_out], targets[:-held_out], path)
        stock, invariant = keras.models.load_model(path), sbtf.wrap(keras.models.load_model(path))
    for name, model in (("stock", stock), ("samebits", invariant)):
        changed = changed_predictions(model, windows[-held_out:])
        print(f"{name}: {changed} of {held_out - 1} old predictions changed")


if __name__ == "__main__":
    main()
