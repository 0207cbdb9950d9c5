"""The Python state that a Keras model's call may read, and that a trace therefore freezes.

The walk is slow, and is made once for each trace. It leaves a flat list of live views, so that each call only
has to compare their items by identity, at C speed.
"""

import argparse
import array
import collections
import contextlib
import dis
import functools
import inspect
import itertools
import operator
import sys
import types
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

import keras
import numpy as np

from samebits.tensorflow import _internals

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
# Their objects are watched by identity alone: what is inside is live already, or is a cache, a log or a lock.
_OPAQUE_PACKAGES = frozenset({"tensorflow", "keras", "numpy", "samebits", *sys.stdlib_module_names})
_SETTINGS_HOLDERS = (
    keras.Loss,
    keras.Regularizer,
    types.SimpleNamespace,
    argparse.Namespace,
    collections.UserDict,
    collections.UserList,
    collections.ChainMap,
)
# Methods that inference never runs. What only they name, such as the training data, is not watched.
_NOT_INFERENCE = frozenset({"__init__", "build", "get_config", "from_config", "train_step", "fit"})


class _Live:
    """An iterable that reads its items anew each time."""

    def __init__(self, read: Callable[[], Iterable[Any]]) -> None:
        self._read = read

    def __iter__(self) -> Iterator[Any]:
        return iter(self._read())


class Snapshot:
    def __init__(self, model: Any) -> None:
        self._views: list[Iterable[Any]] = []
        self._sized: list[Any] = []
        self._arrays: list[Any] = []
        self._layer_packages = {_package(kind.__module__) for kind in _internals.layer_classes(model)}
        seen: dict[int, Any] = {}  # holds each object, so that no id is used twice
        pending = [model]
        while pending:
            value = pending.pop()
            if type(value) not in _ATOMS and id(value) not in seen:
                seen[id(value)] = value
                pending += self._watch(value)
        self._items = self._read_items()
        self._summary = self._summarise()

    def is_current(self) -> bool:
        if self._summarise() != self._summary:
            return False
        items = self._read_items()
        return len(items) == len(self._items) and all(map(operator.is_, items, self._items))

    def _read_items(self) -> list[Any]:
        return [*itertools.chain.from_iterable(self._views)]

    def _summarise(self) -> list[Any]:
        """What is compared by value."""
        settings = keras.config.epsilon(), keras.config.floatx(), keras.config.image_data_format()
        return [settings, *map(len, self._sized), *map(_fingerprint, self._arrays)]

    def _watch(self, value: Any) -> Iterator[Any]:
        """Starts to watch what the value holds directly, and yields what has to be looked into next."""
        if type(value) in weakref.ProxyTypes:  # any look at a dead one raises, even isinstance
            with contextlib.suppress(ReferenceError, AttributeError):
                yield value.__dict__
            return
        value = _internals.untracked(value)
        if isinstance(value, keras.Layer):
            yield from self._watch_layer(value)
        elif isinstance(value, type):
            yield from self._watch_class(value)
        elif isinstance(value, types.FunctionType):
            yield from self._watch_function(value)
        elif isinstance(value, types.MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, functools.partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, staticmethod | classmethod):
            yield value.__func__
        elif isinstance(value, np.ndarray | bytearray | array.array) or _is_table(value):
            if not _is_frozen(value):
                self._arrays.append(value)
        elif not isinstance(value, types.ModuleType):
            yield from self._watch_items(value)
            if (
                isinstance(value, _SETTINGS_HOLDERS)
                or _package(type(value).__module__) not in _OPAQUE_PACKAGES
            ):
                yield from self._watch_attributes(value)

    def _watch_items(self, value: Any) -> Iterator[Any]:
        kind: Any = type(value)  # its methods, since a key may hide one of the instance's
        if issubclass(kind, dict | types.MappingProxyType):
            self._sized.append(value)
            if value:  # the length says all about an empty one
                self._views += kind.keys(value), kind.values(value)
            yield from kind.values(value)
        elif isinstance(value, list | set | collections.deque):
            self._sized.append(value)
            if value:
                self._views.append(value)
            yield from value
        elif isinstance(value, tuple | frozenset):
            yield from value

    def _watch_attributes(self, value: Any) -> Iterator[Any]:
        yield type(value)
        with contextlib.suppress(
            AttributeError
        ):  # past the class's own `__getattr__`, which may raise anything
            yield object.__getattribute__(value, "__dict__")
        for kind in type(value).__mro__:
            for slot in vars(kind).values() if "__slots__" in vars(kind) else ():
                if isinstance(slot, types.MemberDescriptorType):
                    yield from self._watch_live(functools.partial(_slot_contents, slot, value))

    def _watch_layer(self, layer: Any) -> Iterator[Any]:
        attributes = vars(layer)
        if isinstance(layer, keras.Model):
            self._views.append(_Live(functools.partial(_internals.model_attributes, layer)))
        else:
            self._sized.append(attributes)
            self._views.append(attributes.values())
        yield layer.__class__
        yield from _internals.readable_attributes(layer)

    def _watch_class(self, kind: type) -> Iterator[Any]:
        if self._is_users(kind.__module__):
            members = vars(kind)
            self._sized.append(members)
            self._views.append(members.values())
            yield from kind.__bases__
            for name, member in members.items():
                is_metadata = name.startswith("__") and not inspect.isfunction(member)
                if name not in _NOT_INFERENCE and not is_metadata:
                    yield member

    def _watch_function(self, function: types.FunctionType) -> Iterator[Any]:
        yield getattr(function, "__wrapped__", None)
        if not self._is_users(function.__globals__.get("__name__")):
            return
        yield from (function.__defaults__, function.__kwdefaults__, vars(function))
        found: list[Any] = []
        for cell in function.__closure__ or ():
            found += self._watch_live(functools.partial(_cell_contents, cell))
        code = function.__code__
        found += self._watch_names(function.__globals__, _names(code, "LOAD_GLOBAL"))
        # As in `config.SCALE`. Only the names that the code spells are watched: a module holds far more.
        modules: list[Any] = []
        while found:
            yield (value := found.pop())
            if (
                isinstance(value, types.ModuleType)
                and value not in modules
                and self._is_users(value.__name__)
            ):
                modules.append(value)
                found += self._watch_names(
                    vars(value), _names(code, "LOAD_ATTR") | _names(code, "LOAD_METHOD")
                )

    def _watch_names(self, scope: Mapping[str, Any], names: frozenset[str]) -> Iterable[Any]:
        present = [name for name in names if name in scope]
        return self._watch_live(functools.partial(map, scope.get, present)) if present else ()

    def _watch_live(self, read: Callable[[], Iterable[Any]]) -> Iterable[Any]:
        self._views.append(_Live(read))
        return read()

    def _is_users(self, module: str | None) -> bool:
        """Whether its code is followed. From an installed library's, the walk would reach all the library."""
        file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
        is_installed = not {"site-packages", "dist-packages"}.isdisjoint(PurePath(file).parts)
        package = _package(module)
        return package not in _OPAQUE_PACKAGES and (package in self._layer_packages or not is_installed)


