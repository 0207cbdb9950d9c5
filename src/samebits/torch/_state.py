"""Which blocks are open on this thread, and which of them bind the running code.

torch's modes belong to a thread, so any open block keeps them on for all of its asyncio tasks. What a block
allows or asks for follows the context instead: it reaches the task that opened it, and that task's children.
"""

import threading
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Skipping(NamedTuple):
    """Where a block with `skip_masked` was entered."""

    node: Any  # of the backward pass that was running, or None
    checkpoints: list[Any]  # those that were open, whose recomputation will enter the block again


@dataclass(eq=False)
class OpenBlock:
    """One entry into a block."""

    opener: object  # the object whose `__exit__` ends it
    allowed: frozenset[str]
    stock_ops: Counter[str]
    remember_padding: bool = False
    skipping: Skipping | None = None
    follows_work: bool = False  # onto the threads and tasks that start inside it
    modes: list[Any] = field(default_factory=list)  # those that have to stay on while it is open
    noise: Callable[..., Any] | None = None  # set by `seeded`, which takes over the random ops


_entered: ContextVar[tuple[OpenBlock, ...]] = ContextVar("samebits_entered", default=())
_may_draw: ContextVar[tuple[OpenBlock, ...]] = ContextVar("samebits_may_draw", default=())


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.blocks: list[OpenBlock] = []
        self.shows_ops = False  # to `trace record`, which would not see a fused recurrent layer
        self.lend_zeros: Callable[..., Any] | None = None  # `distributed.backward` does, to an embedding

    def add(self, block: OpenBlock) -> None:
        """To end the block, take it from `blocks`. Contexts cannot be reached later, so they check there."""
        _entered.set((*self.in_force(), block))
        self.blocks.append(block)

    def in_force(self) -> list[OpenBlock]:
        return [block for block in _entered.get() if block in self.blocks]

    def granting(self) -> list[OpenBlock]:
        """Those whose `allow`, `remember_padding` and `skip_masked` apply.

        Code with no block of its own is under the mode only for the thread's blocks, as a server's handlers
        are for the one that its start-up task holds open. So it gets their terms.
        """
        return self.in_force() or self.blocks

    @property
    def noise(self) -> tuple[OpenBlock, ...] | None:
        """The `seeded` blocks in force, of which the last draws. Set it to None, and back, to pause them."""
        return tuple(block for block in _may_draw.get() if block in self.blocks) or None

    @noise.setter
    def noise(self, blocks: tuple[OpenBlock, ...] | None) -> None:
        _may_draw.set(blocks or ())


state = _ThreadState()

# An item for each open `_trainers.training_step_scope`. It binds all threads, as torch's generator does:
# a checkpoint may draw its masks on one thread, and replay them on another.
training_steps: list[None] = []
