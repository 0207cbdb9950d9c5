"""`wrap(model, train=True)`: stock's training within rounding, with bits that follow only the seed."""

import gc
import json
import os
import pickle
import random
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers as L
from tf.invariance import assert_close, assert_same_bits
from tf.models import LAYERS, build, normal
from variation import ISAS, using

import samebits as sb
import samebits.tensorflow as sbtf
from samebits.tensorflow._trace import Trace
from samebits.tensorflow._training import pipelines

X, Y = normal(24, 4, 3), normal(24, 1)
IDS = (abs(X[..., 0]) * 3).astype(np.int32) % 7
slow = pytest.mark.slow


def stacked(*layers, optimizer="adam", **options):
    model = keras.Sequential([keras.Input(X.shape[1:]), *layers, L.Dense(1)])
    model.compile(optimizer, "mse", **options)
    return model


def noisy():
    keras.utils.set_random_seed(1)
    return stacked(L.GaussianNoise(0.1), L.LSTM(5, dropout=0.2), L.BatchNormalization(), L.Dropout(0.3))


def small():
    keras.utils.set_random_seed(1)
    return stacked(L.Flatten(), L.Dropout(0.3), optimizer="sgd")


def fit(model, x=X, y=Y, **options):
    options = {"batch_size": 8, **options} if y is not None else {"shuffle": False, **options}
    history = model.fit(x, y, verbose=0, **options).history
    return [*model.get_weights(), *map(np.array, history.values())]


def differ(a, b):
    return any(x.tobytes() != y.tobytes() for x, y in zip(a, b, strict=False))


class Rewind:
    """Trains one wrapped model again and again from its start, which spares the traces."""

    def __init__(self, model, seed=0):
        self.model = sbtf.wrap(model, train=True, seed=seed)
        model.optimizer.build(model.trainable_variables)
        self.start = [(v, v.numpy()) for v in (*model.weights, *model.optimizer.variables)]

    def __call__(self):
        for variable, value in self.start:
            variable.assign(value)
        return self.model


@pytest.fixture(scope="module")
def lstm():
    return Rewind(noisy())


@pytest.fixture(scope="module")
def dense():
    return Rewind(small())


def test_weights_and_history_follow_no_setting_and_no_global_generator(lstm):
    options = {"epochs": 2, "validation_split": 1 / 3, "sample_weight": abs(Y[:, 0])}
    expected = fit(lstm(), **options)
    for number, setting in enumerate([{"threads": 1}, {"threads": 3}, *({"isa": isa} for isa in ISAS)]):
        keras.utils.set_random_seed(number)
        with using(**setting):
            assert_same_bits(fit(lstm(), **options), expected)
    assert differ(fit(lstm(), **options, shuffle=False), expected)


def test_a_step_makes_no_call_back_to_python(lstm, monkeypatch):
    plans, call = [], Trace.__call__
    monkeypatch.setattr(Trace, "__call__", lambda trace, x: plans.append(trace.plan) or call(trace, x))
    fit(lstm(), sample_weight=abs(Y[:, 0]))
    assert {"recurrent", "recurrent_backward", "draw"} <= set(plans[0].op_names())
    assert plans[0].host_calls == 0


def test_the_seed_decides(dense):
    expected = fit(dense(), shuffle=False)
    assert differ(fit(sbtf.wrap(dense(), train=True, seed=1), shuffle=False), expected)
    twin = pickle.loads(pickle.dumps(dense()))
    assert sbtf.wrap(twin) is sbtf.wrap(twin, train=True) is twin
    assert_same_bits(fit(twin, shuffle=False), expected)


class Batches(keras.utils.PyDataset):
    def __init__(self, jitter=0.0, **options):
        super().__init__(**options)
        self.jitter = jitter

    def __len__(self):
        return 3

    def __getitem__(self, i):
        noise = np.float32(self.jitter * (np.random.rand() + random.random()))
        return X[8 * i : 8 * i + 8] + noise, Y[8 * i : 8 * i + 8]


def rows():
    return tf.data.Dataset.from_tensor_slices((X, Y))


