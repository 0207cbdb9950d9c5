"""Whether `skip_masked` binds the running code, and what to say where it cannot be kept."""

import functools
import warnings
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from torch import Tensor

from samebits._support.errors import UnsupportedError
from samebits.torch import _frames, _internals
from samebits.torch._callsite import describe_callsite, warning_level
from samebits.torch._state import OpenBlock, Skipping, state

# Low enough for any number that models mask with, such as -10,000, after a score was added to it.
_LOOKS_MASKED = -8192.0

# Set around a softmax whose masked keys have been moved to the end.
gaps_are_closed = ContextVar("samebits_gaps_are_closed", default=False)


def from_here() -> Skipping:
    """For a block that is about to open."""
    return Skipping(_internals.running_node(), [each.holder for each in _frames.open_checkpoints()])


def _in_force() -> list[Skipping]:
    """Outermost first."""
    found = [block.skipping for block in state.granting() if block.skipping]
    node = _internals.running_node()
    if node is not None and _frames.is_recomputing():
        # It has to take the route of its first run, whichever blocks are around the backward pass.
        return [skipping for skipping in found if skipping.node is node]
    return found


def is_on() -> bool:
    for block in state.blocks:  # first, since most programs never ask for it
        if block.skipping:
            return bool(_in_force())
    return False


def throughout(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function with `skip_masked` on. This turns on no mode."""

    def call(*args: Any, **kwargs: Any) -> Any:
        block = OpenBlock(None, frozenset(), Counter(), skipping=from_here())
        try:
            state.add(block)
            return function(*args, **kwargs)
        finally:
            block.skipping = None
            if block in state.blocks:
                state.blocks.remove(block)

    _internals.hide_from_compiler(call)
    return functools.wraps(function)(call)


class _Recomputed:
    """Stands in for a checkpoint's function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = throughout(function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


def pass_to_checkpoints() -> None:
    """Makes those that began inside the block skip again, wherever and whenever their backward pass runs."""
    outer = _in_force()[0].checkpoints
    for place in _frames.open_checkpoints():
        if any(place.holder is holder for holder in outer):
            return
        # `seeded` has a stand-in too, which it must find on the outside.
        inner = _frames.Recomputation(place.get(), "recomputes")
        target = inner if hasattr(*inner) else place
        if not isinstance(target.get(), _Recomputed):
            target.set(_Recomputed(target.get()))


def refusal(what: str, way_out: str) -> UnsupportedError:
    return UnsupportedError(
        f"skip_masked=True does not cover {what}{describe_callsite()}.\n{way_out}, or leave skip_masked out."
    )


def may_be_attention(x: Tensor, axis: int) -> bool:
    """Of a softmax that `skip_masked` binds, and that is not one of its own."""
    return is_on() and not gaps_are_closed.get() and x.ndim >= 3 and axis in (-1, x.ndim - 1)


def warn_of_masked_scores(x: Tensor, axis: int) -> None:
    """For a softmax. A mask that has been added to the scores can no longer be taken out of them."""
    if may_be_attention(x, axis) and (x <= _LOOKS_MASKED).any():
        warnings.warn(
            "this softmax has masked scores. If it is attention that is spelled by hand, "
            "skip_masked=True does not cover it: a gap among its keys moves bits, and a masked NaN spreads.\n"
            'Use scaled_dot_product_attention; in transformers, attn_implementation="sdpa".',
            RuntimeWarning,
            stacklevel=warning_level(),
        )
