"""Attention with `skip_masked` against the default, as more of the keys fall into a gap."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F

import samebits.torch as sbt
from benchmarks.timing import print_table, race, threads

_KEYS = 2048


def _masks(queries: int) -> Iterator[tuple[str, torch.Tensor]]:
    keys = torch.arange(_KEYS).expand(queries, -1)
    for percent in (0, 25, 50, 75, 90):
        yield f"a gap of {percent}%", (keys < 64) | (keys >= 64 + _KEYS * percent // 100)
    yield "50%, at random", torch.rand(keys.shape, generator=torch.Generator().manual_seed(0)) < 0.5


def _attend(inputs: list[torch.Tensor], mask: torch.Tensor, skip_masked: bool) -> None:
    with sbt.invariant(skip_masked=skip_masked), torch.set_grad_enabled(inputs[0].requires_grad):
        y = F.scaled_dot_product_attention(*inputs, mask)
        if y.requires_grad:
            torch.autograd.grad(y, inputs, y)


def _rows(rounds: int) -> Iterator[list[str]]:
    for name, queries, trains in [("decode", 1, False), ("prefill", 256, False), ("training", 256, True)]:
        inputs = [torch.randn(2, 8, rows, 64, requires_grad=trains) for rows in (queries, _KEYS, _KEYS)]
        for label, mask in _masks(queries):
            sides = {side: partial(_attend, inputs, mask, side == "skips") for side in ("skips", "default")}
            with threads(2):
                times = race(sides, rounds)
            yield [name, label, f"{times['skips'] / times['default']:.2f}", f"{1e3 * times['skips']:.2f}"]


def run(rounds: int) -> None:
    columns = ["Step", "Masked", "share of the default's time", "ms"]
    print_table(f"skip_masked over {_KEYS:,} keys, on 2 threads", columns, _rows(rounds))
