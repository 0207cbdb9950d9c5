"""Normalisation layers. RMS norm needs no entry: torch spells it in ops that round as our kernel does."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits._ops import norm, primitives, reduce
from samebits._ops.graph import Value
from samebits._ops.norm import Gradients
from samebits.torch._bridge import FLOATS
from samebits.torch._ops.common import axis_of, core_type, image_format, rounded_once
from samebits.torch._table import Family

family = Family("norm")


@family.kernel("native_layer_norm")
def layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The statistics stay in float32 for half types, so that the backward pass loses nothing."""
    outer = x.ndim - len(shape)
    if (
        not shape
        or outer < 0
        or any(
            list(s) != list(shape)
            for s in (x.shape[outer:], *(p.shape for p in (weight, bias) if p is not None))
        )
    ):
        raise ValueError(
            f"normalized_shape {list(shape)} does not match the input {list(x.shape)}, weight or bias"
        )
    if len(shape) == 1:
        return primitives.layer_norm_with_statistics(x, weight, bias, eps)
    return norm.layer_norm(x, len(shape), weight, bias, eps)


@family.kernel("native_layer_norm_backward")
def layer_norm_backward(
    grad: Tensor,
    x: Tensor,
    shape: Sequence[int],
    centre: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    wanted: Sequence[bool],
) -> Gradients[Tensor]:
    outer = x.ndim - len(shape)
    parameter = bias if weight is None else weight
    return norm.gradients(
        grad,
        x,
        centre,
        scale,
        weight,
        axes=range(outer, x.ndim),
        shared_axes=range(outer),
        dtype=None if parameter is None else FLOATS[parameter.dtype],
        wanted=wanted,
        out=x.new_empty(x.shape) if wanted[0] else None,
    )


def _room_like(x: Tensor, wanted: bool = True) -> Tensor | None:
    """For a result in an image's layout. A plan finds room by itself."""
    return torch.empty_like(x, memory_format=image_format(x)) if wanted and not isinstance(x, Value) else None


def _filled(room: Tensor | None, result: Tensor | None, x: Tensor) -> Any:
    """The result in x's shape, after it was written to a view of the room, if there was any."""
    return room if room is not None or result is None else result.reshape(x.shape)


def _check_channels(x: Tensor, *vectors: Tensor | None) -> None:
    for vector in vectors:
        if x.ndim < 2 or (vector is not None and vector.numel() != x.shape[1]):
            raise ValueError(f"expected one weight, bias and statistic for each channel of {list(x.shape)}")


def _by_channel(*vectors: Tensor | None) -> list[Any]:
    return [None if vector is None else vector.reshape(vector.numel(), 1) for vector in vectors]


def _flat(x: Tensor) -> Tensor:
    """[images, channels, positions]; a view in either layout of `_room_like`."""
    return x.reshape(*x.shape[:2], math.prod(x.shape[2:]))


def _by_channel_of(x: Tensor, *vectors: Tensor | None) -> list[Any]:
    shape = (x.shape[1], *[1] * (x.ndim - 2))
    return [None if vector is None else vector.reshape(shape) for vector in vectors]


def batch_norm_in_training(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
) -> tuple[Any, ...]:
    """The op's three results, and then the running statistics, which a plan does not change in place."""
    _check_channels(x, weight, bias, running_mean, running_var)
    flat = _flat(x)
    mean, variance = norm.moments(flat, (0, 2))
    if running_mean is not None:
        running_mean = norm.running_mean(running_mean, mean, momentum)
    if running_var is not None:
        running_var = norm.running_variance(running_var, variance, momentum, reduce.count(flat, (0, 2)))
    centre, scale = norm.centre_and_scale(x, mean, variance, eps)
    shift, factor, weight, bias = _by_channel_of(x, centre, scale, weight, bias)
    y = norm.normalise(x, shift, factor, weight, bias, out=_room_like(x))
    return y, centre.view(-1), scale.view(-1), running_mean, running_var


@family.kernel("native_batch_norm _native_batch_norm_legit.default")
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    if training:
        return batch_norm_in_training(x, weight, bias, running_mean, running_var, momentum, eps)[:3]
    _check_channels(x, weight, bias, running_mean, running_var)
    if running_mean is None or running_var is None:
        raise ValueError("running_mean and running_var must be defined in evaluation mode")
    mean, variance, weight, bias = _by_channel_of(x, running_mean, running_var, weight, bias)
    centre, scale = norm.centre_and_scale(x, mean, variance, eps)
    y = norm.normalise(x, centre, scale, weight, bias, out=_room_like(x))
    return y, scale.new_empty(0), scale.new_empty(0)


