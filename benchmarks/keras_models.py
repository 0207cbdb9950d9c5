"""Keras models under `samebits.tensorflow.function` against stock `tf.function`, each on all the cores."""

from collections.abc import Callable, Iterator

import keras
import tensorflow as tf
from keras import layers

import samebits.tensorflow as sbtf
from benchmarks.timing import print_table, race

ROWS = (1, 33, 1024)
WINDOW = (30, 5)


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


def forecaster(name: str) -> keras.Model:
    window = keras.Input(WINDOW)
    return keras.Model(window, layers.Dense(1)(FORECASTERS[name](window)))


def _cells(model: keras.Model, rows: int, rounds: int) -> list[str]:
    ours, stock, x = sbtf.function(model), tf.function(model), tf.random.normal((rows, *WINDOW))
    ours(x), stock(x)
    times = race({"ours": lambda: ours(x), "stock": lambda: stock(x)}, rounds)
    return [f"{1e3 * times['ours']:.2f}", f"{times['ours'] / times['stock']:.2f}"]


def _rows(rounds: int) -> Iterator[list[str]]:
    for name in FORECASTERS:
        model = forecaster(name)
        yield [name, *(cell for rows in ROWS for cell in _cells(model, rows, rounds))]


def run(rounds: int) -> None:
    header = ["Model", *(title for rows in ROWS for title in (f"ms, {rows:,} rows", "Time / stock's"))]
    print_table("Keras forecasters on 30 steps of 5 features", header, _rows(rounds))
