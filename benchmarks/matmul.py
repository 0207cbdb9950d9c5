"""Matmul against the faster of NumPy's OpenBLAS and torch."""

import statistics
from collections.abc import Iterator

import torch

import samebits as sb
from benchmarks.machine import fma_peak
from benchmarks.timing import print_table, race, threads

ROWS = (1, 8, 32, 128, 4096)
WEIGHTS = ((384, 1536), (768, 768), (3072, 768))

# Rows, inputs, outputs, and whether the weight is stored [outputs, inputs], as nn.Linear stores it.
Shape = tuple[int, int, int, bool]
GROUPS: dict[str, list[Shape]] = {
    **{f"{m:,} x weights": [(m, k, n, linear) for k, n in WEIGHTS for linear in (True, False)] for m in ROWS},
    **{f"{n:,} square": [(n, n, n, False)] for n in (1024, 2048)},
}


def _measure(shape: Shape, dtype: torch.dtype, count: int, rounds: int) -> tuple[float, float]:
    """Our time over the peer's, and our share of the FMA peak."""
    m, k, n, linear = shape
    a = torch.randn(m, k, dtype=dtype)
    b = torch.randn(n, k, dtype=dtype).T if linear else torch.randn(k, n, dtype=dtype)
    x, y = a.numpy(), b.numpy()
    with threads(count):
        times = race(
            {"ours": lambda: sb.matmul(x, y), "numpy": lambda: x @ y, "torch": lambda: a @ b}, rounds
        )
    peak = fma_peak(count) * 4 / dtype.itemsize
    return times["ours"] / min(times["numpy"], times["torch"]), 2e-9 * m * k * n / times["ours"] / peak


def _summary(results: list[tuple[float, float]]) -> list[str]:
    shares, of_peak = zip(*results, strict=True)
    mean = statistics.geometric_mean
    return [f"{mean(shares):.2f}", f"{max(shares):.2f}", f"{mean(of_peak):.0%}"]


def _rows(dtype: torch.dtype, rounds: int) -> Iterator[list[str]]:
    everything: dict[int, list[tuple[float, float]]] = {2: [], 1: []}
    for name, shapes in GROUPS.items():
        cells = [name]
        for count, kept in everything.items():
            results = [_measure(shape, dtype, count, rounds) for shape in shapes]
            kept += results
            cells += _summary(results)
        yield cells
    yield ["all shapes", *_summary(everything[2]), *_summary(everything[1])]


def run(rounds: int) -> None:
    print(f"\nfloat32 FMA peak: {fma_peak(1):.0f} GFLOP/s on 1 thread, {fma_peak(2):.0f} on 2.")
    header = ["Shapes", "2 threads", "worst", "of FMA peak", "1 thread", "worst", "of FMA peak"]
    for name, dtype in (("float32", torch.float32), ("float64", torch.float64)):
        print_table(f"{name} matmul", header, _rows(dtype, rounds))
