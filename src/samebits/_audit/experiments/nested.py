"""Tuples, lists, mappings and dataclasses of any framework's arrays."""

import copy
import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, TypeAlias

import numpy as np

from samebits._audit.experiments.bits import Array, missing

Path: TypeAlias = tuple[Any, ...]


def library(value: Any) -> str:
    """The package that defines the value's type or one of its bases, if it is one that we know."""
    homes = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    return next((name for name in ("torch", "keras", "tensorflow", "pandas", "polars") if name in homes), "")


def is_table(value: Any) -> bool:
    return library(value) in ("pandas", "polars") and hasattr(value, "columns")


def is_flat_list(value: Any) -> bool:
    """A list of numbers or of texts is one array, not a container."""
    return isinstance(value, list) and bool(value) and isinstance(value[0], str | int | float | np.generic)


def _children(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple | list) and not is_flat_list(value):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    children = _children(value)
    if children is None:
        yield path, value
    else:
        for key, child in children.items():
            yield from leaves(child, (*path, key))


def rebuild(value: Any, replace: Callable[[Path, Any], Any], path: Path = ()) -> Any:
    """The same structure, with `replace(path, leaf)` for each leaf."""
    children = _children(value)
    if children is None:
        return replace(path, value)
    new = {key: rebuild(child, replace, (*path, key)) for key, child in children.items()}
    if isinstance(value, MutableMapping):
        twin = copy.copy(value)
        for key, child in new.items():
            twin[key] = child
        return twin
    if isinstance(value, Mapping):
        return new
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(new.values())
    return dataclasses.replace(value, **new)


def path_name(path: Path) -> str:
    if path and isinstance(path[0], str):
        return ".".join(map(str, path))
    return "output" + "".join(f"[{key!r}]" for key in path)


def like(original: Any, array: Array) -> Any:
    """`array`, which the result may own, as the kind of value that `original` is."""
    home = library(original)
    if home == "torch":
        torch = sys.modules["torch"]
        tensor = torch.from_numpy(array)
        # torch's own allocator aligns every tensor alike, and some stock kernels round by alignment.
        if tensor.is_contiguous():
            tensor = tensor.reshape(-1).view(tensor.shape)  # with the usual strides on axes of length 1
            tensor = tensor.to(original.device, original.dtype, copy=array.nbytes < 1 << 30)
        else:
            empty = torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=original.dtype, device=original.device
            )
            tensor = empty.copy_(tensor)
        return tensor.requires_grad_(original.requires_grad)
    if home in ("tensorflow", "keras"):
        tf = sys.modules["tensorflow"]
        return tf.cast(tf.constant(array), original.dtype)
    if isinstance(original, list):
        return array.tolist()
    if isinstance(original, np.ma.MaskedArray) and not original.dtype.names:
        absent = missing(array) & np.ma.is_masked(original)
        data = np.where(absent, original.fill_value, array).astype(original.dtype)
        return np.ma.MaskedArray(data, absent, fill_value=original.fill_value)
    return array.astype(original.dtype, copy=False) if isinstance(original, np.ndarray) else array
