"""One formula has the same bits in TensorFlow, PyTorch and the NumPy API, unless it is one of two twins."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from tf.invariance import assert_same_bits
from tf.models import normal
from torch.nn import functional as F

import samebits as sb
import samebits.tensorflow as sbtf
import samebits.torch as sbt

m, nn, raw, aten = tf.math, tf.nn, tf.raw_ops, torch.ops.aten


def last(x):
    return tf.transpose(x, [0, 2, 1])


def unary(ours, theirs, numpy=None):
    return lambda x, y: ours(x), lambda x, y: theirs(x), numpy and (lambda x, y: numpy(x))


# TensorFlow's spelling, torch's and, if it has one, the NumPy API's.
SPELLINGS = {
    **{
        name: unary(getattr(m, name), getattr(torch, name), getattr(sb, name))
        for name in ("exp", "log", "tanh", "sigmoid", "erf", "sin", "cos")
    },
    **{
        name: unary(getattr(m, name), getattr(torch, name))
        for name in ("sqrt", "rsqrt", "expm1", "log1p", "tan", "atan", "asinh", "erfc", "lgamma", "digamma")
    },
    **{name: unary(getattr(nn, name), getattr(F, name)) for name in ("relu6", "elu", "selu", "softplus")},
    "leaky_relu": unary(lambda x: nn.leaky_relu(x, 0.3), lambda x: F.leaky_relu(x, float(np.float32(0.3)))),
    "sum": unary(lambda x: m.reduce_sum(x, [2, 1]), lambda x: x.sum((1, 2)), lambda x: sb.sum(x, (1, 2))),
    "mean": unary(lambda x: m.reduce_mean(x, 1), lambda x: x.mean(1), lambda x: sb.mean(x, 1)),
    "norm": unary(lambda x: m.reduce_euclidean_norm(x, 2), lambda x: x.norm(dim=2), lambda x: sb.norm(x, 2)),
    "prod": unary(lambda x: m.reduce_prod(x, 1), lambda x: x.prod(1)),
    "cumsum": unary(lambda x: m.cumsum(x, 2), lambda x: x.cumsum(2), lambda x: sb.cumsum(x, 2)),
    "softmax": unary(nn.softmax, lambda x: x.softmax(-1), sb.softmax),
    "log_softmax": unary(nn.log_softmax, lambda x: x.log_softmax(-1)),
    "pool": unary(lambda x: last(nn.avg_pool1d(last(x), 5, 2, "VALID")), lambda x: F.avg_pool1d(x, 5, 2)),
    "matmul": (lambda x, y: x @ last(y), lambda x, y: x @ y.mT, lambda x, y: sb.matmul(x, y.mT)),
    "convolution": (
        lambda x, y: last(nn.conv1d(last(x), tf.transpose(y[..., :3]), 2, "VALID")),
        lambda x, y: F.conv1d(x, y[..., :3], stride=2),
        None,
    ),
    "pow": (m.pow, torch.pow, None),
    "atan2": (m.atan2, torch.atan2, None),
    "remainder": (m.floormod, torch.remainder, None),
    "xlogy": (m.xlogy, torch.xlogy, None),
    "sigmoid gradient": (lambda x, y: raw.SigmoidGrad(dy=x, y=y), aten.sigmoid_backward, None),
    "tanh gradient": (lambda x, y: raw.TanhGrad(dy=x, y=y), aten.tanh_backward, None),
}


# On other inputs, half of their results would be NaN.
ON_POSITIVE_INPUTS = {"log", "sqrt", "rsqrt", "log1p", "pow", "xlogy"}


def with_one_nan(result):
    return np.where(np.isnan(result), np.nan, result)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
@pytest.mark.parametrize("name", SPELLINGS)
def test_the_same_bits(name, dtype):
    in_tensorflow, in_torch, in_numpy = SPELLINGS[name]
    x, y = (normal(3, 7, 40, seed=seed, dtype=dtype) for seed in (0, 1))
    if name in ON_POSITIVE_INPUTS:
        x[1:], y[1:] = abs(x[1:]), abs(y[1:])
    result = with_one_nan(sbtf.function(in_tensorflow, autograph=False)(x, y))
    # The front ends share their formulas, so that agreeing does not make them right.
    exact = in_torch(*(torch.from_numpy(values).double() for values in (x, y))).numpy()
    limit = max(16 * np.finfo(dtype).eps, 1e-13)  # stock's own digamma is that far off near a pole
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(result, exact.astype(dtype), rtol=limit, atol=limit)
    assert np.isfinite(result).mean() > 0.7
    with sbt.invariant():
        assert_same_bits(result, with_one_nan(in_torch(torch.from_numpy(x), torch.from_numpy(y)).numpy()))
    if in_numpy:
        assert_same_bits(result, with_one_nan(in_numpy(x, y)))


def gradient(function):
    """Of the sum of a TensorFlow function, by its first argument."""

    def run(x, y):
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = function(x, y)
        return tape.gradient(result, x)

    return run


def torch_gradient(function):
    return lambda x, y: torch.autograd.grad(function(x.requires_grad_(), y).sum(), x)[0]


def in_both(in_tensorflow, in_torch, x, y):
    with sbt.invariant():
        theirs = in_torch(torch.from_numpy(x), torch.from_numpy(y)).numpy()
    return np.asarray(sbtf.function(in_tensorflow, autograph=False)(x, y)), theirs


def running_mean(x, y):
    old = y[0, 0].clone()
    F.batch_norm(x.mT, old, old.abs(), training=True, momentum=0.25)
    return old


# The twins of docs/contract.md that differ only in their last bits.
ROUNDED_TWINS = {
    "cube": unary(lambda x: x**3, lambda x: x**3),
    "range": unary(lambda x: tf.range(0.1, 9, 0.3), lambda x: torch.arange(0.1, 9, 0.3)),
    "bilinear": unary(
        lambda x: tf.image.resize(x[..., None], (9, 53))[..., 0],
        lambda x: F.interpolate(x[:, None], (9, 53), mode="bilinear")[:, 0],
    ),
    "ELU gradient": (
        lambda x, y: raw.EluGrad(gradients=tf.ones_like(x), outputs=nn.elu(x)),
        lambda x, y: aten.elu_backward(torch.ones_like(x), 1, 1, 1, False, x),
    ),
    "cross-entropy gradient": (
        gradient(lambda x, y: nn.sparse_softmax_cross_entropy_with_logits(tf.range(7), x[0])),
        torch_gradient(lambda x, y: F.cross_entropy(x[0], torch.arange(7), reduction="none")),
    ),
    "running mean": (
        lambda x, y: raw.FusedBatchNormV3(
            x=x[None],
            scale=y[0, 0],
            offset=y[0, 0],
            mean=y[0, 0],
            variance=y[0, 0],
            exponential_avg_factor=0.25,
        )[1],
        running_mean,
    ),
}


@pytest.mark.parametrize("name", ROUNDED_TWINS)
def test_twins_are_close_but_keep_their_own_bits(name):
    first, second = in_both(*ROUNDED_TWINS[name][:2], *(normal(3, 7, 40, seed=seed) for seed in (0, 1)))
    np.testing.assert_allclose(first, second, rtol=1e-5, atol=5e-5)
    assert (first != second).any()


# Those that mean different things: two spellings, two arguments, and the result of each spelling.
UNLIKE_TWINS = {
    "floor division": (m.floordiv, torch.floor_divide, 1, 0.1, [10, 9]),
    "softplus": (*unary(nn.softplus, F.softplus)[:2], 21, 0, [21 + np.log1p(np.exp(-21)), 21]),
    "clip": (
        lambda x, y: raw.ClipByValue(t=x, clip_value_min=y, clip_value_max=-y),
        lambda x, y: x.clamp(y, -y),
        0,
        1,
        [1, -1],
    ),
    "xlogy": (m.xlogy, torch.xlogy, 0, np.nan, [0, np.nan]),
    "ReLU gradient": (
        gradient(lambda x, y: nn.relu(x)),
        torch_gradient(lambda x, y: x.relu()),
        np.nan,
        0,
        [0, 1],
    ),
}


@pytest.mark.parametrize("name", UNLIKE_TWINS)
def test_twins_keep_their_frameworks_meaning(name):
    *spellings, x, y, expected = UNLIKE_TWINS[name]
    results = in_both(*spellings, np.array([x], np.float64), np.array([y], np.float64))
    np.testing.assert_allclose(np.concatenate(results), expected, rtol=1e-15)


def test_the_stock_frameworks_differ():
    x = normal(3, 7, 40)
    assert not np.array_equal(nn.softmax(x), torch.from_numpy(x).softmax(-1))