def test_every_kind_of_input_gives_the_same_weights(dense):
    expected = fit(dense(), shuffle=False, validation_data=(X, Y))
    for source in (lambda: rows().batch(8), lambda: Batches(workers=2), lambda: (x for x in Batches())):
        assert_same_bits(fit(dense(), source(), None, validation_data=source()), expected)
    for train in (lambda batch: dense.model.train_on_batch(*batch), dense.model.train_step):
        model = dense()
        for batch in Batches():
            train(batch)
        assert_same_bits(model.get_weights(), expected[:2])


SOURCES = {
    "arrays": dict,
    "within batches": lambda: {"shuffle": "batch"},
    "part of a pass": lambda: {"steps_per_epoch": 1},
    "a pass and a rest": lambda: {"steps_per_epoch": 5, "batch_size": 4},
    "tf.data": lambda: {"x": rows().shuffle(9, seed=4).batch(8).prefetch(2), "y": None},
    "no seed": lambda: {"x": rows().cache().shuffle(9).batch(8), "y": None},
    "cached": lambda: {"x": rows().shuffle(9, seed=4).cache().batch(8), "y": None},
    "repeated": lambda: {"x": rows().shuffle(9, seed=4).repeat().batch(8), "y": None, "steps_per_epoch": 2},
    "unknown length": lambda: {
        "x": rows().filter(lambda x, y: True).batch(8),
        "y": None,
        "steps_per_epoch": 2,
    },
    "PyDataset": lambda: {"x": Batches(0.1), "y": None, "shuffle": True},
}


@pytest.mark.filterwarnings("ignore:Your input ran out")
@pytest.mark.parametrize("source", SOURCES)
def test_a_run_in_two_parts_equals_the_whole(dense, source):
    expected = fit(dense(), epochs=5, **SOURCES[source]())
    for stop in (1, 2, 3):
        keras.utils.set_random_seed(stop)
        first = fit(model := dense(), epochs=stop, **SOURCES[source]())
        second = fit(model, epochs=5, initial_epoch=stop, **SOURCES[source]())
        assert_same_bits([*second[:2], np.concatenate([first[2], second[2]])], expected)


def test_a_second_fit_goes_on_and_so_does_a_saved_model(dense, tmp_path):
    expected = fit(dense(), epochs=2)[:2]
    fit(model := dense(), callbacks=[keras.callbacks.ModelCheckpoint(path := tmp_path / "model.keras")])
    assert_same_bits(fit(model)[:2], expected)
    loaded = sbtf.wrap(keras.models.load_model(path), train=True)
    assert_same_bits(fit(loaded, epochs=2, initial_epoch=1)[:2], expected)


class Recorder(keras.Model):
    """Its step uses no optimizer, and returns what it drew."""

    def __init__(self, draw):
        super().__init__()
        self.draw, self.generators = draw, [keras.random.SeedGenerator(seed) for seed in (5, 5, None)]
        self.compile()

    def train_step(self, data):
        return self.draw(self, data)


