"""Whole blocks of models, written over the op layer, record into plans that give eager's bits."""

import numpy as np
import pytest
from bits import assert_same_bits

from samebits._ops import (
    activation,
    attention,
    convolution,
    embedding,
    loss,
    matmul,
    norm,
    optimiser,
    pooling,
    primitives,
    random,
    recurrent,
    reduce,
    resize,
    scatter,
    softmax,
)
from samebits._ops.arrays import dtype_of, full
from samebits._ops.formula import formula
from samebits._ops.graph import Type, on_host, record
from samebits._ops.loss import Reduction

EPS, MEAN = 1e-5, Reduction.MEAN
ROWS = None  # the size that a plan leaves open


def transformer(tokens, targets, kept, table, gain, bias, w):
    """Four query heads share two of keys and values. Gives the loss, the parameters' gradients, and more."""
    rows, dtype = tokens.shape[0], dtype_of(table)
    x = primitives.gather(table, 0, tokens.reshape(-1, 1)).reshape(rows, 3, 4, 2)
    normed, centre, scale = norm.layer_norm(x, 2, gain, bias, EPS)
    q = normed.swapaxes(1, 2)
    mixed = primitives.attention(q, q[:, :2], q[:, 2:], causal=True).swapaxes(1, 2).reshape(rows * 3, 8)
    hidden = random.dropout(primitives.gelu(mixed), kept.reshape(rows * 3, 8), 2)
    log_p = primitives.log_softmax(matmul.add_product(w[0], hidden, w, beta=0, alpha=0.5), 1)
    options = {"reduction": MEAN, "ignored": 4}
    value, total = loss.negative_log_likelihood(log_p, targets.reshape(-1), 1, **options)

    grad = loss.negative_log_likelihood_gradient(
        full(value, (), 1), log_p, targets.reshape(-1), 1, total, **options
    )
    grad = primitives.multiply(softmax.log_softmax_gradient(grad, log_p, [1], dtype), 0.5)
    dw = primitives.matmul(hidden.swapaxes(0, 1), grad)
    grad = random.dropout(primitives.linear(grad, w), kept.reshape(rows * 3, 8), 2)
    grad = activation.gelu_gradient(grad, mixed).reshape(rows, 3, 4, 2).swapaxes(1, 2)
    dq, dk, dv = attention.gradients(grad, q, q[:, :2], q[:, 2:], causal=True)
    grad = primitives.add(dq, primitives.concatenate([dk, dv], 1)).swapaxes(1, 2)
    dx, dgain, dbias = norm.gradients(grad, x, centre, scale, gain, axes=(2, 3), shared_axes=(0, 1))
    dx = dx.reshape(rows, 3, 8)
    factors = optimiser.adam_factors(3, lr=0.1, beta1=0.9, beta2=0.99, eps=EPS, decoupled_decay=0.1)
    stepped = optimiser.adam(primitives.copy(w), dw, primitives.copy(w), primitives.square(w), factors)
    by_frequency = embedding.gradient(dx, tokens, 5, padding=1, by_frequency=True)
    return [value, embedding.gradient(dx, tokens, 5), dgain, dbias, dw, by_frequency, *stepped[:3]]


def cnn(x, target, w, gain, bias):
    geometry, axes = convolution.Geometry((1, 1), (1, 1), (1, 1), (1, 1)), (0, 2, 3)
    halves, smooth = [pooling.sliding(6, 2, 2)] * 2, [pooling.sliding(5, 2, 1)] * 2
    taps = [resize.linear(resize.Axis(3, 5)), resize.cubic(resize.Axis(3, 5))]
    gain, bias = norm.per_channel(gain, 4), norm.per_channel(bias, 4)
    features = convolution.convolve(x, w, None, geometry)
    normed, centre, scale = norm.norm_over(features, axes, gain, bias, EPS)
    pooled, winners = pooling.maximum_with_indices(primitives.silu(normed), halves)
    y = pooling.average(resize.resize(pooled, taps), smooth)
    value = loss.reduced(loss.huber(y, target, 0.7), MEAN)

    grad = loss.spread(full(value, (), 1), loss.huber_slopes(y, target, 0.7), MEAN)
    grad = resize.resize_gradient(pooling.average_gradient(grad, smooth, (5, 5)), taps, (3, 3))
    grad = activation.silu_gradient(pooling.maximum_gradient(grad, winners, (6, 6)), normed)
    grad, dgain, dbias = norm.batch_norm_gradients(
        grad, features, centre, scale, gain, axes=axes, training=True
    )
    dx, dw, _ = convolution.gradients(grad, x, w, geometry)
    mean, variance = norm.moments(features, axes)
    running = [
        norm.running_mean(primitives.copy(bias), mean, 0.1),
        norm.running_variance(primitives.copy(gain), variance, 0.1, reduce.count(features, axes)),
    ]
    return [value, dw, dgain, dbias, scatter.padding_gradient(dx, [(1, 1), (0, 2)], reflect=True), *running]


