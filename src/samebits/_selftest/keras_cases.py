"""Training under `wrap`. The step spells its loss and update itself, since Keras may respell its own."""

from functools import cache
from typing import Any

from samebits.tensorflow import wrap  # first, since it says how to get TensorFlow

# isort: split
import keras
import numpy as np
import tensorflow as tf

from samebits._selftest.case import Case, release_of
from samebits._selftest.inputs import FULL_FLOATS, Inputs

_INITIALIZERS = (
    keras.initializers.RandomNormal,
    keras.initializers.TruncatedNormal,
    keras.initializers.Orthogonal,
)


def _initial_weights(x: Inputs) -> Any:
    model = keras.Model()
    for kind in _INITIALIZERS:
        model.add_weight(shape=(7, 19), initializer=kind(seed=7), dtype=x.dtype)
    return wrap(model, train=True).get_weights()


class _Sampler(keras.Model):  # type: ignore[misc]
    """Keeps the first row of its last batch, and a draw of each kind."""

    def __init__(self) -> None:
        super().__init__()
        self.generators = [keras.random.SeedGenerator(seed) for seed in (None, 7)]
        self.kept = self.add_weight(shape=(12, 19), initializer="zeros", dtype="float64")

    def train_step(self, rows: tf.Tensor) -> dict[str, Any]:
        random, (own, seeded) = keras.random, self.generators
        values = [
            rows[0],
            *(random.uniform([19], dtype=dtype, seed=own) for dtype in ("float16", *FULL_FLOATS)),
            *(random.normal([19], dtype=dtype, seed=seeded) for dtype in FULL_FLOATS),
            random.truncated_normal([19], seed=7),
            random.randint([19], -3, 99),
            random.categorical(rows[:1], 19)[0],
            tf.random.experimental.stateless_shuffle(rows[0], [3, 4]),
            tf.random.stateless_uniform([19], [3, 4], None, None, tf.int32),
            tf.map_fn(lambda _: random.uniform([]), rows[0]),
        ]
        self.kept.assign(tf.stack([tf.cast(value, tf.float64) for value in values]))
        return {}


class _Forecaster(keras.Model):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.stack = [keras.layers.LSTM(17, return_sequences=True), keras.layers.GRU(5)]
        for layer, features in zip(self.stack, (3, 17), strict=True):
            layer.build((None, 4, features))

    def train_step(self, windows: tf.Tensor) -> dict[str, Any]:
        with tf.GradientTape() as tape:
            y = self.stack[1](self.stack[0](windows))
        for weight, grad in zip(self.weights, tape.gradient(y, self.weights), strict=True):
            weight.assign_sub(grad / 64)
        return {}


@cache
def _wrapped(kind: type) -> Any:
    model = wrap(kind(), train=True, seed=2024)
    model.compile("sgd")
    return model


def _trained(kind: type, x: Inputs, rows: Any) -> Any:
    model = _wrapped(kind)
    model.set_weights([np.array(x.small(*weight.shape)) for weight in model.weights])
    model.optimizer.iterations.assign(0)
    model.fit(rows, batch_size=4, epochs=2, shuffle=isinstance(rows, np.ndarray), verbose=0)
    return model.get_weights()


def _from_pipeline(x: Inputs) -> Any:
    return _trained(_Sampler, x, tf.data.Dataset.from_tensor_slices(x(12, 19)).shuffle(9, seed=7).batch(4))


_TENSORFLOWS = release_of(tf.__version__)

CASES: list[Case] = [
    Case("tensorflow/training/initial_weights", FULL_FLOATS, _initial_weights),
    Case("tensorflow/training/draws", ["float32"], lambda x: _trained(_Sampler, x, x(12, 19))),
    Case("tensorflow/training/pipeline", ["float32"], _from_pipeline, release=_TENSORFLOWS),
    Case(
        "tensorflow/training/recurrent",
        ["float32"],
        lambda x: _trained(_Forecaster, x, x(12, 4, 3)),
        release=_TENSORFLOWS,
    ),
]
