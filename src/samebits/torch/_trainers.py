"""The cuts, noise and checks that the front ends for Hugging Face's and Lightning's trainers share."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from samebits._digest import digest
from samebits._support.errors import UnsupportedError
from samebits.torch._internals import no_modes
from samebits.torch._state import training_steps
from samebits.torch.distributed import _tree

_Rows = TypeVar("_Rows", range, list[int])

# These step in kernels of their own, or shard their state among the ranks.
_FOREIGN_OPTIMISERS = ("apex", "bitsandbytes", "deepspeed", "lomo_optim", "torch.distributed", "torchao")


def cut(rows: _Rows, size: int) -> list[_Rows]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def own_micro_batches(rows: _Rows, size: int, rank: int, world_size: int) -> list[_Rows]:
    """Those of a global batch that `backward` will ask this rank for."""
    parts = cut(rows, size)
    return [parts[index] for index in _tree.share(len(parts), rank, world_size)]


@contextmanager
def training_step_scope() -> Iterator[None]:
    """Around a step's forward and backward passes. It turns on the calls of `_training`, and keys the masks.

    Each of dropout's masks then takes one word from torch's generator, as the seed of a stream that fills it.
    The generator would make one value at a time, on the host. Checkpoints rewind it, so masks repeat.
    """
    training_steps.append(None)
    try:
        yield
    finally:
        training_steps.pop()


def comes_from(value: object, *packages: str) -> bool:
    """Whether one of the packages defines its class, or a base of that."""
    homes = tuple(f"{package}." for package in packages)
    return any(f"{kind.__module__}.".startswith(homes) for kind in type(value).__mro__)


def check_optimiser(
    optimiser: torch.optim.Optimizer, model: nn.Module, refusal: Callable[[str, str], Exception]
) -> None:
    if comes_from(optimiser, *_FOREIGN_OPTIMISERS):
        raise refusal(f"the optimiser {type(optimiser).__name__}", "Use one of torch.optim")
    own = set(model.parameters())
    if any(x.requires_grad and x not in own for group in optimiser.param_groups for x in group["params"]):
        raise refusal("a trained parameter outside the model", "Register it in the model")


def fingerprint(batch: Any) -> str:
    """Of its dense tensors and arrays. Strings are left out, since a path may differ among machines."""
    with no_modes():
        return " ".join(sorted(_digests(batch)))


def _digests(value: Any) -> Iterator[str]:
    if isinstance(value, Tensor | np.ndarray):
        with suppress(TypeError, RuntimeError):  # sparse, nested, or of a type that has no digest
            yield digest(value)[:16]
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _digests(item)
    elif dataclasses.is_dataclass(value):
        yield from _digests([getattr(value, field.name) for field in dataclasses.fields(value)])


def check_loads_agree(by_rank: Iterable[Iterable[str]]) -> None:
    """Takes each rank's fingerprints of the same rows, which it has loaded once or twice."""
    found = [set(own) for own in by_rank]
    if any(len(own) > 1 for own in found):
        raise UnsupportedError(
            "the same rows loaded twice gave other values, so the dataset or the collator has a generator or "
            "a counter of its own, which would follow the rank.\n"
            "Draw from the global generators of torch, NumPy or random, which samebits seeds for each load."
        )
    if any(own != found[0] for own in found):
        raise ValueError(
            "the ranks hold different rows under the same ids. Give every rank the whole dataset, and split "
            "or shuffle it with one seed."
        )
