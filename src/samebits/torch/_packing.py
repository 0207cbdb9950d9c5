"""The `batch_sizes` of a packed sequence, with the shape that it had while it was padded.

Recurrent layers and `.to()` build a fresh PackedSequence but pass `batch_sizes` along, so that is where the
padded length travels. It is a subclass because a loader's workers drop the attributes of a plain tensor.
"""

import reprlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import samebits.torch._ops  # noqa: F401 (fills the table)
from samebits.torch import _frames
from samebits.torch import _internals as internals
from samebits.torch._state import state
from samebits.torch._table import FUNCTIONS, ORDINARY_ROUTE, replaces

_FORMAT_VERSION = 1
RECURRENT = frozenset({torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu})


def _is_requested() -> bool:
    """Whether torch's own packing functions keep the padded shape."""
    return any(block.remember_padding for block in state.granting())


class PaddedShape(NamedTuple):
    """Its fields' names are part of the pickled format."""

    rows: int  # those of length 0 too, which `batch_sizes` does not count
    length: int
    batch_first: bool
    nested: str | None = None  # the layout's name, if a nested tensor went in


class BatchSizes(Tensor):
    padded: PaddedShape

    def __getitem__(self, index: Any) -> Tensor:
        # torch's layers take the first size for the rows of their state, which has the empty rows too.
        if type(index) is int and index == 0 and _frames.caller_is_in("torch.nn.modules.rnn"):
            return torch.tensor(self.padded.rows)
        return plain(self)[index]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return load_batch_sizes, (
            {"version": _FORMAT_VERSION, "sizes": self.tolist(), **self.padded._asdict()},
        )

    def __deepcopy__(self, copies: Any) -> "BatchSizes":
        return remembering(self.clone(), self.padded)

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in RECURRENT and not kwargs:
            return _recur(func, *args)
        if func is internals.pad_packed and not kwargs:
            data, sizes, batch_first, value, length = args
            if _is_requested() and _frames.total_length_is_left_open():
                length = sizes.padded.length
            return pad(data, plain(sizes), sizes.padded.rows, length, batch_first, value)
        with internals.no_subclass_hooks():
            return func(*args, **(kwargs or {}))


def remembering(sizes: Tensor, padded: PaddedShape) -> BatchSizes:
    result = sizes.as_subclass(BatchSizes)
    result.padded = padded
    return result


def plain(sizes: Tensor) -> Tensor:
    return sizes.as_subclass(Tensor)


def load_batch_sizes(saved: dict[str, Any]) -> Tensor:
    """What a pickled packed sequence calls. To `torch.load` one, allow this and `PackedSequence`."""
    if isinstance(saved, dict) and saved.get("version", _FORMAT_VERSION) != _FORMAT_VERSION:
        raise ValueError(
            f"this packed sequence has format {saved['version']!r}, and this release reads format "
            f"{_FORMAT_VERSION}; upgrade samebits"
        )
    if not isinstance(saved, dict) or saved.keys() != {"version", "sizes", *PaddedShape._fields}:
        raise ValueError(f"these are not the batch sizes of a packed sequence: {reprlib.repr(saved)}")
    sizes = torch.tensor(saved["sizes"], dtype=torch.int64)
    return remembering(sizes, PaddedShape(*(saved[field] for field in PaddedShape._fields)))


load_batch_sizes.__module__ = "samebits.torch.rnn"  # pickles hold this path, so it has to be a public one


def pad(
    data: Tensor, sizes: Tensor, rows: int, length: int, batch_first: bool, value: float
) -> tuple[Tensor, Tensor]:
    """The padded rows and their lengths, longest first."""

    def padding(count: int) -> tuple[Tensor, Tensor]:
        leading = (count, length) if batch_first else (length, count)
        return data.new_full((*leading, *data.shape[1:]), value), sizes.new_zeros(count)

    if len(sizes) == 0:
        empty, lengths = padding(rows)
        # Joining nothing on keeps the result in the graph.
        return torch.cat([data.flatten(), empty.flatten()]).view(empty.shape), lengths
    padded, lengths = internals.pad_packed(data, sizes, batch_first, value, length)
    if len(lengths) == rows:
        return padded, lengths
    empty, zeros = padding(rows - len(lengths))
    return torch.cat([padded, empty], 0 if batch_first else 1), torch.cat([lengths, zeros])


def _recur(run: Callable[..., Any], data: Tensor, sizes: BatchSizes, initial: Any, *options: Any) -> Any:
    """Runs the rows that have a step or more. The others keep their initial state."""
    live = int(sizes[0]) if len(sizes) else 0
    if live == sizes.padded.rows and live > 0:
        return run(data, plain(sizes), initial, *options)
    states = [initial] if isinstance(initial, Tensor) else list(initial)
    if live == 0:
        directions = 2 if options[-1] else 1
        return data.new_empty((0, directions * states[0].shape[-1])), *(x.clone() for x in states)
    starts = [x[:, :live] for x in states]
    output, *finals = run(data, plain(sizes), starts[0] if isinstance(initial, Tensor) else starts, *options)
    return output, *(torch.cat([new, old[:, live:]], 1) for new, old in zip(finals, states, strict=True))


def before_the_mode(handler: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A function mode sees a call before any tensor subclass does."""
    if not kwargs and isinstance(args[1], BatchSizes):
        return _recur(handler, *args)
    return handler(*args, **kwargs)


FUNCTIONS.update({f: partial(before_the_mode, FUNCTIONS[f]) for f in RECURRENT if f in FUNCTIONS})


@replaces(internals.pack_padded)
def _pack_with_shape(x: Tensor, lengths: Tensor, batch_first: bool) -> Any:
    if x.ndim < 2:
        return ORDINARY_ROUTE
    length = x.shape[1 if batch_first else 0]
    if len(lengths) and (longest := int(lengths.max())) > length:
        raise ValueError(f"a row has length {longest}, but the input has only {length} positions")
    if not _is_requested():
        return ORDINARY_ROUTE
    data, sizes = internals.pack_padded(x, lengths, batch_first)
    return data, remembering(sizes, PaddedShape(len(lengths), length, batch_first))
