"""Draws that a `DataLoader` makes inside a block. They belong to no row, and count among no module's.

That holds for an iterator that a block has started. One that was made outside, or that has its own generator,
runs its sampler and its dataset as any other code in the block: released programs have those bits.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from types import FrameType
from typing import Any
from weakref import WeakSet

import numpy as np
import torch

from samebits.random._draw import Draw
from samebits.torch import _frames, _internals
from samebits.torch._allow import is_allowed
from samebits.torch._seeded.sites import Modules
from samebits.torch._state import state

# By id, since a code object hashes all its contents each time.
_FETCHING = frozenset(map(id, _frames.LOADER_FETCHING_CODES))
_LOADING = _FETCHING | frozenset(map(id, (*_frames.LOADER_STARTING_CODES, _frames.LOADER_INDEX_CODE)))

_DRAW_SEED = torch.ops.aten.random_.default  # with no bound, so no stream has it

# The iterators whose seed a block gave. They stay so in any later block, and in their forked workers.
_started: WeakSet[object] = WeakSet()


def _loader_frames() -> list[FrameType]:
    return [frame for frame in _frames.frames() if id(frame.f_code) in _LOADING]


class Loaders:
    """Those that run inside one block. A block that is opened in a dataset's code is not their concern."""

    def __init__(self, seed: int, step: int, modules: Modules) -> None:
        self._seed, self._step, self._modules = seed, step, modules
        self._outer = len(_loader_frames())
        self._counts: Counter[str] = Counter()

    def runner(self, op: _internals.Op) -> Callable[[Callable[[], Any]], Any] | None:
        """What runs the present draw, if it is a loader's."""
        frames = _loader_frames()
        if len(frames) <= self._outer:
            return None
        inside = takewhile(lambda frame: frame is not frames[0], _frames.frames())
        if any(map(self._is_the_models, inside)):
            return None
        iterator, needs_seed = _frames.loader_iterator_around(frames[0])
        # A program that allows the seed's op keeps stock's order.
        gives_seeds = not is_allowed(_DRAW_SEED, state.granting())
        if needs_seed and gives_seeds:
            _started.add(iterator)
        if id(frames[0].f_code) in _FETCHING:
            return _from_the_generator if iterator in _started else None
        if iterator not in _started and not (op is _DRAW_SEED and gives_seeds):
            return None
        # Counted apart, so that the order is the same with any workers, persistent or not.
        return partial(
            self._from_the_seed, "order" if frames[0].f_code is _frames.LOADER_INDEX_CODE else "start"
        )

    def _is_the_models(self, frame: FrameType) -> bool:
        owner = frame.f_locals.get("self") if frame.f_code.co_varnames[:1] == ("self",) else None
        return isinstance(owner, torch.nn.Module) and self._modules.path_of(owner) is not None

    def _from_the_seed(self, purpose: str, draw: Callable[[], Any]) -> Any:
        stream = Draw(self._seed, f"samebits.loader.{purpose}", self._step, self._counts[purpose], ())
        self._counts[purpose] += 1
        before = torch.get_rng_state()
        try:
            torch.default_generator.manual_seed(int(stream.bits(np.uint64)))
            return _from_the_generator(draw)
        finally:
            torch.set_rng_state(before)


def _from_the_generator(draw: Callable[[], Any]) -> Any:
    """The mode spells some random ops with others, which are part of the same draw."""
    blocks, state.noise = state.noise, None
    try:
        return draw()
    finally:
        state.noise = blocks
