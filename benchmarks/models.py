"""Whole models under the PyTorch mode against stock torch."""

import multiprocessing
import resource
from collections.abc import Callable, Iterator

import torch
from transformers import AutoModel

import samebits.torch as sbt
from benchmarks.timing import print_table, race, threads

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def _minilm(rows: int, tokens: int) -> Callable[[], object]:
    model, ids = AutoModel.from_pretrained(MINILM), torch.randint(1000, 20000, (rows, tokens))
    return lambda: model(ids, attention_mask=torch.ones_like(ids))


def _recurrent(
    kind: type[torch.nn.Module], inputs: int, hidden: int, steps: int, rows: int
) -> Callable[[], object]:
    model, x = kind(inputs, hidden), torch.randn(steps, rows, inputs)
    return lambda: model(x)


WORKLOADS: dict[str, Callable[[], Callable[[], object]]] = {
    "MiniLM, 32 x 128 tokens": lambda: _minilm(32, 128),
    "MiniLM, 1 x 16 tokens": lambda: _minilm(1, 16),
    "LSTM 5 -> 64, 30 steps, 256 rows": lambda: _recurrent(torch.nn.LSTM, 5, 64, 30, 256),
    "GRU 5 -> 64, 30 steps, 256 rows": lambda: _recurrent(torch.nn.GRU, 5, 64, 30, 256),
}


@torch.no_grad()
def _peak_memory(name: str, invariant: bool) -> int:
    work = WORKLOADS[name]()
    for _ in range(3):
        (sbt.wrap(work) if invariant else work)()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _memory_share(name: str) -> float:
    """Of the whole process. Each side gets one of its own, from a small parent, since a peak is inherited."""
    with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
        ours, stock = (pool.apply(_peak_memory, (name, invariant)) for invariant in (True, False))
    return ours / stock


def _rows(rounds: int) -> Iterator[list[str]]:
    for name, build in WORKLOADS.items():
        work, cells = build(), []
        for count in (1, 2):
            with threads(count), torch.no_grad():
                times = race({"ours": sbt.wrap(work), "stock": work}, rounds)
            cells += [f"{1e3 * times['ours']:.2f}", f"{times['ours'] / times['stock']:.2f}"]
        yield [name, *cells, f"{_memory_share(name):.2f}"]


def run(rounds: int) -> None:
    header = [
        "Workload",
        "ms, 1 thread",
        "Time / stock's",
        "ms, 2 threads",
        "Time / stock's",
        "Peak memory / stock's",
    ]
    print_table("PyTorch models", header, _rows(rounds))