def drawn(draw, batches=1):
    found, model = [], sbtf.wrap(Recorder(draw), train=True)
    model.make_train_function()
    for _ in range(batches):
        found.append([*map(np.asarray, model.train_function(iter([X])))])
    return found


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(1, 40), st.integers(1, 9), st.integers(0, 2**70), st.sampled_from([True, "batch"]))
def test_a_shuffle_is_the_streams_permutation(count, size, seed, shuffle):
    seen = []

    model = sbtf.wrap(keras.Sequential([L.Identity()]), train=True, seed=seed)
    model.compile()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "samebits.tensorflow._training.step.Step.__call__", lambda _, x, specs: seen.append(x) or {}
        )
        model.fit(np.arange(count), batch_size=size, shuffle=shuffle, verbose=0)
    order = sb.random.Stream(seed).permutation("shuffle", count, step=0).tolist()
    if shuffle == "batch":
        order.sort(key=lambda row: row // size)
    assert [x.tolist() for x in seen] == [order[i : i + size] for i in range(0, count, size)]


def test_draws_have_their_distributions_and_are_new_each_time():
    R, n = keras.random, 20_000

    def draw(model, x):
        same, twin, other = model.generators
        return [
            R.normal((n,), seed=same),
            R.normal((n,), seed=twin),
            R.normal((n,), seed=other),
            R.normal((n,)),
            R.normal((n,), seed=3),
            R.uniform((n,), dtype="bfloat16"),
            R.truncated_normal((n,)),
            R.randint((n,), -1, 3),
            R.shuffle(tf.range(n)),
            R.categorical(tf.constant([[0, 1, -np.inf]]), n),
            R.dropout(tf.ones(n), 0.25),
            tf.map_fn(lambda _: R.uniform((), seed=other), tf.zeros(50)),
        ]

    first, second = drawn(draw, batches=2)
    assert [differ([a], [b]) for a, b in zip(first, second, strict=True)] == [i != 4 for i in range(12)]
    assert_same_bits(first[0], first[1])
    assert abs(np.corrcoef([first[0], *first[2:5], second[0]]) - np.eye(5)).max() < 0.03
    moments = [
        (x.astype(float).mean(), x.astype(float).std()) for x in (first[i] for i in (0, 5, 6, 7, 9, 10))
    ]
    expected = [(0, 1), (0.496, 0.289), (0, 0.88), (0.5, 1.118), (0.731, 0.443), (1, 0.577)]
    np.testing.assert_allclose(moments, expected, atol=0.03)
    assert first[5].max() < 1
    assert sorted(first[8]) == list(range(n)) != first[8].tolist()
    assert len({*first[11], *second[11]}) == 100


def assert_trains_like_stock(make, x=X, y=Y, tolerance=2e-5, **options):
    results = []
    for wrapped in (False, True):
        keras.utils.set_random_seed(2)
        model = sbtf.wrap(make(), train=True) if wrapped else make()
        results.append(fit(model, x, y, **{"epochs": 2, "shuffle": False, **options}))
    assert_close(results[1], results[0], tolerance)
    return results


def test_an_lstm_and_a_gru_train_like_stock():
    def make():
        first = L.GRU(3, return_sequences=True, go_backwards=True, bias_initializer="ones")
        return stacked(first, L.LSTM(5), optimizer=keras.optimizers.SGD(0.3))

    stock, ours = assert_trains_like_stock(make)
    assert differ(stock, ours)


def test_an_embedding_with_class_weights_a_schedule_clipping_and_averaging_trains_like_stock():
    def make():
        rate = keras.optimizers.schedules.CosineDecay(0.05, 5)
        layers = [L.Embedding(7, 3), L.BatchNormalization(), L.Flatten(), L.Dense(2)]
        model = keras.Sequential(layers)  # built by `fit`
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(
            keras.optimizers.AdamW(rate, global_clipnorm=0.5, use_ema=True), loss, metrics=["accuracy"]
        )
        return model

    x, y = IDS, (Y[:, 0] > 0).astype(np.int32)
    assert_trains_like_stock(make, x, y, class_weight={0: 0.3, 1: 2}, validation_data=(x[:8], y[:8]))


OPTIMIZERS = "Adadelta Adafactor Adagrad Adam AdamW Adamax Ftrl Lamb Lion Muon Nadam RMSprop SGD"


@slow
@pytest.mark.parametrize(
    "options", [{}, {"gradient_accumulation_steps": 2, "clipnorm": 0.1, "use_ema": True}]
)
@pytest.mark.parametrize("name", OPTIMIZERS.split())
def test_each_optimizer_trains_like_stock(name, options):
    def make():
        model = keras.Sequential([keras.Input((4,)), L.Embedding(7, 3), L.Flatten(), L.Dense(4), L.Dense(1)])
        model.compile(getattr(keras.optimizers, name)(0.01, **options), "huber", steps_per_execution=2)
        return model

    assert_trains_like_stock(make, IDS, batch_size=6, tolerance=1e-4)


@slow
@pytest.mark.parametrize("name", [name for name in LAYERS if name != "dropout"])
def test_each_layer_trains_like_stock(name):
    def make():
        model, _ = build(name)
        joined = L.Concatenate()([L.Flatten()(y) for y in model.outputs])
        model = keras.Model(model.input, L.Dense(1)(joined))
        model.compile(keras.optimizers.SGD(0.003), "mse")
        return model

    x = normal(9, *LAYERS[name][0])
    assert_trains_like_stock(make, x, normal(9, 1), batch_size=9, tolerance=1e-4)


@slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: [L.Reshape((2, 2, 3)), L.UpSampling2D(), L.Resizing(3, 7), L.Resizing(5, 2, "nearest")],
        lambda: [L.Reshape((2, 2, 3)), L.ConvLSTM1D(2, 2)],
        lambda: [L.EinsumDense("abc,cd->abd", (4, 2)), L.RMSNormalization(), L.Conv1DTranspose(2, 2, 2)],
    ],
)
def test_other_layers_train_like_stock(make):
    assert_trains_like_stock(lambda: stacked(L.Dense(3), *make(), L.Flatten(), optimizer="sgd"))


