"""Rolling statistics of a million rows by 20 columns, against pandas."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import samebits as sb
from benchmarks.timing import print_table, race, threads


def _rows(rounds: int) -> Iterator[list[str]]:
    table = pd.DataFrame(100 + np.random.default_rng(0).normal(size=(1_000_000, 20)).cumsum(0).round(2))
    for window in (21, 252):
        cells = [str(window)]
        for name in ("mean", "std"):
            sides = {"ours": sb.rolling(table, window), "pandas": table.rolling(window)}
            with threads(2):
                times = race({side: getattr(windows, name) for side, windows in sides.items()}, rounds)
            cells += [f"{times['ours'] / times['pandas']:.2f}", f"{1e3 * times['ours']:,.0f}"]
        yield cells


def run(rounds: int) -> None:
    print_table("Rolling windows, on 2 threads", ["Window", "mean", "our ms", "std", "our ms"], _rows(rounds))
