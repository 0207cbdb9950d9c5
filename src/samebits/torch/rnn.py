"""Packed sequences that come back with the padded length and the layout that went in."""

from contextlib import nullcontext

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from samebits.random._arguments import integer
from samebits.torch import _internals, _packing
from samebits.torch._devices import upload
from samebits.torch._packing import load_batch_sizes

__all__ = ["load_batch_sizes", "pack", "unpack"]


def pack(x: Tensor, lengths: Tensor | ArrayLike | None = None, batch_first: bool = True) -> PackedSequence:
    """Packs padded rows, or a nested tensor, for `nn.LSTM`, `nn.GRU` or `nn.RNN`.

    Lengths may come in any order. A row of length 0 keeps its initial state. A nested tensor needs no
    lengths.
    """
    if not isinstance(x, Tensor):
        raise TypeError(f"pack takes a tensor, not {type(x).__name__}")
    nested = None
    if x.is_nested:
        if not batch_first:
            raise ValueError("a nested tensor has its rows first, so batch_first must be True")
        nested = str(x.layout).removeprefix("torch.")
        x, lengths = _from_nested(x, lengths)
    if x.ndim < 2:
        raise ValueError(f"pack needs an axis of rows and one of positions, not shape {tuple(x.shape)}")
    row_axis = 0 if batch_first else 1
    rows, length = x.shape[row_axis], x.shape[1 - row_axis]
    counts = _checked_lengths(lengths, rows, length)
    order = np.argsort(-counts, kind="stable")
    live = order[: np.count_nonzero(counts)]
    if len(live):
        longest_first = x.index_select(row_axis, upload(torch.from_numpy(live), x.device))
        data, sizes = _internals.pack_padded(longest_first, torch.from_numpy(counts[live]), batch_first)
    else:
        data, sizes = x.flatten(0, 1)[:0], torch.from_numpy(counts[:0])
    return PackedSequence(
        data,
        _packing.remembering(sizes, _packing.PaddedShape(rows, length, bool(batch_first), nested)),
        upload(torch.from_numpy(order), x.device),
        upload(torch.from_numpy(np.argsort(order)), x.device),
    )


def unpack(
    packed: PackedSequence, *, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The rows and their lengths, in the order, length and layout that went in.

    A nested tensor comes back nested. `total_length` overrides the length, and always gives a padded tensor.
    """
    if not isinstance(packed, PackedSequence):
        raise TypeError(f"unpack takes a PackedSequence, not {type(packed).__name__}")
    sizes = packed.batch_sizes
    if not isinstance(sizes, _packing.BatchSizes):
        raise ValueError(
            "this packed sequence does not know its padded length; make it with samebits.torch.rnn.pack, "
            "or inside invariant(remember_padding=True)"
        )
    rows, length, batch_first, nested = sizes.padded
    if total_length is not None:
        length, nested = integer("total_length", total_length, len(sizes)), None
    padded, lengths = _packing.pad(
        packed.data, _packing.plain(sizes), rows, length, batch_first, padding_value
    )
    if packed.unsorted_indices is not None:
        padded = padded.index_select(0 if batch_first else 1, packed.unsorted_indices)
        lengths = lengths[packed.unsorted_indices.cpu()]
    if nested:
        parts = [row[:count] for row, count in zip(padded.unbind(), lengths.tolist(), strict=True)]
        # The strided layout is built by an op that only copies, and that the mode does not know.
        with _internals.no_dispatch_modes() if nested == "strided" else nullcontext():
            return torch.nested.as_nested_tensor(parts, layout=getattr(torch, nested)), lengths
    return padded, lengths


def _from_nested(x: Tensor, lengths: Tensor | ArrayLike | None) -> tuple[Tensor, list[int]]:
    parts = x.unbind()
    if not parts or any(part.ndim == 0 or part.shape[1:] != parts[0].shape[1:] for part in parts):
        raise ValueError(
            "a nested tensor needs a row or more, and its rows may differ in their first axis only"
        )
    own = [len(part) for part in parts]
    if lengths is not None and _checked_lengths(lengths, len(own), max(own)).tolist() != own:
        raise ValueError(f"lengths differ from the nested tensor's own, {own}; leave them out")
    padded = [torch.cat([part, part.new_zeros((max(own) - len(part), *part.shape[1:]))]) for part in parts]
    return torch.stack(padded), own


def _checked_lengths(lengths: Tensor | ArrayLike | None, rows: int, limit: int) -> NDArray[np.int64]:
    if lengths is None:
        raise TypeError("a padded tensor needs lengths, one for each row")
    counts = np.asarray(lengths.tolist() if isinstance(lengths, Tensor) else lengths)
    if counts.dtype.kind not in "iuf":
        raise TypeError(f"lengths must be integers, not {counts.dtype}")
    if counts.shape != (rows,):
        raise ValueError(
            f"lengths has shape {counts.shape}, but there are {rows} rows; is batch_first right?"
        )
    for faulty, fault in (
        (counts != np.floor(counts), "is not a whole number"),
        (counts < 0, "is negative"),
        (counts > limit, f"is longer than the input's {limit} positions"),
    ):
        if faulty.any():
            raise ValueError(f"the length of row {faulty.argmax()}, {counts[faulty.argmax()]}, {fault}")
    return counts.astype(np.int64)