@slow
def test_a_mixed_precision_model_with_recurrent_dropout_resumes_from_a_backup(tmp_path):
    class Crash(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs):
            self.model.predict(X, verbose=0)
            if epoch == 2:
                raise InterruptedError

    def run(*callbacks):
        keras.utils.set_random_seed(0)
        optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam())
        model = stacked(L.LSTM(4, recurrent_dropout=0.3, dtype="mixed_float16"), optimizer=optimizer)
        return fit(sbtf.wrap(model, train=True), epochs=4, steps_per_epoch=1, callbacks=callbacks)[:5]

    with pytest.raises(InterruptedError):
        run(keras.callbacks.BackupAndRestore(str(tmp_path)), Crash())
    assert_same_bits(run(keras.callbacks.BackupAndRestore(str(tmp_path))), run())


@slow
def test_a_gradient_penalty_needs_the_loop():
    class Penalised(keras.Sequential):
        def compute_loss(self, x, y, y_pred, sample_weight):
            with tf.GradientTape() as tape:
                tape.watch(x)
                score = self(x)
            return tf.reduce_mean((y - y_pred) ** 2) + tf.reduce_sum(tape.gradient(score, x) ** 2)

    def make(**options):
        model = Penalised([keras.Input(X.shape[1:]), L.LSTM(1, **options)])
        model.compile("sgd")
        return model

    with pytest.raises(sb.UnsupportedError, match="use_cudnn=False"):
        fit(sbtf.wrap(make(), train=True))
    assert_trains_like_stock(lambda: make(use_cudnn=False))


@slow
def test_tables_several_outputs_and_windows_of_many_lengths_train_like_stock():
    import pandas as pd

    def two_headed():
        table, window = keras.Input((3,), name="table"), keras.Input(X.shape[1:], name="window")
        joined = L.Concatenate()([table, L.Flatten()(window)])
        model = keras.Model(
            {"table": table, "window": window}, [L.Dense(1)(joined), L.Dense(1, "sigmoid")(joined)]
        )
        model.compile("rmsprop", ["mae", "binary_crossentropy"], weighted_metrics=[["r2_score"], ["auc"]])
        return model

    x = {"table": pd.DataFrame(X[:, 0].astype(float)), "window": tf.constant(X)}
    y = [pd.Series(Y[:, 0]), Y > 0]
    assert_trains_like_stock(two_headed, x, y, sample_weight=abs(Y[:, 0]), validation_split=1 / 3)

    def open_ended():
        model = keras.Sequential([keras.Input((None, 3)), L.GRU(3), L.Dense(1)])
        model.compile("sgd", "mse", steps_per_execution=2)
        return model

    def windows():
        return ((X[:n, : n - 2], Y[:n]) for n in (3, 4, 6))

    specs = tf.TensorSpec((None, None, 3)), tf.TensorSpec((None, 1))
    assert_trains_like_stock(
        open_ended, tf.data.Dataset.from_generator(windows, output_signature=specs), None
    )


def test_callbacks_steer_training(dense):
    C = keras.callbacks

    def callbacks(decay):
        return [
            C.LearningRateScheduler(lambda epoch, rate: rate * float(decay(-0.5))),
            C.ReduceLROnPlateau(min_delta=9, patience=1, factor=0.5),
            C.EarlyStopping(min_delta=9, patience=2, restore_best_weights=True),
            C.LambdaCallback(on_epoch_end=lambda *_: tf.exp(1.0)),  # stock arithmetic that feeds nothing
        ]

    expected = fit(dense(), callbacks=callbacks(sbtf.function(tf.exp))[:1])[:2]
    history = dense().fit(
        X, Y, 8, 9, verbose=0, validation_data=(X, Y), callbacks=callbacks(sbtf.function(tf.exp))
    )
    rates = 0.01 * np.exp([-0.5, -1, -1.5]) * [1, 1, 0.5]
    assert history.history["learning_rate"] == pytest.approx(rates)
    assert_same_bits(dense.model.get_weights(), expected)
    assert history.history["val_loss"][0] == dense.model.evaluate(X, Y, 8, verbose=0)
    with pytest.raises(sb.UnsupportedError, match=r"LearningRateScheduler ran Exp .*learning_rate"):
        fit(dense(), callbacks=callbacks(tf.exp))


