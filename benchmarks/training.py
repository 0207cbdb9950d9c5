"""Training steps under the PyTorch mode against stock torch."""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import nn
from transformers import AutoModelForSequenceClassification

import samebits.torch as sbt
from benchmarks.models import MINILM
from benchmarks.timing import print_table, race, threads


def _step(model: nn.Module, loss: Callable[[], torch.Tensor], fused: bool = False) -> Callable[[], None]:
    optimiser = torch.optim.AdamW(model.train().parameters(), 1e-5, fused=fused)

    def step() -> None:
        optimiser.zero_grad()
        loss().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()

    return step


def _minilm(fused: bool) -> Callable[[], None]:
    model = AutoModelForSequenceClassification.from_pretrained(MINILM)
    ids, labels = torch.randint(1000, 20000, (8, 64)), torch.randint(2, (8,))
    return _step(model, lambda: model(ids, labels=labels).loss, fused)


def _lstm() -> Callable[[], None]:
    model, x = nn.LSTM(5, 64), torch.randn(30, 256, 5)
    return _step(model, lambda: model(x)[0].square().mean())


def _cnn() -> Callable[[], None]:
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.AdaptiveAvgPool2d(1)),
        *(nn.Flatten(), nn.Linear(64, 10)),
    )
    x, labels = torch.randn(64, 3, 32, 32), torch.randint(10, (64,))
    return _step(model, lambda: F.cross_entropy(model(x), labels))


WORKLOADS: dict[str, Callable[[], Callable[[], None]]] = {
    "MiniLM, 8 x 64 tokens": lambda: _minilm(False),
    "MiniLM, 8 x 64 tokens, fused": lambda: _minilm(True),
    "LSTM 5 -> 64, 30 steps, 256 rows": _lstm,
    "CNN, 64 images of 32 x 32": _cnn,
}


def _rows(rounds: int) -> Iterator[list[str]]:
    for name, build in WORKLOADS.items():
        step, cells = build(), []
        for count in (1, 2):
            with threads(count):
                times = race({"ours": sbt.wrap(step), "stock": step}, rounds)
            cells += [f"{1e3 * times['ours']:.1f}", f"{times['ours'] / times['stock']:.2f}"]
        yield [name, *cells]


def run(rounds: int) -> None:
    header = ["Workload", "ms, 1 thread", "Time / stock's", "ms, 2 threads", "Time / stock's"]
    print_table("Training steps with clipping and AdamW", header, _rows(rounds))
