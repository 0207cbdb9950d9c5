"""Reductions and elementwise functions on 4,096 x 1,024 float32, against the faster of NumPy and torch."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import samebits as sb
import samebits.torch as sbt
from benchmarks.timing import print_table, race, threads

SHAPE = (4096, 1024)

# torch's spelling, NumPy's and ours where they have one, and how many arrays of SHAPE cross the memory bus.
OPS: dict[str, tuple[Callable[..., Any], Callable[..., Any] | None, Callable[..., Any] | None, int]] = {
    "sum of rows": (partial(torch.sum, dim=1), partial(np.sum, axis=1), partial(sb.sum, axis=1), 1),
    "sum of columns": (partial(torch.sum, dim=0), partial(np.sum, axis=0), partial(sb.sum, axis=0), 1),
    "softmax": (partial(torch.softmax, dim=1), None, sb.softmax, 2),
    "layer norm": (partial(F.layer_norm, normalized_shape=SHAPE[1:]), None, None, 2),
    "exp": (torch.exp, np.exp, sb.exp, 2),
    "tanh": (torch.tanh, np.tanh, sb.tanh, 2),
    "gelu": (F.gelu, None, None, 2),
}


def _measure(name: str, count: int, rounds: int) -> tuple[float, float]:
    """Our time over the peer's, and our share of the bandwidth of a plain copy."""
    in_torch, in_numpy, ours, arrays = OPS[name]
    x, copy = torch.randn(SHAPE), torch.empty(SHAPE)
    peers = {"torch": partial(in_torch, x)} | ({"numpy": partial(in_numpy, x.numpy())} if in_numpy else {})
    own = partial(ours, x.numpy()) if ours else partial(sbt.wrap(in_torch), x)
    with threads(count), torch.no_grad():
        times = race({"ours": own, "copy": partial(torch.neg, x, out=copy), **peers}, rounds)
    return times["ours"] / min(times[peer] for peer in peers), times["copy"] * arrays / 2 / times["ours"]


def _rows(rounds: int) -> Iterator[list[str]]:
    shares = []
    for name in OPS:
        results = [_measure(name, count, rounds) for count in (2, 1)]
        shares.append([share for share, _ in results])
        yield [name, *(text for share, of_copy in results for text in (f"{share:.2f}", f"{of_copy:.0%}"))]
    two, one = (statistics.geometric_mean(column) for column in zip(*shares, strict=True))
    yield ["geometric mean", f"{two:.2f}", "", f"{one:.2f}", ""]


def run(rounds: int) -> None:
    header = ["Op", "2 threads", "of copy bandwidth", "1 thread", "of copy bandwidth"]
    print_table("Rows and elements", header, _rows(rounds))
