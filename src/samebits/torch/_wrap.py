"""`wrap`: a model that enters the block by itself."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from torch.nn import Module

from samebits.torch._block import invariant

_M = TypeVar("_M", bound=Callable[..., Any])

_ORIGINAL_CLASS = "_samebits_original_class"


def wrap(model: _M, allow: Iterable[str] = ()) -> _M:
    """The same model, with its call and its own public methods (`generate`, `encode`, ...) run in the block.

    The result shares all state with `model`, which itself keeps stock behaviour. It works from any thread, has
    the same `state_dict` keys, and can be pickled and copied. A plain function is simply decorated.
    """
    if not callable(model) or isinstance(model, type):
        raise TypeError(f"wrap takes a torch module or a function, not {model!r}")
    block = invariant(allow)
    if not isinstance(model, Module):
        return block(model)
    base = getattr(type(model), _ORIGINAL_CLASS, type(model))
    # Libraries look a model's class up by name and module, so the subclass keeps both.
    members: dict[str, Any] = {
        "__module__": base.__module__,
        "__qualname__": base.__qualname__,
        "__doc__": base.__doc__,
        "__reduce_ex__": lambda self, protocol: (wrap, (_sharing_state(self, base), sorted(block._allowed))),
        "__deepcopy__": None,  # so that copying goes through __reduce_ex__
        _ORIGINAL_CLASS: base,
    }
    for name in dir(base):
        own = name in ("__call__", "forward") or not (name.startswith("_") or hasattr(Module, name))
        if own and inspect.isfunction(method := inspect.getattr_static(base, name, None)):
            members[name] = method if inspect.iscoroutinefunction(method) else block(method)
    return cast(_M, _sharing_state(model, type(base)(base.__name__, (base,), members)))


def _sharing_state(model: Module, cls: type[Module]) -> Module:
    twin = object.__new__(cls)
    object.__setattr__(twin, "__dict__", vars(model))
    return twin
