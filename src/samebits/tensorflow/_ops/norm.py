"""Fused batch norm, which SavedModels from Keras 2 use for layer norm too. Keras 3 spells both out."""

from collections.abc import Sequence

import numpy as np

from samebits._ops import norm, primitives, reduce
from samebits._ops.arrays import Array, DType, cast
from samebits.tensorflow._graph import Node
from samebits.tensorflow._table import Family, Kernel

family = Family("norm")


@family.kernel("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def batch_norm(node: Node) -> Kernel:
    axis = 1 if node["data_format"].startswith("NC") else -1
    eps, training, share = node["epsilon"], node["is_training"], node["exponential_avg_factor"]

    def run(x: Array, weight: Array, bias: Array, mean: Array, variance: Array) -> Sequence[Array]:
        if training:
            axes = [i for i in range(x.ndim) if i != axis % x.ndim]
            centre, spread = norm.moments(x, axes)
            count = reduce.count(x, axes)
            unbiased = primitives.multiply(spread, count / max(count - 1, 1))
            mean = norm.running_statistic_in_float32(mean, centre, share)
            variance = norm.running_statistic_in_float32(variance, unbiased, share)
        else:
            centre, spread = (norm.per_channel(values, x.ndim, axis) for values in (mean, variance))
        weight, bias = (norm.per_channel(values, x.ndim, axis) for values in (weight, bias))
        saved = [cast(values.reshape(-1), DType.float32) for values in (centre, spread, spread)]
        y = norm.batch_norm(x, centre, spread, weight, bias, eps)
        return [y, mean, variance, *saved][: len(node.outputs)]

    return run


@family.kernel("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3")
def batch_norm_gradient(node: Node) -> Kernel:
    axis = 1 if node["data_format"].startswith("NC") else -1
    eps, training = node["epsilon"], node["is_training"]

    def run(grad: Array, x: Array, *vectors: Array) -> Sequence[Array | None]:
        weight, mean, variance = (norm.per_channel(values, x.ndim, axis) for values in vectors[:3])
        centre, scale = norm.centre_and_scale(x, mean, variance, eps)
        axes = [i for i in range(x.ndim) if i != axis % x.ndim]
        found = norm.batch_norm_gradients(grad, x, centre, scale, weight, axes=axes, training=training)
        return [*found, *[np.zeros(0, np.float32)] * 2]

    return run
