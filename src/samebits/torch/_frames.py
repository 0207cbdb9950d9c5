"""Reads from the Python stack what torch tells no mode. Like `_internals`, it counts on private code."""

import contextlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType, TracebackType
from typing import Any, NamedTuple

import torch
import torch.utils._device
import torch.utils.checkpoint
import torch.utils.data
from torch import Tensor

from samebits.torch._internals import is_global

_LENDING_CODE = torch.overrides._pop_mode_temporarily.__wrapped__.__code__  # type: ignore[attr-defined]
_PAD_PACKED_CODE = inspect.unwrap(torch.nn.utils.rnn.pad_packed_sequence).__code__
_REENTRANT_CODE = torch.utils.checkpoint.CheckpointFunction.forward.__code__
_CHECKPOINT_CODE = inspect.unwrap(  # torch 2.14 moved the body to a function of its own
    getattr(torch.utils.checkpoint, "_checkpoint_impl", torch.utils.checkpoint.checkpoint)
).__code__

_loading: Any = torch.utils.data.dataloader
# Where a loader draws its workers' seed, where it asks its sampler, and where it runs a dataset's code.
LOADER_STARTING_CODES = (
    _loading._BaseDataLoaderIter.__init__.__code__,
    _loading._BaseDataLoaderIter._reset.__code__,
)
LOADER_INDEX_CODE = _loading._BaseDataLoaderIter._next_index.__code__
LOADER_FETCHING_CODES = tuple(
    function.__code__
    for function in (
        _loading._utils.fetch._MapDatasetFetcher.fetch,
        _loading._utils.fetch._IterableDatasetFetcher.__init__,
        _loading._utils.fetch._IterableDatasetFetcher.fetch,
        _loading._utils.worker._worker_loop,
    )
)


def frames() -> Iterator[FrameType]:
    """This thread's stack, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def default_device_is_meta() -> bool:
    """`with torch.device(...)` is a function mode, off its stack while an op runs; its frame shows it."""
    code = torch.utils._device.DeviceContext.__torch_function__.__code__
    return any(frame.f_code is code and frame.f_locals["self"].device.type == "meta" for frame in frames())


def return_lent_function_modes(trace: TracebackType) -> None:
    """A generator in torch holds a function mode while that mode runs.

    Ctrl-C can strand it, and it would then push the mode back whenever the traceback is dropped.
    """
    for frame, _ in traceback.walk_tb(trace):
        if frame.f_globals is vars(contextlib):
            holder = getattr(frame.f_locals.get("self"), "gen", None)
            if holder is not None and getattr(holder, "gi_code", None) is _LENDING_CODE:
                holder.close()


def caller_is_in(package: str) -> bool:
    """Whether the function that asks was called from this module or package."""
    return f"{sys._getframe(2).f_globals.get('__name__')}.".startswith(f"{package}.")


def total_length_is_left_open() -> bool:
    """The op under `pad_packed_sequence` gets the longest length for None: only the frame can tell."""
    return any(f.f_code is _PAD_PACKED_CODE and f.f_locals["total_length"] is None for f in frames())


def packing_in(frame: FrameType) -> tuple[Tensor, Tensor | None] | None:
    """The batch sizes and the rows' order, if the frame is a recurrent layer's forward on packed data."""
    names = frame.f_locals
    return None if names.get("batch_sizes") is None else (names["batch_sizes"], names.get("sorted_indices"))


def sample_shape_in(frame: FrameType) -> tuple[int, ...] | None:
    """If the frame is the `sample` or `rsample` of a distribution that has a batch of parameters."""
    if frame.f_code.co_varnames[:2] != ("self", "sample_shape"):
        return None
    owner, sizes = (frame.f_locals.get(name) for name in ("self", "sample_shape"))
    # A subclass that skips `Distribution.__init__` has no batch shape.
    is_batched = isinstance(owner, torch.distributions.Distribution) and getattr(owner, "batch_shape", False)
    return tuple(sizes) if is_batched and isinstance(sizes, tuple | list) else None


def loader_iterator_around(start: FrameType) -> tuple[object, bool]:
    """The `DataLoader` iterator that a frame works for, and whether it is being made with no generator."""
    frame: FrameType | None = start
    while frame is not None:
        owner = frame.f_locals.get("self") if frame.f_code.co_varnames[:1] == ("self",) else None
        if isinstance(owner, _loading._BaseDataLoaderIter):
            is_new = frame.f_code is _loading._BaseDataLoaderIter.__init__.__code__
            return owner, is_new and is_global(frame.f_locals["loader"].generator)
        frame = frame.f_back
    return None, False


class Recomputation(NamedTuple):
    """Where an open checkpoint keeps the function that it will run again."""

    holder: Any
    attribute: str

    def get(self) -> Callable[..., Any]:
        return getattr(self.holder, self.attribute)

    def set(self, function: Callable[..., Any]) -> None:
        setattr(self.holder, self.attribute, function)


def recomputation_in(frame: FrameType) -> Recomputation | None:
    if frame.f_code is _REENTRANT_CODE:
        return Recomputation(frame.f_locals["ctx"], "run_function")
    if frame.f_code is _CHECKPOINT_CODE and (steps := frame.f_locals.get("gen")) is not None:
        holder = steps.gi_frame and steps.gi_frame.f_locals.get("new_frame")
        return None if holder is None else Recomputation(holder, "recompute_fn")
    return None


def open_checkpoints() -> list[Recomputation]:
    return [found for frame in frames() if (found := recomputation_in(frame))]


def is_recomputing() -> bool:
    """Whether a checkpoint of torch's, of either kind, is running its function again."""
    names = vars(torch.utils.checkpoint)
    return any(f.f_globals is names and f.f_code.co_name in ("backward", "unpack_hook") for f in frames())
