"""Whether a captured graph holds for a call.

Most of Dynamo's guards walk the model: thousands of dependent reads, from memory that the last run has pushed
out of the cache. Those are checked again only after something that they read has changed.
"""

import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import Module

from samebits.torch._compile import dynamo
from samebits.torch._compile.classes import ClassMembers

_CONSTANTS = (type(None), bool, int, float, str)
_BACKWARD_HOOKS = ("._backward_hooks", "._backward_pre_hooks")
_MEMBERS = ("_modules", "_parameters")
# These look no further than a value's identity, type, keys or, for a tensor, layout.
_SHALLOW = frozenset(
    {"TYPE_MATCH", "ID_MATCH", "CONSTANT_MATCH", "EQUALS_MATCH", "BOOL_MATCH", "NONE_MATCH", "TENSOR_MATCH"}
    | {"SEQUENCE_LENGTH", "DICT_KEYS_MATCH", "EMPTY_NN_MODULE_HOOKS_DICT", "NOT_PRESENT_IN_GENERIC_DICT"}
)


def _parts(module: Module, name: str = "L['module']") -> Iterator[tuple[str, Any]]:
    """What a snapshot vouches for, under Dynamo's names."""
    yield name, module
    for key, value in vars(module).items():
        if _is_constant(value) or (isinstance(value, dict) and (not value or key in _MEMBERS)):
            yield f"{name}.{key}", value
    for key, parameter in vars(module)["_parameters"].items():
        if parameter is None or type(parameter) is nn.Parameter:
            yield f"{name}._parameters[{key!r}]", parameter
    for key, child in vars(module)["_modules"].items():
        if isinstance(child, Module) and child is not module:
            yield from _parts(child, f"{name}._modules[{key!r}]")


def _is_constant(value: Any) -> bool:
    return type(value) in _CONSTANTS or (type(value) is tuple and all(map(_is_constant, value)))


class _Snapshot(NamedTuple):
    """It leaves out the model itself, which it would keep alive."""

    modules: list[Module]
    members: list[dict[str, Any]]
    empty: list[dict[Any, Any]]
    parameters: list[nn.Parameter]
    has_layouts: Any
    marks: object

    @staticmethod
    def of(model: Module, names: frozenset[str]) -> "_Snapshot":
        parts = dict(_parts(model))
        modules = [x for x in parts.values() if isinstance(x, Module) and x is not model]
        members = [vars(module)[key] for module in (model, *modules) for key in _MEMBERS]
        guarded = [x for name, x in parts.items() if name in names and isinstance(x, dict)]
        empty = [x for x in (*members, *guarded) if not x]
        parameters = list({id(x): x for x in parts.values() if type(x) is nn.Parameter}.values())
        members = [x for x in members if x]
        marks = _marks(model, modules, members)
        return _Snapshot(modules, members, empty, parameters, dynamo.layout_check(parameters), marks)

    def holds(self, model: Module) -> bool:
        return (
            _marks(model, self.modules, self.members) == self.marks
            and not any(self.empty)
            and self.has_layouts(*self.parameters)
        )


def _marks(model: Module, modules: list[Module], members: list[dict[str, Any]]) -> object:
    version = dynamo.dict_version
    own = type(model), version(vars(model))
    return own, [*map(type, modules)], [*map(version, map(vars, modules))], [*map(version, members)]


class Guards:
    """Make it inside `dynamo.capturing`."""

    def __init__(self, capture: dynamo.Capture, model: Module) -> None:
        parts = dict(_parts(model))
        # The first mean nothing without a hook in another dict, and the others nothing without gradients.
        idle = ("_hooks_with_kwargs", *(() if torch.is_grad_enabled() else _BACKWARD_HOOKS))
        self._names = frozenset(name for name, _ in capture.guards() if not name.endswith(idle))
        self._snapshot: _Snapshot | None = None
        self._lost: list[object] = []
        self._known_by_address: list[object] = []

        def is_about_model(name: str, kind: str) -> bool:
            return name in parts and kind in _SHALLOW

        self._model_fits = capture.check(is_about_model, self._watch)
        self._rest_fits = capture.check(lambda *guard: not is_about_model(*guard), self._watch)
        watched = (x() if isinstance(x, weakref.ref) else x for x in self._known_by_address)
        classes = {x for x in watched if isinstance(x, type)} | set(map(type, model.modules()))
        self._classes = ClassMembers(classes, capture.traced_code)

    def _watch(self, value: object) -> None:
        """Once it is gone, another object could take its address and pass for it."""
        try:
            self._known_by_address.append(weakref.ref(value, self._lost.append))
        except TypeError:
            self._known_by_address.append(value)

    @property
    def are_dead(self) -> bool:
        return bool(self._lost)

    def hold(self, model: Module, args: Any, kwargs: Any) -> bool:
        scope = {"module": model, "args": args, "kwargs": kwargs}
        if self._lost or not self._rest_fits(scope):
            return False
        if not self._classes.hold():
            return False
        snapshot = self._snapshot
        if snapshot is not None and snapshot.holds(model):
            return True
        self._snapshot = None
        if not self._model_fits(scope):
            return False
        snapshot = _Snapshot.of(model, self._names)
        if self._model_fits(scope):  # again, since another thread may have changed the model meanwhile
            self._snapshot = snapshot
        return True