def _package(module: str | None) -> str:
    return str(module).partition(".")[0]


@functools.lru_cache(maxsize=1024)
def _names(code: types.CodeType, load: str) -> frozenset[str]:
    """The names that the code, or a function inside it, reads with the instruction `load`."""
    own = (step.argval for step in dis.get_instructions(code) if step.opname == load)
    inner = (_names(constant, load) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return frozenset(own).union(*inner)


def _cell_contents(cell: types.CellType) -> list[Any]:
    with contextlib.suppress(ValueError):  # not assigned yet
        return [cell.cell_contents]
    return []


def _slot_contents(slot: Any, owner: Any) -> list[Any]:
    with contextlib.suppress(AttributeError):  # not assigned yet
        return [slot.__get__(owner)]
    return []


def _is_table(value: Any) -> bool:
    return _package(type(value).__module__) in ("pandas", "polars") and hasattr(type(value), "to_numpy")


def _is_frozen(values: Any) -> bool:
    """Whether it is read-only, and no view of an array that is not."""
    if not isinstance(values, np.ndarray) or values.flags.writeable:
        return False
    return not isinstance(values.base, np.ndarray) or _is_frozen(values.base)


def _fingerprint(table: Any) -> tuple[Any, ...]:
    values = np.asarray(table)
    data = repr(values.tolist()).encode() if values.dtype.hasobject else values.ravel("K").view(np.uint8).data
    return values.shape, values.dtype, zlib.crc32(data), *map(_fingerprint, _labels_of(table))


def _labels_of(table: Any) -> list[Any]:
    if hasattr(type(table), "axes"):  # pandas
        return list(table.axes)
    return [table.columns] if hasattr(type(table), "columns") else []
