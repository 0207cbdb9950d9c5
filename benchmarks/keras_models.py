"""Keras models under `samebits.tensorflow.function` and `wrap` against stock, each on all the cores."""

from collections.abc import Callable, Iterator
from functools import partial

import keras
import tensorflow as tf
from keras import layers

import samebits.tensorflow as sbtf
from benchmarks.timing import print_table, race

ROWS = (1, 33, 1024)
WINDOW = (30, 5)
TRAINING_ROWS, BATCHES = 2048, (32, 256)


def _attention(x: keras.KerasTensor) -> keras.KerasTensor:
    x = layers.Dense(64)(x)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 16)(x, x))
    return layers.GlobalAveragePooling1D()(x)


def _convolution(x: keras.KerasTensor) -> keras.KerasTensor:
    for dilation in (1, 2, 4):
        x = layers.Conv1D(32, 3, padding="causal", dilation_rate=dilation, activation="relu")(x)
    return layers.Flatten()(layers.MaxPooling1D()(x))


FORECASTERS: dict[str, Callable[[keras.KerasTensor], keras.KerasTensor]] = {
    "LSTM(50)": lambda x: layers.LSTM(50)(x),
    "GRU(50)": lambda x: layers.GRU(50)(x),
    "Causal Conv1D, 3 x 32": _convolution,
    "Attention, 4 x 16": _attention,
    "Dense(256)": lambda x: layers.Dense(256, "relu")(layers.Flatten()(x)),
}


TRAINED = FORECASTERS | {
    "LSTM(50), dropout": lambda x: layers.Dropout(0.2)(layers.LSTM(50, dropout=0.2)(x)),
    "LSTM(50), recurrent dropout": lambda x: layers.LSTM(50, recurrent_dropout=0.2)(x),
}


def forecaster(name: str) -> keras.Model:
    window = keras.Input(WINDOW)
    return keras.Model(window, layers.Dense(1)(TRAINED[name](window)))


def _cells(model: keras.Model, rows: int, rounds: int) -> list[str]:
    ours, stock, x = sbtf.function(model), tf.function(model), tf.random.normal((rows, *WINDOW))
    ours(x), stock(x)
    times = race({"ours": lambda: ours(x), "stock": lambda: stock(x)}, rounds)
    return [f"{1e3 * times['ours']:.2f}", f"{times['ours'] / times['stock']:.2f}"]


def _rows(rounds: int) -> Iterator[list[str]]:
    for name in FORECASTERS:
        model = forecaster(name)
        yield [name, *(cell for rows in ROWS for cell in _cells(model, rows, rounds))]


def _fit_cells(name: str, batch: int, rounds: int) -> list[str]:
    """An epoch, once the steps are traced."""
    x, y = (tf.random.normal((TRAINING_ROWS, *shape)).numpy() for shape in (WINDOW, (1,)))
    models = {"ours": sbtf.wrap(forecaster(name), train=True), "stock": forecaster(name)}
    epochs = {who: partial(model.fit, x, y, batch_size=batch, verbose=0) for who, model in models.items()}
    for who, model in models.items():
        model.compile("adam", "mse")
        epochs[who]()
    times = race(epochs, rounds)
    return [f"{1e3 * times['ours']:.0f}", f"{times['ours'] / times['stock']:.2f}"]


def run(rounds: int) -> None:
    header = ["Model", *(title for rows in ROWS for title in (f"ms, {rows:,} rows", "Time / stock's"))]
    print_table("Keras forecasters on 30 steps of 5 features", header, _rows(rounds))
    header = ["Model", *(title for size in BATCHES for title in (f"ms, batches of {size}", "Time / stock's"))]
    rows = (
        [name, *(cell for size in BATCHES for cell in _fit_cells(name, size, rounds))] for name in TRAINED
    )
    print_table(f"An epoch of Keras's fit on {TRAINING_ROWS:,} such windows, with Adam", header, rows)
