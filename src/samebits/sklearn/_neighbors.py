"""Nearest neighbours. Of rows at one distance, the one that came first in `fit` is the nearer."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from scipy.sparse import issparse
from sklearn.utils import gen_even_slices
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, check_non_negative

from samebits._ops import distance, estimators, primitives, reduce
from samebits._ops.estimators import Floats
from samebits._ops.runtime import FloatEnvironment
from samebits.sklearn._arrays import FEWEST_SHARED_ROWS, by_rows, common_float, dense, rows_for
from samebits.sklearn._nearest import nearest
from samebits.sklearn._rule import Rule, refuse

_ORDERS = {
    **dict.fromkeys(("cityblock", "l1", "manhattan"), 1),
    **dict.fromkeys(("euclidean", "l2"), 2),
    **dict.fromkeys(("chebyshev", "infinity"), np.inf),
}
_METRICS = (*_ORDERS, "cosine", "minkowski", "precomputed")


def _check_metric(model: Any, metric: Any, options: Any) -> None:
    if metric not in _METRICS:
        name = getattr(metric, "__name__", metric)
        refuse(model, f"metric={name!r}", "use 'minkowski', 'cosine' or 'precomputed'")
    if isinstance(options, dict) and any(name != "p" and options[name] is not None for name in options):
        refuse(model, f"metric_params with {sorted(options)}", "scale the features instead")


def _search(model: Any, x: Any, count: int) -> tuple[Floats, Floats]:
    metric = model.effective_metric_
    common_float(model, x)
    if metric == "precomputed":
        if issparse(x):
            refuse(model, "a sparse graph of distances", "pass a dense matrix")
        check_non_negative(x, "a precomputed distance matrix")
        return by_rows(lambda rows: distance.smallest(rows, count), x, np.float64, x.shape[1])
    known = np.ascontiguousarray(dense(model, model._fit_X))
    if metric == "cosine":
        units = distance.unit_rows(known)

        def least(rows: Floats) -> tuple[Floats, Floats]:
            return distance.smallest(distance.cosine_distances(distance.unit_rows(rows), units), count)

        return by_rows(least, x, np.float64, len(known))
    order = _ORDERS.get(metric) or float(model.effective_metric_params_["p"])

    def search(rows: Floats) -> tuple[Floats, Floats]:
        return nearest(np.ascontiguousarray(rows), known, order, model._tree, count)

    # The search without a tree has threads of its own.
    if (
        model._tree is None
        or x.shape[0] < FEWEST_SHARED_ROWS
        or (jobs := effective_n_jobs(model.n_jobs)) == 1
    ):
        return by_rows(search, x, np.float64)
    parts = Parallel(jobs, require="sharedmem")(
        delayed(_in_thread)(search, x[part]) for part in gen_even_slices(x.shape[0], jobs)
    )
    distances, indices = map(np.concatenate, zip(*parts, strict=True))
    return distances, indices


def _in_thread(search: Callable[[Floats], Any], x: Any) -> Any:
    with FloatEnvironment():
        return by_rows(search, x, np.float64)


class Neighbors(Rule):
    _inherited = ("kneighbors_graph",)

    def _check_covered(self) -> None:
        _check_metric(self, self.metric, self.metric_params)
        if hasattr(self, "_fit_X"):
            _check_metric(self, self.effective_metric_, self.effective_metric_params_)
            if not hasattr(self._fit_X, "dtype"):
                refuse(self, "a search of a tree that was given to fit", "fit on the rows")
        if callable(getattr(self, "weights", None)):
            refuse(self, "a callable for weights", "use 'uniform' or 'distance'")

    def kneighbors(self, X: Any = None, n_neighbors: Any = None, return_distance: bool = True) -> Any:
        check_is_fitted(self)
        count = self.n_neighbors if n_neighbors is None else n_neighbors
        if not isinstance(count, numbers.Integral):
            raise TypeError(f"n_neighbors must be an integer, not {count!r}")
        x = self._fit_X if X is None else rows_for(self, X)
        most = self.n_samples_fit_ - (X is None)
        if not 0 < int(count) <= most:
            raise ValueError(
                f"Expected 0 < n_neighbors <= {most}, but n_neighbors = {count}, "
                f"n_samples_fit = {self.n_samples_fit_}, n_samples = {x.shape[0]}"
            )
        distances, indices = _search(self, x, int(count) + (X is None))
        if X is None:  # a row is not its own neighbour; among many copies of it, it may not have come up
            others = indices != np.arange(len(indices))[:, None]
            others[others.all(1), -1] = False
            distances, indices = (each[others].reshape(-1, int(count)) for each in (distances, indices))
        return (distances, indices) if return_distance else indices


def _weighted(model: Any, X: Any) -> tuple[Floats, Floats | None]:
    """The neighbours and their weights. If some are at distance 0, they alone count."""
    distances, indices = model.kneighbors(X)
    if model.weights != "distance":
        return indices, None
    weights = primitives.reciprocal(distances)
    touching = np.isinf(weights)
    return indices, np.where(touching[:, :1], touching, weights)


class Regressor(Neighbors):
    def predict(self, X: Any) -> Floats:
        indices, weights = _weighted(self, X)
        targets = self._y.reshape(len(self._y), -1).take(indices, 0)
        if weights is None:
            result = reduce.mean(np.asarray(targets, np.float32 if targets.dtype == "f" else np.float64), [1])
        else:
            totals = primitives.sum(np.asarray(targets, np.float64) * weights[:, :, None], [1])
            result = primitives.divide(totals, primitives.sum(weights, [1], True))
        return result[:, 0] if self._y.ndim == 1 else result


def _votes(model: Any, X: Any) -> list[Floats]:
    """For each output, each class's weight, added from the nearest neighbour to the farthest."""
    indices, weights = _weighted(model, X)
    all_classes = model.classes_ if model.outputs_2d_ else [model.classes_]
    weights, votes = np.ones(indices.shape) if weights is None else weights, []
    for labels, classes in zip(model._y.reshape(len(model._y), -1).T, all_classes, strict=True):
        totals = np.zeros((len(indices), len(classes)))
        votes.append(primitives.scatter_add(totals, 1, labels[indices].astype(np.int64, copy=False), weights))
    return votes


class Classifier(Neighbors):
    def predict_proba(self, X: Any) -> Any:
        found = [estimators.shares(each) for each in _votes(self, X)]
        return found if self.outputs_2d_ else found[0]

    def predict(self, X: Any) -> Floats:
        winners = [each.argmax(1) for each in _votes(self, X)]
        if not self.outputs_2d_:
            return self.classes_[winners[0]]
        return np.stack([classes[each] for classes, each in zip(self.classes_, winners, strict=True)], 1)
