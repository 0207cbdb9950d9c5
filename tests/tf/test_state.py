"""A wrapped model follows the Python state that its stock call reads, and computes its own metrics."""

import array
import collections
import dataclasses
import functools
import logging
import sys
import types
import weakref

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers as L
from tf.invariance import assert_close, assert_same_bits
from tf.models import normal, randomise

import samebits.tensorflow as sbtf

X = np.ones((2, 1), np.float32)
SCALE = 2.0
THIS_MODULE = sys.modules[__name__]


@dataclasses.dataclass
class Config:
    k: float


@dataclasses.dataclass(slots=True)
class SlottedConfig:
    k: float


class Scale(L.Layer):
    def __init__(self, cfg, read):
        super().__init__()
        self.cfg, self.read = cfg, read

    def call(self, x):
        return x * float(self.read(self.cfg))


def item(key):
    return lambda cfg: cfg[key], lambda cfg: cfg.__setitem__(key, 3.0)


def attribute(name):
    return lambda cfg: getattr(cfg, name), lambda cfg: setattr(cfg, name, 3.0)


def cyclic():
    cfg = Config(2.0)
    cfg.itself = [cfg]
    return cfg


class Strict:
    """Looks up what it lacks in a dict, and so raises KeyError."""

    __slots__ = ("k",)

    def __init__(self):
        self.k = 2

    def __getattr__(self, name):
        raise KeyError(name)


WEAKLY_HELD = Config(2.0)


def move_one(cfg):
    cfg[0].append(cfg[1].pop(0))


# What the layer holds, how it reads 2 from that, and how that becomes 3.
HELD = {
    "dict": (lambda: {"k": 2}, *item("k")),
    "list": (lambda: [2], *item(0)),
    "nested": (
        lambda: {"a": ([{"k": 2}],)},
        lambda c: c["a"][0][0]["k"],
        lambda c: c["a"][0][0].update({"k": 3}),
    ),
    "empty dict": (dict, lambda c: c.get("k", 2), lambda c: c.update({"k": 3})),
    "renamed key": (lambda: {"j": 3}, lambda c: c.get("k", 2), lambda c: c.update({"k": c.pop("j")})),
    "moved item": (lambda: [[1, 1], [1, 1]], lambda c: len(c[0]), move_one),
    "ordered dict": (lambda: collections.OrderedDict(k=2), *item("k")),
    "set": (lambda: {1, 2}, len, lambda c: c.add(3)),
    "deque": (lambda: collections.deque([2], 1), lambda c: c[0], lambda c: c.append(3)),
    "array": (lambda: np.full(9, 2.0)[::2], *item(3)),
    "series": (lambda: pd.Series({"k": 2.0}), *item("k")),
    "relabelled series": (
        lambda: pd.Series({"k": 2.0, "j": 3.0}),
        lambda c: c["k"],
        lambda c: setattr(c, "index", ["j", "k"]),
    ),
    "typed array": (lambda: array.array("d", [2]), *item(0)),
    "weak proxies, live and dead": (
        lambda: Config([weakref.proxy(WEAKLY_HELD), weakref.proxy(Config(0))]),
        lambda c: c.k[0].k,
        lambda c: setattr(c.k[0], "k", 3),
    ),
    "strict attributes": (lambda: Config(Strict()), lambda c: c.k.k, lambda c: setattr(c.k, "k", 3)),
    "namespace": (lambda: types.SimpleNamespace(k=2), *attribute("k")),
    "cyclic dataclass": (cyclic, *attribute("k")),
    "slots": (lambda: SlottedConfig(2.0), *attribute("k")),
    "regularizer": (lambda: keras.regularizers.L2(2.0), *attribute("l2")),
    "class": (lambda: type("Settings", (), {"k": 2}), *attribute("k")),
    "partial": (
        lambda: functools.partial(round, number=2),
        lambda c: c(),
        lambda c: c.keywords.update(number=3),
    ),
}


def assert_follows(layer, change):
    model = sbtf.wrap(keras.Sequential([keras.Input((1,)), layer]))
    assert_same_bits([model(X), model.predict_on_batch(X)], [2 * X] * 2)
    change()
    assert_same_bits([model.predict_on_batch(X), model(X)], [3 * X] * 2)


@pytest.mark.parametrize("case", HELD)
def test_a_change_inside_an_attribute_is_seen(case):
    make, read, change = HELD[case]
    layer = Scale(make(), read)
    assert_follows(layer, lambda: change(layer.cfg))


@pytest.mark.parametrize("function", [lambda x: x * SCALE, lambda x: x * THIS_MODULE.SCALE])
def test_a_changed_global_is_seen(function, monkeypatch):
    assert_follows(L.Lambda(function), lambda: monkeypatch.setattr(THIS_MODULE, "SCALE", 3.0))


def test_changed_closures_class_attributes_and_arguments_are_seen():
    k = 2.0

    def change():
        nonlocal k
        k = 3.0

    class Base(L.Layer):
        k = 2.0

    class Derived(Base):
        def call(self, x):
            return x * self.k

    assert_follows(L.Lambda(lambda x: x * k), change)
    assert_follows(Derived(), lambda: setattr(Base, "k", 3.0))
    layer = L.Lambda(lambda x, k: x * k, arguments={"k": 2.0})
    assert_follows(layer, lambda: layer.arguments.update({"k": 3.0}))


