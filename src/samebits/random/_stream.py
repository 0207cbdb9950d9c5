"""`Stream`: the NumPy face of the streams."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from samebits._support import labels
from samebits.random._arguments import checked_name, checked_rows, checked_shape, checked_step, integer, reals
from samebits.random._draw import Draw

Shape: TypeAlias = int | Sequence[int]
Rows: TypeAlias = ArrayLike | None

_FLOATS = (np.dtype("float32"), np.dtype("float64"))
_WORDS = (np.dtype("uint32"), np.dtype("uint64"))


@dataclass(frozen=True)
class Stream:
    """Random values that depend on the seed, a name, the step, the row's id and the other coordinates alone.

    A stream holds no state, so the same call gives the same values again. `rows` has one 64-bit id for each
    index of axis 0, and defaults to 0, 1, 2, ... Parameters such as `std` may be arrays that broadcast to
    `shape`.
    """

    seed: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "seed", integer("seed", self.seed))

    def _draw(self, name: str, shape: Shape, step: int, rows: Rows, *parameters: ArrayLike) -> Draw:
        sizes = checked_shape(shape)
        ids = None if rows is None else checked_rows(rows)
        if ids is not None and sizes[:1] != ids.shape:
            raise ValueError(f"rows has {len(ids)} ids, but shape {sizes} needs one for each index of axis 0")
        _check_labels(len(sizes), rows, parameters)
        return Draw(self.seed, checked_name(name), checked_step(step), 0, sizes, (ids,))

    def bits(
        self, name: str, shape: Shape, *, step: int, rows: Rows = None, dtype: DTypeLike = "uint32"
    ) -> NDArray[Any]:
        """Raw words, as uint32 or uint64."""
        return self._draw(name, shape, step, rows).bits(_one_of(_WORDS, dtype))

    def uniform(
        self,
        name: str,
        shape: Shape,
        *,
        step: int,
        rows: Rows = None,
        low: ArrayLike = 0.0,
        high: ArrayLike = 1.0,
        dtype: DTypeLike = "float32",
    ) -> NDArray[Any]:
        """Can return `low`, and never `high` unless they are equal."""
        return self._draw(name, shape, step, rows, low, high).uniform(_one_of(_FLOATS, dtype), low, high)

    def normal(
        self,
        name: str,
        shape: Shape,
        *,
        step: int,
        rows: Rows = None,
        mean: ArrayLike = 0.0,
        std: ArrayLike = 1.0,
        dtype: DTypeLike = "float32",
    ) -> NDArray[Any]:
        """Reaches 6.66 standard deviations in float32, and 9.42 in float64."""
        return self._draw(name, shape, step, rows, mean, std).normal(_one_of(_FLOATS, dtype), mean, std)

    def truncated_normal(
        self,
        name: str,
        shape: Shape,
        *,
        step: int,
        rows: Rows = None,
        mean: ArrayLike = 0.0,
        std: ArrayLike = 1.0,
        low: float = -2.0,
        high: float = 2.0,
        dtype: DTypeLike = "float32",
    ) -> NDArray[Any]:
        """mean + std z, with z a standard normal kept within [low, high]. Either bound may be infinite."""
        draw = self._draw(name, shape, step, rows, mean, std)
        return draw.truncated_normal(_one_of(_FLOATS, dtype), mean, std, low, high)

    def bernoulli(
        self, name: str, shape: Shape, *, step: int, rows: Rows = None, p: ArrayLike = 0.5
    ) -> NDArray[np.bool_]:
        """True with probability `p`, rounded up to a multiple of 2^-32."""
        return self._draw(name, shape, step, rows, p).bernoulli(p)

    def integers(
        self, name: str, shape: Shape, *, step: int, rows: Rows = None, low: int = 0, high: int
    ) -> NDArray[np.int64]:
        """From `low` up to but not including `high`, without bias."""
        return self._draw(name, shape, step, rows).integers(integer("low", low), integer("high", high))

    def categorical(
        self, name: str, shape: Shape, *, step: int, rows: Rows = None, weights: ArrayLike
    ) -> NDArray[np.int64]:
        """Class indices, in proportion to the last axis of `weights`. Its other axes begin `shape`."""
        draw = self._draw(name, shape, step, rows)
        table = reals("weights", weights)
        if table.ndim == 0 or table.shape[:-1] != draw.shape[: table.ndim - 1]:
            raise ValueError(
                f"weights has shape {table.shape}; it needs leading axes of {draw.shape}, then the classes"
            )
        if table.ndim > 1:
            labels.check_rows(rows, labels.Operand(weights, table.ndim))
        return draw.categorical(table)

    def permutation(self, name: str, shape: Shape, *, step: int, rows: Rows = None) -> NDArray[np.int64]:
        """The indices of the last axis in random order. Adding indices keeps the order among the others."""
        draw = self._draw(name, shape, step, rows)
        if not draw.shape:
            raise ValueError("a permutation needs a shape with at least one axis")
        return draw.permutation()


def _check_labels(ndim: int, rows: Rows, parameters: Sequence[ArrayLike]) -> None:
    """Parameters are broadcast against each other, and one that has all `ndim` axes meets the rows too."""
    arrays = [labels.Operand(x, np.ndim(x)) for x in parameters if type(x) not in (int, float)]
    if len(arrays) == 2:
        labels.check_elementwise(*arrays)
    for array in arrays:
        if array.ndim == ndim:
            labels.check_rows(rows, array)


def _one_of(choices: tuple[np.dtype[Any], ...], dtype: DTypeLike) -> np.dtype[Any]:
    found = np.dtype(dtype)
    if dtype is None or found not in choices:
        raise TypeError(f"dtype must be {' or '.join(map(str, choices))}, not {dtype!r}")
    return found
