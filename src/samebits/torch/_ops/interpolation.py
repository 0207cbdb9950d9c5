"""Resizing, one axis at a time, last first.

Along an axis, each output is a sum over a few taps, in order and in the compute type. Their weights come
from float64. The gradient scatters the same terms back.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from samebits.torch._bridge import FLOATS
from samebits.torch._ops.common import along, image_format, widen
from samebits.torch._table import Family

family = Family("interpolation")


class _Axis(NamedTuple):
    size: int
    new_size: int
    factor: float | None
    align_corners: bool

    def step(self) -> float:
        """The distance between two outputs, in inputs."""
        if self.align_corners:
            return (self.size - 1) / (self.new_size - 1) if self.new_size > 1 else 0.0
        return 1 / self.factor if self.factor and self.factor > 0 else self.size / self.new_size

    def centres(self) -> Tensor:
        places = torch.arange(self.new_size, dtype=torch.float64)
        return places * self.step() if self.align_corners else (places + 0.5) * self.step() - 0.5


# [taps, outputs] of input positions, and of weights unless there is one tap.
_Taps: TypeAlias = tuple[Tensor, Tensor | None]


def _nearest(offset: float, axis: _Axis) -> _Taps:
    """In float32, as stock torch picks them."""
    places = torch.arange(axis.new_size, dtype=torch.float32)
    return ((places + offset) * axis.step()).long()[None], None


def _linear(axis: _Axis) -> _Taps:
    if axis.size == axis.new_size:
        return torch.arange(axis.size)[None], None
    centres = axis.centres().clamp(0, axis.size - 1)
    first = centres.floor()
    return first.long() + torch.arange(2)[:, None], torch.stack([1 - (centres - first), centres - first])


def cubic(distance: Tensor, a: float = -0.75) -> Tensor:
    """Keys's cubic convolution kernel."""
    t = distance.abs()
    far = ((t - 5) * t + 8) * t * a - 4 * a
    return torch.where(t < 1, ((a + 2) * t - (a + 3)) * t * t + 1, far.where(t < 2, 0))


def _cubic(axis: _Axis) -> _Taps:
    centres = axis.centres()
    places = centres.floor() + torch.arange(-1, 3)[:, None]
    return places.long(), cubic(centres - places)


def _lanczos(distance: Tensor) -> Tensor:
    return (distance.sinc() * (distance / 3).sinc()).where(distance.abs() < 3, 0)


def _antialiased(shape: Callable[[Tensor], Tensor], radius: int, axis: _Axis) -> _Taps:
    """The filter widens when shrinking, and is cut at the edges and scaled to sum to 1."""
    width = max(axis.step(), 1.0)
    centres = (torch.arange(axis.new_size, dtype=torch.float64) + 0.5) * axis.step()
    first = (centres - radius * width + 0.5).long().clamp_min(0)
    end = (centres + radius * width + 0.5).long().clamp_max(axis.size)
    places = first + torch.arange(max(int((end - first).max()), 1))[:, None]
    weights = shape((places - centres + 0.5) / width).where(places < end, 0)
    total = weights.sum(0)
    return places.minimum(end - 1), weights / total.where(total != 0, 1)


def _plan(
    taps: Callable[[_Axis], _Taps], shape: Sequence[int], sizes: Sequence[int], options: Sequence[Any]
) -> list[tuple[int, Tensor, Tensor | None]]:
    """`options` are the op's last arguments: align_corners unless it takes the nearest, then the factors."""
    if len(shape) != len(sizes) + 2 or min(*shape[1:], *sizes) < 1:
        raise ValueError(f"cannot resize an input of shape {list(shape)} to {list(sizes)}")
    align, *factors = options if options and isinstance(options[0], bool) else (False, *options)
    plan = []
    for axis, (new_size, factor) in enumerate(zip(sizes, [*factors, None, None, None], strict=False), 2):
        places, weights = taps(_Axis(shape[axis], new_size, factor, align))
        plan.append((axis, places.clamp(0, shape[axis] - 1), weights))
    return plan


def _resize(taps: Callable[[_Axis], _Taps], x: Tensor, sizes: Sequence[int], *options: Any) -> Tensor:
    y = x
    for axis, places, weights in reversed(_plan(taps, x.shape, sizes, options)):
        if weights is None:
            y = y.index_select(axis, places[0])
            continue
        source = y if y.dtype is torch.float64 else y.float()
        factors = [along(row, axis, x.ndim) for row in weights.to(source.dtype)]
        y = source.index_select(axis, places[0]).mul_(factors[0])
        for row, factor in zip(places[1:], factors[1:], strict=True):
            y.addcmul_(source.index_select(axis, row), factor)
    if x.dtype not in FLOATS and y.dtype in FLOATS:
        if x.dtype is not torch.uint8:
            raise TypeError(f"cannot interpolate {x.dtype}")
        y = y.round().clamp(0, 255)
    return y.to(x.dtype).contiguous(memory_format=image_format(x))


def _resize_backward(
    taps: Callable[[_Axis], _Taps], grad: Tensor, sizes: Sequence[int], shape: Sequence[int], *options: Any
) -> Tensor:
    y = widen(grad)
    for axis, places, weights in _plan(taps, shape, sizes, options):
        if weights is not None:
            factors = weights.T.to(y.dtype).reshape(*weights.T.shape, *[1] * (y.ndim - axis - 1))
            y = (y.unsqueeze(axis + 1) * factors).flatten(axis, axis + 1)
        result = y.new_zeros(*y.shape[:axis], shape[axis], *y.shape[axis + 1 :])
        y = result.index_add_(axis, places.T.reshape(-1), y)
    return y.to(grad.dtype).contiguous(memory_format=image_format(grad))


_METHODS: dict[str, Callable[[_Axis], _Taps]] = {
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d": partial(_nearest, 0.0),
    "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d": partial(_nearest, 0.5),
    "upsample_linear1d upsample_bilinear2d upsample_trilinear3d": _linear,
    "upsample_bicubic2d": _cubic,
    "_upsample_bilinear2d_aa": partial(_antialiased, lambda t: (1 - t.abs()).relu(), 1),
    "_upsample_bicubic2d_aa": partial(_antialiased, partial(cubic, a=-0.5), 2),
    "_upsample_lanczos2d_aa": partial(_antialiased, _lanczos, 3),
}
for _names, _taps in _METHODS.items():
    for _name in _names.split():
        family.decomposition(f"{_name}.default", integers=True)(partial(_resize, _taps))
        family.decomposition(f"{_name}_backward.default")(partial(_resize_backward, _taps))
