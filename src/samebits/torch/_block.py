"""`invariant`: turns the modes on for a block or a function."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack
from typing import Any, Self, TypeVar, cast

import torch

from samebits import _core
from samebits.torch import _internals, _packing
from samebits.torch._modes import DispatchMode, FunctionMode, state
from samebits.torch._refusals import OpenBlock

_F = TypeVar("_F", bound=Callable[..., Any])


class invariant:
    """Inside this block, on this thread, every op is invariant or raises `UnsupportedError`.

    `allow` names ops that may run with stock bits where they are not covered, such as "linalg_svd". Those
    that did run are counted in `stock_ops`. Blocks nest, and an op allowed by any open block runs. It also
    decorates a function: `@invariant()`.

    With `remember_padding`, torch's `pad_packed_sequence` restores the padded length that went into
    `pack_padded_sequence`, unless it is given a `total_length`.
    """

    def __init__(self, allow: Iterable[str] = (), *, remember_padding: bool = False) -> None:
        if isinstance(allow, str) or not isinstance(allow, Iterable):
            hint = "write @invariant() with brackets" if callable(allow) else 'as in allow=["linalg_svd"]'
            raise TypeError(f"allow must be a list of op names, not {allow!r}; {hint}")
        self._allowed = frozenset(_checked_name(name) for name in allow)
        self._remember_padding = remember_padding
        self.stock_ops: Counter[str] = Counter()

    def __enter__(self) -> Self:
        with ExitStack() as exits:
            exits.enter_context(_core.FloatEnvironment())
            if not any(isinstance(mode, DispatchMode) for mode in _internals.dispatch_modes()):
                exits.enter_context(DispatchMode())
            if not any(isinstance(mode, FunctionMode) for mode in _internals.function_modes()):
                exits.enter_context(FunctionMode())
            if self._remember_padding:
                exits.enter_context(_packing.requested())
            state.blocks.append(OpenBlock(self._allowed, self.stock_ops, exits.pop_all()))
        return self

    def __exit__(self, *exception: object) -> None:
        state.blocks.pop().exits.close()

    def __call__(self, function: _F) -> _F:
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                "invariant() cannot decorate an async function; use `with invariant():` between awaits"
            )

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                result = function(*args, **kwargs)
            return self._resume_inside(result) if inspect.isgenerator(result) else result

        return cast(_F, call)

    def _resume_inside(self, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """A generator's body runs after the call has returned, so each step enters the block again."""
        step: Callable[[Any], Any] = generator.send
        message = None
        while True:
            try:
                with self:
                    item = step(message)
            except StopIteration as stop:
                return stop.value
            try:
                step, message = generator.send, (yield item)
            except BaseException as error:
                step, message = generator.throw, error


def _checked_name(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"allow must hold op names as strings, not {name!r}")
    parts = name.replace("::", ".").removeprefix("aten.").split(".")
    if hasattr(torch.ops.aten, parts[0]):
        return parts[0]
    if len(parts) > 1 and hasattr(getattr(torch.ops, parts[0]), parts[1]):
        return ".".join(parts[:2])
    raise ValueError(f"allow names {name!r}, which is no torch op; use the name that UnsupportedError gives")