INITIALIZERS = ["orthogonal", "he_normal", "random_normal", "glorot_uniform"]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_initial_weights_are_stocks_within_rounding_but_ours(dtype):
    layers = [L.Dense(37, kernel_initializer=name, use_bias=False, dtype=dtype) for name in INITIALIZERS]
    model = keras.Sequential([keras.Input((53,)), *layers])
    stock = model.get_weights()
    ours = sbtf.wrap(model, train=True).get_weights()
    assert_close(ours, stock, 300 * np.finfo(dtype).eps)
    assert [differ([a], [b]) for a, b in zip(ours, stock, strict=True)] == [True, True, True, False]


def test_trained_and_loaded_weights_are_kept():
    def make():
        keras.utils.set_random_seed(3)
        return stacked(L.Dense(33, kernel_initializer="he_normal"), L.Flatten())

    loaded, trained, plain = make(), make(), make()
    loaded.set_weights(loaded.get_weights())  # even its own initial values
    trained.weights[0].value.assign_add(tf.fill((3, 33), 1e-7))  # as an optimizer does it
    for model, train in ((loaded, True), (trained, True), (plain, False)):
        before = model.get_weights()
        assert_same_bits(sbtf.wrap(model, train=train).get_weights(), before)
    assert differ(before, sbtf.wrap(plain, train=True).get_weights())


def test_a_frozen_weight_is_kept_once_stock_has_trained_around_it():
    def make():
        keras.utils.set_random_seed(3)
        return stacked(L.Flatten(), L.Dense(99, kernel_initializer="he_normal", trainable=False))

    trained, fresh = make(), make()
    fit(trained, batch_size=24)
    trained.compile("sgd", "mse")  # which drops the count of steps
    before = trained.get_weights()
    outer = keras.Sequential([trained, L.Dense(99, kernel_initializer="he_normal")])
    head = outer.get_weights()[-2:]
    after = sbtf.wrap(outer, train=True).get_weights()
    assert_same_bits(after[:-2], before)
    assert differ(after[-2:], head)
    assert differ(sbtf.wrap(fresh, train=True).get_weights()[:1], before)


@pytest.mark.filterwarnings("ignore:__array__ implementation")
def test_stock_keras_pickles_and_frees_what_it_did_without_samebits():
    method = keras.random.SeedGenerator.next
    assert pickle.loads(pickle.dumps(method)) is method
    assert b"samebits." not in pickle.dumps(keras.Variable("he_normal", (2, 2)))
    table = np.ones((2, 2), np.float32)
    variable, held = keras.Variable(keras.initializers.Constant(table), (2, 2)), weakref.ref(table)
    del table
    gc.collect()
    assert held() is None
    assert variable.numpy().all()


def test_each_outputs_loss_counts_the_rows_of_uneven_batches():
    x = keras.Input((3,))
    model = sbtf.wrap(keras.Model(x, [L.Dense(1, name=name)(x) for name in "ab"]), train=True)
    model.compile("sgd", ["mse", "mae"])
    history = model.fit(X[:11, 0], [Y[:11], -Y[:11]], batch_size=8, verbose=0).history
    assert history["a_loss"][0] + history["b_loss"][0] == pytest.approx(history["loss"][0])


def test_another_thread_keeps_stock_keras_while_a_step_is_traced():
    def elsewhere():
        return keras.random.SeedGenerator(3).next().numpy()

    def draw(model, x):
        with ThreadPoolExecutor(1) as pool:
            found.append(pool.submit(elsewhere).result())
        return [model.generators[0].next()]

    found = []
    assert drawn(draw)[0][0].tolist() != [5, 0]
    assert found[0].tolist() == elsewhere().tolist() == [3, 0]


