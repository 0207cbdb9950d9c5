"""Resizing of images, and its gradient.

Along an axis, each output is a sum over a few taps, in order and in the compute type. The taps follow from
the sizes alone, so they are constants, worked out on the host in float64. The gradient scatters the same
terms back.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samebits._ops import arithmetic, movement, primitives
from samebits._ops.arrays import FLOATS, A, DType, along, cast, dtype_of, spent, widen
from samebits._ops.elementary import sinc_term
from samebits._ops.formula import Formula, Term, formula, where
from samebits._ops.scatter import take_gradient


class Axis(NamedTuple):
    size: int
    new_size: int
    factor: float | None = None  # if given, it places the outputs, and not the ratio of the sizes
    align_corners: bool = False

    def step(self) -> float:
        """The distance between two outputs, in inputs."""
        if self.align_corners:
            return (self.size - 1) / (self.new_size - 1) if self.new_size > 1 else 0.0
        return 1 / self.factor if self.factor and self.factor > 0 else self.size / self.new_size

    def centres(self) -> NDArray[np.float64]:
        places = np.arange(self.new_size, dtype=np.float64)
        return places * self.step() if self.align_corners else (places + 0.5) * self.step() - 0.5


class Taps(NamedTuple):
    """Both are [taps, outputs]. A lone tap has no weight."""

    places: NDArray[np.int64]
    weights: NDArray[np.float64] | None = None


def _inside(places: NDArray[Any], axis: Axis) -> NDArray[np.int64]:
    return places.clip(0, axis.size - 1).astype(np.int64)


def _keys(distance: Term, a: Term | float) -> Term:
    """Keys's cubic convolution kernel."""
    t = distance.abs()
    far = ((t - 5) * t + 8) * t * a - 4 * a
    return where(t < 1, ((a + 2) * t - (a + 3)) * t * t + 1, where(t < 2, far, 0))


cubic_weight = formula(lambda distance: _keys(distance, -0.75))
cubic_weight_for = formula(_keys)  # takes the coefficient too

# For `antialiased`: each one's weight by distance, and its radius.
FILTERS: dict[str, tuple[Formula, int]] = {
    "triangle": (formula(lambda t: (1 - t.abs()).relu()), 1),
    "cubic": (formula(lambda t: _keys(t, -0.5)), 2),
    "lanczos": (formula(lambda t: where(t.abs() < 3, sinc_term(t) * sinc_term(t / 3), 0)), 3),
}


def nearest(axis: Axis, offset: float = 0.0) -> Taps:
    """In float32, as stock torch picks them. An offset of 0.5 measures from the middle of each output."""
    places = np.arange(axis.new_size).astype(np.float32)
    return Taps(_inside((places + np.float32(offset)) * np.float32(axis.step()), axis)[None])


def linear(axis: Axis) -> Taps:
    if axis.size == axis.new_size:
        return Taps(np.arange(axis.size)[None])
    return linear_at(axis.centres(), axis)


def linear_at(centres: NDArray[np.float64], axis: Axis) -> Taps:
    centres = centres.clip(0, axis.size - 1)
    first = np.floor(centres)
    return Taps(
        _inside(first + np.arange(2)[:, None], axis), np.stack([1 - (centres - first), centres - first])
    )


def cubic(axis: Axis) -> Taps:
    centres = axis.centres()
    places = np.floor(centres) + np.arange(-1, 3)[:, None]
    return Taps(_inside(places, axis), cubic_weight(centres - places))


def antialiased(axis: Axis, shape: str) -> Taps:
    """The filter widens when shrinking, and is cut at the edges and scaled to sum to 1."""
    (weight_of, radius), width = FILTERS[shape], max(axis.step(), 1.0)
    centres = (np.arange(axis.new_size) + 0.5) * axis.step()
    first = np.trunc(centres - radius * width + 0.5).clip(min=0)
    end = np.trunc(centres + radius * width + 0.5).clip(max=axis.size)
    places = first + np.arange(max(int((end - first).max()), 1))[:, None]
    weights = np.where(places < end, weight_of((places - centres + 0.5) / width), 0)
    total = primitives.sum(weights, [0])
    return Taps(_inside(np.minimum(places, end - 1), axis), weights / np.where(total != 0, total, 1))


