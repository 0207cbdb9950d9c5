"""Other futures for a panel, in which other series end early."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from samebits._audit.experiments.bits import Array
from samebits._audit.snoop._dataset import Dataset, Selection
from samebits._audit.snoop._timeline import Timeline


class Delisting(NamedTuple):
    """Two selections with one past and one number of rows. So neither length nor shape tells them apart."""

    table: int
    cut: int
    first: Selection
    second: Selection


def _endings(line: Timeline, cut: int, varies_count: bool) -> Iterator[tuple[int, Array, Array]]:
    """The last step, and two sets of rows up to it. Series are paired, and each set ends one of a pair."""
    series = np.unique(line.groups, return_inverse=True)[1]
    starts, ends = np.full(series.max() + 1, line.count), np.full(series.max() + 1, -1)
    np.minimum.at(starts, series, line.steps)
    np.maximum.at(ends, series, line.steps)
    alive = np.flatnonzero((starts <= cut) & (ends > cut))
    if len(alive) < 2:
        return
    alive = alive[np.argsort(-ends[alive], kind="stable")]
    end = int(ends[alive[1]])  # the last step that both selections can reach
    later = np.flatnonzero((line.steps > cut) & (line.steps <= end))
    later = later[np.lexsort((line.steps[later], series[later]))]
    stops = np.cumsum(sizes := np.bincount(series[later], minlength=len(ends)))
    kept = np.tile(line.steps <= end, (2, 1))
    for pair in zip(alive[::2], alive[1::2], strict=False):
        dropped = min(sizes[one] for one in pair)
        for side, one in enumerate(pair):
            kept[side, later[stops[one] - dropped : stops[one]]] = False
    yield end, np.flatnonzero(kept[0]), np.flatnonzero(kept[1])
    # Those two have as many survivors. Here a series lacks its last row, or else the one before.
    if varies_count and len(own := later[series[later] == alive[1]]) > 1:
        rows = np.flatnonzero(line.steps <= end)
        yield end, rows[rows != own[-1]], rows[rows != own[-2]]


def delistings(data: Dataset, cuts: list[int]) -> Iterator[Delisting]:
    for number, table in enumerate(data.tables):
        for cut in cuts if table.line.by else ():
            for end, *kept in _endings(table.line, cut, varies_count=cut in cuts[:2]):
                others = data.rows(0, end + 1)
                first, second = ((*others[:number], rows, *others[number + 1 :]) for rows in kept)
                yield Delisting(number, cut, first, second)