def test_a_model_that_fit_builds_draws_as_a_built_one_does():
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.drop, self.dense = (
                L.Dropout(0.5),
                L.Dense(33, kernel_initializer="he_normal", kernel_constraint="max_norm"),
            )

        def call(self, x, training=False):
            return self.dense(self.drop(x, training=training))

    def trained(is_built):
        keras.utils.set_random_seed(0)
        (model := Net()).compile("sgd", "mse")
        if is_built:
            model(X[:, 0])
        return fit(sbtf.wrap(model, train=True), X[:, 0])

    assert_same_bits(trained(False), trained(True))


def test_an_initializer_that_cannot_be_repeated_is_refused_until_its_weight_is_assigned():
    model = stacked(L.Dense(2, kernel_initializer=lambda shape, dtype: tf.random.normal(shape)))
    for _ in range(2):
        with pytest.raises(sb.UnsupportedError, match=r"dense.*/kernel .* RandomStandardNormal"):
            sbtf.wrap(model, train=True)
    model.weights[0].assign(model.weights[0])
    assert_same_bits(model.get_weights(), sbtf.wrap(model, train=True).get_weights())


def test_a_pipelines_shuffles_keep_their_meanings():
    numbers = tf.data.Dataset.from_generator(lambda: range(20), output_signature=tf.TensorSpec((), tf.int64))
    table = L.IntegerLookup(vocabulary=[*range(20)], num_oov_indices=0)
    one, twin = numbers.cache().shuffle(20, seed=1), numbers.map(table).shuffle(20, seed=1)
    fixed = numbers.shuffle(20, seed=2, reshuffle_each_iteration=False)
    dataset = tf.data.Dataset.zip(one, twin, one, fixed).batch(20)
    pipelines.check(dataset)
    for_pass = pipelines.by_step(dataset, sb.random.Stream(0))
    first, again, second = (np.array(next(iter(for_pass(step)))).tolist() for step in (0, 0, 3))
    assert first == again
    assert first[0] == first[1] != first[2]
    assert second[0] != first[0] != sorted(first[0]) == list(range(20))
    assert first[3] == second[3] == list(fixed.as_numpy_iterator())


def test_shuffles_without_a_seed_follow_only_ours():
    def orders(global_seed, seed=0, step=0, same=False):
        tf.random.set_seed(global_seed)
        first = tf.data.Dataset.range(20).shuffle(20)
        if same:
            tf.random.set_seed(global_seed)
        dataset = tf.data.Dataset.zip(first, tf.data.Dataset.range(20).shuffle(20)).batch(20)
        pipelines.check(dataset)
        return np.array(next(iter(pipelines.by_step(dataset, sb.random.Stream(seed))(step)))).tolist()

    first, second = expected = orders(None)
    assert orders(None) == orders(0) == orders(5) == expected
    assert second != first != sorted(first) == list(range(20))
    assert orders(0, seed=1)[0] != first != orders(0, step=1)[0]
    assert orders(5, same=True) == [first, first]  # stock keeps these two aligned
    a, b = sb.random.Stream(0).integers("dataset shuffle 0 use 1", 2, step=0, low=1, high=2**31).tolist()
    tf.random.set_seed(a)
    assert list(tf.data.Dataset.range(20).shuffle(20, seed=b).as_numpy_iterator()) == first


def test_a_subclass_keeps_its_fit_and_its_step():
    class Critic(keras.Model):
        def __init__(self):
            super().__init__()
            self.net, self.own = small(), keras.optimizers.SGD(0.1)

        def fit(self, table, **options):
            return super().fit(table["x"], table["y"], **options)

        def train_step(self, data):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((self.net(data[0], training=True) - data[1]) ** 2)
            weights = self.net.trainable_weights
            self.own.apply(tape.gradient(loss, weights), weights)
            return {"error": loss}

    model = Critic()
    model.compile()
    history = sbtf.wrap(model, train=True).fit({"x": X, "y": Y}, batch_size=24, epochs=9, verbose=0)
    assert history.history["error"][-1] < history.history["error"][0]
    assert model.optimizer.iterations == model.own.iterations == 9


def closed_over(dataset):
    return tf.data.Dataset.range(2).flat_map(lambda _: dataset)


