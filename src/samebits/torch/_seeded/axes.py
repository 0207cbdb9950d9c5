"""Chooses each draw's layout: from the running call, the user's declarations, or else by convention."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch.nn.functional as F
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from samebits._ops import movement
from samebits.random._arguments import as_words, checked_rows
from samebits.torch import _frames
from samebits.torch._callsite import describe_callsite
from samebits.torch._packing import RECURRENT
from samebits.torch._seeded import layout
from samebits.torch._seeded.layout import POSITION, ROW, SHARED, Layout, Unclear
from samebits.torch._seeded.sites import Modules, Surroundings
from samebits.torch._seeded.watch import Watch

Scope: TypeAlias = str | type[nn.Module]

_TRANSFORMER_LAYERS = (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)
_BY_TICKETS = frozenset({"gamma", "dirichlet", "poisson", "binomial"})


class Axes:
    """What a block was told about its batch's axes."""

    def __init__(
        self,
        modules: Modules,
        rows: Tensor | ArrayLike,
        positions: Tensor | ArrayLike | None,
        layouts: Mapping[Scope, str | Sequence[str]] | None,
    ) -> None:
        if not isinstance(layouts, Mapping | None):
            raise TypeError(f'layouts maps modules to layouts, as in {{"": "position row"}}, not {layouts!r}')
        self._modules = modules
        self.rows = checked_rows(rows).copy()
        self._positions = None if positions is None else as_words("positions", positions)
        if self._positions is not None:
            shape = self._positions.shape
            if len(shape) not in (1, 2) or shape[:-1] not in ((), (1,), self.rows.shape):
                raise ValueError(f"positions must have shape ({len(self.rows)}, length), not {shape}")
            self._positions = np.broadcast_to(self._positions, (len(self.rows), shape[-1])).copy()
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

    def arrange(
        self, path: str, distribution: str, shape: tuple[int, ...], around: Surroundings, watch: Watch
    ) -> tuple[layout.Arrangement, Callable[[NDArray[Any]], NDArray[Any]]]:
        arrange = partial(layout.arrange, rows=self.rows, positions=self._positions)
        known = self._known_layouts(path)
        if watch.function in RECURRENT:
            time_major = layout.with_rows_as((POSITION, ROW), known)
            if len(shape) == 3:
                found = arrange(time_major, shape)
                return found, found.from_rows_first
            places, slots, count = _packed_indices(around)
            length = int(places[-1]) + 1 if self._positions is None else self._positions.shape[-1]
            if places[-1] >= length:
                raise Unclear(f"its rows are longer than the {length} positions")
            found, picks = arrange(time_major, (length, count, shape[1])), places * count + slots
            return found, lambda x: movement.take(
                found.from_rows_first(x).reshape(length * count, shape[1]), picks, 0
            )
        if watch.function is F.multi_head_attention_forward:
            heads = watch.args[4]
            apart = shape if len(shape) == 4 else (shape[0] // heads, heads, *shape[1:])
            found = arrange(layout.with_rows_as(layout.by_convention(4), known), apart)
            return found, lambda x: found.from_rows_first(x).reshape(shape)
        found = arrange(self._plain_layout(known, distribution, shape, around.sample_shape, watch), shape)
        return found, found.from_rows_first

    def _plain_layout(
        self,
        known: list[Layout],
        distribution: str,
        shape: tuple[int, ...],
        samples: tuple[int, ...],
        watch: Watch,
    ) -> Layout:
        if watch.on_weights:
            return SHARED
        if watch.function is F.scaled_dot_product_attention:
            middle = (("head",),) * (len(shape) - 3)
            return layout.with_rows_as((ROW, *middle, POSITION, POSITION), known)
        if distribution == "dirichlet":  # its last axis adds up to 1, so rows there would mix
            if len(shape) == 1:
                return SHARED
            known = [each for each in known if not any("row" in axis for axis in each[len(shape) - 1 :])]
        if fitting := [each for each in known if len(each) <= len(shape)]:
            chosen = max(fitting, key=len)
            # A layout that was meant for the parameters fits any number of samples that the rows divide.
            if samples and distribution in _BY_TICKETS and chosen and len(chosen[0]) > 1:
                raise Unclear(f'axis 0 holds samples, as in "{"sample " * len(samples)}(row copy)"')
            return chosen
        before = self._axes_before_rows(distribution, shape, samples)
        return (("sample",),) * before + self._usual_layout(shape[before:], watch)

    def _axes_before_rows(self, distribution: str, shape: tuple[int, ...], samples: tuple[int, ...]) -> int:
        """`sample((n,))` gives n values for each row's parameters, or else one of a prior for each of n rows.

        Only one of the two can fit the number of rows, or the draw is not taken as clear.
        """
        count, axis = len(self.rows), len(samples)
        # torch draws classes with the samples last, and moves them afterwards.
        if not samples or distribution == "categorical" or shape[: axis + 1] != (*samples, count):
            return 0
        if samples[0] != count:
            return axis
        if count and (math.prod(samples) > 1 or self._positions is not None):  # or else the two agree
            reason = f"the rows could be the samples on axis 0, or the parameters' on axis {axis}"
            if distribution in _BY_TICKETS:
                raise Unclear(f'{reason}, which is "{"sample " * axis}row"')
            # Programs count on axis 0 for these distributions, and for a prior they are right.
            # Declaring "row" would change their bits where the convention follows the positions.
            keep = 'declare "row"' if self._positions is None else "filter this warning"
            warnings.warn(
                f"seeded takes axis 0 for the rows of this {distribution} draw{describe_callsite()}, but "
                f'{reason}. Declare its layout as "{"sample " * axis}row", or {keep} if axis 0 is right.',
                stacklevel=1,
            )
        return 0

    def _usual_layout(self, shape: tuple[int, ...], watch: Watch) -> Layout:
        # Sizes never choose an axis. They only show where the convention could be wrong unnoticed.
        count = len(self.rows)
        if len(shape) > 2 and shape[0] == count > 1 and count in shape[1:]:
            rivals = [axis for rank, axis in watch.moves if rank == len(shape)]
            for axis in rivals + [1] * self._has_time_major_layers():
                if shape[axis] == count:
                    raise Unclear(f"the rows could be on axis 0 or on axis {axis}, as this model uses both")
        return layout.by_convention(len(shape))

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


def _packed_indices(around: Surroundings) -> tuple[NDArray[np.intp], NDArray[np.intp], int]:
    """The position and the row of each item of packed data, and the number of rows."""
    packing = around.innermost and _frames.packing_in(around.innermost)
    if not packing:
        raise Unclear("it is packed data from outside nn.LSTM, nn.GRU and nn.RNN")
    sizes = np.array(packing[0].tolist())
    order = np.arange(sizes[0]) if packing[1] is None else np.array(packing[1].tolist())
    places, ranks = np.nonzero(np.arange(sizes[0]) < sizes[:, None])
    return places, order[ranks], len(order)