def test_unchanged_state_traces_nothing_again(monkeypatch):
    class Noting(L.Dense):
        def call(self, x):
            self.notes.append(None)
            return super().call(x)

    layer = Noting(1, activity_regularizer="l2")
    layer.notes, layer.log = [], logging.getLogger("noting")
    layer.held = [make() for make, _, _ in HELD.values()]
    layer.table = pd.DataFrame({"name": ["a", None], "value": [np.nan, 1.5]})
    model = sbtf.wrap(keras.Sequential([keras.Input((1,)), layer]))
    model.compile(loss="mse", metrics=["mae"])
    monkeypatch.setattr(THIS_MODULE, "notes", [], raising=False)
    counts = []
    for i in range(5):
        model(X), model.predict(X, verbose=0), model.evaluate(X, X, verbose=0)
        logging.getLogger(f"noting.{i}").debug("unrelated")
        monkeypatch.setattr(THIS_MODULE, "notes", [i], raising=False)  # a global with an attribute's name
        counts.append(len(layer.notes))
    assert counts[2] == counts[-1]


class Softened(keras.metrics.Metric):
    """Its result has enough arithmetic to tell whose kernels ran."""

    def __init__(self, finish=tf.tanh):
        super().__init__(name="softened")
        self.total, self.finish = self.add_variable((64,), "zeros"), finish

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.total.assign_add(y_pred[0])

    def result(self):
        return {f"m{i}": value for i, value in enumerate(tf.unstack(self.finish(self.total)))}


def test_the_final_metrics_are_ours():
    model, x, y = keras.Sequential([keras.Input((5,)), L.Dense(64)]), normal(4, 5), normal(4, 64)
    randomise(model).compile("sgd", "mse", metrics=[metric := Softened()])
    stock = model.evaluate(x, y, verbose=0, return_dict=True)
    model = sbtf.wrap(model)
    logs = model.evaluate(x, y, verbose=0, return_dict=True)
    ours = {name: float(value) for name, value in sbtf.function(metric.result)().items()}
    assert ours != {name: float(value) for name, value in metric.result().items()}
    assert logs == ours | {"loss": logs["loss"]}
    assert list(logs) == list(stock)
    assert_close([*logs.values()], [*stock.values()])
    history = model.fit(x, y, validation_data=(x, y), verbose=0).history
    assert {name: history[f"val_{name}"][0] for name in logs} == model.test_on_batch(x, y, return_dict=True)


def test_training_may_use_a_metric_that_we_refuse():
    model = keras.Sequential([keras.Input((5,)), L.Dense(64)])
    model.compile("sgd", "mse", metrics=[Softened(lambda x: tf.linalg.sqrtm(x[:, None, None] ** 2)[:, 0, 0])])
    history = sbtf.wrap(model).fit(normal(4, 5), normal(4, 64), verbose=0).history
    assert np.isfinite(history["m0"]).all()


ODD = np.array([[255, 0, 2]], np.uint8).view(bool)


def uses_of(mask):
    plain = tf.constant([[True, False, True]])
    return [
        *(tf.cast(mask, dtype) for dtype in (tf.float32, tf.bfloat16, tf.int32, tf.uint8)),
        tf.equal(mask, plain),
        tf.logical_not(mask),
        tf.logical_and(mask, plain),
        tf.reduce_all(mask[:, ::2]),
        tf.math.count_nonzero(mask),
        tf.argmax(tf.reverse(mask, [1]), 1),
        tf.where(mask, 1.0, 2.0),
        tf.cast(mask[0, 0], tf.float32),
    ]


@pytest.mark.parametrize(
    "run",
    [
        lambda: sbtf.function(uses_of)(ODD),
        lambda: sbtf.function(uses_of)(tf.constant(ODD)),
        lambda: tf.function(sbtf.function(uses_of))(ODD),
        lambda: sbtf.function(lambda: uses_of(tf.constant(ODD)))(),
        lambda: sbtf.function(uses_of)(tf.Variable(ODD)),
        lambda: sbtf.function(functools.partial(uses_of, tf.constant(ODD)))(),
    ],
    ids=["array", "tensor", "in a graph", "constant", "variable", "captured"],
)
def test_any_byte_but_zero_is_true(run):
    for result, expected in zip(run(), uses_of(tf.constant([[True, False, True]])), strict=True):
        assert result.numpy().tobytes() == expected.numpy().tobytes()


@pytest.mark.parametrize("dtype", ["bool", "float32"])
def test_a_model_reads_any_byte_but_zero_as_one(dtype):
    mask = keras.Input((3,), dtype=dtype)
    model = sbtf.wrap(keras.Model(mask, L.Rescaling(2.0)(mask)))
    results = [model(ODD), model.predict(ODD, verbose=0), model.predict_on_batch(ODD)]
    assert_same_bits(results, [np.float32([[2, 0, 2]])] * 3)