@family.kernel("_native_batch_norm_legit.no_stats")
def batch_norm_without_statistics(x: Tensor, weight: Tensor | None, bias: Tensor | None, *rest: Any) -> Any:
    return batch_norm(x, weight, bias, None, None, *rest)


@family.kernel("_native_batch_norm_legit_no_training")
def batch_norm_in_evaluation(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    var: Tensor,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    return batch_norm(x, weight, bias, mean, var, training=False, momentum=momentum, eps=eps)


@family.kernel("native_batch_norm_backward")
def batch_norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    centre: Tensor,
    scale: Tensor,
    training: bool,
    eps: float,
    wanted: Sequence[bool],
) -> Gradients[Tensor]:
    if not training:
        centre, scale = norm.centre_and_scale(x, running_mean, running_var, eps)
    room = _room_like(x, wanted[0])
    dx, dw, db = norm.batch_norm_gradients(
        _flat(grad),
        _flat(x),
        *_by_channel(centre, scale, weight),
        axes=(0, 2),
        training=training,
        wanted=wanted,
        out=None if room is None else _flat(room),
    )
    return _filled(room, dx, x), dw, db


def _grouped(x: Tensor, groups: int, positions: int) -> Tensor:
    return x.reshape(x.shape[0], groups, x.shape[1] // groups, positions)


def _by_group(vector: Tensor | None, groups: int) -> Tensor | None:
    return None if vector is None else vector.reshape(groups, vector.numel() // groups, 1)


@family.kernel("native_group_norm")
def group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    images: int,
    channels: int,
    positions: int,
    groups: int,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    _check_channels(x, weight, bias)
    if groups < 1 or channels % groups:
        raise ValueError(f"{channels} channels cannot be split into {groups} groups")
    grouped, room = _grouped(x, groups, positions), _room_like(x)
    weight, bias = _by_group(weight, groups), _by_group(bias, groups)
    out = None if room is None else room.view(grouped.shape)
    y, centre, scale = norm.norm_over(grouped, (2, 3), weight, bias, eps, out=out)
    return _filled(room, y, x), centre.view(images, groups), scale.view(images, groups)


@family.kernel("native_group_norm_backward")
def group_norm_backward(
    grad: Tensor,
    x: Tensor,
    centre: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    images: int,
    channels: int,
    positions: int,
    groups: int,
    wanted: Sequence[bool],
) -> Gradients[Tensor]:
    room = _room_like(x, wanted[0])
    grad, grouped = _grouped(grad, groups, positions), _grouped(x, groups, positions)
    centre, scale = centre.reshape(images, groups, 1, 1), scale.reshape(images, groups, 1, 1)
    dx, dw, db = norm.gradients(
        grad,
        grouped,
        centre,
        scale,
        _by_group(weight, groups),
        axes=(2, 3),
        shared_axes=(0, 3),
        dtype=None if weight is None else FLOATS[weight.dtype],
        wanted=wanted,
        out=None if room is None else room.view(grouped.shape),
    )
    return _filled(room, dx, x), None if dw is None else dw.view(-1), None if db is None else db.view(-1)


def _other_axes(x: Tensor, dim: int) -> list[int]:
    return [axis for axis in range(x.ndim) if axis != axis_of(x, dim)]


@family.kernel("_weight_norm_interface")
def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    """As the unfused route, which torch takes for other dims and dtypes."""
    return norm.weight_norm(v, g, _other_axes(v, dim), core_type(v, g))


@family.kernel("_weight_norm_interface_backward")
def weight_norm_backward(
    grad: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    dv, dg = norm.weight_norm_gradients(grad, v, g, norms, _other_axes(v, dim))
    return dv, dg.view(g.shape)


@rounded_once
def limit_norms(x: Tensor, order: float, dim: int, limit: float) -> Tensor:
    norms = torch.linalg.vector_norm(x, order, _other_axes(x, dim), keepdim=True)
    return (x * torch.where(norms > limit, limit / (norms + 1e-7), 1)).contiguous()


@family.decomposition("renorm")
def renorm(x: Tensor, order: float, dim: int, limit: float) -> Tensor:
    if order <= 0 or limit < 0 or x.ndim < 2:
        raise ValueError(
            f"expected p > 0, maxnorm >= 0 and two dimensions, not {order}, {limit} and {x.ndim}"
        )
    return limit_norms(x, order, dim, limit)
