"""Stream draws against NumPy's and torch's generators, on one thread."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

import samebits as sb
from benchmarks.timing import print_table, race, threads

SHAPES = ((1 << 20,), (1024, 1024), (64, 128, 32), (8192, 30, 5), (1 << 17, 5), (8192, 30, 1), (32, 256))


def _rows(rounds: int) -> Iterator[list[str]]:
    stream, generator = sb.random.Stream(0), np.random.default_rng(0)
    for law, of_numpy, of_torch in (
        ("uniform", generator.random, torch.rand),
        ("normal", generator.standard_normal, torch.randn),
    ):
        for dtype in ("float32", "float64"):
            for shape in SHAPES:
                contenders = {
                    "samebits": partial(getattr(stream, law), "noise", shape, step=0, dtype=dtype),
                    "numpy": partial(of_numpy, shape, dtype=dtype),
                    "torch": partial(of_torch, shape, dtype=getattr(torch, dtype)),
                }
                seconds = race(contenders, rounds)
                each = (f"{1e9 * time / np.prod(shape):.2f}" for time in seconds.values())
                speed = min(seconds["numpy"], seconds["torch"]) / seconds["samebits"]
                yield [law, dtype, str(shape), *each, f"{speed:.2f}"]


def run(rounds: int) -> None:
    header = ["Draw", "Type", "Shape", "samebits, ns", "NumPy, ns", "torch, ns", "Speed over the faster"]
    with threads(1):
        print_table("Random draws: time for one value, one thread", header, _rows(rounds))