def _picked(x: A, places: NDArray[np.int64], axis: int) -> A:
    return primitives.gather(x, axis, along(places, axis, x.ndim)[(None,) * axis])


def resize_axis(x: A, axis: int, taps: Taps) -> A:
    """What was blended comes back in the compute type."""
    places, weights = taps
    if weights is None:
        return _picked(x, places[0], axis)
    source = widen(x)
    y = _picked(source, places[0], axis)
    y = primitives.multiply(y, along(weights[0], axis, x.ndim), out=spent(y))
    for row, weight in zip(places[1:], weights[1:], strict=True):
        y = arithmetic.add_scaled(y, _picked(source, row, axis), along(weight, axis, x.ndim), out=spent(y))
    return y


def resize(x: A, taps: Sequence[Taps]) -> A:
    """Of the last axes, last first. Integers that were blended come back as float32."""
    y = x
    for axis, own in zip(reversed(range(x.ndim)), reversed(taps), strict=False):
        y = resize_axis(y, axis, own)
    return cast(y, dtype_of(x)) if dtype_of(x) in FLOATS else y


def resize_gradient(grad: A, taps: Sequence[Taps], sizes: Sequence[int]) -> A:
    """`sizes` are those of the input's last axes."""
    y = widen(grad)
    for axis, ((places, weights), size) in enumerate(zip(taps, sizes, strict=True), grad.ndim - len(taps)):
        if weights is not None:
            before, after = y.shape[:axis], y.shape[axis + 1 :]
            factors = weights.T.reshape(*weights.T.shape, *[1] * len(after))
            terms = primitives.multiply(movement.with_axis(y, axis + 1), factors)
            y = terms.reshape(*before, weights.size, *after)
        y = take_gradient(y, axis, places.T, size)
    return cast(y, dtype_of(grad))


def _positions_in_float32(axis: Axis, offset: float) -> NDArray[np.float32]:
    shorter = axis.align_corners and axis.new_size > 1
    scale = np.float32(axis.size - shorter) / np.float32(axis.new_size - shorter)
    return (np.arange(axis.new_size, dtype=np.float32) + np.float32(offset)) * scale


def linear_in_float32(axis: Axis, centres: bool) -> Taps:
    """TensorFlow's taps. With `centres`, it measures from the middle of each pixel."""
    at = _positions_in_float32(axis, 0.5 * centres) - np.float32(0.5 * centres)
    share = primitives.subtract(at, np.floor(at))
    weights = np.stack([primitives.subtract(np.ones_like(share), share), share])
    return Taps(_inside(np.stack([np.floor(at), np.ceil(at)]), axis), weights.astype(np.float64))


def nearest_in_float32(axis: Axis, centres: bool) -> Taps:
    """TensorFlow's twin of `nearest`, which rounds where the corners are aligned."""
    at = _positions_in_float32(axis, 0.5 * centres).astype(np.float64)
    return Taps(_inside(at + 0.5 * axis.align_corners, axis)[None])


def bilinear_by_differences(x: A, sizes: Sequence[int], corners: bool, centres: bool) -> A:
    """TensorFlow's twin of `linear`, on [images, height, width, channels].

    It takes low + (high - low) share, in float32, and so are its positions.
    """
    x = cast(x, DType.float32)
    for axis in (2, 1):
        ends, weights = linear_in_float32(Axis(x.shape[axis], sizes[axis - 1], None, corners), centres)
        assert weights is not None
        share = weights[1].astype(np.float32).reshape(-1, *[1] * (3 - axis))
        x = arithmetic.lerp_from_start(*(movement.take(x, end, axis) for end in ends), share)
    return x
