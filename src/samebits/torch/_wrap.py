"""`wrap`: a model that enters the block by itself."""

import inspect
import types
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar, cast

from torch.nn import Module

from samebits.torch._block import invariant
from samebits.torch._internals import SCRIPT_CALLABLES

_M = TypeVar("_M", bound=Callable[..., Any])

_ORIGINAL = "_samebits_original"
_FUNCTIONS = (types.FunctionType, types.MethodType, staticmethod, partial, *SCRIPT_CALLABLES)


def wrap(model: _M, allow: Iterable[str] = ()) -> _M:
    """The same model, with its call and its own public methods (`generate`, `encode`, ...) run in the block.

    The result shares all state with `model`, which itself keeps stock behaviour. It works from any thread,
    has the same `state_dict` keys, and can be pickled and copied. A plain function is simply decorated.
    """
    if not callable(model) or isinstance(model, type):
        raise TypeError(f"wrap takes a torch module or a function, not {model!r}")
    block = invariant(allow)
    if not isinstance(model, Module):
        return block(model)
    original = getattr(type(model), _ORIGINAL, (model,))[0]
    wrapped = object.__new__(_subclass(type(original), original, block))
    object.__setattr__(wrapped, "__dict__", vars(original))
    return cast(_M, wrapped)


def _subclass(base: type[Module], original: Module, block: invariant) -> type[Module]:
    # Libraries look a model's class up by name and module, so the subclass keeps both.
    members: dict[str, Any] = {
        "__module__": base.__module__,
        "__qualname__": base.__qualname__,
        "__doc__": base.__doc__,
        "__call__": block(base.__call__),
        "__reduce_ex__": lambda self, protocol: (wrap, (_unwrapped(self), sorted(block._allowed))),
        "__deepcopy__": None,  # so that copying goes through __reduce_ex__
        _ORIGINAL: (original,),
        **_entry_points(base, original, block),
        **_class_methods(base),
    }
    if successor := getattr(base, "cls_to_become", None):  # a lazy module changes class at its first call
        members["cls_to_become"] = _subclass(successor, original, block)
    return types.new_class(base.__name__, (base,), exec_body=lambda namespace: namespace.update(members))


def _entry_points(base: type[Module], original: Module, block: invariant) -> dict[str, Any]:
    """Overrides each attribute through which a caller can reach the model's code."""
    members: dict[str, Any] = {"forward": _Method("forward", base, block)}
    for name in filter(_is_own_and_public, {*dir(base), *vars(original)}):
        member = inspect.getattr_static(original, name, None)
        if _is_function(member):
            members[name] = _Method(name, base, block)
        elif type(member) is property:  # it may hand out a function, as a method in all but name
            members[name] = member.getter(partial(_covered_value, member.__get__, block))
    # Compiled models and adapters pass calls on to an inner model.
    if base.__getattr__ is not Module.__getattr__:
        members["__getattr__"] = lambda self, name: _delegated(self, name, base, block)
    return members


def _class_methods(base: type[Module]) -> dict[str, Any]:
    """They stay bound to the base, since the subclass cannot be pickled, as a worker's target must be."""
    return {
        name: staticmethod(getattr(base, name))
        for name in dir(base)
        if not name.startswith("__") and isinstance(inspect.getattr_static(base, name, None), classmethod)
    }


def _is_own_and_public(name: str) -> bool:
    return not (name.startswith("_") or hasattr(Module, name))


def _is_function(value: Any) -> bool:
    return isinstance(value, _FUNCTIONS) and not inspect.iscoroutinefunction(value)


def _covered_value(get: Callable[[Module], Any], block: invariant, model: Module) -> Any:
    value = get(model)
    return block(value) if _is_function(value) else value


def _delegated(model: Module, name: str, base: type[Module], block: invariant) -> Any:
    value: Any = base.__getattr__(model, name)
    if not (_is_function(value) and _is_own_and_public(name)):
        return value
    # A loaded script keeps the method there, where the next lookup would find it bare.
    if name in vars(model):
        setattr(type(model), name, _Method(name, base, block))
    return block(value)


def _unwrapped(wrapped: Module) -> Module:
    """The original where it is still the same model: hooks and bound methods may refer to it."""
    original: Module = getattr(wrapped, _ORIGINAL)[0]
    base: type[Any] = type(wrapped).__mro__[1]
    if vars(original) is vars(wrapped) and type(original) is base:
        return original
    twin: Module = object.__new__(base)
    object.__setattr__(twin, "__dict__", vars(wrapped))
    return twin


class _Method:
    """Wraps a method as it is looked up, since libraries such as accelerate replace it on the instance."""

    def __init__(self, name: str, base: type, block: invariant) -> None:
        self._name, self._base, self._block = name, base, block

    def __get__(self, model: Module | None, owner: type) -> Any:
        if model is not None and self._name in vars(model):
            method = vars(model)[self._name]
        else:
            method = getattr(self._base, self._name) if model is None else self._bound(model)
        if inspect.ismethod(method) and method.__self__ is model and _is_function(method):
            return types.MethodType(self._block(method.__func__), model)  # a method can be pickled
        return self._block(method) if callable(method) and not inspect.iscoroutinefunction(method) else method

    def _bound(self, model: Module) -> Any:
        member = inspect.getattr_static(self._base, self._name)
        return member.__get__(model, self._base)

    def __set__(self, model: Module, value: Any) -> None:
        vars(model)[self._name] = value

    def __delete__(self, model: Module) -> None:
        del vars(model)[self._name]
