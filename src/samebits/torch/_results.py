"""What a wrapped call hands back: new work is covered, and what the caller already had stays itself."""

import functools
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from torch.nn import Module
from torch.utils.data import DataLoader, Dataset

from samebits.torch import _internals
from samebits.torch._block import invariant
from samebits.torch._deferred import covered_steps, runs_in_steps, stand_in

FUNCTIONS = (types.FunctionType, types.MethodType, functools.partial, *_internals.SCRIPT_CALLABLES)
_RUN_ON_DEMAND = (*FUNCTIONS, Dataset, DataLoader)
_DEEPEST = 3  # a container may hold itself

# Modules and their children. All go by id, since a module may define equality.
_Layout: TypeAlias = dict[int, tuple[Module, list[int]]]


class Results:
    """Of one call. `known` holds the wrapped model and the call's arguments."""

    def __init__(
        self, block: invariant, wrap_model: Callable[[Module], Module], known: Sequence[Any]
    ) -> None:
        self._block, self._wrap_model, self._known = block, wrap_model, known
        self._layout_before: _Layout = {}

    def note_layout(self) -> None:
        """Before the call. `merge_and_unload` makes a new model by rearranging a part of the old one."""
        self._layout_before = _layout(self._known)

    def cover(self, value: Any, depth: int = 0) -> Any:
        """The value itself, unless it computes later or holds something that does."""
        kind = type(value)
        if not _may_compute(kind):
            return value
        if kind is not types.GeneratorType and any(value is item for item in self._known):
            return value
        if _is_container(kind):
            return self._cover_items(value, depth + 1) if depth < _DEEPEST else value
        if isinstance(value, Module):
            return self._wrap_model(value) if self._is_derived(value) else value
        if runs_in_steps(kind):
            return covered_steps(self._block, (), value)
        return value if _can_be_imported(value) else stand_in(value, self._block)

    def _cover_items(self, container: Any, depth: int) -> Any:
        kind = type(container)
        items = container.values() if kind is dict else container
        if not any(map(_may_compute, set(map(type, items)))):
            return container
        changed = [self.cover(item, depth) for item in items]
        if all(new is old for new, old in zip(changed, items, strict=True)):
            return container
        if kind in (list, dict) and self._is_attribute(container):  # the model would miss changes to a copy
            return container
        if kind is dict:
            return dict(zip(container, changed, strict=True))
        return getattr(kind, "_make", kind)(changed)

    def _is_attribute(self, value: Any) -> bool:
        return any(value is item for part, _ in self._parts.values() for item in vars(part).values())

    def _is_derived(self, module: Module) -> bool:
        if id(module) not in self._parts:
            # A function that was given no model, and builds or loads one, has derived it from nothing.
            return bool(self._parts) and not self._is_attribute(module)
        before = self._layout_before
        return id(module) in before and any(
            key not in before or before[key][1] != children
            for key, (_, children) in _layout([module]).items()
        )

    @functools.cached_property
    def _parts(self) -> _Layout:
        return _layout(self._known)


def _layout(values: Iterable[Any]) -> _Layout:
    """Of each module among or below these."""
    layout: _Layout = {}
    pending = [value for value in values if isinstance(value, Module)]
    while pending:
        module = pending.pop()
        if module is not None and id(module) not in layout:
            children = _internals.child_slots(module)
            layout[id(module)] = module, [*map(id, children)]
            pending += children
    return layout


def is_lazy(value: Any) -> bool:
    return _may_compute(type(value)) and not (_is_container(type(value)) or isinstance(value, Module))


def _is_container(kind: type) -> bool:
    """Of a class that can be rebuilt from its items, as a named tuple's can."""
    return kind in (tuple, list, dict) or (issubclass(kind, tuple) and hasattr(kind, "_make"))


def _may_compute(kind: type) -> bool:
    return _is_container(kind) or issubclass(kind, (Module, *_RUN_ON_DEMAND)) or runs_in_steps(kind)


def _can_be_imported(value: Any) -> bool:
    """Such a function, as `F.relu`, holds nothing of the model, and callers tell it by identity."""
    if type(value) is not types.FunctionType:
        return False
    return getattr(sys.modules.get(value.__module__), value.__name__, None) is value
