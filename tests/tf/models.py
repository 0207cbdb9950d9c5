"""Small Keras models and inputs, for any backend."""

import keras
import numpy as np
from keras import layers as L

SERIES, IMAGE, VOLUME = (7, 5), (9, 8, 4), (5, 4, 6, 2)


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def fake(*shape):
    return (np.arange(1, np.prod(shape) + 1).reshape(shape, order="F") % 2.71 - 1.04).astype(np.float32)


def forecaster(units, steps=30):
    model = keras.Sequential([keras.Input((steps, 5)), L.LSTM(units, name="lstm")], name="net")
    model.set_weights([fake(5, 4 * units), fake(units, 4 * units), fake(4 * units)])
    return model


def randomise(model):
    """Biases and statistics start as zeros and ones, which would hide faults."""
    for seed, weight in enumerate(model.weights):
        values = 0.4 * normal(*weight.shape, seed=seed)
        weight.assign(np.abs(values) + 0.5 if "variance" in weight.name else values)
    return model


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
