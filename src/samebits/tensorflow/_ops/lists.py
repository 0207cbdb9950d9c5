"""Tensor lists, which carry the steps of a loop and what its gradient needs.

A plan has the common ops itself. The others, and those on strings, go through the items in Python.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from samebits._ops.arrays import cast
from samebits._ops.graph import containers, require
from samebits._ops.graph.containers import List
from samebits._ops.table import Kind
from samebits.tensorflow._graph import Node
from samebits.tensorflow._table import Family, Kernel, OnHost
from samebits.tensorflow._tensors import DTYPES

family = Family("lists")

Shape: TypeAlias = tuple[int, ...] | None  # with -1 for an unknown size


def _shape(x: Any) -> Shape:
    return tuple(x.tolist()) if x.ndim else None


def _rows(x: Any) -> list[Any]:
    """Those of a vector as 0-d arrays, since a string would come out bare."""
    return [x[i, ...] for i in range(len(x))]


def _merge(a: Shape, b: Shape) -> Shape:
    return b if a is None else a if b is None else tuple(map(max, a, b))


def _zero(node: Node) -> Any:
    """What fills an unwritten item. None, if the items are lists or optionals."""
    dtype = node["element_dtype"]
    if not dtype.is_numpy_compatible:
        return None
    return np.array(b"", object) if dtype == tf.string else np.zeros((), dtype.as_numpy_dtype)


def _is_native(node: Node) -> bool:
    return node["element_dtype"] in DTYPES or _zero(node) is None


def _gathered(tensors: List, indices: Sequence[int], hint: Any, zero: Any) -> Any:
    items = tensors.items
    for index in indices:
        if not 0 <= index < len(items):
            raise IndexError(f"index {index} is outside a list of {len(items)} items")
    if len(indices) and all(items[i] is not None for i in indices):
        return np.stack([items[i] for i in indices])
    shape = _merge(tensors.item_shape, _shape(hint))
    if shape is None or -1 in shape:
        shape = next((item.shape for item in items if item is not None), shape)
    if shape is None or -1 in shape:
        raise ValueError(f"an unwritten item of a list has the unknown shape {shape}")
    blank = np.broadcast_to(zero, shape)
    return np.stack([blank, *(blank if items[i] is None else items[i] for i in indices)])[1:]


def zeros_like(x: Any) -> Any:
    """Of an array, a list or an optional."""
    if isinstance(x, List):
        return List([zeros_like(item) for item in x.items], x.item_shape)
    if isinstance(x, tuple):
        return tuple(map(zeros_like, x))
    return None if x is None else np.zeros(x.shape, x.dtype)


def combine(add: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """The sum of two arrays, lists or optionals."""
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, List):
        items = [combine(add, x, y) for x, y in zip(a.items, b.items, strict=True)]
        return List(items, _merge(a.item_shape, b.item_shape))
    if isinstance(a, tuple):
        return tuple(combine(add, x, y) for x, y in zip(a, b, strict=True))
    return add(a, b)


def _resized(items: list[Any], size: Any) -> list[Any]:
    return items[:size] + [None] * (int(size) - len(items))


def _scattered(items: list[Any], shape: Shape, x: Any, indices: Any) -> List:
    items = _resized(items, max(len(items), indices.max(initial=-1) + 1))
    for index, item in zip(indices, _rows(x), strict=True):
        if index < 0:
            raise IndexError(f"index {index} is outside a list of {len(items)} items")
        items[index] = item
    return List(items, shape)


def _split(x: Any, shape: Any, lengths: Any) -> List:
    if lengths.sum() != len(x) or (lengths < 0).any():
        raise ValueError(f"{len(x)} rows cannot be split into lengths {lengths.tolist()}")
    return List(np.split(x, np.cumsum(lengths))[:-1], _shape(shape))


family.plain(
    Kind.EXACT,
    EmptyTensorList=lambda shape, limit: containers.new_list(np.array(0), shape),
    TensorListReserve=lambda shape, size: containers.new_list(size, shape),
    TensorListLength=lambda tensors: cast(containers.length(tensors), DTYPES[tf.int32]),
    TensorListPushBack=containers.push,
    TensorListResize=OnHost(lambda tensors, size: List(_resized(tensors.items, size), tensors.item_shape)),
    TensorListScatterIntoExistingList=OnHost(
        lambda tensors, x, indices: _scattered(tensors.items, tensors.item_shape, x, indices)
    ),
    TensorListScatterV2=OnHost(
        lambda x, indices, shape, size: _scattered([None] * int(size), x.shape[1:], x, indices)
    ),
    TensorListSplit=OnHost(_split),
)


@family.exact("TensorListFromTensor")
def from_tensor(node: Node) -> Kernel | OnHost:
    if node["element_dtype"] in DTYPES:
        return lambda x, shape: containers.unstack(x)
    return OnHost(lambda x, shape: List(_rows(x), x.shape[1:]))


@family.exact("TensorListElementShape")
def element_shape(node: Node) -> OnHost:
    return OnHost(lambda tensors: np.array(-1 if tensors.item_shape is None else tensors.item_shape))


@family.exact("TensorListGetItem")
def get_item(node: Node) -> Kernel | OnHost:
    zero = _zero(node)
    if _is_native(node):
        return lambda tensors, index, hint: containers.get(tensors, index, hint, zero)
    return OnHost(lambda tensors, index, hint: _gathered(tensors, [int(index)], hint, zero)[0, ...])


@family.exact("TensorListSetItem")
def set_item(node: Node) -> Kernel:
    grows = node["resize_if_index_out_of_bounds"]
    return lambda tensors, index, item: containers.put(tensors, index, item, grow=grows)


@family.exact("TensorListPopBack")
def pop_back(node: Node) -> Kernel | OnHost:
    zero = _zero(node)
    if _is_native(node):
        return lambda tensors, hint: containers.pop(tensors, hint, zero)

    def run(tensors: List, hint: Any) -> tuple[List, Any]:
        items = tensors.items
        return List(items[:-1], tensors.item_shape), _gathered(tensors, [len(items) - 1], hint, zero)[0, ...]

    return OnHost(run)


@family.exact("TensorListStack")
def stack(node: Node) -> Kernel | OnHost:
    zero, count = _zero(node), node["num_elements"]

    def check(length: Any) -> None:
        if count != -1:
            require(length == count, lambda n: f"expected a tensor list of {count} items, not {n}", length)

    def in_plan(tensors: Any, hint: Any) -> Any:
        check(containers.length(tensors).tolist())
        return containers.stack(tensors, hint, zero)

    def in_python(tensors: List, hint: Any) -> Any:
        check(length := len(tensors.items))
        return _gathered(tensors, range(length), hint, zero)

    return in_plan if node["element_dtype"] in DTYPES else OnHost(in_python)


@family.exact("TensorListGather")
def gather(node: Node) -> OnHost:
    zero = _zero(node)
    return OnHost(lambda tensors, indices, hint: _gathered(tensors, indices.tolist(), hint, zero))


@family.exact("TensorListConcatV2")
def concat(node: Node) -> OnHost:
    def run(tensors: List, hint: Any, leading: Any) -> tuple[Any, Any]:
        written = (item.shape for item in tensors.items if item is not None)
        shape = next(written, _merge(tensors.item_shape, _shape(hint)) or (-1,))
        items = [
            np.zeros((leading[i] if leading.size else shape[0], *shape[1:]), node.dtype)
            if item is None
            else item
            for i, item in enumerate(tensors.items)
        ]
        joined = np.concatenate(items) if items else np.empty((0, *shape[1:]), node.dtype)
        return joined, np.array([len(item) for item in items], np.int64)

    return OnHost(run)
