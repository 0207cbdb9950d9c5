"""Covers a function, and whatever it hands back that computes later: each step enters the block again."""

import asyncio
import copy
import functools
import inspect
import io
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from torch.nn import Module

from samebits.torch import _internals
from samebits.torch._modes import note_results
from samebits.torch._refusals import refuse_recording

if TYPE_CHECKING:
    from samebits.torch._block import invariant

_F = TypeVar("_F", bound=Callable[..., Any])

_STEPPED = (Iterator, AsyncIterator, Awaitable)
_NOT_STEPPED = (io.IOBase, asyncio.Future, Module)

# Python looks special methods up on the class, so a stand-in has to define those that its target has.
# These few make or inspect the object, and run none of its work.
_NOT_FORWARDED = frozenset(
    {"__class_getitem__", "__del__", "__getattr__", "__init__", "__init_subclass__", "__subclasshook__"}
)


def covered_function(function: _F, block: "invariant") -> _F:
    def call(*args: Any, **kwargs: Any) -> Any:
        refuse_recording()  # first, since a strict export gives up at the next line, with no word of why
        return _run(block, function, *args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:  # servers ask whether a handler is async
        return await call(*args, **kwargs)

    _internals.hide_from_compiler(call)
    return cast(_F, functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call))


def _run(block: "invariant", function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    cover = block._cover_for(function, (*args, *kwargs.values()))
    try:
        with block:
            result = function(*args, **kwargs)
            if _internals.in_func_transform():  # no mode sees what an autograd.Function returns there
                note_results(_internals.tree_leaves(result))
    except StopIteration as stop:  # it carries the result of a generator or a coroutine
        stop.value = cover(stop.value)
        raise
    return cover(result)


def runs_in_steps(kind: type) -> bool:
    return issubclass(kind, _STEPPED) and not issubclass(kind, _NOT_STEPPED)


def covered_steps(block: "invariant", arguments: Sequence[Any], value: Any) -> Any:
    """The value itself, unless it is an iterator or an awaitable that the caller did not pass in."""
    if type(value) is types.GeneratorType:
        return _resume_inside(value, block)
    if not runs_in_steps(type(value)) or any(value is argument for argument in arguments):
        return value
    return stand_in(value, block)


def _resume_inside(generator: Generator[Any, Any, Any], block: "invariant") -> Generator[Any, Any, Any]:
    """Itself a generator, so that the target's clean-up runs in the block even if it is only dropped."""
    step: Callable[[Any], Any] = generator.send
    message = None
    while True:
        try:
            item = _run(block, step, message)
        except StopIteration as stop:
            return stop.value
        try:
            step, message = generator.send, (yield item)
        except BaseException as error:
            step, message = generator.throw, error


def stand_in(target: Any, block: "invariant") -> Any:
    """An object that passes for `target`, and runs each of its methods in the block."""
    if issubclass(type(target), _StandIn) and _parts_of(target)[1] is block:
        return target
    kind: type = type(target)
    proxy = object.__new__(_stand_in_class(kind))
    object.__setattr__(proxy, "target_and_block", (target, block))
    return proxy


class _StandIn:
    __slots__ = ("__weakref__", "target_and_block")

    def __getattribute__(self, name: str) -> Any:
        """Even `__class__`, which isinstance asks for, is the target's."""
        if name in ("__reduce_ex__", "__deepcopy__"):
            return object.__getattribute__(self, name)
        target, _ = _parts_of(self)
        value = getattr(target, name)
        if getattr(value, "__self__", None) is not target:
            return value
        return functools.update_wrapper(functools.partial(_call_method, self, name), value)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_parts_of(self)[0], name, value)

    def __delattr__(self, name: str) -> None:
        delattr(_parts_of(self)[0], name)

    def __dir__(self) -> list[str]:
        return dir(_parts_of(self)[0])

    def __eq__(self, other: object) -> bool:
        return bool(_parts_of(self)[0] == other)

    def __hash__(self) -> int:
        return hash(_parts_of(self)[0])

    def __repr__(self) -> str:
        return repr(_parts_of(self)[0])

    def __copy__(self) -> Any:
        target, block = _parts_of(self)
        return stand_in(copy.copy(target), block)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        target, block = _parts_of(self)
        return stand_in(copy.deepcopy(target, memo), block)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return stand_in, _parts_of(self)


def _parts_of(proxy: _StandIn) -> tuple[Any, "invariant"]:
    return cast("tuple[Any, invariant]", object.__getattribute__(proxy, "target_and_block"))


def _call_method(proxy: _StandIn, name: str, /, *args: Any, **kwargs: Any) -> Any:
    target, block = _parts_of(proxy)
    result = _run(block, getattr(target, name), *args, **kwargs)
    is_target = result is target or (issubclass(type(result), _StandIn) and _parts_of(result)[0] is target)
    return proxy if is_target else result


@functools.lru_cache(maxsize=1024)
def _stand_in_class(kind: type) -> type[_StandIn]:
    def forward(name: str) -> Callable[..., Any]:
        return lambda self, /, *args, **kwargs: _call_method(self, name, *args, **kwargs)

    members: dict[str, Any] = {
        name: forward(name)
        for base in kind.__mro__[:-1]
        for name, member in vars(base).items()
        if name.startswith("__") and name.endswith("__") and inspect.isroutine(member)
        if name not in _NOT_FORWARDED and name not in vars(_StandIn)
    }
    # Trainers rebuild a loader with `type(loader)(...)`, and dataclasses look for their fields on the type.
    members["__new__"] = lambda _, /, *args, **kwargs: kind(*args, **kwargs)
    if hasattr(kind, "__dataclass_fields__"):
        members["__dataclass_fields__"] = kind.__dataclass_fields__
    return type(kind.__name__, (_StandIn,), {"__slots__": (), "__module__": kind.__module__, **members})
