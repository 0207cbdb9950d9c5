"""Opens and ends blocks, in any order, and keeps torch's mode stacks in step with those that are open.

Ctrl-C can land between any two lines. So a block lists each mode before the mode goes on, and ending a block
can be done again from the start.
"""

from collections.abc import Callable
from types import TracebackType
from typing import Any

import torch

from samebits._ops import runtime
from samebits.torch import _frames, _internals, _torchscript
from samebits.torch._backward import GraphWatch
from samebits.torch._modes import DispatchMode, FunctionMode
from samebits.torch._refusals import refuse_recording
from samebits.torch._state import OpenBlock, state

# The dispatch modes that blocks have turned on, on every thread.
_environments: dict[DispatchMode, runtime.FloatEnvironment] = {}


def open_block(block: OpenBlock, own_function_mode: Any = None) -> None:
    """If this raises, the caller has to call `end_block`."""
    refuse_recording()
    _torchscript.guard_against_fusion(lambda: bool(state.blocks))
    torch.get_num_threads()  # a new thread takes on torch's count only when torch first needs it
    state.add(block)
    dispatch = _share(block, DispatchMode, _internals.dispatch_modes())
    if dispatch is None:
        block.modes.append(dispatch := DispatchMode(watch=GraphWatch()))
        _environments[dispatch] = runtime.FloatEnvironment()
        _environments[dispatch].__enter__()
        _internals.push_dispatch_mode(dispatch)
        _internals.announce_dispatch_modes(on_any_thread=True)
    if _share(block, FunctionMode, _internals.function_modes()) is None:
        _push_function_mode(block, FunctionMode(dispatch.watch))
    if own_function_mode is not None:
        _push_function_mode(block, own_function_mode)


def _share(block: OpenBlock, kind: type[Any], stack: list[Any]) -> Any:
    """The mode of this kind that is on already. If a block turned it on, the last one to end turns it off."""
    for mode in stack:
        if isinstance(mode, kind) and not mode.ended:
            if _is_needed(mode):
                block.modes.append(mode)
            return mode
    return None


def _push_function_mode(block: OpenBlock, mode: Any) -> None:
    block.modes.append(mode)
    _internals.push_function_mode(mode)


def _is_needed(mode: Any) -> bool:
    return any(mode in block.modes for block in state.blocks)


def end_block(block: OpenBlock, trace: TracebackType | None = None) -> None:
    """`trace` belongs to the exception that ends the block, which may have cut an op short."""
    if trace is not None:
        _frames.return_lent_function_modes(trace)
    if block in state.blocks:
        state.blocks.remove(block)
    ending = [mode for mode in block.modes if not _is_needed(mode)]
    if ending or trace is not None:
        _turn_off(ending, block.modes)
    if trace is not None:
        _put_back_function_modes(block.modes)
    if not state.in_force():  # other tasks may keep the mode on for long, and this one's graph is complete
        for mode in block.modes:
            if mode in _environments:
                mode.cover_backward()
    block.modes, block.noise, block.skipping = [], None, None  # a context may hold the block for long


def _turn_off(ending: list[Any], used: list[Any]) -> None:
    # The garbage collector may end a generator's block during an op, when the mode is off its stack and will
    # be put back. The mark makes it pass everything on.
    for mode in ending:
        mode.ended = True
    _internals.set_function_modes(_still_on(_internals.function_modes(), FunctionMode, used))
    _internals.set_dispatch_modes(_still_on(_internals.dispatch_modes(), DispatchMode, used))
    for mode in ending:
        if mode in _environments:
            _environments[mode].__exit__()
            mode.cover_backward()
            del _environments[mode]
    announce_modes()


def announce_modes() -> None:
    _internals.announce_dispatch_modes(on_any_thread=bool(_environments))


def _put_back_function_modes(used: list[Any]) -> None:
    """An op that was cut short may have lost a mode that an outer block needs."""
    for mode in used:
        if isinstance(mode, FunctionMode) and not mode.ended and mode not in _internals.function_modes():
            _internals.push_function_mode(mode)


def _still_on(stack: list[Any], kind: type[Any], used: list[Any]) -> list[Any]:
    """An op that was cut short may have left one of our modes on its stack twice."""
    kept: list[Any] = []
    for mode in stack:
        is_ours = isinstance(mode, kind) or mode in used
        if not (is_ours and (mode.ended or mode in kept)):
            kept.append(mode)
    return kept


def exit_block(
    opener: object, chosen: list[OpenBlock], kind: Any = None, error: Any = None, trace: Any = None
) -> None:
    if not chosen:
        # Tasks may share one object. Their own entries come last, and so are preferred.
        entries = [block for block in (*state.blocks, *state.in_force()) if block.opener is opener]
        if not entries:
            raise RuntimeError(
                "this block is not open on this thread, so the code since it moved here had stock bits.\n"
                "A generator that moves between threads needs wrap or @invariant(), in place of `with`."
            )
        chosen.append(entries[-1])
    end_block(chosen[0], None if kind is GeneratorExit else trace)  # that one may come in the middle of an op


# The `__exit__` method of every class that opens blocks.
exit_method: Callable[..., None] = runtime.run_to_completion(exit_block)

_internals.hide_from_compiler(exit_block)
