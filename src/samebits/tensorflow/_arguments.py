"""Splits a call's arguments into tensors, and a key for everything that a trace depends on."""

import dataclasses
import weakref
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from samebits.tensorflow import _internals

_PLAIN = (int, float, str)
_PLAIN_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


class _Identity:
    """Stands for an object in a key, without keeping it alive."""

    def __init__(self, target: object) -> None:
        self._id = id(target)
        try:
            self.target: Any = weakref.ref(target)
        except TypeError:
            self.target = lambda: target

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self._id == other._id and self.target() is other.target()


def is_dead(key: Hashable) -> bool:
    """Whether the key names an object that no longer exists."""
    if isinstance(key, tuple):
        return any(map(is_dead, key))
    return isinstance(key, _Identity) and key.target() is None


def _is_variable(leaf: Any) -> bool:
    return isinstance(leaf, tf.Variable) or hasattr(leaf, "assign_add")  # Keras has a class of its own


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, tf.Tensor) or (hasattr(type(leaf), "__array__") and not _is_variable(leaf))


def _is_composite(leaf: Any) -> bool:
    return isinstance(leaf, _internals.CompositeTensor) and not _is_variable(leaf)


def _as_tensor(leaf: Any) -> Any:
    """An array of floats stays as it is, since converting it would copy it."""
    if isinstance(leaf, tf.Tensor):
        return leaf
    if isinstance(leaf, np.ma.MaskedArray):
        raise TypeError("samebits would ignore the mask of a masked array; pass x.filled(value)")
    array = np.asarray(leaf)
    if array.dtype.kind == "O" and array.size and not isinstance(array.flat[0], str | bytes):
        raise TypeError(f"expected numbers or strings, but a {type(leaf).__name__} holds {array.flat[0]!r}")
    return array if array.dtype in _PLAIN_FLOATS else tf.convert_to_tensor(array)


def _key_of(leaf: Any) -> Hashable:
    if isinstance(leaf, float):
        return float, leaf.hex()
    kind: Any = type(leaf)
    if not _is_variable(leaf) and kind.__hash__ not in (None, object.__hash__):
        return kind, leaf
    if dataclasses.is_dataclass(leaf):  # which is made to be changed between calls
        fields = (getattr(leaf, field.name, None) for field in dataclasses.fields(leaf))
        return _Identity(leaf), *(_key_of(x) if isinstance(x, _PLAIN) else _Identity(x) for x in fields)
    return _Identity(leaf) if leaf is not None else None


def declared_dtypes(fn: Any) -> dict[str, np.dtype[Any]]:
    """For each kind of number, the one dtype that a signature takes, and that it casts NumPy arrays to."""
    if isinstance(fn, tf.types.experimental.ConcreteFunction):
        specs = fn.structured_input_signature
    else:
        specs = getattr(fn, "input_signature", None)
    dtypes = {spec.dtype for spec in tf.nest.flatten(specs) if isinstance(spec, tf.TensorSpec)}
    kinds = {"f": [t for t in dtypes if t.is_floating], "i": [t for t in dtypes if t.is_integer]}
    return {kind: np.dtype(found[0].as_numpy_dtype) for kind, found in kinds.items() if len(found) == 1}


def cast_arrays(nested: Any, dtypes: dict[str, np.dtype[Any]]) -> Any:
    def cast(leaf: Any) -> Any:
        if isinstance(leaf, tf.Tensor | np.ma.MaskedArray) or not _is_array(leaf):
            return leaf
        array = np.asarray(leaf)
        return np.asarray(array, dtypes.get(array.dtype.kind))

    return tf.nest.map_structure(cast, nested)


class Arguments:
    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._nested = (args, kwargs)
        self.tensors: list[tf.Tensor] = []
        # The structure, and the values that are not tensors.
        self.fixed: Hashable = None
        if not kwargs and all(type(arg) is _internals.EagerTensor or type(arg) is np.ndarray for arg in args):
            self.tensors += map(_as_tensor, args)
            return
        keys: list[Hashable] = [repr(tf.nest.map_structure(lambda _: None, self._nested))]
        for leaf in tf.nest.flatten(self._nested):
            if _is_composite(leaf):
                self.tensors += tf.nest.flatten(leaf, expand_composites=True)
                keys.append(tf.type_spec_from_value(leaf))
            elif _is_array(leaf):
                self.tensors.append(_as_tensor(leaf))
                keys.append(tf.Tensor)
            else:
                keys.append(_key_of(leaf))
        self.fixed = None if not kwargs and all(map(_is_array, args)) else tuple(keys)

    def key(self, any_batch: bool) -> Hashable:
        """With `any_batch`, the size of each tensor's first axis is left out."""
        return self.fixed, any_batch, *((tf.as_dtype(x.dtype), _shape(x, any_batch)) for x in self.tensors)

    def specs(self, any_batch: bool) -> list[tf.TensorSpec]:
        return [tf.TensorSpec(_shape(x, any_batch), x.dtype) for x in self.tensors]

    def rebuild(self, tensors: Sequence[tf.Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments, with other tensors in place of theirs."""
        remaining = iter(tensors)
        return tf.nest.map_structure(lambda leaf: _replace(leaf, remaining), self._nested)


def _replace(leaf: Any, tensors: Iterator[tf.Tensor]) -> Any:
    if _is_composite(leaf):
        return tf.nest.map_structure(lambda _: next(tensors), leaf, expand_composites=True)
    return next(tensors) if _is_array(leaf) else leaf


def _shape(x: tf.Tensor, any_batch: bool) -> tuple[int | None, ...] | None:
    if isinstance(x, tf.Tensor) and x.shape.rank is None:
        return None
    shape = tuple(x.shape)
    return (None, *shape[1:]) if any_batch and shape else shape
