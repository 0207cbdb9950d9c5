"""`wrap` makes a Keras model's inference invariant, and leaves the rest of it working."""

import copy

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
    assert sbtf.wrap(model) is model is sbtf.wrap(model)
    assert_close(expected, stock)
    with pytest.raises(AssertionError):
        assert_same_bits(expected, stock)
    dataset = tf.data.Dataset.from_tensor_slices(x).batch(4)
    results = [model.predict(x, batch_size=size, verbose=0) for size in (1, 2, 32)]
    for result in (*results, model(x), model.predict_on_batch(x), model.predict(dataset, verbose=0)):
        assert_same_bits(result, expected)
    assert_same_bits(copy.deepcopy(model)(x), expected)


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
    assert_close(sbtf.wrap(model).evaluate(x, y, batch_size=4, verbose=0), stock)
    assert np.array_equal(model(x)._keras_mask, x.any(-1))
    before = model.predict(x, verbose=0)
    model.fit(x, y, validation_data=(x, y), verbose=0)
    assert not np.array_equal(model.predict(x, verbose=0), before)
    with pytest.raises(sb.UnsupportedError, match="dropout"):
        model(x, training=True)


def test_a_wrapped_model_can_be_a_layer():
    model, x = build("dense")
    outer = keras.Sequential([keras.Input((5,)), sbtf.wrap(model)])
    assert_same_bits(outer.predict(x, verbose=0), model(x))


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
