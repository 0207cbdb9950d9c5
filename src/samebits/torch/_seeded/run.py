"""One pass through a `seeded` block: takes each random op from the mode, and opens its stream."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch

from samebits._ops.table import Unsupported
from samebits._support.errors import UnsupportedError
from samebits.random._draw import Draw
from samebits.torch import _frames, _internals, _switch
from samebits.torch._callsite import describe_callsite
from samebits.torch._seeded import draws
from samebits.torch._seeded.axes import Axes
from samebits.torch._seeded.layout import Unclear
from samebits.torch._seeded.loaders import Loaders
from samebits.torch._seeded.sites import (
    Modules,
    Replay,
    Site,
    Sites,
    Surroundings,
    look_around,
)
from samebits.torch._seeded.watch import Watch
from samebits.torch._state import OpenBlock, state
from samebits.torch._table import ORDINARY_ROUTE


class Plan(NamedTuple):
    """A block's arguments, checked."""

    seed: int
    step: int
    modules: Modules
    axes: Axes


class Running:
    """A block that follows a plan. With a `record`, it is a checkpoint's recomputation."""

    def __init__(self, plan: Plan, allowed: Iterable[str] = (), record: Iterator[Site] | None = None) -> None:
        self._plan, self._allowed, self._record = plan, frozenset(allowed), record

    def __enter__(self) -> None:
        watch = Watch(len(self._plan.axes.rows))
        block = OpenBlock(self, self._allowed, Counter(), noise=_Run(self._plan, watch, Sites(self._record)))
        try:
            _switch.open_block(block, watch)
            state.noise = (*(state.noise or ()), block)
        except BaseException:
            _switch.end_block(block)
            raise

    __exit__ = _switch.exit_method


class _Run:
    """The mode hands it every op that may be random."""

    def __init__(self, plan: Plan, watch: Watch, sites: Sites) -> None:
        self._plan, self._watch, self._sites = plan, watch, sites
        self._node = _internals.running_node()
        # These will open the block again themselves.
        self._outer_checkpoints = [each.holder for each in _frames.open_checkpoints()]
        self._loaders = Loaders(plan.seed, plan.step, plan.modules)
        self._ops: list[_internals.Op] = []  # those running; the mode spells some with others

    def __call__(
        self, op: _internals.Op, args: tuple[Any, ...], kwargs: dict[str, Any], usual: Callable[[], Any]
    ) -> Any:
        # A few ops, such as poisson, take their generator by position.
        generator = args[-1] if args and isinstance(args[-1], torch.Generator) else kwargs.get("generator")
        if not _internals.is_global(generator):
            return usual()
        if (for_loader := self._loaders.runner(op)) is not None:
            return for_loader(usual)
        self._ops.append(op)
        try:
            return self._draw(_internals.op_name(op)[0], args, kwargs, usual)
        finally:
            self._ops.pop()

    def _draw(
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], usual: Callable[[], Any]
    ) -> Any:
        if handler := draws.HANDLERS.get(name):
            options = {key: value for key, value in kwargs.items() if key not in ("generator", "out")}
            result = handler(self._open_source, *args, **options)
            if result is ORDINARY_ROUTE:
                return usual()
            return kwargs["out"].resize_(result.shape).copy_(result) if "out" in kwargs else result
        before = torch.get_rng_state()
        result = usual()
        drew = not torch.equal(before, torch.get_rng_state())
        torch.set_rng_state(before)
        if refill := draws.REFILLS.get(name):
            return refill(self._open_source, result, args)
        if drew:
            raise Unsupported("has no named stream, so its noise would depend on the batch")
        return result

    def _open_source(self, distribution: str, shape: tuple[int, ...]) -> draws.Source:
        if _internals.running_node() is not self._node:
            raise UnsupportedError(
                f"noise was drawn during a backward pass{describe_callsite()}, where seeded cannot name it.\n"
                "To recompute activations, use torch.utils.checkpoint."
            )
        plan = self._plan
        around = look_around(plan.modules)
        site = self._sites.take(around.path, distribution, (self._ops[0], shape))
        self._record(site, around)
        try:
            arrangement, back = plan.axes.arrange(site.path, distribution, shape, around, self._watch)
        except Unclear as reason:
            raise UnsupportedError(
                f"seeded cannot tell the rows of this {distribution} draw{describe_callsite()}: its shape is "
                f"{list(shape)}, and {reason}.\nDeclare its axes with seeded(..., layouts="
                f'{{"{site.path}": LAYOUT}}), where LAYOUT is one like "row position feature", '
                '"position row feature" or "(row position) feature", or "shared" if all rows share it.'
            ) from None
        draw = Draw(
            plan.seed, site.path, plan.step, site.call, arrangement.rows_first, arrangement.coordinates
        )
        return draws.Source(draw, arrangement, back)

    def _record(self, site: Site, around: Surroundings) -> None:
        for checkpoint in around.checkpoints:
            if any(checkpoint.holder is outer for outer in self._outer_checkpoints):
                return
            replay = checkpoint.get()
            if not isinstance(replay, Replay):
                allowed = [name for open_block in state.in_force() for name in open_block.allowed]
                checkpoint.set(replay := Replay(replay, partial(Running, self._plan, allowed)))
            replay.sites.append(site)
