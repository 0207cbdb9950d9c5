"""Sampling an image at given points. Each output sums its taps in row-major order, in the compute type."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from samebits._ops.resize import cubic_weight
from samebits._ops.table import Unsupported
from samebits.torch._ops.common import rounded_once
from samebits.torch._table import Family

family = Family("interpolation")

LINEAR, NEAREST, CUBIC = range(3)
ZEROS, BORDER, REFLECTION = range(3)


class _Tap(NamedTuple):
    """Along one axis, for each point. `slope` is the weight's derivative by the point's coordinate."""

    place: Tensor
    weight: Tensor
    slope: Tensor


def _padded(at: Tensor, size: int, padding: int, align: bool) -> tuple[Tensor, Tensor]:
    """Brings positions inside the image as the padding mode says. Also gives that map's slope."""
    slope = torch.ones_like(at)
    if padding == REFLECTION:
        low, span = (0, size - 1) if align else (-0.5, size)
        distance = (at - low).abs()
        forwards = (distance / max(span, 1)).floor() % 2 == 0
        slope = slope.where(forwards == (at >= low), -1)
        rest = distance.fmod(max(span, 1))
        at = torch.where(forwards, rest, span - rest) + low
    if padding == ZEROS:
        return at, slope
    return at.nan_to_num(0).clamp(0, size - 1), slope.where((at > 0) & (at < size - 1), 0)


def _cubic_slope(distance: Tensor, a: float = -0.75) -> Tensor:
    t = distance.abs()
    return distance.sign() * torch.where(
        t < 1, (3 * (a + 2) * t - 2 * (a + 3)) * t, ((3 * t - 10) * t + 8) * a
    )


def _taps(coordinate: Tensor, size: int, mode: int, padding: int, align: bool) -> list[_Tap]:
    stretch = (size - 1 if align else size) / 2
    at = (coordinate + 1) * stretch - (0 if align else 0.5)
    if mode == CUBIC:
        places = [at.floor() + offset for offset in range(-1, 3)]
        return [
            _Tap(
                _padded(place, size, padding, align)[0],
                cubic_weight(at - place),
                _cubic_slope(at - place) * stretch,
            )
            for place in places
        ]
    at, slope = _padded(at, size, padding, align)
    if mode == NEAREST:
        return [_Tap(at.round(), torch.ones_like(at), torch.zeros_like(at))]
    first = at.floor()
    return [_Tap(first, first + 1 - at, -slope * stretch), _Tap(first + 1, at - first, slope * stretch)]


def _corners(
    x: Tensor, grid: Tensor, mode: int, padding: int, align: bool
) -> Iterator[tuple[Tensor, Tensor, Sequence[_Tap]]]:
    """For each combination of taps: its place in the flat image, whether that is inside, and the taps."""
    sizes = x.shape[2:]
    if grid.ndim != x.ndim or len(grid) != len(x) or grid.shape[-1] != len(sizes) or 0 in sizes:
        raise ValueError(
            f"a grid of shape {list(grid.shape)} does not match an input of shape {list(x.shape)}"
        )
    if grid.dtype is not x.dtype:
        raise TypeError(f"the input and the grid must have one dtype, not {x.dtype} and {grid.dtype}")
    if mode == CUBIC and len(sizes) != 2:
        raise Unsupported("has no invariant kernel for bicubic sampling of a volume")
    coordinates = grid.flatten(1, -2)[:, None].unbind(-1)[::-1]  # the grid lists x first
    per_axis = [_taps(at, size, mode, padding, align) for at, size in zip(coordinates, sizes, strict=True)]
    for taps in itertools.product(*per_axis):
        place, inside = x.new_zeros((), dtype=torch.int64), x.new_ones((), dtype=torch.bool)
        for tap, size in zip(taps, sizes, strict=True):
            inside = inside & (tap.place >= 0) & (tap.place < size)
            place = place * size + tap.place.where(inside, 0).long()
        yield place.expand(-1, x.shape[1], -1), inside, taps


@family.decomposition("grid_sampler_2d grid_sampler_3d")
@rounded_once
def sample(x: Tensor, grid: Tensor, mode: int, padding: int, align: bool) -> Tensor:
    flat = x.flatten(2)
    result = x.new_zeros(*x.shape[:2], math.prod(grid.shape[1:-1]))
    for place, inside, taps in _corners(x, grid, mode, padding, align):
        result += (flat.gather(2, place) * math.prod(tap.weight for tap in taps)).where(inside, 0)
    return result.view(*x.shape[:2], *grid.shape[1:-1])


@family.decomposition("grid_sampler_2d_backward grid_sampler_3d_backward")
@rounded_once
def sample_backward(
    grad: Tensor, x: Tensor, grid: Tensor, mode: int, padding: int, align: bool, wanted: Sequence[bool]
) -> tuple[Tensor | None, Tensor]:
    flat, grad = x.flatten(2), grad.flatten(2)
    dx, dgrid = flat.new_zeros(flat.shape), grid.new_zeros(len(x), 1, grad.shape[2], grid.shape[-1])
    for place, inside, taps in _corners(x, grid, mode, padding, align):
        if wanted[0]:
            dx.scatter_add_(2, place, (grad * math.prod(tap.weight for tap in taps)).where(inside, 0))
        pull = (flat.gather(2, place) * grad).sum(1, keepdim=True)
        for axis, moved in enumerate(taps):
            slope = math.prod(tap.slope if tap is moved else tap.weight for tap in taps)
            dgrid[..., -1 - axis] += (pull * slope).where(inside, 0)
    return dx.view(x.shape) if wanted[0] else None, dgrid.view(grid.shape)


@family.decomposition("affine_grid_generator")
def affine_grid(theta: Tensor, shape: Sequence[int], align: bool) -> Tensor:
    def positions(size: int) -> Tensor:
        reach = 0 if size <= 1 else 1 if align else (size - 1) / size
        return torch.linspace(-reach, reach, size, dtype=theta.dtype, device=theta.device)

    axes = torch.meshgrid([positions(size) for size in shape[2:]], indexing="ij")
    points = torch.stack([*reversed(axes), torch.ones_like(axes[0])], -1)
    return (points.flatten(0, -2) @ theta.mT).reshape(shape[0], *shape[2:], len(axes)).contiguous()
