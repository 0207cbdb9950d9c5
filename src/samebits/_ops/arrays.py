"""What NumPy arrays, tensors and recorded values share, and the data movement that all three allow."""

import math
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from samebits._core import DType as DType
from samebits._core import dtype_of as dtype_of
from samebits._core import stand_in_for_bfloat16
from samebits._ops import primitives
from samebits._ops.graph import Extent, Size, Value, require

FLOATS = frozenset({DType.float32, DType.float64, DType.float16, DType.bfloat16})


class bfloat(np.void):  # type: ignore[misc]
    """Stands in for ml_dtypes' bfloat16. NumPy adds the width to the name, and the core goes by the name."""


BFLOAT16_STAND_IN = np.dtype((bfloat, [("bits", "u2")]))
stand_in_for_bfloat16(BFLOAT16_STAND_IN)


class Array(Protocol):
    """In a recording, a size may be a `Size`. `dtype_of` gives the dtype."""

    @property
    def shape(self) -> tuple[Any, ...]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def device(self) -> Any: ...
    def reshape(self, *shape: Any, **options: Any) -> Any: ...
    def swapaxes(self, first: int, second: int, /) -> Any: ...
    def __getitem__(self, index: Any, /) -> Any: ...


A = TypeVar("A", bound=Array)
Operand: TypeAlias = Array | float | Size


def as_array(x: Any) -> NDArray[Any]:
    """A user's argument as a plain array."""
    if type(x) is not np.ndarray and any(kind.__name__ == "MaskedArray" for kind in type(x).__mro__):
        raise TypeError("samebits would ignore the mask of a masked array; pass x.filled(value)")
    array = np.asarray(x)
    # NumPy takes any byte but 0 for True, and Pillow's are 255. Its own arithmetic may read that as a number.
    if array.dtype.kind == "b" and array.view(np.uint8).max(initial=0) > 1:
        return np.asarray(array.view(np.uint8) != 0)
    return array


def compute_type(x: Array) -> DType:
    return DType.float64 if dtype_of(x) is DType.float64 else DType.float32


def cast(x: A, dtype: DType) -> A:
    """x itself if it already has that dtype."""
    return x if dtype_of(x) is dtype else primitives.convert(x, dtype)


def widen(x: A) -> A:
    """x in the type that it is computed in."""
    return cast(x, compute_type(x))


def spent(x: A) -> A | None:
    """For `out=`, where x is not needed again. A plan finds that out by itself."""
    return None if isinstance(x, Value) else x


def scalar(value: float, dtype: DType) -> NDArray[Any]:
    """A 0-d constant, for the primitives that take no numbers."""
    return primitives.convert(np.array(value), dtype)


def full(like: A, shape: Sequence[Extent], value: float, dtype: DType | None = None) -> A:
    dtype = dtype or dtype_of(like)
    out = primitives.empty(like, shape, dtype)
    if dtype in FLOATS:  # a number has no framework, so this runs on the threads of `like`'s
        return primitives.identity(value, out=out)
    return primitives.copy(scalar(value, dtype), out=out)  # type: ignore[return-value]


def along(values: A, axis: int, ndim: int) -> A:
    """The values in one row, shaped to broadcast along one of `ndim` axes."""
    return values.reshape(math.prod(values.shape), *[1] * (ndim - axis % ndim - 1))


def permute(x: A, order: Sequence[int]) -> A:
    moving: Any = x
    return moving.transpose(order) if isinstance(x, np.ndarray) else moving.permute(order)


def move_axes(x: A, sources: Sequence[int], places: Sequence[int]) -> A:
    """The other axes keep their order."""
    moved = {place % x.ndim: source % x.ndim for source, place in zip(sources, places, strict=True)}
    others = (axis for axis in range(x.ndim) if axis not in moved.values())
    return permute(x, [moved[place] if place in moved else next(others) for place in range(x.ndim)])


def flip(x: A, axes: Sequence[int]) -> A:
    for axis in axes:
        x = primitives.slice_axis(x, axis, -1, -(1 << 63), -1)
    return x


def empty_in_order(like: A, shape: Sequence[Extent], order: Sequence[int], dtype: DType | None = None) -> A:
    """An array of `like`'s kind whose axes lie in memory in the given order, outermost first."""
    stored = primitives.empty(like, [shape[axis] for axis in order], dtype or dtype_of(like))
    return permute(stored, [list(order).index(axis) for axis in range(len(shape))])


def same_shape(a: Sequence[Extent], b: Sequence[Extent]) -> Any:
    same: Any = len(a) == len(b)
    for first, second in zip(a, b, strict=False):
        if first is not second:
            same = same & (first == second)
    return same


def require_shape(what: str, x: Array, shape: Sequence[Extent]) -> None:
    rank = x.ndim

    def misfit(*sizes: int) -> str:
        return f"{what} must have shape {sizes[rank:]}, not {sizes[:rank]}"

    require(same_shape(x.shape, shape), misfit, *x.shape, *shape)


def larger(a: Extent, b: Extent) -> Any:
    return a.maximum(b) if isinstance(a, Size) else b.maximum(a) if isinstance(b, Size) else max(a, b)


def smaller(a: Extent, b: Extent) -> Any:
    return a.minimum(b) if isinstance(a, Size) else b.minimum(a) if isinstance(b, Size) else min(a, b)
