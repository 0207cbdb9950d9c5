"""Seeds the global generators of torch, NumPy and `random` from a stream, for code that knows no other."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray

from samebits.random import Stream
from samebits.torch._block import invariant
from samebits.torch._state import state


def epoch_order(stream: Stream, size: int, epoch: int) -> NDArray[np.int64]:
    """Of a shuffled dataset's rows, in every loader of ours."""
    return stream.permutation("samebits.sampler", size, step=epoch)


def seed_generators(stream: Stream, name: str, step: int, row: int) -> None:
    words = stream.bits(name, (1, 6), step=step, rows=[row], dtype="uint64")[0]
    torch.default_generator.manual_seed(int(words[0]))
    random.seed(int(words[1]))
    np.random.seed(words[2:].view(np.uint32))


@contextmanager
def generators_kept() -> Iterator[None]:
    """Also sets aside an open `seeded` block, which only a forked worker would inherit."""
    saved = torch.get_rng_state(), np.random.get_state(), random.getstate(), state.noise
    state.noise = None
    try:
        yield
    finally:
        torch.set_rng_state(saved[0])
        np.random.set_state(saved[1])
        random.setstate(saved[2])
        state.noise = saved[3]


@contextmanager
def generators_seeded(stream: Stream, name: str, step: int, row: int = 0) -> Iterator[None]:
    with generators_kept():
        seed_generators(stream, name, step, row)
        yield


@contextmanager
def repeatable(stream: Stream, name: str, step: int, row: int = 0) -> Iterator[None]:
    """An invariant block whose global generators start from these arguments alone, and are put back."""
    with generators_kept(), invariant():
        seed_generators(stream, name, step, row)
        yield
