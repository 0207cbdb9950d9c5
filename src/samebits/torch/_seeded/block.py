"""The block itself: it checks its arguments, and finds each draw's name and layout."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from samebits._errors import UnsupportedError
from samebits.random._arguments import as_words, checked_rows, checked_step, integer
from samebits.random._draw import Draw
from samebits.torch import _internals
from samebits.torch._block import invariant
from samebits.torch._callsite import describe_callsite
from samebits.torch._modes import state
from samebits.torch._seeded import draws, layout
from samebits.torch._seeded.layout import POSITION, ROW, SHARED, Layout, Unclear
from samebits.torch._seeded.sites import (
    Modules,
    Replay,
    Site,
    Sites,
    Surroundings,
    look_around,
    open_checkpoints,
)
from samebits.torch._seeded.watch import RECURRENT, Watch
from samebits.torch._table import Unsupported

Scope: TypeAlias = str | type[nn.Module]

_TRANSFORMER_LAYERS = (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)


class _Open(threading.local):
    def __init__(self) -> None:
        self.exits: list[ExitStack] = []


_open = _Open()


class seeded:
    """Inside this block, on this thread, dropout and other noise depend on the row's id and not on its batch.

    A draw is named by `seed`, the path of the running module in `model`, `step` and how many such draws that
    module has made in the block. `rows` holds the batch's ids. `positions`, of shape [rows, length], keys
    noise by each token's position, so that left padding changes nothing. The block is also an `invariant()`
    block.

    Rows are taken to be on axis 0, except inside torch's recurrent, attention and transformer layers.
    `layouts` says otherwise for a module and all below it, by path, glob or class: `{"encoder": "position row
    feature"}`.
    """

    __module__ = "samebits.torch"

    def __init__(
        self,
        model: nn.Module,
        seed: int,
        *,
        step: int | Tensor,
        rows: Tensor | ArrayLike,
        positions: Tensor | ArrayLike | None = None,
        layouts: Mapping[Scope, str | Sequence[str]] | None = None,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"seeded names streams by the paths in a torch module, not in {model!r}")
        self._modules = Modules(model)
        self._seed = integer("seed", seed)
        self._step = checked_step(_one_step(step))
        self._rows = checked_rows(rows).copy()
        self._positions = None if positions is None else as_words("positions", positions)
        if self._positions is not None:
            shape = self._positions.shape
            if len(shape) not in (1, 2) or shape[:-1] not in ((), (1,), self._rows.shape):
                raise ValueError(f"positions must have shape ({len(self._rows)}, length), not {shape}")
            self._positions = np.broadcast_to(self._positions, (len(self._rows), shape[-1])).copy()
        self._layouts = {
            scope: [layout.parse(text) for text in (texts if isinstance(texts, list | tuple) else [texts])]
            for scope, texts in (layouts or {}).items()
        }
        for scope in self._layouts:
            if not isinstance(scope, str | type):
                raise TypeError(f"layouts is keyed by module paths or classes, not by {scope!r}")
            if isinstance(scope, str) and not any(
                self._covers(scope, path) for path in self._modules.by_path
            ):
                raise ValueError(f"layouts names {scope!r}, which is no module's path in this model")

    def __enter__(self) -> Self:
        exits = ExitStack()
        exits.enter_context(self._running([], None))
        _open.exits.append(exits)
        return self

    def __exit__(self, *exception: object) -> None:
        _open.exits.pop().close()

    @contextmanager
    def _running(self, allowed: list[str], record: Iterator[Site] | None) -> Iterator[None]:
        outer = state.noise
        with invariant(allowed), Watch(len(self._rows)) as watch:
            state.noise = _Run(self, watch, Sites(record))
            try:
                yield
            finally:
                state.noise = outer

    def _covers(self, scope: Scope, path: str) -> bool:
        if isinstance(scope, str):
            return fnmatchcase(path, scope)
        return isinstance(self._modules.by_path[path], scope)

    def _known_layouts(self, path: str) -> list[Layout]:
        """Those that hold at a path, by the nearest declaration or transformer layer."""
        parts = path.split(".") if path else []
        of_layer: Layout | None = None
        declared: list[Layout] = []
        for depth in reversed(range(len(parts) + 1)):
            prefix = ".".join(parts[:depth])
            if declared := next((v for k, v in self._layouts.items() if self._covers(k, prefix)), []):
                break
            module = self._modules.by_path[prefix]
            if of_layer is None and isinstance(module, _TRANSFORMER_LAYERS):
                of_layer = (ROW, POSITION) if module.self_attn.batch_first else (POSITION, ROW)
        return declared if of_layer is None else [layout.with_rows_as(of_layer, declared)]

    def _has_time_major_layers(self) -> bool:
        return any(getattr(module, "batch_first", True) is False for module in self._modules.by_path.values())


class _Run:
    """One pass through the block, or one recomputation. The mode hands it every op that may be random."""

    def __init__(self, block: seeded, watch: Watch, sites: Sites) -> None:
        self._block, self._watch, self._sites = block, watch, sites
        self._node = _internals.running_node()
        self._outer_checkpoints = open_checkpoints()  # these will open the block again themselves

    def __call__(
        self, op: _internals.Op, args: tuple[Any, ...], kwargs: dict[str, Any], usual: Callable[[], Any]
    ) -> Any:
        if not _internals.is_global(kwargs.get("generator")):
            return usual()
        name = _internals.op_name(op)[0]
        if handler := draws.HANDLERS.get(name):
            options = {key: value for key, value in kwargs.items() if key not in ("generator", "out")}
            result = handler(self._open_source, *args, **options)
            if result is NotImplemented:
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
        block = self._block
        around = look_around(block._modules)
        site = self._sites.take(around.path, distribution)
        self._record(site, around)
        try:
            arrangement, back = self._arrange(site.path, shape, around)
        except Unclear as reason:
            raise UnsupportedError(
                f"seeded cannot tell the rows of this {distribution} draw{describe_callsite()}: its shape is "
                f"{list(shape)}, and {reason}.\nDeclare its axes with seeded(..., layouts="
                f'{{"{site.path}": LAYOUT}}), where LAYOUT is one like "row position feature", '
                '"position row feature" or "(row position) feature", or "shared" if all rows share it.'
            ) from None
        draw = Draw(
            block._seed, site.path, block._step, site.call, arrangement.rows_first, arrangement.coordinates
        )
        return draws.Source(draw, arrangement, back)

    def _record(self, site: Site, around: Surroundings) -> None:
        for checkpoint in around.checkpoints:
            if any(checkpoint.holder is outer for outer in self._outer_checkpoints):
                return
            replay = checkpoint.get()
            if not isinstance(replay, Replay):
                allowed = [name for open_block in state.blocks for name in open_block.allowed]
                checkpoint.set(replay := Replay(replay, partial(self._block._running, allowed)))
            replay.sites.append(site)

    def _arrange(
        self, path: str, shape: tuple[int, ...], around: Surroundings
    ) -> tuple[layout.Arrangement, Callable[[NDArray[Any]], NDArray[Any]]]:
        block, watch = self._block, self._watch
        arrange = partial(layout.arrange, rows=block._rows, positions=block._positions)
        known = block._known_layouts(path)
        if watch.function in RECURRENT:
            time_major = layout.with_rows_as((POSITION, ROW), known)
            if len(shape) == 3:
                found = arrange(time_major, shape)
                return found, found.from_rows_first
            places, slots, count = _packed_indices(around)
            length = int(places[-1]) + 1 if block._positions is None else block._positions.shape[-1]
            if places[-1] >= length:
                raise Unclear(f"its rows are longer than the {length} positions")
            found = arrange(time_major, (length, count, shape[1]))
            return found, lambda x: found.from_rows_first(x)[places, slots]
        if watch.function is F.multi_head_attention_forward:
            heads = watch.args[4]
            apart = shape if len(shape) == 4 else (shape[0] // heads, heads, *shape[1:])
            found = arrange(layout.with_rows_as(layout.by_convention(4), known), apart)
            return found, lambda x: found.from_rows_first(x).reshape(shape)
        found = arrange(self._plain_layout(known, shape), shape)
        return found, found.from_rows_first

    def _plain_layout(self, known: list[Layout], shape: tuple[int, ...]) -> Layout:
        if self._watch.on_weights:
            return SHARED
        if self._watch.function is F.scaled_dot_product_attention:
            middle = (("head",),) * (len(shape) - 3)
            return layout.with_rows_as((ROW, *middle, POSITION, POSITION), known)
        if fitting := [each for each in known if len(each) <= len(shape)]:
            return max(fitting, key=len)
        # Sizes never choose an axis. They only show where the convention could be wrong unnoticed.
        count = len(self._block._rows)
        if len(shape) > 2 and shape[0] == count > 1 and count in shape[1:]:
            rivals = [axis for rank, axis in self._watch.moves if rank == len(shape)]
            for axis in rivals + [1] * self._block._has_time_major_layers():
                if shape[axis] == count:
                    raise Unclear(f"the rows could be on axis 0 or on axis {axis}, as this model uses both")
        return layout.by_convention(len(shape))


def _packed_indices(around: Surroundings) -> tuple[NDArray[np.intp], NDArray[np.intp], int]:
    """The position and the row of each item of packed data, and the number of rows."""
    packing = around.innermost and _internals.packing_in(around.innermost)
    if not packing:
        raise Unclear("it is packed data from outside nn.LSTM, nn.GRU and nn.RNN")
    sizes = np.array(packing[0].tolist())
    order = np.arange(sizes[0]) if packing[1] is None else np.array(packing[1].tolist())
    places, ranks = np.nonzero(np.arange(sizes[0]) < sizes[:, None])
    return places, order[ranks], len(order)


def _one_step(step: Any) -> Any:
    """A loader's default collation repeats the step for each row."""
    if isinstance(step, Tensor) and step.ndim == 1 and len(set(steps := step.tolist())) == 1:
        return steps[0]
    return step
