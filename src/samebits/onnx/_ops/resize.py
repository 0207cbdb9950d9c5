"""Resizing, an axis at a time. Where torch has the same mode, the taps are torch's."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samebits._ops import arithmetic, primitives, resize, shapes
from samebits._ops.arrays import DType, along, cast, dtype_of, scalar, widen
from samebits._ops.graph import NotRecordable, Value
from samebits._ops.resize import Axis, Taps
from samebits.onnx._node import Node
from samebits.onnx._ops.activation import as_written
from samebits.onnx._table import Family
from samebits.onnx._values import are_equal, axes_of, equals, is_float, sized, with_size

family = Family("resize")

_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
}
family.by_function_body("AffineGrid")
family.choices(
    "Resize Upsample",
    mode=("nearest", "linear", "cubic"),
    nearest_mode=_ROUNDINGS,
    keep_aspect_ratio_policy=("stretch", "not_larger", "not_smaller"),
    coordinate_transformation_mode=(
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ),
)


class _Stretch(NamedTuple):
    """What happens along one axis. `start` and `end` are the region of interest."""

    axis: Axis
    start: float = 0.0
    end: float = 1.0

    def centres(self, mode: str) -> NDArray[np.float64]:
        """Where each output lies in the input."""
        size, count, factor, _ = self.axis
        places = np.arange(count, dtype=np.float64)
        if mode == "align_corners":
            return places * self.axis._replace(align_corners=True).step()
        if mode == "tf_crop_and_resize":
            if count == 1:
                return np.full(count, (self.start + self.end) * (size - 1) / 2)
            return places * (self.end - self.start) * (size - 1) / (count - 1) + self.start * (size - 1)
        if mode in ("asymmetric", "tf_half_pixel_for_nn"):
            places += 0 if mode == "asymmetric" else 0.5
            return places / factor if factor else places * size / count
        if mode == "pytorch_half_pixel" and count == 1:
            return places
        shift = size / 2 * (1 - count / (size * factor)) if mode == "half_pixel_symmetric" and factor else 0.0
        return self.axis.centres() + shift


def _filtered(centres: NDArray[np.float64], axis: Axis, settings: dict[str, Any]) -> Taps:
    """Beyond the edge, a tap takes the edge's value, or with `exclude_outside` has no weight."""
    is_cubic = settings["mode"] == "cubic"
    width = max(axis.step(), 1.0) if settings.get("antialias") else 1.0
    reach = math.ceil((2 if is_cubic else 1) * width)
    places = np.floor(centres) + np.arange(1 - reach, reach + 1)[:, None]
    distances = (centres - places) / width
    if is_cubic:
        weights = resize.cubic_weight_for(distances, as_written(settings["cubic_coeff_a"]))
    else:
        weights = resize.FILTERS["triangle"][0](distances)
    if settings.get("exclude_outside"):
        weights = np.where((places >= 0) & (places < axis.size), weights, 0)
    if width > 1 or settings.get("exclude_outside"):
        weights = arithmetic.divide_unless_by_zero(weights, primitives.sum(weights, [0]))
    return Taps(places.clip(0, axis.size - 1).astype(np.int64), weights)


def _taps(centres: NDArray[np.float64], axis: Axis, settings: dict[str, Any]) -> Taps:
    if settings["mode"] == "nearest":
        # Before opset 11 there is no such setting, and ONNX Runtime rounds down only when enlarging.
        rounding = settings.get("nearest_mode", "floor" if axis.step() <= 1 else "ceil")
        return Taps(_ROUNDINGS[rounding](centres).clip(0, axis.size - 1).astype(np.int64)[None])
    if settings["mode"] == "linear" and not (settings.get("antialias") and axis.step() > 1):
        return resize.linear_at(centres, axis)
    return _filtered(centres, axis, settings)


def _numbers(x: Any) -> list[float]:
    if isinstance(x, Value) and not equals(x.shape[0], 0):
        raise NotRecordable("the taps follow from these numbers")
    return [] if x is None or isinstance(x, Value) else np.asarray(x, np.float64).reshape(-1).tolist()


def _by_sizes(old: list[Any], new: list[Any], policy: str) -> list[Axis | None]:
    if policy == "stretch":
        pairs = zip(old, new, strict=True)
        return [None if are_equal(a, b) else Axis(operator.index(a), operator.index(b)) for a, b in pairs]
    ratios = [operator.index(b) / operator.index(a) for a, b in zip(old, new, strict=True)]
    factor = min(ratios) if policy == "not_larger" else max(ratios)
    return [Axis(size, math.floor(size * factor + 0.5), factor) for size in old]


def _by_scale(size: Any, scale: float) -> Axis | None:
    if not 0 < scale < math.inf:
        raise ValueError(f"a scale must be positive, not {scale}")
    if scale == 1:
        return None
    count = math.floor(np.float32(operator.index(size)) * np.float32(scale))
    return Axis(size, count, as_written(scale))


@family.kernel("Resize Upsample")
@family.reading(
    """mode nearest_mode coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value
    antialias keep_aspect_ratio_policy"""
)
def resized(node: Node, x: Any, *inputs: Any, scales: Any = None, axes: list[int] | None = None) -> Any:
    settings = node.attributes
    if node.type == "Upsample" or node.version < 11:
        inputs = (None, *(inputs or [scales]))
    roi, scales, sizes = (*inputs, None, None, None)[:3]
    places = axes_of(axes or list(range(x.ndim)), x.ndim)
    old, scales = [x.shape[axis] for axis in places], _numbers(scales)
    sizes = [] if sizes is None else shapes.listed(sizes)
    if sorted([len(scales), len(sizes)]) != [0, len(places)]:
        raise ValueError(f"it needs either {len(places)} scales or {len(places)} sizes")
    if sizes:
        changes = _by_sizes(old, sizes, settings.get("keep_aspect_ratio_policy", "stretch"))
    else:
        changes = [*map(_by_scale, old, scales)]
    mode = settings.get("coordinate_transformation_mode", "asymmetric")
    region = _numbers(roi) if mode == "tf_crop_and_resize" else [0.0] * len(places) + [1.0] * len(places)
    if len(region) != 2 * len(places):
        raise ValueError(f"the region of interest needs {2 * len(places)} numbers, not {len(region)}")
    stretches = {
        axis: _Stretch(change or Axis(operator.index(size), size), start, end)
        for axis, size, change, start, end in zip(
            places, old, changes, region, region[len(places) :], strict=False
        )
        if change or (start, end) != (0, 1)
    }
    return _apply(x, stretches, mode, settings)


def _apply(x: Any, stretches: dict[int, _Stretch], mode: str, settings: dict[str, Any]) -> Any:
    blends = settings["mode"] != "nearest"
    y, shape, outside = x, x.shape, []
    if blends:
        y = widen(x) if is_float(x) or dtype_of(x).name.endswith("8") else cast(x, DType.float64)
    for axis, stretch in sorted(stretches.items(), reverse=True):
        size, count, *_ = stretch.axis
        if min(size, count) < 1:
            raise ValueError(f"an axis of size {size} cannot be resized to {count}")
        centres = stretch.centres(mode)
        y = resize.resize_axis(y, axis, _taps(centres, stretch.axis, settings))
        shape = with_size(shape, axis, count)
        outside.append(along((centres < 0) | (centres > size - 1), axis, x.ndim))
    for is_outside in outside if mode == "tf_crop_and_resize" else ():
        y = primitives.where(is_outside, scalar(settings["extrapolation_value"], dtype_of(y)), y)
    if blends and not is_float(x):
        y = arithmetic.round_to_even(y)
    return sized(cast(y, dtype_of(x)), shape)
