"""One formula has the same bits in TensorFlow, PyTorch and the NumPy API."""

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


def with_one_nan(result):
    return np.where(np.isnan(result), np.nan, result)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
@pytest.mark.parametrize("name", SPELLINGS)
def test_the_same_bits(name, dtype):
    in_tensorflow, in_torch, in_numpy = SPELLINGS[name]
    x, y = (normal(3, 7, 40, seed=seed, dtype=dtype) for seed in (0, 1))
    result = with_one_nan(sbtf.function(in_tensorflow, autograph=False)(x, y))
    with sbt.invariant():
        assert_same_bits(result, with_one_nan(in_torch(torch.from_numpy(x), torch.from_numpy(y)).numpy()))
    if in_numpy:
        assert_same_bits(result, with_one_nan(in_numpy(x, y)))


def test_the_stock_frameworks_differ():
    x = normal(3, 7, 40)
    assert not np.array_equal(nn.softmax(x), torch.from_numpy(x).softmax(-1))
