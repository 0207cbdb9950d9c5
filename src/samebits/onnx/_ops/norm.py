"""Norms, with torch's definitions. Statistics are always taken in float64, whatever `stash_type` asks for."""

import math
from typing import Any

from samebits._ops import arithmetic, movement, norm, primitives, reduce
from samebits._ops.arrays import DType, cast, dtype_of, require_shape, scalar, widen
from samebits._ops.table import NO_KERNEL, Unsupported
from samebits.onnx._node import Node
from samebits.onnx._ops.activation import as_written
from samebits.onnx._table import Family
from samebits.onnx._types import core_dtype
from samebits.onnx._values import axis_of, is_fixed, reshaped, sized, sliced

family = Family("norm")

family.by_function_body("MeanVarianceNormalization")
family.choices("LpNormalization", p=(1, 2))
family.choices("BatchNormalization", spatial=(1,))


@family.kernel("LayerNormalization")
def layer_norm(
    node: Node, x: Any, weight: Any, bias: Any = None, *, axis: int, epsilon: float, stash_type: int
) -> Any:
    axis, eps = axis_of(x, axis), as_written(epsilon)
    inner, given = x.shape[axis:], [each for each in (weight, bias) if each is not None]
    if any(each.ndim > len(inner) for each in given):  # they differ from row to row
        _, centre, scale = norm.layer_norm(widen(x), len(inner), None, None, eps)
        weight, bias = (
            None if each is None else primitives.broadcast_to(each, x.shape) for each in (weight, bias)
        )
        y = norm.normalise(x, centre, scale, weight, bias)
    else:
        weight, bias = (_covering(each, inner) for each in (weight, bias))
        if len(inner) == 1 and not (node.gives(1) or node.gives(2)):
            return sized(primitives.layer_norm(x, weight, bias, eps), x.shape)
        y, centre, scale = norm.layer_norm(x, len(inner), weight, bias, eps)
    kept = [*x.shape[:axis], *[1] * len(inner)]
    return [sized(y, x.shape), *(sized(cast(each, core_dtype(stash_type)), kept) for each in (centre, scale))]


def _covering(values: Any, shape: tuple[Any, ...]) -> Any:
    if values is None or (is_fixed(*values.shape, *shape) and values.shape == shape):
        return values
    return sized(primitives.broadcast_to(values, shape), shape)


@family.kernel("RMSNormalization")
def rms_norm(node: Node, x: Any, weight: Any, *, axis: int, epsilon: float, stash_type: int) -> Any:
    wide = widen(x)
    squares = reduce.mean(primitives.square(wide), range(axis_of(x, axis), x.ndim), keepdims=True)
    standard = primitives.multiply(wide, primitives.rsqrt(primitives.add(squares, as_written(epsilon))))
    return sized(cast(primitives.multiply(standard, _covering(weight, x.shape)), dtype_of(weight)), x.shape)


def _by_position(x: Any, *vectors: Any) -> list[Any]:
    """x as [images, channels, positions], and vectors of one value a channel, shaped to broadcast with it."""
    if x.ndim == 0:
        raise ValueError("its input cannot be 0-d")
    channels = x.shape[1] if x.ndim > 1 else 1
    for vector in vectors:
        require_shape("a weight, bias or statistic", vector, [channels])
    flat = reshaped(x, [x.shape[0], channels, math.prod(x.shape[2:])])
    return [flat, *(vector[:, None] for vector in vectors)]


@family.kernel("BatchNormalization")
def batch_norm(
    node: Node,
    x: Any,
    *vectors: Any,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    spatial: int = 1,
) -> Any:
    if node.version < 14 and any(map(node.gives, range(1, 5))):
        raise Unsupported(f"{NO_KERNEL} in training mode before opset 14")
    flat, weight, bias, mean, variance = _by_position(x, *vectors)
    if not training_mode:
        shaped = (norm.per_channel(each, x.ndim) if x.ndim > 1 else each for each in vectors)
        weight, bias, mean, variance = shaped
        return sized(norm.batch_norm(x, mean, variance, weight, bias, as_written(epsilon)), x.shape)
    own = norm.moments(flat, (0, 2))
    y = reshaped(norm.batch_norm(flat, *own, weight, bias, as_written(epsilon)), x.shape)
    olds, share = map(primitives.copy, vectors[2:]), 1 - as_written(momentum)
    return [y, *(norm.running_mean(old, new, share) for old, new in zip(olds, own, strict=True))]


@family.kernel("InstanceNormalization")
def instance_norm(node: Node, x: Any, weight: Any, bias: Any, *, epsilon: float) -> Any:
    flat, weight, bias = _by_position(x, weight, bias)
    return reshaped(norm.norm_over(flat, [2], weight, bias, as_written(epsilon))[0], x.shape)


@family.kernel("GroupNormalization")
def group_norm(
    node: Node, x: Any, weight: Any, bias: Any, *, epsilon: float, num_groups: int, stash_type: int = 1
) -> Any:
    if x.ndim < 2 or num_groups < 1:
        raise ValueError(f"a {x.ndim}-d input cannot have {num_groups} groups of channels")
    members = x.shape[1] // num_groups
    grouped = reshaped(x, [x.shape[0], num_groups, members, math.prod(x.shape[2:])])
    # Before opset 21, a group has one weight and one bias.
    weight, bias = (
        reshaped(each, [num_groups, members if node.version >= 21 else 1, 1]) for each in (weight, bias)
    )
    return reshaped(norm.norm_over(grouped, (2, 3), weight, bias, as_written(epsilon))[0], x.shape)


@family.kernel("LpNormalization")
def unit_length(node: Node, x: Any, *, axis: int, p: int) -> Any:
    axes = [axis_of(x, axis)]
    lengths = reduce.norm(x, axes, True) if p == 2 else reduce.norm_of_order(x, 1, axes, True)
    return sized(arithmetic.divide_unless_by_zero(x, lengths), x.shape)


@family.kernel("LRN")
def local_response(node: Node, x: Any, *, alpha: float, beta: float, bias: float, size: int) -> Any:
    if x.ndim < 2 or size < 1:
        raise ValueError(f"a {x.ndim}-d input has no windows of {size} channels")
    amounts = [((size - 1) // 2, size // 2) if axis == 1 else (0, 0) for axis in range(x.ndim)]
    padded = movement.pad(x, amounts, scalar(0, dtype_of(x)))
    neighbours = movement.stack([sliced(padded, 1, first, first + x.shape[1]) for first in range(size)], 0)
    squares = primitives.sum(neighbours, [0], dtype=DType.float64, divisor=size, centre=0.0)
    base = arithmetic.add_scaled(as_written(bias), squares, as_written(alpha), dtype=DType.float64)
    quotient = primitives.divide(x, primitives.pow(base, as_written(beta)), dtype=DType.float64)
    return sized(cast(quotient, dtype_of(x)), x.shape)
