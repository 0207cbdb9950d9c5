"""`wrap` makes a Keras model's inference invariant, and leaves the rest of it working."""

import copy
import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as L
from tf.invariance import assert_close, assert_same_bits
from tf.models import build, normal, randomise

import samebits as sb
import samebits.tensorflow as sbtf


@keras.saving.register_keras_serializable("tests")
class Doubled(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.dense = L.Dense(3, "tanh")

    def call(self, x):
        return self.dense(x)

    def predict_step(self, data):
        return tf.exp(super().predict_step(data))


def test_every_way_to_predict_has_the_same_bits():
    model, x = build("lstm states")
    stock, expected = model.predict(x, verbose=0), sbtf.function(model)(x)
    model = sbtf.wrap(model)
    assert sbtf.wrap(model) is model
    assert_close(expected, stock)
    with pytest.raises(AssertionError):
        assert_same_bits(expected, stock)
    dataset = tf.data.Dataset.from_tensor_slices(x).batch(4)
    results = [model.predict(x, batch_size=size, verbose=0) for size in (1, 2, 32)]
    for result in (*results, model(x), model.predict_on_batch(x), model.predict(dataset, verbose=0)):
        assert_same_bits(result, expected)
    assert_same_bits(model.call(tf.constant(x)), expected)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_same_bits(twin(x), expected)


def test_a_subclass_keeps_its_own_step_and_can_be_saved(tmp_path):
    model, x = sbtf.wrap(Doubled()), normal(9, 5)
    result = model.predict(x, batch_size=2, verbose=0)
    kernel, bias = model.get_weights()
    assert_same_bits(result, sb.exp(sb.tanh(sb.matmul(x, kernel) + bias)))
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert type(loaded) is Doubled
    assert_same_bits(sbtf.wrap(loaded).predict(x, verbose=0), result)


def test_fit_and_evaluate():
    layers = [L.Masking(), L.Dense(4, activity_regularizer="l2"), L.Dropout(0.5), L.Dense(1)]
    model, x, y = keras.Sequential([keras.Input((7, 5)), *layers]), normal(9, 7, 5), normal(9, 7, 1)
    x[:, 4:] = 0
    randomise(model).compile("sgd", "mse", metrics=["mae"], jit_compile=True)
    stock = model.evaluate(x, y, batch_size=4, verbose=0)
    model = sbtf.wrap(model)
    assert_close(model.evaluate(x, y, batch_size=4, verbose=0), stock)
    assert np.array_equal(model(x)._keras_mask, x.any(-1))
    before = model.predict(x, verbose=0)
    model.fit(x, y, validation_data=(x, y), verbose=0)
    assert not np.array_equal(model.predict(x, verbose=0), before)
    with pytest.raises(sb.UnsupportedError, match="dropout"):
        model(x, training=True)


def test_a_wrapped_model_can_be_a_layer(tmp_path):
    model, x = build("lstm")
    inputs, expected = keras.Input(x.shape[1:]), sbtf.function(model)(x)
    outer = keras.Model(inputs, sbtf.wrap(model)(inputs))
    assert_same_bits(outer.predict(x, verbose=0), expected)
    outer.save(tmp_path / "outer.keras")
    assert_same_bits(sbtf.wrap(keras.models.load_model(tmp_path / "outer.keras"))(x), expected)


def test_new_layers_and_weights_are_seen():
    model, x = sbtf.wrap(keras.Sequential([keras.Input((5,)), L.Dense(2)])), normal(3, 5)
    model(x), model.predict(x, verbose=0)
    model.add(L.Dense(4))
    expected = sbtf.function(lambda x: model.layers[1](model.layers[0](x)))
    assert_same_bits([model(x), model.predict(x, verbose=0)], [expected(x)] * 2)
    assert_same_bits(randomise(model).predict(x, verbose=0), expected(x))
    assert_same_bits(copy.deepcopy(model)(x), expected(x))


def test_text_goes_through_predict():
    words = L.TextVectorization(vocabulary=["up", "down"], output_mode="count")
    model, x = (
        keras.Sequential([keras.Input((), dtype="string"), words, L.Dense(2)]),
        tf.constant(["Up, up", "x"]),
    )
    stock = model(x)
    assert_close(sbtf.wrap(model).predict(x, verbose=0), stock)


def test_only_models_can_be_wrapped():
    with pytest.raises(TypeError, match="function takes any callable"):
        sbtf.wrap(tf.exp)


@pytest.mark.parametrize("run", [lambda model, x: model(x), lambda model, x: model.predict(x, verbose=0)])
def test_the_argument_stays_stock_and_shares_its_weights(run):
    original, x = build("lstm")
    stock, wrapped = run(original, x), sbtf.wrap(original)
    expected = sbtf.function(original)(x)
    assert not np.array_equal(stock, expected)
    for _ in range(2):
        assert_same_bits([run(wrapped, x), run(original, x)], [expected, stock])
    original.set_weights([weight / 2 for weight in original.get_weights()])
    assert_same_bits(run(wrapped, x), sbtf.function(original)(x))


@pytest.mark.parametrize("compiled", [0, 1])
def test_compiling_either_handle_reaches_both(compiled):
    original, x = build("dense")
    handles, y = (original, sbtf.wrap(original)), normal(9, 7)
    for loss, power in (("mse", 2), ("mae", 1)):
        handles[compiled].compile(loss=loss)
        expected = np.mean(abs(original(x) - y) ** power)
        assert [model.evaluate(x, y, verbose=0) for model in handles] == pytest.approx([expected] * 2)


def test_a_step_set_on_the_instance_is_covered():
    original, x = build("lstm")
    wrapped = sbtf.wrap(original)
    wrapped.predict(x, verbose=0)
    original.predict_step = lambda data: tf.exp(original(data))
    assert_same_bits(wrapped.predict(x, verbose=0), sb.exp(sbtf.function(original)(x).numpy()))


def test_load_predict_fine_tune_and_save_again(tmp_path):
    layers = [L.Normalization(), L.GRU(4, dropout=0.1), L.BatchNormalization(), L.Dense(1)]
    model, x, y = keras.Sequential([keras.Input((7, 5)), *layers]), normal(9, 7, 5), normal(9, 1)
    layers[0].adapt(3 * x)
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    model.save(path := tmp_path / "model.keras")
    model = sbtf.wrap(keras.models.load_model(path))
    before = model.predict(x, verbose=0)
    stop = keras.callbacks.EarlyStopping(min_delta=1e9, patience=1)
    callbacks = [keras.callbacks.ModelCheckpoint(path), stop]
    history = model.fit(x, y, epochs=5, validation_split=0.3, callbacks=callbacks, verbose=0)
    assert history.epoch == [0, 1]
    after = model.predict(x, batch_size=2, verbose=0)
    assert not np.array_equal(after, before)
    assert_same_bits(sbtf.wrap(keras.models.load_model(path)).predict(x, verbose=0), after)
    with pytest.raises(sb.UnsupportedError, match="SavedModel"):
        model.export(tmp_path / "exported", verbose=False)


def test_changed_attributes_are_seen():
    model = keras.Sequential([keras.Input((5,)), L.BatchNormalization(), L.Dense(3)])
    model, x = sbtf.wrap(model), normal(9, 5)
    norm, dense = model.layers
    model(x, training=True)
    norm.trainable, mean = False, norm.moving_mean.numpy()
    model(x, training=True)
    assert mean.any()
    assert_same_bits(norm.moving_mean.numpy(), mean)
    model(x), model.predict(x, verbose=0)
    dense.activation = keras.activations.softmax
    assert_close([model(x), model.predict(x, verbose=0)], [dense(norm(x))] * 2)
    dense.enable_lora(2)
    randomise(model)
    assert_close([model.predict(x, verbose=0), model(x)], [dense(norm(x))] * 2)


def test_daily_use_traces_nothing_again():
    class Counting(L.Dense):
        calls = 0

        def call(self, x):
            self.calls += 1
            return super().call(x)

    model = sbtf.wrap(keras.Sequential([keras.Input((5,)), layer := Counting(1)]))
    model.compile("sgd", "mse")
    counts = []
    for rows in range(4, 9):
        x, y = normal(rows, 5), normal(rows, 1)
        model.fit(x[:2], y[:2], validation_data=(x[:2], y[:2]), verbose=0)
        model(x), model.predict(x, verbose=0)
        counts.append(layer.calls)
    assert counts[2] == counts[-1]


def test_added_losses_can_be_trained_on():
    model = keras.Sequential([keras.Input((5,)), L.Dense(4, activity_regularizer="l2"), L.Dense(1)])

    def penalty(x):
        with tf.GradientTape() as tape:
            model(x)
            (loss,) = model.losses
        return loss, tape.gradient(loss, model.layers[0].trainable_variables)

    batches = normal(9, 5), normal(4, 5)
    stock = [*map(penalty, batches)]
    model = sbtf.wrap(model)
    assert_close([*map(penalty, batches)], stock)


def test_training_is_handed_down_by_an_outer_layer():
    class Outer(L.Layer):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def call(self, x):
            return self.inner(x)

    inner, x = keras.Sequential([keras.Input((5,)), L.BatchNormalization()]), 3 * normal(9, 5)
    stock, ours = Outer(copy.deepcopy(inner)), Outer(sbtf.wrap(inner))
    for training in (False, True, False):
        assert_close(ours(x, training=training), stock(x, training=training))


def test_a_stateless_call_is_not_left_to_stock():
    model, x = build("dense")
    model, weights = sbtf.wrap(model), [normal(5, 7), normal(7)]
    with pytest.raises(sb.UnsupportedError, match="stateless_call"):
        model.stateless_call(weights, [], x)
    result, _ = sbtf.function(model.stateless_call)(weights, [], x)
    assert_same_bits(result, sb.matmul(x, weights[0]) + weights[1])
