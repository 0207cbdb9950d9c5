"""The nearest rows by our distances, found at the speed of scikit-learn's search.

That search only proposes candidates. A row's answer stands once the search's last candidate is so far away
that, whatever its rounding, no row it left out could be among the nearest. Other rows get more candidates,
and in the end all of them. So the answer is always that of measuring every distance.
"""

from typing import Any

import numpy as np

from samebits._ops import distance
from samebits._ops.estimators import Floats
from samebits.sklearn._arrays import by_rows

_EPSILON = 2.0**-52
_BLOCK_VALUES = 1 << 18
_FEW_VALUES = 1 << 16  # below which measuring every distance takes less time than starting a search
# Beyond these, a square may underflow or overflow, and the search's error has no bound.
_TINY, _HUGE = 1e-140, 1e140
_SEARCH_NAMES = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}


def _by_measuring_all(x: Floats, known: Floats, order: float, count: int) -> tuple[Floats, Floats]:
    def least(rows: Floats) -> tuple[Floats, Floats]:
        return distance.smallest(distance.by_differences(rows, known, order), count)

    return by_rows(least, x, np.float64, len(known))


def _candidates(x: Floats, known: Floats, order: float, tree: Any, count: int) -> tuple[Floats, Floats]:
    from sklearn.metrics._pairwise_distances_reduction import ArgKmin

    if tree is not None:
        return tree.query(x, count)
    return ArgKmin.compute(x, known, count, metric=_SEARCH_NAMES[order], return_distance=True)


def _reach(x: Floats, farthest: Floats, order: float, tree: Any) -> Floats:
    """No row within `farthest` of x can seem farther than this to the search."""
    error = 8 * (x.shape[1] + 8) * _EPSILON
    if tree is not None:  # it prunes by a distance less a node's radius
        return farthest + error * (farthest + 2 * tree.get_arrays()[2]["radius"][0]) + _TINY
    if order != 2:
        return farthest * (1 + error)
    # It takes |x|^2 - 2 x y + |y|^2, and |y| is at most |x| + farthest.
    size = 2 * distance.lengths(x, 2, 1) + farthest
    return np.sqrt(farthest * farthest + error * size * size) + _TINY


def _measured(x: Floats, known: Floats, order: float, candidates: Floats) -> Floats:
    result = np.empty(candidates.shape)
    step = max(1, _BLOCK_VALUES // (candidates.shape[1] * x.shape[1]))
    for start in range(0, len(x), step):
        block = slice(start, start + step)
        differences = known.take(candidates[block], 0)
        differences -= x[block, None]
        result[block] = distance.lengths(differences, order, 2)
    return result


def nearest(x: Floats, known: Floats, order: float, tree: Any, count: int, tried: int = 0) -> Any:
    """The distances and indices of the `count` nearest of `known`. Both arrays are row-major float64."""
    wanted = 4 * tried if tried else count + 1
    is_small = len(x) * known.size < _FEW_VALUES and tree is None
    if 2 * wanted > len(known) or is_small or order not in _SEARCH_NAMES:
        return _by_measuring_all(x, known, order, count)
    rough, candidates = _candidates(x, known, order, tree, wanted)
    with np.errstate(over="ignore", invalid="ignore"):
        distances = _measured(x, known, order, candidates)
        unsorted = np.flatnonzero(~(distances[:, :-1] < distances[:, 1:]).all(1))
        if len(unsorted):
            places = unsorted[:, None], np.lexsort((candidates[unsorted], distances[unsorted]))
            distances[unsorted], candidates[unsorted] = distances[places], candidates[places]
        distances, indices = distances[:, :count].copy(), candidates[:, :count].copy()
        is_sure = (rough[:, -1] > _reach(x, distances[:, -1], order, tree)) & (rough[:, -1] < _HUGE)
    if not is_sure.all():
        rest = ~is_sure
        distances[rest], indices[rest] = by_rows(
            lambda rows: nearest(rows, known, order, tree, count, wanted), x[rest], np.float64, wanted
        )
    return distances, indices
