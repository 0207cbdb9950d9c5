"""One training step on two ranks, against DistributedDataParallel with the same micro-batches."""

import os
import socket
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from copy import deepcopy
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor, nn

import samebits.torch as sbt
from benchmarks.timing import print_table, threads

RANKS, MICRO_BATCHES = 2, 8


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(32, 256, 2, dropout=0.1, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.lstm(x)[0]


def _perceptron(width: int) -> nn.Module:
    return nn.Sequential(
        *(part for _ in range(4) for part in (nn.Linear(width, width), nn.GELU(), nn.Dropout(0.1)))
    )


def _encoder() -> nn.Module:
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True), 2)


# How to build each, and the shape of one micro-batch.
MODELS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "MLP 4 x 1024, 32 rows": (partial(_perceptron, 1024), (32, 1024)),
    "MLP 4 x 64, 4 rows": (partial(_perceptron, 64), (4, 64)),
    "LSTM 2 x 256, 16 rows of 30": (Recurrent, (16, 30, 32)),
    "Encoder 2 x 256, 8 rows of 64": (_encoder, (8, 64, 256)),
}


def _contenders(model: nn.Module, shape: tuple[int, ...]) -> list[Callable[[], None]]:
    size, rows = shape[0], shape[0] * MICRO_BATCHES
    x = torch.randn(rows, *shape[1:])
    stock = nn.parallel.DistributedDataParallel(deepcopy(model))
    optimizers = [torch.optim.SGD(each.parameters(), 1e-6) for each in (model, stock)]

    def loss_fn(ids: Tensor) -> tuple[Tensor, int]:
        with sbt.seeded(model, 0, step=0, rows=ids):
            return model(x[ids]).square().sum(), len(ids)

    def ours() -> None:
        sbt.distributed.backward(model, loss_fn, torch.arange(rows), size)
        with sbt.invariant():
            optimizers[0].step()

    def theirs() -> None:
        optimizers[1].zero_grad()
        own = torch.arange(rows).chunk(RANKS)[dist.get_rank()].split(size)
        for ids in own:
            with nullcontext() if ids is own[-1] else stock.no_sync():
                (stock(x[ids]).square().sum() * (RANKS / rows)).backward()
        optimizers[1].step()

    return [ours, theirs]


def _seconds(step: Callable[[], None]) -> float:
    dist.barrier()
    start = time.perf_counter()
    step()
    dist.barrier()
    return time.perf_counter() - start


def _rank(rank: int, folder: str, rounds: int) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = next(
        name for _, name in socket.if_nameindex() if name.startswith("lo")
    )
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    table = []
    with threads(1):
        for name, (build, shape) in MODELS.items():
            torch.manual_seed(0)
            steps = _contenders(build(), shape)
            # Every rank must take the same number of steps, so these turns are counted and not timed out.
            turns = [[_seconds(step) for step in steps] for _ in range(2 + 3 * rounds)][2:]
            ours, theirs = map(statistics.median, zip(*turns, strict=True))
            table.append([name, f"{1e3 * ours:.1f}", f"{1e3 * theirs:.1f}", f"{ours / theirs:.2f}"])
    if rank == 0:
        title = f"A training step of {MICRO_BATCHES} micro-batches on {RANKS} ranks, one thread each"
        print_table(title, ["Model and micro-batch", "samebits, ms", "Stock DDP, ms", "Time ratio"], table)
    dist.destroy_process_group()


def run(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_rank, (folder, rounds), RANKS)
