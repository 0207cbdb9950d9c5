"""Normalisation layers. RMS norm needs no entry: torch spells it in ops that round as our kernel does."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from samebits import _core
from samebits._core import DType
from samebits._ops import norm, reduce
from samebits._ops.arrays import cast
from samebits._ops.formula import formula
from samebits.torch._bridge import FLOATS, HALVES
from samebits.torch._ops.common import axis_of, image_format, rounded_once
from samebits.torch._table import Family

family = Family("norm")

_Gradients: TypeAlias = tuple[Tensor | None, Tensor | None, Tensor | None]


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
        return _core.layer_norm_with_statistics(x, weight, bias, eps)
    weight, bias = (None if p is None else p.reshape(-1) for p in (weight, bias))
    y, mean, scale = _core.layer_norm_with_statistics(
        x.reshape(*x.shape[:outer], math.prod(shape)), weight, bias, eps
    )
    kept = (*x.shape[:outer], *[1] * len(shape))
    return y.view(x.shape), mean.view(kept), scale.view(kept)


def _parameter_gradients(
    grad: Tensor,
    x: Tensor,
    statistics: Sequence[Tensor],
    weight: Tensor | None,
    axes: Sequence[int],
    wanted: Sequence[bool],
) -> tuple[Tensor | None, Tensor | None]:
    """Of the weight and the bias, which lie across `axes`."""
    dtype = FLOATS[(x if weight is None else weight).dtype]
    return (
        _core.sum(norm.weight_terms(grad, x, *statistics), axes, False, dtype) if wanted[1] else None,
        _core.sum(grad, axes, False, dtype) if wanted[2] else None,
    )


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
) -> _Gradients:
    outer = x.ndim - len(shape)
    dx = None
    if wanted[0]:
        dx = norm.input_gradient(grad, x, centre, scale, weight, range(outer, x.ndim), x.new_empty(x.shape))
    return dx, *_parameter_gradients(
        grad, x, (centre, scale), bias if weight is None else weight, range(outer), wanted
    )


def _like_image(x: Tensor) -> Tensor:
    return torch.empty_like(x, memory_format=image_format(x))


def _check_channels(x: Tensor, *vectors: Tensor | None) -> None:
    for vector in vectors:
        if x.ndim < 2 or (vector is not None and vector.numel() != x.shape[1]):
            raise ValueError(f"expected one weight, bias and statistic for each channel of {list(x.shape)}")


def _by_channel(*vectors: Tensor | None) -> list[Any]:
    return [None if vector is None else vector.reshape(vector.numel(), 1) for vector in vectors]


def _flat(x: Tensor) -> Tensor:
    """[images, channels, positions]; a view in either layout of `_like_image`."""
    return x.reshape(*x.shape[:2], math.prod(x.shape[2:]))


_blend = formula(lambda old, new, momentum, correction: momentum * (new * correction) + (1 - momentum) * old)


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
    _check_channels(x, weight, bias, running_mean, running_var)
    x, y = _flat(x), _like_image(x)
    if training:
        mean, variance = norm.moments(x, (0, 2))
        count = reduce.count(x, (0, 2))
        unbiased = count / (count - 1) if count > 1 else math.nan
        for running, new, correction in ((running_mean, mean, 1.0), (running_var, variance, unbiased)):
            if running is not None:
                _blend(
                    running, new.view(running.shape), momentum, correction, out=running, dtype=DType.float64
                )
    elif running_mean is None or running_var is None:
        raise ValueError("running_mean and running_var must be defined in evaluation mode")
    else:
        mean, variance = _by_channel(running_mean, running_var)
    centre, scale = norm.centre_and_scale(x, mean, variance, eps)
    weight, bias = _by_channel(weight, bias)
    norm.normalise(x, centre, scale, weight, bias, _flat(y))
    return (y, centre.view(-1), scale.view(-1)) if training else (y, scale.new_empty(0), scale.new_empty(0))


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
    return batch_norm(x, weight, bias, mean, var, False, momentum, eps)


@family.kernel("native_batch_norm_backward")
def batch_norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    centre: Tensor,
    scale: Tensor,
    training: bool,
    eps: float,
    wanted: Sequence[bool],
) -> _Gradients:
    """The weight is one value over the summed axes, so all three gradients share two sums."""
    if not training:
        centre, scale = norm.centre_and_scale(x, running_mean, running_var, eps)
    centre, scale, factor = _by_channel(centre, scale, weight)
    grad, x, dx = _flat(grad), _flat(x), _like_image(x)
    dw = db = None
    if training or wanted[1] or wanted[2]:
        room = None if x.dtype in HALVES else _flat(dx)
        terms = norm.weight_terms(grad, x, centre, scale, room)
        dw, db = (_core.sum(values, (0, 2), False, DType.float64) for values in (terms, grad))
    if factor is not None:
        factor = _core.multiply(scale, factor)
    if wanted[0] and training:
        means = (_core.divide(total, reduce.count(x, (0, 2))) for total in _by_channel(db, dw))
        norm.centred_gradient(
            grad, x, centre, scale, *means, scale if factor is None else factor, out=_flat(dx)
        )
    elif wanted[0]:
        _core.multiply(grad, scale if factor is None else factor, _flat(dx))
    dtype = FLOATS[(x if weight is None else weight).dtype]
    return (
        dx if wanted[0] else None,
        cast(dw, dtype) if wanted[1] else None,
        cast(db, dtype) if wanted[2] else None,
    )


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
    grouped, y = _grouped(x, groups, positions), _like_image(x)
    centre, scale = norm.centre_and_scale(x, *norm.moments(grouped, (2, 3)), eps)
    norm.normalise(
        grouped, centre, scale, _by_group(weight, groups), _by_group(bias, groups), y.view(grouped.shape)
    )
    return y, centre.view(images, groups), scale.view(images, groups)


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
) -> _Gradients:
    dx = _like_image(x) if wanted[0] else None
    grad, x = _grouped(grad, groups, positions), _grouped(x, groups, positions)
    centre, scale = centre.reshape(images, groups, 1, 1), scale.reshape(images, groups, 1, 1)
    if dx is not None:
        norm.input_gradient(grad, x, centre, scale, _by_group(weight, groups), (2, 3), dx.view(x.shape))
    dw, db = _parameter_gradients(grad, x, (centre, scale), weight, (0, 3), wanted)
    return dx, None if dw is None else dw.view(-1), None if db is None else db.view(-1)


def _by_slice(x: Tensor, dim: int, total: Any) -> Tensor:
    """Applies a reduction to each slice along `dim`, keeping the other dims."""
    others = [axis for axis in range(x.ndim) if axis != axis_of(x, dim)]
    return total(x, dim=others, keepdim=True) if others else total(x[..., None], dim=-1)


@family.decomposition("_weight_norm_interface")
def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    """As the unfused route, which torch takes for other dims and dtypes."""
    norms = _by_slice(v, dim, torch.linalg.vector_norm)
    return v * (g / norms), norms


@family.decomposition("_weight_norm_interface_backward")
@rounded_once
def weight_norm_backward(
    grad: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    dg = _by_slice(grad * v, dim, torch.sum) / norms
    return g / norms * (grad - v * (dg / norms)), dg.view(g.shape)


@family.decomposition("renorm")
@rounded_once
def renorm(x: Tensor, order: float, dim: int, limit: float) -> Tensor:
    if order <= 0 or limit < 0 or x.ndim < 2:
        raise ValueError(
            f"expected p > 0, maxnorm >= 0 and two dimensions, not {order}, {limit} and {x.ndim}"
        )
    norms = _by_slice(x, dim, partial(torch.linalg.vector_norm, ord=order))
    return (x * torch.where(norms > limit, limit / (norms + 1e-7), 1)).contiguous()
