"""What `backward` and `predict` share: cutting the batch, refusing what couples ranks, and agreeing."""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from samebits._errors import UnsupportedError
from samebits.random._arguments import checked_rows, integer
from samebits.torch import _internals as internals
from samebits.torch._block import invariant
from samebits.torch._modes import state
from samebits.torch.distributed._peers import Peers

# A seed that nobody would choose, so that `torch.manual_seed` inside the user's function shows.
_UNSEEDED = 0x5AB175_0D15EA5E

_ADVICE = {
    "the function": "Every rank must make the same calls in the same order",
    "the rows": "Pass the whole global batch's ids on every rank, in one order",
    "micro_batch": "It is part of the result",
    "the model": "Build the same one, and freeze the same parameters, on every rank",
    "the weights": "Seed torch before building the model, or load one checkpoint on every rank",
    "the buffers": "Build or load the same ones on every rank",
}


class Work:
    """One global batch, in micro-batches."""

    def __init__(self, model: nn.Module, rows: Any, micro_batch: int) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"model must be a torch module, not {model!r}")
        if isinstance(model, nn.parallel.DistributedDataParallel):
            raise TypeError(
                "pass the plain model: DistributedDataParallel would add the gradients its own way"
            )
        if any(map(nn.parameter.is_lazy, model.parameters())):
            raise ValueError("the model has lazy parameters; run it once, on every rank, to create them")
        _refuse_batch_norm(model)
        self._model = model
        self._ids = checked_rows(rows).copy()
        if len(self._ids) == 0:
            raise ValueError("rows is empty; it holds the ids of the whole global batch, on every rank")
        self._rows = rows if isinstance(rows, Tensor | np.ndarray) else list(rows)
        self._size = integer("micro_batch", micro_batch, 1)
        self.count = -(-len(self._ids) // self._size)
        self._state = _state_of(model)

    def ids(self, index: int) -> Any:
        return self._rows[index * self._size : (index + 1) * self._size]

    def run(self, index: int, body: Callable[[Any], Any]) -> Any:
        """body(ids), in an invariant block, checked for noise that would follow the rank."""
        generator = torch.default_generator
        saved, outer = generator.get_state(), state.noise
        state.noise = None  # a `seeded` block around the whole call has other rows than this micro-batch
        untouched = generator.manual_seed(_UNSEEDED).get_state().numpy().tobytes()
        try:
            with invariant():
                result = body(self.ids(index))
            drew = (
                generator.initial_seed() == _UNSEEDED and generator.get_state().numpy().tobytes() != untouched
            )
        finally:
            generator.set_state(saved)
            state.noise = outer
        if drew:
            raise UnsupportedError(
                "the model drew noise from torch's global generator, which depends on the world size.\n"
                "Open samebits.torch.seeded(model, seed, step=step, rows=ids) inside the function that gets "
                "the ids, or use model.eval()."
            )
        return result

    def refuse_changed_state(self) -> None:
        """What one micro-batch leaves in the model reaches only the later ones of its own rank."""
        now = _state_of(self._model)
        for what in {**self._state, **now}:
            if now.get(what) != self._state.get(what):
                raise UnsupportedError(
                    f"the {what} changed during a micro-batch, so it would follow the rank.\n"
                    "Put its module in eval mode, or update it between steps."
                )

    def terms(self) -> dict[str, Any]:
        """What the ranks must agree on."""
        parameters = list(self._model.parameters())
        with internals.no_modes():
            shapes = [(tuple(x.shape), str(x.dtype), x.requires_grad) for x in parameters]
            sums = [_checksum(x) for x in parameters]
        buffers = [mark.checksum for mark in self._state.values() if mark.checksum is not None]
        return {
            "the rows": f"{len(self._ids)} ids with digest {_short_digest(self._ids.tobytes())}",
            "micro_batch": self._size,
            "the model": f"{len(shapes)} parameters with digest {_short_digest(repr(shapes).encode())}",
            "the weights": f"checksum {_short_digest(repr(sums).encode())}",
            "the buffers": f"checksum {_short_digest(repr(buffers).encode())}",
        }


def together(
    peers: Peers, function: str, prepare: Callable[[], Work], compute: Callable[[Work], Any]
) -> tuple[Work, list[Any]]:
    """Each rank's compute(prepare()), as JSON. If any rank fails, or two disagree, every rank raises."""
    try:
        work = prepare()
        terms = {"the function": function, **work.terms()} if peers.others else {}
        report = {"terms": terms, "result": compute(work)}
        work.refuse_changed_state()
    except Exception as error:
        try:
            peers.gather({"error": f"{type(error).__name__}: {error}"[:2000]})
        except RuntimeError as loss:
            error.add_note(str(loss))
        raise
    reports = peers.gather(report)
    for rank, other in enumerate(reports):
        if "error" in other:
            raise RuntimeError(f"rank {rank} failed with {other['error']}")
    for rank, other in enumerate(reports):
        for what, first in reports[0]["terms"].items():
            if other["terms"][what] != first:
                raise RuntimeError(
                    f"the ranks disagree about {what}: rank 0 has {first}, and rank {rank} has "
                    f"{other['terms'][what]}. {_ADVICE[what]}."
                )
    return work, [other["result"] for other in reports]


class _Mark(NamedTuple):
    writes: int
    checksum: int | None = None


def _state_of(model: nn.Module) -> dict[str, _Mark]:
    """A buffer may be replaced, or written through `.data`, and no count of writes shows that."""
    with internals.no_modes():
        marks = {
            f"parameter {name}": _Mark(internals.times_written(x)) for name, x in model.named_parameters()
        }
        for name, x in model.named_buffers():
            is_plain = x.is_cpu and x.layout is torch.strided and not x.is_quantized
            marks[f"buffer {name}"] = _Mark(internals.times_written(x), _checksum(x) if is_plain else None)
    return marks


def _refuse_batch_norm(model: nn.Module) -> None:
    for path, module in model.named_modules():
        if isinstance(module, internals.BatchNorm) and (module.training or module.running_mean is None):
            raise UnsupportedError(
                f"{path or 'the model'} ({type(module).__name__}) is a batch norm in training mode, or "
                "without running statistics, so it mixes the rows of a batch.\n"
                "Freeze it with .eval(), or use LayerNorm or GroupNorm."
            )


def _short_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def _checksum(x: Tensor) -> int:
    """A wrapping sum of the bits: it runs at memory speed, and is there to catch mistakes, not forgeries."""
    dense = x.detach().resolve_conj().resolve_neg().contiguous()
    data = dense.as_strided([x.numel()], [1]).view(torch.uint8).numpy()
    return int(data.view(np.uint32 if data.size % 4 == 0 else np.uint8).sum(dtype=np.uint32))
