"""A loop runs on the recurrent kernel only where that gives the loop's own bits."""

from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from keras import layers as L
from tf.invariance import assert_close, assert_same_bits, plan_of, unfused
from tf.models import build, normal, randomise

import samebits.tensorflow as sbtf


@pytest.mark.parametrize(
    ("name", "calls"),
    [("lstm", 1), ("lstm states", 1), ("lstm backwards, no bias", 1), ("bidirectional", 2), ("gru", 1)],
)
def test_a_recurrent_layer_takes_the_fused_route(name, calls):
    """Otherwise a change in Keras could cost the speed, and leave the comparison of routes empty."""
    model, x = build(name)
    ours = sbtf.function(model)
    ours(x)
    assert plan_of(ours).op_names().count("recurrent") == calls


@pytest.mark.parametrize("name", ["masking", "lstm hard_sigmoid", "gru reset before"])
def test_another_cell_runs_as_a_loop_of_fused_formulas(name):
    model, x = build(name)
    ours = sbtf.function(model)
    ours(x)
    names = set(plan_of(ours).op_names())
    assert {"loop", "formula"} <= names and "recurrent" not in names


@pytest.mark.parametrize("layer", [L.LSTM, L.GRU])
@pytest.mark.parametrize("every_step", [False, True])
def test_the_fused_route_takes_any_length_and_a_state_that_broadcasts(layer, every_step):
    rnn = layer(6, return_sequences=every_step)
    rnn.build((None, None, 5))
    randomise(rnn)
    specs = [tf.TensorSpec((None, None, 5)), tf.TensorSpec((None, 6))]
    ours = sbtf.function(lambda x, h: rnn(x, initial_state=[h] * len(rnn.state_size)), input_signature=specs)
    for steps, rows in [(1, 3), (11, 3), (4, 1)]:
        x, h = normal(3, steps, 5), normal(rows, 6)
        expected = unfused(ours, x, h)
        assert_same_bits(ours(x, h), expected)
        assert_close(expected, rnn(x, initial_state=[np.broadcast_to(h, (3, 6))] * len(rnn.state_size)))
    assert "recurrent" in plan_of(ours).op_names()


W_X, W_H, BIAS = (tf.constant(0.4 * normal(*shape)) for shape in [(6, 24), (6, 24, 1), (24,)])
KERAS_LSTM = {
    "first": 0,
    "step": 1,
    "limit": lambda steps: steps,
    "read": lambda time: time,
    "weights": lambda time: W_X,
    "bias": BIAS,
    "gates": lambda of_x, of_h, bias: of_x + of_h + bias,
    "order": (0, 1, 2, 3),
    "kept": lambda c: c,
    "write": lambda time: time,
    "written": lambda h, c: h,
    "other": lambda other, h: other,
}
# Whether the loop is still recognised, and how it departs from Keras's.
LOOK_ALIKES = {
    "the same": (True, {}),
    "worked-out weights": (True, {"weights": lambda time: tf.sin(W_X)}),
    "one output": (True, {"write": lambda time: 0}),
    "starts late": (True, {"first": 1}),
    "stops early": (True, {"limit": lambda steps: steps - 1}),
    "never runs": (True, {"limit": lambda steps: 0 * steps}),
    "skips steps": (False, {"step": 2}),
    "reads one step": (False, {"read": lambda time: 1}),
    "weights by step": (False, {"weights": lambda time: W_X * tf.cast(time, tf.float32)}),
    "a number for a bias": (False, {"bias": BIAS[:1]}),
    "the bias first": (False, {"gates": lambda of_x, of_h, bias: of_x + bias + of_h}),
    "other gate order": (False, {"order": (1, 0, 2, 3)}),
    "one gate twice": (False, {"order": (0, 0, 2, 3)}),
    "clips c": (False, {"kept": lambda c: tf.minimum(c, 0.1)}),
    "writes elsewhere": (False, {"write": lambda time: 1}),
    "writes c": (False, {"written": lambda h, c: c}),
    "sums h": (False, {"other": lambda other, h: other + h}),
}


def look_alike(x, loop):
    x = tf.transpose(x, (1, 0, 2))
    steps, w_h = tf.shape(x)[0], W_H[..., 0]
    items, limit = tf.TensorArray(x.dtype, steps).unstack(x), loop.limit(steps)

    def body(time, outputs, h, c, other):
        a = items.read(loop.read(time))
        gates = tf.split(loop.gates(a @ loop.weights(time), h @ w_h, loop.bias), 4, 1)
        i, f, g, o = (gates[n] for n in loop.order)
        c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
        h = tf.sigmoid(o) * tf.tanh(c)
        outputs = outputs.write(loop.write(time), loop.written(h, c))
        return time + loop.step, outputs, h, loop.kept(c), loop.other(other, h)

    start = (loop.first, tf.TensorArray(x.dtype, steps, element_shape=(3, 6)), x[0], x[1], x[2])
    time, outputs, *states = tf.while_loop(lambda time, *_: time < limit, body, start)
    return time, outputs.stack(), states


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_loop_that_looks_like_an_lstm_keeps_its_own_bits(name):
    is_recognised, changes = LOOK_ALIKES[name]
    loop, x = SimpleNamespace(**KERAS_LSTM | changes), normal(3, 5, 6)
    specs = [tf.TensorSpec((3, None, 6))]
    ours, stock = (
        wrap(lambda x: look_alike(x, loop), input_signature=specs) for wrap in (sbtf.function, tf.function)
    )
    assert_close(ours(x), stock(x))
    assert_same_bits(ours(x), unfused(ours, x))
    assert ("recurrent" in plan_of(ours).op_names()) == is_recognised


def test_a_loop_that_runs_past_its_steps_still_fails():
    loop = SimpleNamespace(**KERAS_LSTM | {"limit": lambda steps: steps + 1})
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"TensorListGetItem.*index 5 is outside"):
        sbtf.function(lambda x: look_alike(x, loop))(normal(3, 5, 6))


def test_a_stateful_layer_carries_its_state_through_the_fused_route():
    def three_calls(call):
        rnn = L.GRU(6, stateful=True)
        rnn.build((3, 4, 5))
        step = call(randomise(rnn))
        return [step(normal(3, 4, 5, seed=seed)) for seed in range(3)]

    assert_close(three_calls(sbtf.function), three_calls(lambda rnn: rnn))