def unordered():
    options = tf.data.Options()
    options.deterministic = False
    return rows().with_options(options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rows().shuffle(9).take(20).cache(), "without a seed"),
        (lambda: tf.data.Dataset.range(1).flat_map(lambda _: rows().shuffle(9)), "without a seed"),
        (
            lambda: tf.random.set_seed(5) or rows().shuffle(9, reshuffle_each_iteration=False),
            "without a seed",
        ),
        (lambda: closed_over(rows().shuffle(9)), "cannot see into"),
        (lambda: tf.data.Dataset.from_tensors(rows().shuffle(9)).flat_map(lambda x: x), "cannot see into"),
        (unordered, "deterministic=False"),
        (lambda: rows().map(lambda x, y: (x, y), 2, deterministic=False), "deterministic=False"),
        (lambda: rows().map(lambda x, y: (x + tf.random.normal(()), y)), "draws with RandomStandardNormal"),
        (lambda: rows().map(lambda x, y: (tf.function(tf.exp)(x), y)), "runs Exp on stock"),
    ],
)
def test_a_pipeline_that_would_not_repeat_is_refused(dense, make, message):
    tf.random.set_seed(None)
    for options in ({"x": make().batch(8), "y": None}, {"validation_data": make().batch(8)}):
        with pytest.raises(sb.UnsupportedError, match=message):
            fit(dense(), **options)


def test_a_pipeline_may_scale_and_use_our_functions(dense):
    source = rows().batch(8).map(lambda x, y: (sbtf.function(tf.tanh)(x / 2), y))
    assert_same_bits(fit(dense(), source, None), fit(dense(), sb.tanh(X / 2), shuffle=False))


def test_other_refusals():
    with pytest.raises(sb.UnsupportedError, match=r"RandomUniform draws .*keras\.random"):
        drawn(lambda model, x: [tf.nn.dropout(x, 0.5)])
    with pytest.raises(sb.UnsupportedError, match="StatelessRandomGamma"):
        drawn(lambda model, x: [keras.random.gamma((2,), 1.0)])
    with pytest.raises(sb.UnsupportedError, match="run_eagerly"):
        fit(sbtf.wrap(stacked(run_eagerly=True), train=True))
    with tf.distribute.OneDeviceStrategy("/cpu:0").scope():
        model = small()
    with pytest.raises(sb.UnsupportedError, match="OneDeviceStrategy"):
        sbtf.wrap(model, train=True)
    with pytest.raises(ValueError, match="needs train=True"):
        sbtf.wrap(model, seed=1)
    with pytest.raises(TypeError, match="seed"):
        sbtf.wrap(model, train=True, seed=None)


PROGRAM = """
import json, sys, keras, numpy as np, tensorflow as tf
from keras import layers as L
tf.config.threading.set_intra_op_parallelism_threads(int(sys.argv[1]))
tf.config.threading.set_inter_op_parallelism_threads(int(sys.argv[1]))
x = np.random.default_rng(0).integers(-9, 9, (90, 6, 5)).astype("float32") / 8
def make():
    keras.utils.set_random_seed(0)
    layers = [L.LSTM(50, return_sequences=True), L.GRU(9, recurrent_dropout=0.2), L.BatchNormalization()]
    return keras.Sequential([keras.Input((6, 5)), *layers, L.Dense(1, kernel_initializer="he_normal")])
stock, early = make(), make()
import samebits as sb, samebits.tensorflow as sbtf
digests = []
for model in (stock, sbtf.wrap(early, train=True), sbtf.wrap(make(), train=True)):
    model.compile("adam", "mse")
    history = model.fit(x, x[:, 0, 0], epochs=2, validation_split=0.2, verbose=0).history
    digests.append([history, [sb.digest(weight) for weight in model.get_weights()]])
print(json.dumps(digests))
"""


@slow
def test_another_process_with_other_kernels_retrains_to_the_same_weights():
    def run(threads, **settings):
        command = [sys.executable, "-c", PROGRAM, threads]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, check=True)
        return json.loads(done.stdout)

    here = run("2", TF_ENABLE_ONEDNN_OPTS="1")
    masked = "glibc.cpu.hwcaps=-AVX2,-FMA,-AVX512F"
    there = run(
        "1", TF_ENABLE_ONEDNN_OPTS="0", SAMEBITS_ISA=ISAS[0], ONEDNN_MAX_CPU_ISA="AVX", GLIBC_TUNABLES=masked
    )
    assert here[0] != there[0]
    assert here[1] == here[2] == there[1] == there[2]
