"""`compile`: a wrapped model whose module calls go to its compiler first."""

import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

import torch
from torch.nn import Module

from samebits._ops import runtime
from samebits.torch import _internals, _skipping, _switch
from samebits.torch._compile import dynamo
from samebits.torch._compile.compiler import Compiler
from samebits.torch._refusals import refuse_recording
from samebits.torch._state import OpenBlock, state
from samebits.torch._wrap import WrapBlock, is_wrapped, unwrapped, wrap_in

_M = TypeVar("_M", bound=Callable[..., Any])

# On all threads. Module calls are intercepted only while there is one, so that other code pays nothing.
_open_blocks: set[OpenBlock] = set()
_open_blocks_lock = threading.RLock()


def compile(model: _M, freeze: bool = False, allow: Iterable[str] = (), *, skip_masked: bool = False) -> _M:
    """As `wrap`, and with its bits, but a module's call runs as one native plan where it can be captured.

    New batch sizes and lengths need no new compilation. What cannot be captured runs as under `wrap`.

    Weights are read at each call. With `freeze`, calls that need no gradient use copies that are packed once.
    Those follow a change that torch counts, such as `load_state_dict`, but not one made through `.data`.
    """
    if not isinstance(freeze, bool):
        raise TypeError(f"freeze must be True or False, not {freeze!r}; pass op names as allow=[...]")
    return wrap_in(partial(_CompileBlock, allow, freeze, skip_masked=skip_masked), model, "compile")


def _exit(opener: object, chosen: list[OpenBlock], *error: Any) -> None:
    _switch.exit_block(opener, chosen, *error)
    with _open_blocks_lock:
        _open_blocks.discard(chosen[0])
        if not _open_blocks:
            dynamo.intercept_module_calls(None)


class _CompileBlock(WrapBlock):
    """Inside it, the modules that the model's Python calls get their own turn to be captured."""

    def __init__(self, allow: Iterable[str], freeze: bool, model: Any, skip_masked: bool) -> None:
        super().__init__(allow, model, skip_masked)
        self.freeze = freeze
        modules = model.modules() if isinstance(model, Module) else ()
        self.compiler = Compiler(OpenBlock(None, self._allowed, self.stock_ops), freeze, modules)

    def _prepare(self, entry: OpenBlock) -> None:
        super()._prepare(entry)
        with _open_blocks_lock:
            _open_blocks.add(entry)
            dynamo.intercept_module_calls(_call_module)

    __exit__ = runtime.run_to_completion(_exit)

    def module_call(self, base: type[Module]) -> Callable[..., Any]:
        eager, compiler = super().module_call(base), self.compiler

        def cover(args: Any, kwargs: Any, result: Any) -> Any:
            return self._cover_for(Module.__call__, (*args, *kwargs.values()))(result)

        def call(model: Module, /, *args: Any, **kwargs: Any) -> Any:
            refuse_recording()  # first, as in a wrapped call
            return compiler.call(
                unwrapped(model), args, kwargs, partial(eager, model), partial(cover, args, kwargs)
            )

        _internals.hide_from_compiler(call)
        return _skipping.throughout(call) if self._skip_masked else call  # a plan runs with no block open

    def remake(self, model: Module) -> tuple[Any, ...]:
        return self._with_options(compile), (model, self.freeze, sorted(self._allowed))


def _call_module(module: Module, /, *args: Any, **kwargs: Any) -> Any:
    if not torch.compiler.is_dynamo_compiling() and not is_wrapped(module):
        for entry in reversed(state.in_force()):
            if isinstance(block := entry.opener, _CompileBlock) and _is_worth_a_plan(module, block.freeze):
                return block.compiler.call(
                    module, args, kwargs, partial(dynamo.call_past_interception, module)
                )
    return dynamo.call_past_interception(module, *args, **kwargs)


def _is_worth_a_plan(module: Module, freeze: bool) -> bool:
    """A single layer gains only from packed weights."""
    return bool(_internals.child_slots(module)) or (
        freeze and not torch.is_grad_enabled() and any(x.ndim > 1 for x in module.parameters())
    )


_internals.hide_from_compiler(_exit)
