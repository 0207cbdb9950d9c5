"""Keras layers agree with stock, and are invariant."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as L
from tf.invariance import (
    assert_close,
    assert_invariant,
    assert_like_stock,
    assert_same_bits,
    plan_of,
    unfused,
)
from tf.models import LAYERS, SERIES, build, normal, randomise

import samebits.tensorflow as sbtf


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    model, x = build(name)
    ours = assert_like_stock(model, x)
    assert_invariant(ours, x)
    assert_same_bits(unfused(ours, x), ours(x))
    assert plan_of(ours).host_calls == 0


ACTIVATIONS = """celu elu exponential gelu glu hard_shrink hard_sigmoid hard_silu hard_tanh leaky_relu
log_sigmoid log_softmax mish relu relu6 selu sigmoid silu soft_shrink softmax softplus softsign sparse_plus
squareplus tanh tanh_shrink"""


@pytest.mark.parametrize("name", ACTIVATIONS.split())
def test_activation(name):
    x = 3 * normal(9, 22)
    assert_invariant(assert_like_stock(keras.activations.get(name), x), x)


def gradients_of(model, call=None):
    def gradients(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.add_n([tf.reduce_sum(tf.sin(y)) for y in tf.nest.flatten((call or model)(x))])
        return tape.gradient(loss, [x, *model.trainable_variables])

    return gradients


@pytest.mark.parametrize(
    "name",
    [
        *("dense on steps", "lstm", "gru", "masking", "conv1d causal dilated", "conv2d depthwise"),
        *("conv2d transposed", "pooling 2d", "layer norm", "attention"),
    ],
)
def test_gradient_inside(name):
    model, x = build(name)
    ours = assert_like_stock(gradients_of(model), x)
    assert_invariant(lambda x: ours(x)[0], x)


@pytest.mark.parametrize("name", ["dense", "lstm"])
def test_gradient_from_outside(name):
    model, x = build(name)
    outside, x = gradients_of(model, sbtf.function(model)), tf.constant(x)
    assert_close(outside(x), gradients_of(model)(x))
    assert_close(tf.function(outside)(x), gradients_of(model)(x))


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16", "float64"])
def test_precision(policy):
    layers = [L.Conv1D(4, 2, dtype=policy), L.LSTM(5, dtype=policy), L.Dense(2, dtype=policy)]
    model, x = randomise(keras.Sequential([keras.Input(SERIES), *layers])), normal(9, *SERIES)
    ours = assert_like_stock(model, x, tolerance=1e-12 if policy == "float64" else 0.03)
    assert_invariant(ours, x)
    assert_same_bits(unfused(ours, x), ours(x))


def test_the_check_notices_coupled_rows():
    with pytest.raises(AssertionError, match="differ"):
        assert_invariant(sbtf.function(lambda x: x + 1e-6 * tf.reduce_mean(x, 0)), normal(9, 5))


def test_padding_under_a_mask_changes_nothing():
    model = randomise(keras.Sequential([keras.Input((None, 5)), L.Masking(), L.LSTM(6)]))
    ours, x = sbtf.function(model), normal(3, *SERIES)
    assert_same_bits(ours(np.pad(x, [(0, 0), (2, 3), (0, 0)])), ours(x))
