"""Constants, shapes, slices and copies. Most results are views."""

import math
from typing import Any

import numpy as np

from samebits._ops import movement, primitives, shapes
from samebits._ops.arrays import DType, cast, dtype_of, larger, permute, require_shape, scalar, smaller
from samebits._ops.graph import Extent, Value, recorded, require
from samebits._ops.table import Kind
from samebits.onnx._node import Node
from samebits.onnx._table import Family, in_numpy
from samebits.onnx._types import core_dtype
from samebits.onnx._values import (
    axes_of,
    axis_of,
    equals,
    is_fixed,
    listed,
    operand,
    positions,
    reshaped,
    single,
    sized,
    sliced,
    unless,
    with_size,
)

family = Family("movement")

_LARGE = 1 << 16  # elements
_LONGEST_SHAPE = 8

family.plain(Kind.EXACT, Identity=lambda x: x, Size=lambda x: shapes.tensor_of(math.prod(x.shape)))
family.by_function_body("CenterCropPad")


@family.exact("Constant")
def constant(
    node: Node,
    *,
    value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Any:
    if len(node.attributes) != 1:
        raise ValueError(f"it must have one value, not {len(node.attributes)}")
    ((name, given),) = node.attributes.items()
    return given if name == "value" else np.array(given, np.float32 if "float" in name else np.int64)


def _spread(x: Any, sizes: list[Extent]) -> Any:
    """A large one is left to the plan, or all that follows from it would be worked out now, and kept."""
    is_small = is_fixed(*sizes) and math.prod(sizes) < _LARGE
    return sized(primitives.broadcast_to(x if is_small else recorded(x), sizes), sizes)


@family.exact("ConstantOfShape")
def filled(node: Node, shape: Any, *, value: Any = None) -> Any:
    return _spread(np.zeros((), np.float32) if value is None else value.reshape(()), listed(shape))


@family.exact("Expand")
def expand(node: Node, x: Any, shape: Any) -> Any:
    wanted = listed(shape)
    rank = max(x.ndim, len(wanted))
    pairs = zip(*([1] * (rank - len(sizes)) + list(sizes) for sizes in (x.shape, wanted)), strict=True)
    return _spread(x, [new if equals(own, 1) or new is own else unless(new, 1, own) for own, new in pairs])


@family.exact("Shape")
def shape_of(node: Node, x: Any, *, start: int = 0, end: int | None = None) -> Any:
    return shapes.tensor_of(x.shape[start:end])


def _is_tracked(x: Any) -> bool:
    return isinstance(x, Value) and x.elements is not None


def _rearranged(x: Any, result: Any) -> Any:
    """The same few integers, as a scalar or a vector, are still tracked."""
    if _is_tracked(x) and result.ndim <= 1:
        result.elements = x.elements
    return result


@family.exact("Reshape")
def reshape(node: Node, x: Any, shape: Any, *, allowzero: int = 0) -> Any:
    if shape.ndim != 1:
        raise ValueError(f"the shape must be a vector, not {shape.ndim}-d")
    sizes = listed(shape)
    for axis, size in enumerate(() if allowzero else sizes):
        if axis >= x.ndim:
            require(size != 0, lambda: f"a size of 0 copies an axis, and the input has only {x.ndim}")
        elif size is not x.shape[axis]:
            sizes[axis] = unless(size, 0, x.shape[axis])
    # A size that is not the input's own may turn out to be -1.
    own = [
        size if any(size is other for other in x.shape) or (is_fixed(size) and size >= 0) else None
        for size in sizes
    ]
    open_axes = [axis for axis, size in enumerate(sizes) if equals(size, -1)]
    if len(open_axes) == 1:
        own[open_axes[0]] = _what_is_left(x.shape, sizes)
    return _rearranged(x, sized(primitives.reshape(x, sizes), own))


def _what_is_left(shape: tuple[Extent, ...], sizes: list[Extent]) -> int | None:
    """What -1 stands for, if the open sizes are the same on both sides."""
    before, after = (sorted(id(size) for size in side if not is_fixed(size)) for side in (shape, sizes))
    whole, taken = (abs(math.prod(size for size in side if isinstance(size, int))) for side in (shape, sizes))
    return whole // taken if before == after and taken and whole % taken == 0 else None


@family.exact("Flatten")
def flatten(node: Node, x: Any, *, axis: int) -> Any:
    if not -x.ndim <= axis <= x.ndim:
        raise IndexError(f"axis {axis} is out of range for {x.ndim} dimensions")
    return reshaped(x, [_product(x.shape[:axis]), _product(x.shape[axis:])])


def _product(sizes: tuple[Extent, ...]) -> Any:
    return sizes[0] if len(sizes) == 1 else math.prod(sizes)


@family.exact("Squeeze")
def squeeze(node: Node, x: Any, axes: Any = None) -> Any:
    if axes is None or not listed(axes):
        axes = [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = axes_of(axes, x.ndim)
    require_shape("to be squeezed, the input", x, [1 if i in axes else n for i, n in enumerate(x.shape)])
    return _rearranged(x, reshaped(x, [size for axis, size in enumerate(x.shape) if axis not in axes]))


@family.exact("Unsqueeze")
def unsqueeze(node: Node, x: Any, axes: Any) -> Any:
    rank, own = x.ndim + len(listed(axes)), iter(x.shape)
    axes = axes_of(axes, rank)
    return _rearranged(x, reshaped(x, [1 if axis in axes else next(own) for axis in range(rank)]))


@family.exact("Transpose")
def transpose(node: Node, x: Any, *, perm: list[int] | None = None) -> Any:
    order = axes_of(list(reversed(range(x.ndim))) if perm is None else perm, x.ndim)
    return sized(primitives.permute(x, order), [x.shape[axis] for axis in order])


@family.exact("Concat")
def concat(node: Node, *parts: Any, axis: int) -> Any:
    axis = axis_of(parts[0], axis)
    lengths = [part.shape[axis] if part.ndim == parts[0].ndim else None for part in parts]
    total = sum(lengths) if is_fixed(*lengths) else None  # type: ignore[arg-type]
    is_short = total is not None and total <= _LONGEST_SHAPE
    if is_short and all(part.ndim == 1 and dtype_of(part) is DType.int64 for part in parts):
        return shapes.tensor_of([number for part in parts for number in part.tolist()])
    result = primitives.concatenate(parts, axis)
    for part in parts:
        result = sized(result, with_size(part.shape, axis, total))
    return result


@family.exact("Split")
def split(node: Node, x: Any, split: Any = None, *, axis: int, num_outputs: int | None = None) -> Any:
    axis, count = axis_of(x, axis), len(node.outputs)
    size = x.shape[axis]
    if split is not None:
        sizes = listed(split)
    elif num_outputs is None:
        sizes = [size // count] * count
    else:
        most = -(-size // count)
        sizes = [larger(smaller(most, size - i * most), 0) for i in range(count)]
    if len(sizes) != count or num_outputs not in (None, count):
        raise ValueError(f"it has {count} outputs, not {num_outputs or len(sizes)}")
    parts = movement.split(x if is_fixed(*sizes) else recorded(x), axis, sizes)
    return [sized(part, with_size(x.shape, axis, size)) for part, size in zip(parts, sizes, strict=True)]


@family.exact("Slice")
def slices(node: Node, x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    starts, ends = listed(starts), listed(ends)
    axes = axes_of(list(range(len(starts))) if axes is None else axes, x.ndim)
    steps = [1] * len(starts) if steps is None else listed(steps)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ValueError("starts, ends, axes and steps must have one length")
    for axis, start, stop, step in zip(axes, starts, ends, steps, strict=True):
        if not (is_fixed(step) and step > 0):  # going back from before the first, Python would take nothing
            start = larger(start, -x.shape[axis])
        if _is_tracked(x) and is_fixed(start, stop, step):
            x = shapes.tensor_of(x.tolist()[start:stop:step])
        else:
            x = sliced(x, axis, start, stop, step)
    return x


@family.exact("Tile")
def tile(node: Node, x: Any, repeats: Any) -> Any:
    counts = listed(repeats)
    if len(counts) != x.ndim:
        raise ValueError(f"a {x.ndim}-d input needs as many repeats, not {len(counts)}")
    return movement.tile(x if is_fixed(*counts) else recorded(x), counts)


family.choices("Pad", mode=("constant", "edge", "reflect", "wrap"))


def _sources(size: Extent, before: Extent, after: Extent, mode: str) -> Any:
    """Where each place of a padded axis takes its value from."""
    at = primitives.integer_subtract(positions(before + size + after), operand(before))
    if mode == "edge":
        return primitives.integer_minimum(primitives.integer_maximum(at, operand(0)), operand(size - 1))
    period = operand(larger(size if mode == "wrap" else 2 * size - 2, 1))
    at = primitives.integer_remainder(at, period)
    return at if mode == "wrap" else primitives.integer_minimum(at, primitives.integer_subtract(period, at))


@family.exact("Pad")
def pad(node: Node, x: Any, pads: Any, value: Any = None, axes: Any = None, *, mode: str) -> Any:
    axes, amounts = axes_of(list(range(x.ndim)) if axes is None else axes, x.ndim), listed(pads)
    if len(amounts) != 2 * len(axes):
        raise ValueError(f"{len(axes)} axes need {2 * len(axes)} pads, not {len(amounts)}")
    is_number = value is None or isinstance(value, float)
    value = scalar(value or 0, dtype_of(x)) if is_number else primitives.reshape(value, ())
    for axis, before, after in zip(axes, amounts, amounts[len(axes) :], strict=False):
        if equals(before, 0) and equals(after, 0):
            continue
        size = x.shape[axis]
        sizes = with_size(x.shape, axis, before + size + after)
        cuts = not (is_fixed(before, after) and min(before, after) >= 0)
        first, stop = (larger(-before, 0), size + smaller(after, 0)) if cuts else (0, size)
        before, after = (larger(before, 0), larger(after, 0)) if cuts else (before, after)
        require(sizes[axis] >= 0, lambda n: f"the pads cut more than an axis of size {n} holds", size)
        if mode == "constant":  # a cut at one end may reach into the other end's padding
            x = movement.pad(x, [(before, after) if i == axis else (0, 0) for i in range(x.ndim)], value)
            x = sliced(x, axis, first, first + sizes[axis]) if cuts else x
        else:
            require(first < stop, lambda: f"the mode {mode} needs a value to pad with")
            x = sliced(x, axis, first, stop) if cuts else x
            x = movement.take(x, _sources(x.shape[axis], before, after, mode), axis)
        x = sized(x, sizes)
    return x


family.choices("DepthToSpace SpaceToDepth", mode=("DCR", "CRD"))


def _image_sizes(x: Any, blocksize: int) -> tuple[Extent, ...]:
    if x.ndim != 4 or blocksize < 1:
        raise ValueError(f"it needs a 4-d input and a positive block size, not {x.ndim}-d and {blocksize}")
    return x.shape


@family.exact("DepthToSpace")
def depth_to_space(node: Node, x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    images, channels, height, width = _image_sizes(x, blocksize)
    n, channels = blocksize, channels // blocksize**2
    if mode == "DCR":
        blocks = permute(reshaped(x, [images, n, n, channels, height, width]), (0, 3, 4, 1, 5, 2))
    else:
        blocks = permute(reshaped(x, [images, channels, n, n, height, width]), (0, 1, 4, 2, 5, 3))
    return reshaped(blocks, [images, channels, height * n, width * n])


@family.exact("SpaceToDepth")
def space_to_depth(node: Node, x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    images, channels, height, width = _image_sizes(x, blocksize)
    n, height, width = blocksize, height // blocksize, width // blocksize
    blocks = reshaped(x, [images, channels, height, n, width, n])
    blocks = permute(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return reshaped(blocks, [images, channels * n * n, height, width])


def _diagonals(x: Any) -> Any:
    """For each place of the last two axes, its column less its row."""
    if x.ndim < 2:
        raise ValueError(f"it needs matrices, not a {x.ndim}-d input")
    return primitives.integer_subtract(positions(x.shape[-1]), positions(x.shape[-2])[:, None])


@family.exact("Trilu")
def triangle(node: Node, x: Any, k: Any = None, *, upper: int) -> Any:
    pair = operand(0 if k is None else single(k)), _diagonals(x)
    kept = primitives.less_equal(*(pair if upper else pair[::-1]))
    return sized(primitives.where(kept, x, scalar(0, dtype_of(x))), x.shape)


@family.exact("EyeLike")
def eye(node: Node, x: Any, *, k: int, dtype: int | None = None) -> Any:
    ones = primitives.equal(_diagonals(x), operand(k))
    return sized(cast(ones, core_dtype(dtype) if dtype else dtype_of(x)), x.shape)


@family.exact("ReverseSequence")
@in_numpy
def reverse_sequence(node: Node, x: Any, lengths: Any, *, batch_axis: int, time_axis: int) -> Any:
    if {batch_axis, time_axis} != {0, 1}:
        raise ValueError(f"the batch and time axes must be 0 and 1, not {batch_axis} and {time_axis}")
    rows = x.swapaxes(0, batch_axis)
    check_lengths(lengths, *rows.shape[:2])
    steps, ends = np.arange(rows.shape[1]), lengths[:, None]
    sources = np.where(steps < ends, ends - 1 - steps, steps)
    return movement.take(rows, sources, 1, batch=1).swapaxes(0, batch_axis)


def check_lengths(lengths: Any, rows: int, steps: int) -> None:
    require_shape("the lengths, one a row,", lengths, [rows])
    if lengths.min(initial=0) < 0 or lengths.max(initial=0) > steps:
        raise ValueError(f"lengths must be from 0 to {steps}, not from {lengths.min()} to {lengths.max()}")
