"""The weights that a model's plans hold as constants."""

import functools
import weakref
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook

from samebits._ops import graph
from samebits.torch._compile import dynamo


def marks_of(weights: Sequence[Tensor]) -> object:
    """It changes when one is replaced, gets other memory, or is written in a way that torch counts."""
    return [*map(id, weights)], [*map(Tensor.data_ptr, weights)], dynamo.write_counts(weights)


class Holder(Protocol):
    def drop_plan(self) -> None: ...


class FrozenWeights:
    """A model's plans share their packed copies, so a change to one weight ends them all."""

    def __init__(self) -> None:
        self._holders: weakref.WeakSet[Holder] = weakref.WeakSet()
        self.thaw()

    def thaw(self) -> None:
        for holder in self._holders:
            holder.drop_plan()
        self._packed = graph.Frozen()
        self._taken: list[tuple[Sequence[Tensor], object]] = []
        _in_use.discard(self)

    def take(self, holder: Holder, weights: Sequence[Tensor]) -> graph.Frozen:
        """What to record the holder's plan with."""
        if any(marks_of(earlier) != marks for earlier, marks in self._taken):
            self.thaw()
        self._holders.add(holder)
        self._taken.append((weights, marks_of(weights)))
        _in_use.add(self)
        _watch_optimisers()
        return self._packed

    def has_any(self, ids: set[int]) -> bool:
        return any(not ids.isdisjoint(map(id, weights)) for weights, _ in self._taken)


_in_use: weakref.WeakSet[FrozenWeights] = weakref.WeakSet()


@functools.cache
def _watch_optimisers() -> None:
    """Torch counts neither the writes of a fused optimiser, nor those of one that goes through `.data`."""
    register_optimizer_step_post_hook(torch.compiler.disable(_after_step))


def _after_step(optimiser: Optimizer, *_: object) -> None:
    if _in_use:
        stepped = {id(x) for group in optimiser.param_groups for x in group["params"]}
        with dynamo.lock:
            for frozen in [frozen for frozen in _in_use if frozen.has_any(stepped)]:
                frozen.thaw()
