"""Refuses a model that would tie a row's result to the rank that computes it."""

import math
import zlib
from typing import NamedTuple

import torch
from torch import Tensor, nn

from samebits._ops import runtime
from samebits._support.errors import UnsupportedError
from samebits.torch import _internals
from samebits.torch._bridge import CPU

# Rows and columns of 64-bit words. They fit in the cache, and are odd, so that flipping each top bit shows.
_TABLE = (61, 1021)


class CheckedModel:
    """A model, with the state that it had when the call began."""

    def __init__(self, model: nn.Module) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"model must be a torch module, not {model!r}")
        if any(isinstance(module, nn.parallel.DistributedDataParallel) for module in model.modules()):
            raise TypeError(
                "pass the plain model: DistributedDataParallel would add the gradients its own way"
            )
        if any(map(nn.parameter.is_lazy, model.parameters())):
            raise ValueError("the model has lazy parameters; run it once, on every rank, to create them")
        _refuse_batch_norm(model)
        self.module, self._state = model, _state_of(model)
        # Where gradients and results are put together.
        tensors = (*model.parameters(), *model.buffers())
        self.device = next((x.device for x in tensors if x.is_cuda), CPU)

    def refuse_changes(self) -> None:
        """What one micro-batch leaves in the model reaches only the later ones of its own rank."""
        now = _state_of(self.module)
        for what in {**self._state, **now}:
            if now.get(what) != self._state.get(what):
                raise UnsupportedError(
                    f"the {what} changed during a micro-batch, so it would follow the rank.\n"
                    "Put its module in eval mode, or update it between steps."
                )

    def weight_checksums(self) -> list[int]:
        """Only ranks ask for these, so a parameter whose bytes cannot be read raises only among several."""
        marks = ((self._state[f"parameter {name}"], x) for name, x in self.module.named_parameters())
        with _internals.no_modes():
            return [_checksum(x) if mark.checksum is None else mark.checksum for mark, x in marks]

    def buffer_checksums(self) -> list[int | None]:
        return [mark.checksum for what, mark in self._state.items() if what.startswith("buffer ")]


class _Mark(NamedTuple):
    writes: int
    checksum: int | None


def _state_of(model: nn.Module) -> dict[str, _Mark]:
    """A tensor may be replaced, or written through `.data` or NumPy, and no count of writes shows that."""
    tensors: dict[str, Tensor] = {f"parameter {name}": x for name, x in model.named_parameters()}
    tensors |= {f"buffer {name}": x for name, x in model.named_buffers()}
    with _internals.no_modes():
        return {
            what: _Mark(_internals.times_written(x), _checksum(x) if _is_plain(x) else None)
            for what, x in tensors.items()
        }


def _is_plain(x: Tensor) -> bool:
    is_wrapper = type(x).__torch_dispatch__ is not Tensor.__torch_dispatch__
    is_dense = x.layout is torch.strided and not (x.is_quantized or x.is_nested or is_wrapper)
    return is_dense and (x.is_cpu or x.is_cuda)


def _refuse_batch_norm(model: nn.Module) -> None:
    for path, module in model.named_modules():
        if isinstance(module, _internals.BatchNorm) and (module.training or module.running_mean is None):
            raise UnsupportedError(
                f"{path or 'the model'} ({type(module).__name__}) is a batch norm in training mode, or "
                "without running statistics, so it mixes the rows of a batch.\n"
                "Freeze it with .eval(), or use LayerNorm or GroupNorm."
            )


def _checksum(x: Tensor) -> int:
    """A CRC of the bytes, of which each full table counts through the sums of its rows and of its columns.

    One sum would be blind to reordering, negating and doubling, and a CRC of every byte is slower.
    """
    dense = x.detach().resolve_conj().resolve_neg().contiguous()
    all_bytes = dense.as_strided([x.numel()], [1]).view(torch.uint8)
    tabled = dense.nbytes - dense.nbytes % (8 * math.prod(_TABLE))
    if x.is_cuda and tabled:  # only the sums go to the host
        aligned = all_bytes[:tabled].clone() if all_bytes.storage_offset() % 8 else all_bytes[:tabled]
        tables = aligned.view(torch.int64).view(-1, *_TABLE)
        sums = torch.cat([tables.sum(1), tables.sum(2)], 1).view(-1).view(torch.uint8)
        return zlib.crc32(torch.cat([all_bytes[tabled:], sums]).numpy(force=True).data)
    checksum = zlib.crc32(all_bytes[tabled:].numpy(force=True).data)
    if tabled:
        sums = runtime.table_sums(all_bytes[:tabled].view(-1, _TABLE[0], 8 * _TABLE[1]))
        checksum = zlib.crc32(sums, checksum)
    return checksum
