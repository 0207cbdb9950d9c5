"""Writing and accumulating at given indices.

Each output is one float64 running value that takes its terms in order of their position and is rounded once.
Where several writes reach one place, the last wins.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits._ops import primitives
from samebits._ops.arrays import along
from samebits._ops.table import Handler
from samebits.torch._bridge import CPU, FLOATS
from samebits.torch._devices import upload
from samebits.torch._ops.common import Number, axis_of, check_range
from samebits.torch._table import Family

family = Family("scatter")

# Each reduction's kernel, and the value that changes nothing in it.
_REDUCTIONS: dict[str, tuple[Callable[..., Tensor], float]] = {
    "sum": (primitives.scatter_add, 0),
    "mean": (primitives.scatter_add, 0),
    "prod": (primitives.scatter_multiply, 1),
    "amax": (primitives.scatter_maximum, -math.inf),
    "amin": (primitives.scatter_minimum, math.inf),
}


def updates(
    in_place: str, functional: str, *, integers: bool = False, family: Family = family
) -> Callable[[Handler], Handler]:
    """Registers a handler that changes its first argument, and the op that does so to a copy."""
    layout = torch.preserve_format if "put" in functional else torch.contiguous_format  # as on stock

    def register(update: Handler) -> Handler:
        def on_self(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            update(x, *args, **kwargs)
            return x

        def on_copy(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            return on_self(x.clone(memory_format=layout), *args, **kwargs)

        family.kernel(in_place, integers=integers)(on_self)
        family.kernel(functional, integers=integers)(on_copy)
        return update

    return register


def _check_types(x: Tensor, index: Tensor, source: Tensor) -> None:
    if index.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"indices must be int32 or int64, not {index.dtype}")
    if source.dtype is not x.dtype:
        raise TypeError(f"self and source must have one dtype, not {x.dtype} and {source.dtype}")


def _reduce_into(x: Tensor, axis: int, index: Tensor, source: Tensor, how: str, include_self: bool) -> None:
    if how not in _REDUCTIONS:
        raise ValueError(f"reduce must be one of {', '.join(_REDUCTIONS)}, not {how!r}")
    kernel, neutral = _REDUCTIONS[how]
    index = index.long()
    if not include_self:
        x.scatter_(axis, index.expand(source.shape), neutral)
    kernel(x, axis, index, source)
    if how == "mean":
        counts = x.new_full(x.shape, float(include_self), dtype=torch.float64)
        primitives.scatter_add(counts, axis, index, counts.new_ones(()).expand(source.shape))
        primitives.divide(x, primitives.maximum(counts, 1), out=x)


@updates("scatter_reduce_", "scatter_reduce")
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> None:
    axis = axis_of(x, dim)
    if index.numel() == 0:
        return
    _check_types(x, index, source)
    x, index, source = torch.atleast_1d(x, index, source)
    target = tuple(slice(None if i == axis else size) for i, size in enumerate(index.shape))
    if not x.ndim == index.ndim == source.ndim or any(
        size > source.shape[i] or (i != axis and size > x.shape[i]) for i, size in enumerate(index.shape)
    ):
        raise ValueError(
            f"index {list(index.shape)} must fit in source {list(source.shape)}, "
            f"and in self {list(x.shape)} apart from dimension {dim}"
        )
    try:
        _reduce_into(x[target], axis, index, source[tuple(map(slice, index.shape))], reduce, include_self)
    except IndexError as error:
        raise ValueError(str(error)) from None  # stock's scatter ops report this as RuntimeError


@updates("scatter_add_", "scatter_add")
def scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> None:
    scatter_reduce(x, dim, index, source, "sum")


@updates("scatter_.reduce scatter_.value_reduce", "scatter.reduce scatter.value_reduce")
def scatter_with_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor | Number, reduce: str) -> None:
    if reduce not in ("add", "multiply"):
        raise ValueError(f"reduce must be 'add' or 'multiply', not {reduce!r}")
    values = source if isinstance(source, Tensor) else x.new_full(index.shape, source)
    scatter_reduce(x, dim, index, values, "sum" if reduce == "add" else "prod")


@updates("index_reduce_", "index_reduce")
def index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> None:
    axis = axis_of(x, dim)
    _check_types(x, index, source)
    x, source = torch.atleast_1d(x, source)
    if index.ndim > 1 or source.ndim != x.ndim or index.numel() != source.shape[axis]:
        raise ValueError(
            f"expected one index for each slice of source {list(source.shape)}, not {list(index.shape)}"
        )
    _reduce_into(x, axis, along(index, axis, x.ndim), source, reduce, include_self)


@updates("index_add_", "index_add")
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Number = 1) -> None:
    index_reduce(x, dim, index, source if alpha == 1 else primitives.multiply(source, alpha), "sum")


def _last_writes(places: Tensor) -> Tensor | None:
    """The positions in a vector of indices that no later one repeats, or None if that is all of them."""
    if places.numel() < 2:
        return None
    ordered, positions = places.sort(stable=True)
    last = ordered != ordered.roll(-1)
    last[-1] = True
    return None if last.all() else positions[last]


def last_writers(places: Tensor, dim: int) -> Tensor:
    """For each index, the position along `dim` of the last one that equals it.

    On a GPU, writes to one place race, and counting them would make the host wait. So all get the last value.
    """
    places = places.movedim(dim, -1).contiguous()
    ordered, positions = places.sort(stable=True)
    return positions.gather(-1, torch.searchsorted(ordered, places, right=True) - 1).movedim(-1, dim)


@updates("index_copy_", "index_copy", integers=True)
def index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> None:
    if index.ndim == 1 and source.ndim and len(index) == source.size(dim) > 1:
        if x.is_cuda:
            source = source.index_select(dim, last_writers(index, 0))
        elif (kept := _last_writes(index)) is not None:
            index, source = index[kept], source.index_select(dim, kept)
    x.index_copy_(dim, index, source)


def _as_rows(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor
) -> tuple[Tensor, int, Tensor, Tensor]:
    """x with its indexed axes first, their number, a flat index into them for each row, and the rows."""
    picks: dict[int, Tensor] = {}
    axis = 0
    for index in indices:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        width = index.ndim if index is not None and is_mask else 1
        if axis + width > x.ndim:
            raise IndexError(f"too many indices for a tensor of dimension {x.ndim}")
        if index is not None and is_mask:
            if index.shape != x.shape[axis : axis + width]:
                raise IndexError(
                    f"a mask of shape {list(index.shape)} does not match {list(x.shape)} at {axis}"
                )
            picks.update(enumerate(index.nonzero().unbind(1), axis))
        elif index is not None:
            if index.dtype not in (torch.int32, torch.int64):
                raise IndexError(
                    f"tensors used as indices must be long, int, byte or bool, not {index.dtype}"
                )
            check_range(index, -x.shape[axis], x.shape[axis])
            picks[axis] = index.long()
        axis += width
    rows = x.new_zeros((), dtype=torch.int64)
    for axis, index in picks.items():
        rows = rows * x.shape[axis] + upload(index, x.device) % max(x.shape[axis], 1)
    axes = list(picks)
    front = x.movedim(axes, list(range(len(axes))))
    rest = front.shape[len(axes) :]
    # As in NumPy, the indices' own axes stand in for the indexed ones if those are adjacent, and else lead.
    place = axes[0] if axes and axes[-1] - axes[0] < len(axes) else 0
    shape = (*rest[:place], *rows.shape, *rest[place:])
    while values.ndim > len(shape) and values.shape[0] == 1:
        values = values[0]
    values = values.expand(shape).movedim(list(range(place, place + rows.ndim)), list(range(rows.ndim)))
    return front, len(axes), rows.reshape(-1), values.reshape(rows.numel(), *rest)


@updates("index_put_ _index_put_impl_", "index_put _index_put_impl _unsafe_index_put", integers=True)
def index_put(
    x: Tensor, indices: list[Any], values: Tensor, accumulate: bool = False, unsafe: bool = False
) -> None:
    given = [index for index in indices if index is not None]
    one_mask = len(given) == 1 and given[0].dtype is torch.bool
    if x.dtype not in FLOATS if accumulate else one_mask or values.numel() == 1:
        torch.ops.aten.index_put_(x, indices, values, accumulate)  # no order can show
        return
    if values.dtype is not x.dtype:
        raise TypeError(f"self and values must have one dtype, not {x.dtype} and {values.dtype}")
    if not values.ndim:
        values = upload(values, x.device)
    front, count, rows, source = _as_rows(x, indices, values)
    if accumulate:
        flat = front.reshape(math.prod(front.shape[:count]), *front.shape[count:])
        primitives.scatter_add(flat, 0, along(rows, 0, flat.ndim), source)
        if flat.data_ptr() != front.data_ptr():
            front.copy_(flat.view(front.shape))
    elif x.is_cuda and len(rows) > 1:
        sizes = front.shape[:count]
        places = tuple(rows // math.prod(sizes[i + 1 :]) % size for i, size in enumerate(sizes))
        front.index_put_(places, source[last_writers(rows, 0)])
    elif (kept := _last_writes(rows)) is not None:
        front.index_put_(torch.unravel_index(rows[kept], front.shape[:count]), source[kept])
    else:
        torch.ops.aten.index_put_(x, indices, values)


@updates("put_", "put", integers=True)
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> None:
    if index.numel() != source.numel():
        raise IndexError(f"expected as many indices as values, not {index.numel()} and {source.numel()}")
    check_range(index, -x.numel(), x.numel())
    flat = x.reshape(-1)
    index_put(flat, [index.reshape(-1)], source.reshape(-1), accumulate)
    if flat.data_ptr() != x.data_ptr():
        x.copy_(flat.view(x.shape))


@family.kernel("bincount", integers=True)
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    counts = torch.bincount(x, None, minlength)
    if weights is None:
        return counts
    totals = counts.new_zeros(
        len(counts), dtype=weights.dtype if weights.dtype is torch.float32 else torch.float64
    )
    if weights.shape != x.shape:
        raise ValueError(f"expected one weight for each of {len(x)} values, not {list(weights.shape)}")
    return primitives.scatter_add(totals, 0, x.long(), weights.to(totals.dtype))


@family.decomposition("histc")
def histc(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    if low == high and x.numel():
        low, high = float(x.min()), float(x.max())
    if low == high:
        low, high = low - 1, high + 1
    if bins < 1 or not (math.isfinite(high - low) and low < high):
        raise ValueError(f"cannot cut the range [{low}, {high}] into {bins} bins")
    # A float32 0.7 lies on the edge 7 / 10 in float32, as stock has it, and below that edge in float64.
    # Half types, and ranges that float32 cannot hold, take float64: stock's steps overflow or skip bins.
    exact = torch.tensor([low, high, bins], dtype=torch.float64, device=CPU)
    start, end, count = exact.float()
    x = x.reshape(-1)
    counted, inside = (x >= low) & (x <= high) & x.isfinite(), x
    if x.dtype is not torch.float32 or not 0 < (end - start) * count < math.inf:
        (start, end, count), inside = exact, inside.double()
    places = ((inside - start) * count / (end - start)).long().clamp(0, bins - 1)
    return places.new_zeros(bins).scatter_add_(0, places, counted.long()).to(x.dtype)
