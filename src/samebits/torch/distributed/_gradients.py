"""Gradients on their way up the tree. An embedding's is kept as its few rows, which changes time, never bits.

Whole, it would be most of a micro-batch's gradient, and nearly all zeros.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from samebits._ops import primitives
from samebits._ops.arrays import full
from samebits.torch._internals import no_modes, shares_memory

# A table that is smaller, or of which a larger share is in use, is as quick to add whole.
_FEWEST_VALUES, _LARGEST_SHARE = 1 << 18, 1 / 8


class Rows(NamedTuple):
    """A matrix that is +0 in every row but these."""

    places: Tensor  # ascending
    values: Tensor
    height: int  # of the whole matrix

    def write_to(self, zeros: Tensor) -> Tensor:
        return zeros.index_copy_(0, self.places.to(zeros.device), self.values.to(zeros.device))

    def among(self, places: Tensor) -> Tensor:
        """The matrix's rows at `places`, which hold all of its own."""
        zeros = self.values.new_zeros(len(places), self.values.shape[1])
        return zeros.index_copy_(0, torch.searchsorted(places, self.places), self.values)


Gradient: TypeAlias = Tensor | Rows
_Identity: TypeAlias = tuple[int, torch.Size, torch.dtype]


class Gradients:
    """Takes gradients from autograd, and adds them. All but `zeros` runs with the modes off."""

    def __init__(self) -> None:
        self._cleared: defaultdict[tuple[Sequence[int], torch.dtype], list[Tensor]] = defaultdict(list)
        self._lent: dict[_Identity, Tensor] = {}  # the rows that each table was lent for

    def zeros(self, like: Tensor, count: int, indices: Tensor) -> Tensor:
        """A table of `count` rows as long as `like`'s, of which an embedding's gradient will fill these."""
        with no_modes():
            table = self._zeros(like, count)
            if table.numel() >= _FEWEST_VALUES:
                self._lent[_identity(table)] = indices.long().remainder(count).unique()
            return table

    def _zeros(self, like: Tensor, count: int) -> Tensor:
        shape = count, like.shape[-1]
        cleared = self._cleared[shape, like.dtype]
        return cleared.pop() if cleared else full(like, shape, 0)

    def take(self, parameters: Sequence[Tensor]) -> list[Gradient | None]:
        """Leaves each `.grad` None."""
        taken = [self._take(parameter) for parameter in parameters]
        self._lent.clear()
        return taken

    def _take(self, parameter: Tensor) -> Gradient | None:
        found, parameter.grad = parameter.grad, None
        if found is None:
            return None
        found, dtype = found.detach().to_dense(), sum_type(parameter)
        if (rows := self._take_rows(found)) is not None:
            return rows._replace(values=rows.values.to(dtype))
        found = found.to(dtype)
        # The sums are made in place, and autograd may give two parameters views of one tensor.
        return found.clone() if shares_memory(found) else found

    def _take_rows(self, table: Tensor) -> Rows | None:
        """The loan only suggests the rows: a hook or another use of the weight may have filled more."""
        places = self._lent.get(_identity(table)) if table.is_cpu and type(table) is Tensor else None
        if places is None or not table.is_contiguous() or shares_memory(table):
            return None
        if not 0 < len(places) <= _LARGEST_SHARE * len(table):
            return None
        rows = Rows(places, table.index_select(0, places), len(table))
        if table.index_fill_(0, places, 0).view(torch.uint8).amax():
            rows.write_to(table)
            return None
        self._cleared[tuple(table.shape), table.dtype].append(table)
        return rows

    def add(self, a: Sequence[Gradient | None], b: Sequence[Gradient | None]) -> list[Gradient | None]:
        """Both are used up."""
        return list(map(self._add, a, b))

    def _add(self, a: Gradient | None, b: Gradient | None) -> Gradient | None:
        if a is None or b is None:
            return b if a is None else a
        if isinstance(a, Rows) and isinstance(b, Rows):
            places = torch.cat([a.places, b.places]).unique()
            if len(places) <= _LARGEST_SHARE * a.height:
                return Rows(places, primitives.add(a.among(places), b.among(places)), a.height)
        total = self._whole(a)
        return primitives.add(total, self._whole(b), total)

    def mean(self, total: Gradient, count: int) -> Tensor:
        values = total.values if isinstance(total, Rows) else total
        primitives.divide(values, count, out=values)
        return self._whole(total)

    def _whole(self, x: Gradient) -> Tensor:
        return x.write_to(self._zeros(x.values, x.height)) if isinstance(x, Rows) else x


def _identity(table: Tensor) -> _Identity:
    """A table that came back in another shape or dtype would never be lent again, and such would pile up."""
    return table.data_ptr(), table.shape, table.dtype


def sum_type(parameter: Tensor) -> torch.dtype:
    return torch.float64 if parameter.dtype is torch.float64 else torch.float32
