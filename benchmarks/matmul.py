"""float32 matmul against the faster of NumPy's OpenBLAS and torch."""

import statistics
from collections.abc import Iterator

import torch

import samebits as sb
from benchmarks.timing import print_table, race, threads

ROWS = (1, 8, 32, 128, 4096)
WEIGHTS = ((384, 1536), (768, 768), (3072, 768))
# (rows, inputs, outputs, whether the weight is stored [outputs, inputs] as nn.Linear stores it)
SHAPES = [(m, k, n, linear) for m in ROWS for k, n in WEIGHTS for linear in (True, False)]
SHAPES += [(n, n, n, False) for n in (1024, 2048)]


def _measure(m: int, k: int, n: int, linear: bool, count: int, rounds: int) -> tuple[float, float]:
    a, b = torch.randn(m, k), torch.randn(n, k).T if linear else torch.randn(k, n)
    x, y = a.numpy(), b.numpy()
    with threads(count):
        times = race(
            {"ours": lambda: sb.matmul(x, y), "numpy": lambda: x @ y, "torch": lambda: a @ b}, rounds
        )
    return 2e-9 * m * k * n / times["ours"], times["ours"] / min(times["numpy"], times["torch"])


def _rows(rounds: int) -> Iterator[list[str]]:
    shares = []
    for m, k, n, linear in SHAPES:
        results = [_measure(m, k, n, linear, count, rounds) for count in (1, 2)]
        shares.append([share for _, share in results])
        cells = [text for speed, share in results for text in (f"{speed:.0f}", f"{share:.2f}")]
        yield [f"{m} x {k} x {n}" + (", transposed weight" if linear else ""), *cells]
    one, two = (statistics.geometric_mean(column) for column in zip(*shares, strict=True))
    yield ["geometric mean", "", f"{one:.2f}", "", f"{two:.2f}"]


def run(rounds: int) -> None:
    header = ["Shape", "GFLOP/s, 1 thread", "Time / peer's", "GFLOP/s, 2 threads", "Time / peer's"]
    print_table("float32 matmul", header, _rows(rounds))
