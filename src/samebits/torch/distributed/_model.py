"""Refuses a model that would tie a row's result to the rank that computes it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from samebits._errors import UnsupportedError
from samebits.torch import _internals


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
        with _internals.no_modes():
            return [_checksum(x) for x in self.module.parameters()]

    def buffer_checksums(self) -> list[int]:
        return [mark.checksum for mark in self._state.values() if mark.checksum is not None]


class _Mark(NamedTuple):
    writes: int
    checksum: int | None = None


def _state_of(model: nn.Module) -> dict[str, _Mark]:
    """A buffer may be replaced, or written through `.data`, and no count of writes shows that."""
    with _internals.no_modes():
        marks = {
            f"parameter {name}": _Mark(_internals.times_written(x)) for name, x in model.named_parameters()
        }
        for name, x in model.named_buffers():
            is_plain = x.is_cpu and x.layout is torch.strided and not x.is_quantized
            marks[f"buffer {name}"] = _Mark(_internals.times_written(x), _checksum(x) if is_plain else None)
    return marks


def _refuse_batch_norm(model: nn.Module) -> None:
    for path, module in model.named_modules():
        if isinstance(module, _internals.BatchNorm) and (module.training or module.running_mean is None):
            raise UnsupportedError(
                f"{path or 'the model'} ({type(module).__name__}) is a batch norm in training mode, or "
                "without running statistics, so it mixes the rows of a batch.\n"
                "Freeze it with .eval(), or use LayerNorm or GroupNorm."
            )


def _checksum(x: Tensor) -> int:
    """A wrapping sum of the bits: it runs at memory speed, and is there to catch mistakes, not forgeries."""
    dense = x.detach().resolve_conj().resolve_neg().contiguous()
    data = dense.as_strided([x.numel()], [1]).view(torch.uint8).numpy()
    return int(data.view(np.uint32 if data.size % 4 == 0 else np.uint8).sum(dtype=np.uint32))
