"""`wrap`: a model that enters the block by itself."""

import inspect
import types
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial, partialmethod, singledispatchmethod
from typing import Any, NoReturn, TypeVar, cast

from torch.nn import Module

from samebits.torch._block import invariant
from samebits.torch._deferred import covered_function, stand_in
from samebits.torch._following import follow_tasks, follow_threads
from samebits.torch._refusals import recording_error
from samebits.torch._results import FUNCTIONS, Results, is_lazy
from samebits.torch._state import OpenBlock, state

_M = TypeVar("_M", bound=Callable[..., Any])

_ORIGINAL = "_samebits_original"
_BLOCK = "_samebits_block"

_CACHED_FUNCTION = type(cache(len))
_METHOD_DECORATORS = (_CACHED_FUNCTION, partialmethod, singledispatchmethod)


class WrapBlock(invariant):
    """Also covers the threads and tasks that start inside it, and the models that a call hands back."""

    def __init__(self, allow: Iterable[str], model: Any = None, skip_masked: bool = False) -> None:
        super().__init__(allow, skip_masked=skip_masked)
        self._model = model
        follow_threads()  # now, since the first call's arguments may hold a pool's bound `submit`

    def __reduce__(self) -> tuple[Any, ...]:  # a dataset that goes to a worker must not take the model along
        return self._with_options(WrapBlock), (sorted(self._allowed),)

    def module_call(self, base: type[Module]) -> Callable[..., Any]:
        """The wrapped model's `__call__`."""
        return self(base.__call__)

    def remake(self, model: Module) -> tuple[Any, ...]:
        """How a pickle wraps this model again."""
        return self._with_options(wrap), (model, sorted(self._allowed))

    def _with_options(self, make: Callable[..., Any]) -> Callable[..., Any]:
        """Without any, the pickle is one that earlier releases read too."""
        return partial(make, skip_masked=True) if self._skip_masked else make

    def _prepare(self, entry: OpenBlock) -> None:
        entry.follows_work = True
        follow_tasks()

    def __call__(self, function: _M) -> _M:
        return covered_function(function, self)

    def _cover_for(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Callable[[Any], Any]:
        if any(entry.opener is self for entry in state.in_force()):
            return super()._cover_for(function, arguments)  # the model's own code may compare what it gets
        results = Results(self, self._wrap_derived, (self._model, *arguments))
        if function is not Module.__call__:  # it makes no models, and is where the time would show
            results.note_layout()
        return results.cover

    def _wrap_derived(self, result: Module) -> Module:
        return result if is_wrapped(result) else wrap(result, self._allowed, skip_masked=self._skip_masked)


def wrap(model: _M, allow: Iterable[str] = (), *, skip_masked: bool = False) -> _M:
    """The same model, with its call and its own public methods (`generate`, `encode`, ...) run in the block.

    The result shares all state with `model`, which itself keeps stock behaviour. It works from any thread,
    has the same `state_dict` keys, and can be pickled and copied. It also takes a plain function.

    What a call hands back to compute later, such as an iterator, a coroutine or a new model, is covered too.
    So are the threads and asyncio tasks that it starts.

    `skip_masked` is as for `invariant`. A model that has it keeps it when it is wrapped again.
    """
    return wrap_in(partial(WrapBlock, allow, skip_masked=skip_masked), model, "wrap")


def is_wrapped(model: Module) -> bool:
    return hasattr(type(model), _ORIGINAL)


def block_of(model: Module) -> WrapBlock | None:
    """The one that a wrapped model's calls enter."""
    return getattr(type(model), _BLOCK, None)


def wrap_in(block_for: Callable[..., WrapBlock], model: _M, caller: str) -> _M:
    if not callable(model) or isinstance(model, type):
        raise TypeError(f"{caller} takes a torch module or a function, not {model!r}")
    if not isinstance(model, Module):
        return block_for(getattr(model, "__self__", None))(model)
    if (earlier := block_of(model)) is not None and earlier._skip_masked:
        block_for = partial(block_for, skip_masked=True)
    original = getattr(type(model), _ORIGINAL, (model,))[0]
    wrapped = object.__new__(_subclass(type(original), original, block_for(original)))
    object.__setattr__(wrapped, "__dict__", vars(original))
    return cast(_M, wrapped)


def _subclass(base: type[Module], original: Module, block: WrapBlock) -> type[Module]:
    # Libraries look a model's class up by name and module, so the subclass keeps both.
    members: dict[str, Any] = {
        "__module__": base.__module__,
        "__qualname__": base.__qualname__,
        "__doc__": base.__doc__,
        "__call__": block.module_call(base),
        "__reduce_ex__": lambda self, protocol: block.remake(unwrapped(self)),
        "__deepcopy__": None,  # so that copying goes through __reduce_ex__
        "__prepare_scriptable__": _refuse_scripting,
        _ORIGINAL: (original,),
        _BLOCK: block,
        **_entry_points(base, original, block),
        **_class_methods(base),
    }
    if successor := getattr(base, "cls_to_become", None):  # a lazy module changes class at its first call
        members["cls_to_become"] = _subclass(successor, original, block)
    return types.new_class(base.__name__, (base,), exec_body=lambda namespace: namespace.update(members))


def _refuse_scripting(model: Module) -> NoReturn:
    raise recording_error("torch.jit.script")


def _entry_points(base: type[Module], original: Module, block: invariant) -> dict[str, Any]:
    """Overrides each attribute through which a caller can reach the model's code."""
    members: dict[str, Any] = {"forward": _Method("forward", base, block)}
    for name in filter(_is_own_and_public, {*dir(base), *vars(original)}):
        member = inspect.getattr_static(original, name, None)
        if _is_function(member) or isinstance(member, _METHOD_DECORATORS):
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
    return isinstance(value, (*FUNCTIONS, staticmethod))


def _covered_value(get: Callable[[Module], Any], block: invariant, model: Module) -> Any:
    value = get(model)
    if _is_function(value):
        return block(value)
    return block._cover_for(get, ())(value) if is_lazy(value) else value


def _delegated(model: Module, name: str, base: type[Module], block: invariant) -> Any:
    value: Any = base.__getattr__(model, name)
    if not (_is_function(value) and _is_own_and_public(name)):
        return value
    # A loaded script keeps the method there, where the next lookup would find it bare.
    if name in vars(model):
        setattr(type(model), name, _Method(name, base, block))
    return block(value)


def unwrapped(wrapped: Module) -> Module:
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
        if isinstance(getattr(method, "__func__", method), _CACHED_FUNCTION):
            return stand_in(method, self._block)  # which keeps `cache_clear` within reach
        if inspect.ismethod(method) and method.__self__ is model and _is_function(method):
            return types.MethodType(self._block(method.__func__), model)  # a method can be pickled
        return self._block(method) if callable(method) else method

    def _bound(self, model: Module) -> Any:
        member = inspect.getattr_static(self._base, self._name)
        return member.__get__(model, self._base)

    def __set__(self, model: Module, value: Any) -> None:
        vars(model)[self._name] = value

    def __delete__(self, model: Module) -> None:
        del vars(model)[self._name]
