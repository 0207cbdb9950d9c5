"""`wrap`: a model that enters the block by itself."""

import inspect
import types
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar, cast

from torch.nn import Module

from samebits.torch._block import invariant

_M = TypeVar("_M", bound=Callable[..., Any])

_ORIGINAL = "_samebits_original"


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
    }
    for name in {"forward", *dir(base), *vars(original)}:
        if name == "forward" or not (name.startswith("_") or hasattr(Module, name)):
            member = inspect.getattr_static(original, name, None)
            if (
                name == "forward"
                or inspect.isfunction(member)
                or inspect.ismethod(member)
                or isinstance(member, partial)
            ):
                members[name] = _Method(name, base, block)
    if successor := getattr(base, "cls_to_become", None):  # a lazy module changes class at its first call
        members["cls_to_become"] = _subclass(successor, original, block)
    return types.new_class(base.__name__, (base,), exec_body=lambda namespace: namespace.update(members))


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
        return self._block(method) if callable(method) and not inspect.iscoroutinefunction(method) else method

    def _bound(self, model: Module) -> Any:
        member = inspect.getattr_static(self._base, self._name)
        return member.__get__(model, self._base)

    def __set__(self, model: Module, value: Any) -> None:
        vars(model)[self._name] = value

    def __delete__(self, model: Module) -> None:
        del vars(model)[self._name]
