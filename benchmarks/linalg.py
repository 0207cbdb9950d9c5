"""Solves and factorisations in float64, against NumPy: a stack of small matrices, and one large one."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import samebits as sb
from benchmarks.timing import print_table, race, share_and_milliseconds, threads

SHAPES = {"10,000 of 8 x 8": (10_000, 8, 8), "512 x 512": (512, 512)}


def _calls(shape: tuple[int, ...]) -> dict[str, tuple[str, list[np.ndarray]]]:
    """By its label, a function's name and arguments."""
    a, b = np.random.default_rng(0).normal(size=(2, *shape))
    positive = a @ a.mT + np.eye(shape[-1])
    return {
        "solve, one right-hand side": ("solve", [a, b[..., :1].copy()]),
        "solve, as many as rows": ("solve", [a, b]),
        **{name: (name, [positive]) for name in ("cholesky", "eigh")},
        "det": ("det", [a / np.sqrt(shape[-1] / np.e)]),  # so that it does not overflow
        **{name: (name, [a]) for name in ("inv", "qr", "svd", "pinv")},
    }


def _rows(rounds: int) -> Iterator[list[str]]:
    columns = [_calls(shape) for shape in SHAPES.values()]
    for label in columns[0]:
        cells = [label]
        for name, arguments in (calls[label] for calls in columns):
            sides = {"ours": sb.linalg, "numpy": np.linalg}
            with threads(2):
                times = race(
                    {side: partial(getattr(of, name), *arguments) for side, of in sides.items()}, rounds
                )
            cells += share_and_milliseconds(times["ours"], times["numpy"])
        yield cells


def run(rounds: int) -> None:
    header = ["Function", *(cell for title in SHAPES for cell in (title, "our ms"))]
    print_table("Linear algebra, on 2 threads", header, _rows(rounds))
