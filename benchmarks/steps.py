"""What the two trainers' suites share: their settings, their rows, and the table of step times."""

import statistics
from collections.abc import Callable

import torch
from torch import Tensor

from benchmarks.timing import print_table, threads

GLOBAL_BATCH, STEPS = 32, 3
# Tokens in a row, our micro-batch, and stock's batch.
SETTINGS = [(128, 4, 4), (128, 4, 32), (128, 32, 32), (32, 4, 4), (32, 4, 32), (32, 32, 32)]


def token_rows(length: int) -> Tensor:
    return torch.randint(1000, 30000, (GLOBAL_BATCH * STEPS, length), generator=torch.manual_seed(0))


def print_step_times(
    library: str, batch_title: str, turn: Callable[[int, int, int], tuple[float, float]], rounds: int
) -> None:
    """`turn(length, micro_batch, batch)` gives the seconds of our step and of stock's."""
    table = []
    with threads(1):
        for setting in SETTINGS:
            turns = [turn(*setting) for _ in range(max(rounds // 2, 1))]
            ours, theirs = map(statistics.median, zip(*turns, strict=True))
            times = f"{1e3 * ours:.0f}", f"{1e3 * theirs:.0f}", f"{ours / theirs:.2f}"
            table.append([*map(str, setting), *times])
    columns = ["Tokens", "micro_batch", batch_title, "samebits, ms", "Stock, ms", "Time ratio"]
    print_table(f"A step of {library} on MiniLM, {GLOBAL_BATCH} rows, one thread", columns, table)
