"""Resizing.

The gradient is always that of the result. Stock's is not, where its forward and backward kernels disagree on
whether to follow a scale factor.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits._ops import primitives, resize
from samebits._ops.resize import Axis, Taps
from samebits.torch._ops.common import image_format
from samebits.torch._table import Family

family = Family("interpolation")


class _Method(NamedTuple):
    taps: Callable[[Axis], Taps]
    antialiased: bool = False


_NEAREST = _Method(resize.nearest)
_SMALL_IMAGE = 128  # up to this output height plus width, stock has another kernel for the nearest


def _follows_factor(method: _Method, dtype: torch.dtype, size: int, sizes: Sequence[int], axis: int) -> bool:
    """A factor such as 1.05 or 2.04 can leave a size equal or doubled. Some stock kernels then ignore it."""
    if method is _NEAREST:
        return not (len(sizes) == 2 and sum(sizes) <= _SMALL_IMAGE and sizes[axis] in (size, 2 * size))
    is_separable = method.antialiased or (method.taps is resize.cubic and dtype is torch.uint8)
    return not (is_separable and sizes[axis] == size)


def _taps(
    method: _Method, dtype: torch.dtype, shape: Sequence[int], sizes: Sequence[int], options: Sequence[Any]
) -> list[Taps]:
    """`options` are the op's last arguments: align_corners unless it takes the nearest, then the factors."""
    if len(shape) != len(sizes) + 2 or min(*shape[1:], *sizes) < 1:
        raise ValueError(f"cannot resize an input of shape {list(shape)} to {list(sizes)}")
    align, *factors = options if options and isinstance(options[0], bool) else (False, *options)
    taps = []
    for axis, (new_size, factor) in enumerate(zip(sizes, [*factors, None, None, None], strict=False), 2):
        if not _follows_factor(method, dtype, shape[axis], sizes, axis - 2):
            factor = None
        taps.append(method.taps(Axis(shape[axis], new_size, factor, align)))
    return taps


def _resize(method: _Method, x: Tensor, sizes: Sequence[int], *options: Any) -> Tensor:
    y = resize.resize(x, _taps(method, x.dtype, x.shape, sizes, options))
    if y.dtype is not x.dtype:
        if x.dtype is not torch.uint8:
            raise TypeError(f"cannot interpolate {x.dtype}")
        y = primitives.minimum(primitives.maximum(y.round(), 0), 255).to(x.dtype)
    return y.contiguous(memory_format=image_format(x))


def _resize_backward(
    method: _Method, grad: Tensor, sizes: Sequence[int], shape: Sequence[int], *options: Any
) -> Tensor:
    dx = resize.resize_gradient(grad, _taps(method, grad.dtype, shape, sizes, options), shape[2:])
    return dx.contiguous(memory_format=image_format(grad))


def _antialiased(shape: str) -> _Method:
    return _Method(partial(resize.antialiased, shape=shape), antialiased=True)


_METHODS = {
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d": _NEAREST,
    "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d": _Method(
        partial(resize.nearest, offset=0.5)
    ),
    "upsample_linear1d upsample_bilinear2d upsample_trilinear3d": _Method(resize.linear),
    "upsample_bicubic2d": _Method(resize.cubic),
    "_upsample_bilinear2d_aa": _antialiased("triangle"),
    "_upsample_bicubic2d_aa": _antialiased("cubic"),
    "_upsample_lanczos2d_aa": _antialiased("lanczos"),
}
for _names, _method in _METHODS.items():
    for _name in _names.split():
        family.kernel(f"{_name}.default", integers=True)(partial(_resize, _method))
        family.kernel(f"{_name}_backward.default")(partial(_resize_backward, _method))