def lstm(x, target, h, c, w_x, w_h, bias_x, bias_h):
    inputs = recurrent.Inputs(x, h, c, w_x, w_h, bias_x, bias_h)
    room = primitives.empty(x, target.shape, dtype_of(x))
    y, last_h, last_c, saved = primitives.recurrent(x, room, *inputs[1:], save=True)
    value = loss.reduced(loss.squared_error(y, target), MEAN)

    dy = loss.squared_error_gradient(full(value, (), 1), y, target, MEAN)
    zeros = full(h, h.shape, 0)
    found = recurrent.gradients(inputs, saved, dy, zeros, zeros, wanted=recurrent.Inputs(*[True] * 7))
    velocity = optimiser.with_momentum(found.w_h, primitives.copy(w_h), momentum=0.9, nesterov=True)[0]
    return [value, *found[1:], found.x, last_h, last_c, optimiser.sgd(primitives.copy(w_h), velocity, lr=0.1)]


# The shapes of each block's data, and of the parameters whose gradients follow its loss. A pair is a shape
# and the number of integers to draw from.
BLOCKS = {
    transformer: ([((ROWS, 3), 5), ((ROWS, 3), 5), ((ROWS, 3, 8), 2)], [(5, 8), (4, 2), (4, 2), (8, 5)]),
    cnn: ([(ROWS, 2, 6, 6), (ROWS, 3, 4, 4)], [(3, 2, 3, 3), (3,), (3,)]),
    lstm: ([(4, ROWS, 3), (4, ROWS, 5)], [(ROWS, 5), (ROWS, 5), (20, 3), (20, 5), (20,), (20,)]),
}
each_block = pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.__name__)


def layouts(block):
    data, parameters = BLOCKS[block]
    return [entry if isinstance(entry[0], tuple) else (entry, None) for entry in (*data, *parameters)]


def drawn(block, rows, dtype):
    rng = np.random.default_rng(rows)
    shapes = [([size or rows for size in shape], count) for shape, count in layouts(block)]
    return [
        rng.integers(count, size=shape) if count else rng.normal(size=shape).astype(dtype)
        for shape, count in shapes
    ]


def plan_for(function, block, dtype):
    pairs = zip(drawn(block, 1, dtype), layouts(block), strict=True)
    return record(function, [Type(dtype_of(x), shape) for x, (shape, _) in pairs])


@each_block
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_one_plan_gives_eagers_bits_at_every_size_without_python(block, dtype):
    plan = plan_for(block, block, dtype)
    for rows in (1, 2, 7, 33, 1):
        inputs = drawn(block, rows, dtype)
        for i, (got, expected) in enumerate(zip(plan(*inputs), block(*inputs), strict=True)):
            assert np.isfinite(expected).all() and np.any(expected)
            assert_same_bits(got, expected, f"in result {i} of {rows} rows")
        for after, before in zip(inputs, drawn(block, rows, dtype), strict=True):
            assert_same_bits(after, before)
    assert plan.host_calls == 0


def test_a_call_to_python_is_counted():
    plan = plan_for(
        lambda *inputs: on_host(lambda *known: lstm(*known)[:1], inputs, [Type()]), lstm, np.float32
    )
    plan(*drawn(lstm, 2, np.float32))
    assert plan.host_calls == 1


@each_block
def test_a_plans_gradients_are_the_slopes_of_its_loss(block):
    plan, inputs = plan_for(block, block, np.float64), drawn(block, 3, np.float64)
    first, rng = len(BLOCKS[block][0]), np.random.default_rng(0)
    for i, grad in zip(range(first, len(inputs)), plan(*inputs)[1:], strict=False):
        step = rng.normal(size=inputs[i].shape) * 1e-6
        ahead, behind = (plan(*inputs[:i], inputs[i] + move, *inputs[i + 1 :])[0] for move in (step, -step))
        assert np.sum(grad * step) == pytest.approx((ahead - behind) / 2, rel=1e-5, abs=0)


@pytest.mark.parametrize("gates", [3, 4])
def test_a_fused_recurrent_step_has_the_bits_of_its_unfused_spelling(gates):
    rng = np.random.default_rng(gates)
    x, h, c, w_x, w_h = (
        rng.normal(size=(rows, 19)).astype(np.float32) for rows in (7, 7, 7, 19 * gates, 19 * gates)
    )
    from_x, from_h = (np.split(primitives.linear(*pair), gates, 1) for pair in ((x, w_x), (h, w_h)))
    if gates == 3:
        step = formula(lambda a, b, c, d, e, f, h: recurrent.gru_output((a, b, c), (d, e, f), h))
        expected = step(*from_x, *from_h, h)
    else:
        *others, output = map(primitives.add, from_h, from_x)
        expected = formula(recurrent.lstm_output)(output, formula(recurrent.lstm_memory)(*others, c))
    _, got, _ = primitives.recurrent(x[None], np.empty_like(h)[None], h, c if gates == 4 else None, w_x, w_h)
    assert_same_bits(got, expected)
