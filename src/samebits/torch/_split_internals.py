"""The private parts of torch that `seeded`, `rnn` and `distributed` lean on."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple

import torch
import torch.utils.checkpoint
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm

from samebits.torch import _internals

__all__ = ["BatchNorm"]

no_subclass_hooks = torch._C.DisableTorchFunctionSubclass
pack_padded = torch._pack_padded_sequence
pad_packed = torch._pad_packed_sequence

_PAD_PACKED_CODE = inspect.unwrap(torch.nn.utils.rnn.pad_packed_sequence).__code__
_REENTRANT_CODE = torch.utils.checkpoint.CheckpointFunction.forward.__code__
_CHECKPOINT_CODE = inspect.unwrap(torch.utils.checkpoint.checkpoint).__code__


def frames() -> Iterator[FrameType]:
    """This thread's stack, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def caller_is_in(package: str) -> bool:
    """Whether the function that asks was called from this module or package."""
    return f"{sys._getframe(2).f_globals.get('__name__')}.".startswith(f"{package}.")


def is_global(generator: torch.Generator | None) -> bool:
    """The dispatcher hands a mode a new Python object for the same generator."""
    return generator is None or generator._cdata == torch.default_generator._cdata  # type: ignore[attr-defined]


def times_written(x: Tensor) -> int:
    return 0 if x.is_inference() else x._version


def shares_memory(x: Tensor) -> bool:
    """Whether another tensor uses this one's storage. The storage's Python object is one more user."""
    storage = x.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata) > 2


def total_length_is_left_open() -> bool:
    """The op under `pad_packed_sequence` gets the longest length for None: only the frame can tell."""
    return any(f.f_code is _PAD_PACKED_CODE and f.f_locals["total_length"] is None for f in frames())


def packing_in(frame: FrameType) -> tuple[Tensor, Tensor | None] | None:
    """The batch sizes and the rows' order, if the frame is a recurrent layer's forward on packed data."""
    names = frame.f_locals
    return None if names.get("batch_sizes") is None else (names["batch_sizes"], names.get("sorted_indices"))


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


@contextmanager
def no_modes() -> Iterator[None]:
    """For moving bytes and calling the core from above autograd."""
    with _internals.no_function_modes(), _internals.no_dispatch_modes():
        yield
