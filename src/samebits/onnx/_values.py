"""What handlers know of their inputs while recording, and how they pass that on.

A primitive's result has only a rank. A handler adds the sizes that follow from its inputs, so that a `Shape`
node and the arithmetic after it leave little or nothing in the plan. No size is taken from the file's own
annotations, which are often stale.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from samebits._ops import primitives, shapes
from samebits._ops.arrays import FLOATS, Array, DType, dtype_of
from samebits._ops.graph import Extent, NotRecordable, Size, Type, Value, on_host
from samebits._ops.graph.recording import current
from samebits.onnx._node import Graph

_MOST_PARTS = 16


class Subgraph(NamedTuple):
    """A graph attribute, as a handler gets it. `run` takes its inputs, and sees the values around it."""

    graph: Graph
    run: Callable[[Sequence[Any]], list[Any]]


def is_recording() -> bool:
    return current.get() is not None


def is_recorded(x: Any) -> bool:
    return any(map(is_recorded, x)) if isinstance(x, tuple) else isinstance(x, Value)


def packed(x: Any) -> Any:
    """As one value that a plan can hold, which a sequence of recorded values is not."""
    if isinstance(x, tuple) and is_recorded(x):
        return on_host(lambda *items: [items], x, [Type()])[0]
    return x


def whatever_its_rank(function: Callable[[Any], Any], x: Any, kind: Type) -> Any:
    """`function(x)`, which the plan calls back for if too little is known of x. `kind` is its result's."""
    try:
        return function(x)
    except NotRecordable:
        return on_host(lambda x: [function(x)], [x], [kind])[0]


def lasting_type(x: Any) -> Type:
    """Without the open sizes, which only its own block can see."""
    kind = type_of(x)
    return Type(kind.dtype, kind.sizes and tuple(size if type(size) is int else None for size in kind.sizes))


def type_of(x: Any) -> Type:
    if isinstance(x, np.ndarray):
        return Type(dtype_of(x), x.shape)
    return x.type if isinstance(x, Value) else Type()


def is_float(x: Array) -> bool:
    return dtype_of(x) in FLOATS


def is_fixed(*sizes: Extent | None) -> bool:
    return all(type(size) is int for size in sizes)


def equals(size: Extent | None, number: int) -> bool:
    """Whether that is known now."""
    return type(size) is int and size == number


def are_equal(a: Extent, b: Extent) -> bool:
    """Whether that is known now."""
    return a is b or (type(b) is int and equals(a, b))


def unless(size: Extent, number: int, other: Extent) -> Any:
    """`size`, or `other` where it equals that number."""
    if isinstance(size, Size):
        given = operand(size)
        return Size.of(primitives.where(primitives.equal(given, operand(number)), operand(other), given))
    return other if size == number else size


def sized(x: Any, sizes: Sequence[Extent | None]) -> Any:
    return x.assuming(Type(None, tuple(sizes))) if isinstance(x, Value) else x


class _Broadcast(Size):
    """It remembers its two sizes, so that each later layer does not broadcast them again."""

    def __init__(self, a: Extent, b: Extent) -> None:
        super().__init__(unless(a, 1, b).origin)
        self.parts = (a, b, *getattr(a, "parts", ()), *getattr(b, "parts", ()))[:_MOST_PARTS]


def _covers(size: Extent, other: Extent) -> bool:
    return equals(other, 1) or any(other is part for part in (size, *getattr(size, "parts", ())))


def broadcast_size(*sizes: Extent) -> Extent:
    """If they do broadcast. Reading it off the result instead would keep that out of a product's epilogue."""
    if (fixed := next((size for size in sizes if is_fixed(size) and size != 1), None)) is not None:
        return fixed
    result = sizes[0]
    for size in sizes[1:]:
        if equals(result, 1) or _covers(size, result):
            result = size
        elif not _covers(result, size):
            result = _Broadcast(result, size)
    return result


def broadcast_sizes(*shapes: Sequence[Extent]) -> list[Extent]:
    axes = range(-max(map(len, shapes)), 0)
    return [broadcast_size(*(shape[axis] for shape in shapes if -axis <= len(shape))) for axis in axes]


def elementwise(function: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
    result = function(*inputs, **options)
    if not isinstance(result, Value):
        return result
    return sized(result, broadcast_sizes(*(x.shape for x in inputs if isinstance(x, Value | np.ndarray))))


def reshaped(x: Any, sizes: Sequence[Extent]) -> Any:
    """No size may be -1."""
    return sized(primitives.reshape(x, sizes), sizes)


def with_size(shape: Sequence[Extent], axis: int, size: Extent | None) -> list[Any]:
    return [size if i == axis % len(shape) else own for i, own in enumerate(shape)]


def sliced(x: Any, axis: int, start: Extent, stop: Extent, step: Extent = 1) -> Any:
    result, size = primitives.slice_axis(x, axis, start, stop, step), x.shape[axis]
    count = len(range(size)[start:stop:step]) if is_fixed(size, start, stop, step) else None
    return sized(result, with_size(x.shape, axis, count))


def listed(x: Any) -> list[Any]:
    """The integers of an input, or of the attribute that it was in earlier opsets."""
    return list(x) if isinstance(x, list) else [x] if isinstance(x, int) else shapes.listed(x)


def single(x: Any) -> Any:
    """As a number or a size."""
    numbers = listed(x)
    if len(numbers) != 1:
        raise ValueError(f"expected one number, not {len(numbers)}")
    return numbers[0]


def axis_of(x: Array, axis: int) -> int:
    return normalize_axis_index(axis, x.ndim)


def axes_of(axes: Any, rank: int) -> tuple[int, ...]:
    """A plan needs them beforehand."""
    return normalize_axis_tuple([axis.__index__() for axis in listed(axes)], rank)


def operand(size: Extent) -> Any:
    """A size, for the primitives that take only arrays."""
    return size if isinstance(size, Size) else np.array(size, np.int64)


def positions(count: Extent) -> Any:
    return sized(primitives.arange(np.empty(0), count), [count])


def from_the_start(indices: Any, size: Extent) -> Any:
    """As int64, where a negative index counted from the end. One that is out of range stays as it was."""
    indices = (
        indices if dtype_of(indices) is DType.int64 else elementwise(primitives.convert, indices, DType.int64)
    )
    if isinstance(indices, np.ndarray) and indices.min(initial=0) >= 0:
        return indices
    moved = primitives.integer_add(indices, operand(size))
    # Only a negative index that is in range has another sign than its moved one.
    counts_back = primitives.less(primitives.less(moved, operand(0)), primitives.less(indices, operand(0)))
    return sized(primitives.where(counts_back, moved, indices), indices.shape)
