"""Times the steps of two trainers, which take turns a step at a time, each in fresh processes of its own."""

import multiprocessing
import os
import socket
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks.timing import print_table, threads, wait_until_idle

GLOBAL_BATCH = 32
# The first step sets up the optimiser, and the heap grows until the second has ended.
_UNTIMED_STEPS = 2
# Tokens in a row, our micro-batch, and stock's batch. Neither is larger than a process's share of the rows.
_SETTINGS = [(128, 4, 4), (128, 4, 32), (128, 32, 32), (32, 4, 4), (32, 4, 32), (32, 32, 32)]
_LAYOUTS = {"1 thread": (1, 1), "2 threads": (1, 2), "2 processes": (2, 1)}


class Run(NamedTuple):
    tokens: int
    batch: int  # of a process
    micro_batch: int | None  # None for stock
    processes: int
    threads: int
    steps: int

    @property
    def accumulation(self) -> int:
        return GLOBAL_BATCH // (self.batch * self.processes)

    def token_rows(self) -> Tensor:
        shape = GLOBAL_BATCH * self.steps, self.tokens
        return torch.randint(1000, 30000, shape, generator=torch.manual_seed(0))


# Trains, and calls its second argument at the end of each step. So loading is timed too.
Train = Callable[[Run, Callable[[], None]], None]


def _process(train: Train, run: Run, environment: dict[str, str], parent: Connection) -> None:
    os.environ.update(environment)
    warnings.simplefilter("ignore")
    started = time.perf_counter()

    def end_step() -> None:
        nonlocal started
        seconds = time.perf_counter() - started
        wait_until_idle()
        parent.send(seconds)
        parent.recv()
        started = time.perf_counter()

    with threads(run.threads):
        train(run, end_step)


def _environments(run: Run) -> list[dict[str, str]]:
    """As torchrun would set them. Without OMP_NUM_THREADS, Lightning's launcher resets torch's threads."""
    common = {"OMP_NUM_THREADS": str(run.threads)}
    if run.processes == 1:
        return [common]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        common |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    common |= dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(run.processes))
    return [common | dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank)) for rank in range(run.processes)]


@contextmanager
def _started(train: Train, run: Run) -> Iterator[list[Connection]]:
    context = multiprocessing.get_context("spawn")
    ranks, processes = [], []
    try:
        for environment in _environments(run):
            ours, theirs = context.Pipe()
            with theirs:
                processes.append(context.Process(target=_process, args=(train, run, environment, theirs)))
                processes[-1].start()
            ranks.append(ours)
        yield ranks
    finally:
        for process in processes:
            process.kill()
            process.join()


def _step(ranks: list[Connection]) -> float:
    for rank in ranks:
        rank.send(None)
    return max(rank.recv() for rank in ranks)


def race_steps(train: Train, setting: tuple[int, ...], layout: tuple[int, int], rounds: int) -> list[float]:
    """The median seconds of our step, and of stock's."""
    share = GLOBAL_BATCH // layout[0]
    tokens, micro_batch, batch = setting
    stock = Run(tokens, min(batch, share), None, *layout, _UNTIMED_STEPS + rounds)
    with (
        _started(train, stock._replace(micro_batch=min(micro_batch, share))) as ours,
        _started(train, stock) as theirs,
    ):
        for rank in ours + theirs:
            rank.recv()
        turns = [(_step(ours), _step(theirs)) for _ in range(stock.steps - 1)]
    return [statistics.median(times[-rounds:]) for times in zip(*turns, strict=True)]


def print_step_times(library: str, train: Train, rounds: int) -> None:
    def row(setting: tuple[int, ...]) -> list[str]:
        times = (race_steps(train, setting, layout, rounds) for layout in _LAYOUTS.values())
        return [*map(str, setting), *(f"{ours / stock:.2f} ({1e3 * ours:.0f} ms)" for ours, stock in times)]

    columns = ["Tokens", "micro_batch", "Stock's batch", *_LAYOUTS]
    print_table(f"A step of {library} on MiniLM, {GLOBAL_BATCH} rows in all", columns, map(row, _SETTINGS))
