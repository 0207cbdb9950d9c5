"""Tensor lists, which carry the steps of a loop and what its gradient needs."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from samebits._ops.arrays import Array
from samebits.tensorflow._graph import Node
from samebits.tensorflow._table import Family, Kernel, Kind

family = Family("lists")

Shape: TypeAlias = tuple[int, ...] | None  # with -1 for an unknown size


class TensorList:
    """An immutable list, in which None is an item of zeros.

    A change takes constant time: the new version takes the items over, and the old one keeps what undoes it.
    """

    __slots__ = ("_items", "_newer", "_undo", "shape")

    def __init__(self, items: list[Any], shape: Shape) -> None:
        self._items: list[Any] | None = items
        self.shape = shape

    @property
    def items(self) -> list[Any]:
        if self._items is None:
            steps, version = [], self
            while version._items is None:
                steps.append(version._undo)
                version = version._newer
            self._items = list(version._items)
            for where, old in reversed(steps):
                self._items[where] = old
            del self._newer, self._undo
        return self._items

    def spliced(self, start: int, stop: int, new: list[Any]) -> "TensorList":
        items = self.items
        self._undo: tuple[slice, list[Any]] = slice(start, start + len(new)), items[start:stop]
        items[start:stop] = new
        self._items = None
        self._newer: TensorList = TensorList(items, self.shape)
        return self._newer

    def zeros(self, hint: Array, dtype: np.dtype[Any]) -> Array:
        shape = _merge(self.shape, _shape(hint))
        if shape is None or -1 in shape:
            shape = next((item.shape for item in self.items if item is not None), shape)
        if shape is None or -1 in shape:
            raise ValueError(f"an unwritten item of a tensor list has the unknown shape {shape}")
        return np.full(shape, b"", dtype) if dtype.kind == "O" else np.zeros(shape, dtype)

    def stacked(self, items: Sequence[Any], hint: Array, dtype: np.dtype[Any]) -> Array:
        if not items:
            return np.empty((0, *self.zeros(hint, dtype).shape), dtype)
        return np.stack([self.zeros(hint, dtype) if item is None else item for item in items])

    def checked(self, index: Array) -> int:
        if not 0 <= (at := int(index)) < len(self.items):
            raise IndexError(f"index {at} is outside a tensor list of {len(self.items)} items")
        return at


def _shape(x: Array) -> Shape:
    return tuple(x.tolist()) if x.ndim else None


def _rows(x: Array) -> list[Array]:
    """Those of a vector as 0-d arrays, since a string would come out bare."""
    return list(x) if x.ndim > 1 else [x[i, ...] for i in range(len(x))]


def _merge(a: Shape, b: Shape) -> Shape:
    return b if a is None else a if b is None else tuple(map(max, a, b))


def zeros_like(x: Any) -> Any:
    """Of an array, a list or an optional."""
    if isinstance(x, TensorList):
        return TensorList([zeros_like(item) for item in x.items], x.shape)
    if isinstance(x, tuple):
        return tuple(map(zeros_like, x))
    return None if x is None else np.zeros(x.shape, x.dtype)


def combine(add: Callable[[Array, Array], Array], a: Any, b: Any) -> Any:
    """The sum of two arrays, lists or optionals."""
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, TensorList):
        items = [combine(add, x, y) for x, y in zip(a.items, b.items, strict=True)]
        return TensorList(items, _merge(a.shape, b.shape))
    if isinstance(a, tuple):
        return tuple(combine(add, x, y) for x, y in zip(a, b, strict=True))
    return add(a, b)


def _resize(tensors: TensorList, size: Array) -> TensorList:
    return TensorList(tensors.items[:size] + [None] * (int(size) - len(tensors.items)), tensors.shape)


def _scatter_into(tensors: TensorList, x: Array, indices: Array) -> TensorList:
    result = _resize(tensors, max(len(tensors.items), indices.max(initial=-1) + 1))
    for index, item in zip(indices, _rows(x), strict=True):
        result.items[result.checked(index)] = item
    return result


family.plain(
    Kind.EXACT,
    EmptyTensorList=lambda shape, limit: TensorList([], _shape(shape)),
    TensorListReserve=lambda shape, size: TensorList([None] * int(size), _shape(shape)),
    TensorListFromTensor=lambda x, shape: TensorList(_rows(x), x.shape[1:]),
    TensorListLength=lambda tensors: np.int32(len(tensors.items)),
    TensorListPushBack=lambda tensors, x: tensors.spliced(len(tensors.items), len(tensors.items), [x]),
    TensorListResize=_resize,
    TensorListScatterIntoExistingList=_scatter_into,
    TensorListScatterV2=lambda x, indices, shape, size: _scatter_into(
        TensorList([None] * int(size), x.shape[1:]), x, indices
    ),
)


@family.exact("TensorListElementShape")
def element_shape(node: Node) -> Kernel:
    dtype = node.dtype
    return lambda tensors: np.array(-1 if tensors.shape is None else tensors.shape, dtype)


@family.exact("TensorListGetItem")
def get_item(node: Node) -> Kernel:
    def run(tensors: TensorList, index: Array, hint: Array) -> Array:
        item = tensors.items[tensors.checked(index)]
        return tensors.zeros(hint, node.dtype) if item is None else item

    return run


@family.exact("TensorListSetItem")
def set_item(node: Node) -> Kernel:
    grows = node["resize_if_index_out_of_bounds"]

    def run(tensors: TensorList, index: Array, item: Array) -> TensorList:
        if grows and index >= (size := len(tensors.items)):
            return tensors.spliced(size, size, [*[None] * (int(index) - size), item])
        at = tensors.checked(index)
        return tensors.spliced(at, at + 1, [item])

    return run


@family.exact("TensorListPopBack")
def pop_back(node: Node) -> Kernel:
    def run(tensors: TensorList, hint: Array) -> tuple[TensorList, Any]:
        last = tensors.checked(len(tensors.items) - 1)
        item = tensors.items[last]
        if item is None and node["element_dtype"].is_numpy_compatible:
            item = tensors.zeros(hint, np.dtype(node["element_dtype"].as_numpy_dtype))
        return tensors.spliced(last, last + 1, []), item

    return run


@family.exact("TensorListStack")
def stack(node: Node) -> Kernel:
    dtype, count = node.dtype, node["num_elements"]

    def run(tensors: TensorList, hint: Array) -> Array:
        if count not in (-1, len(tensors.items)):
            raise ValueError(f"expected a tensor list of {count} items, not {len(tensors.items)}")
        return tensors.stacked(tensors.items, hint, dtype)

    return run


@family.exact("TensorListGather")
def gather(node: Node) -> Kernel:
    def run(tensors: TensorList, indices: Array, hint: Array) -> Array:
        return tensors.stacked([tensors.items[tensors.checked(i)] for i in indices], hint, node.dtype)

    return run


@family.exact("TensorListConcatV2")
def concat(node: Node) -> Kernel:
    def run(tensors: TensorList, hint: Array, leading: Array) -> tuple[Array, Array]:
        written = (item.shape for item in tensors.items if item is not None)
        shape = next(written, _merge(tensors.shape, _shape(hint)) or (-1,))
        items = [
            np.zeros((leading[i] if leading.size else shape[0], *shape[1:]), node.dtype)
            if item is None
            else item
            for i, item in enumerate(tensors.items)
        ]
        joined = np.concatenate(items) if items else np.empty((0, *shape[1:]), node.dtype)
        return joined, np.array([len(item) for item in items], np.int64)

    return run


def _split(x: Array, shape: Array, lengths: Array) -> TensorList:
    if lengths.sum() != len(x) or (lengths < 0).any():
        raise ValueError(f"{len(x)} rows cannot be split into lengths {lengths.tolist()}")
    return TensorList(np.split(x, np.cumsum(lengths))[:-1], _shape(shape))


family.plain(Kind.EXACT, TensorListSplit=_split)
