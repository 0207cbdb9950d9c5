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
    normal,
    randomise,
)

import samebits.tensorflow as sbtf
from samebits.tensorflow._function import observe

SERIES, IMAGE, VOLUME = (7, 5), (9, 8, 4), (5, 4, 6, 2)


def attention(**options):
    return lambda x: L.MultiHeadAttention(2, 4)(x, x, **options)


LAYERS = {
    "dense": ((5,), lambda x: L.Dense(7)(x)),
    "dense on steps": (SERIES, lambda x: L.Dense(3, "relu")(x)),
    "lstm": (SERIES, lambda x: L.LSTM(6)(x)),
    "lstm states": (SERIES, lambda x: L.LSTM(19, return_sequences=True, return_state=True)(x)),
    "lstm backwards, no bias": (SERIES, lambda x: L.LSTM(6, go_backwards=True, use_bias=False)(x)),
    "lstm hard_sigmoid": (SERIES, lambda x: L.LSTM(6, recurrent_activation="hard_sigmoid")(x)),
    "lstm unrolled": (SERIES, lambda x: L.LSTM(3, unroll=True)(x)),
    "gru": (SERIES, lambda x: L.GRU(6, return_sequences=True)(x)),
    "gru reset before": (SERIES, lambda x: L.GRU(6, reset_after=False)(x)),
    "simple rnn": (SERIES, lambda x: L.SimpleRNN(6)(x)),
    "bidirectional": (SERIES, lambda x: L.Bidirectional(L.LSTM(4, return_sequences=True))(x)),
    "masking": (SERIES, lambda x: L.LSTM(4)(L.Masking()(x * keras.ops.cast(x[..., :1] > 0, "float32")))),
    "embedding": (
        (7,),
        lambda x: L.GRU(4)(L.Embedding(9, 3, mask_zero=True)(keras.ops.cast(abs(x) * 2, "int32"))),
    ),
    "time distributed": (SERIES, lambda x: L.TimeDistributed(L.Dense(3))(x)),
    "conv1d": (SERIES, lambda x: L.Conv1D(6, 3, strides=2, padding="same")(x)),
    "conv1d causal dilated": (SERIES, lambda x: L.Conv1D(6, 3, padding="causal", dilation_rate=2)(x)),
    "conv1d depthwise": (SERIES, lambda x: L.DepthwiseConv1D(3, depth_multiplier=2)(x)),
    "conv2d": (IMAGE, lambda x: L.Conv2D(5, (3, 2), strides=(2, 1), padding="same")(x)),
    "conv2d dilated": (IMAGE, lambda x: L.Conv2D(5, 3, dilation_rate=2, padding="same")(x)),
    "conv2d grouped": (IMAGE, lambda x: L.Conv2D(6, 3, groups=2)(x)),
    "conv2d depthwise": (IMAGE, lambda x: L.DepthwiseConv2D(3, depth_multiplier=2, dilation_rate=2)(x)),
    "conv2d separable": (IMAGE, lambda x: L.SeparableConv2D(5, 3, strides=2)(x)),
    "conv2d transposed": (IMAGE, lambda x: L.Conv2DTranspose(3, 3, strides=2, padding="same")(x)),
    "conv3d": (VOLUME, lambda x: L.Conv3D(3, 2, padding="same")(x)),
    "pooling 1d": (SERIES, lambda x: [L.MaxPool1D(2)(x), L.AvgPool1D(3, 2, "same")(x)]),
    "pooling 2d": (IMAGE, lambda x: [L.MaxPool2D(3, 2, "same")(x), L.AvgPool2D((2, 3), padding="same")(x)]),
    "pooling 3d": (VOLUME, lambda x: [L.MaxPool3D(2)(x), L.AvgPool3D(2, 1)(x)]),
    "global pooling": (IMAGE, lambda x: [L.GlobalMaxPool2D()(x), L.GlobalAvgPool2D()(x)]),
    "batch norm": (IMAGE, lambda x: L.BatchNormalization()(x)),
    "layer norm": (SERIES, lambda x: L.LayerNormalization()(x)),
    "other norms": (IMAGE, lambda x: [L.GroupNormalization(2)(x), L.UnitNormalization()(x)]),
    "attention": (SERIES, attention()),
    "causal attention": (SERIES, attention(use_causal_mask=True, return_attention_scores=True)),
    "dropout": (SERIES, lambda x: L.Dense(2)(L.Dropout(0.5)(L.Flatten()(x)))),
}


def build(name):
    shape, make = LAYERS[name]
    inputs = keras.Input(shape)
    return randomise(keras.Model(inputs, make(inputs))), normal(9, *shape)


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    model, x = build(name)
    ours = assert_like_stock(model, x)
    assert_invariant(ours, x)
    assert_same_bits(observe(ours, lambda *_: None, x), ours(x))  # nothing is fused for an observer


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
    assert_same_bits(observe(ours, lambda *_: None, x), ours(x))


def test_the_check_notices_coupled_rows():
    with pytest.raises(AssertionError, match="differ"):
        assert_invariant(sbtf.function(lambda x: x + 1e-6 * tf.reduce_mean(x, 0)), normal(9, 5))


def test_padding_under_a_mask_changes_nothing():
    model = randomise(keras.Sequential([keras.Input((None, 5)), L.Masking(), L.LSTM(6)]))
    ours, x = sbtf.function(model), normal(3, *SERIES)
    assert_same_bits(ours(np.pad(x, [(0, 0), (2, 3), (0, 0)])), ours(x))
