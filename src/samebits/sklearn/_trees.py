"""Trees, forests and boosting. Finding a leaf only compares, so that is left to scikit-learn."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn._loss.link import HalfLogitLink
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from samebits._ops import elementary, primitives, reduce
from samebits._ops.estimators import Floats
from samebits.sklearn import _links
from samebits.sklearn._arrays import FEWEST_SHARED_ROWS, rows_for
from samebits.sklearn._rule import LogProbabilities, Rule, refuse

_EPSILON = 2.0**-52


class Tree(Rule):
    _inherited: ClassVar[tuple[str, ...]] = ("apply", "decision_path", "predict")


class TreeClassifier(Tree, LogProbabilities):
    _inherited = (*Tree._inherited, "predict_proba")


def _mean_of_trees(forest: Any, X: Any) -> Floats:
    """As [rows, outputs, classes]. Stock adds each tree when its thread ends; here they add in order."""
    x = forest._validate_X_predict(X)

    def leaves(tree: Any) -> Floats:
        return tree.value.take(tree.apply(x), 0)

    trees = [each.tree_ for each in forest.estimators_]
    if forest.n_jobs == 1 or x.shape[0] < FEWEST_SHARED_ROWS:
        found = map(leaves, trees)
    else:
        threads = Parallel(forest.n_jobs, require="sharedmem", return_as="generator")
        found = threads(delayed(leaves)(tree) for tree in trees)
    total = next(found) + 0.0
    for values in found:
        total += values
    return total / len(trees)


class ForestRegressor(Rule):
    _inherited = ("apply", "decision_path")

    def predict(self, X: Any) -> Floats:
        means = _mean_of_trees(self, X)
        return means[:, 0, 0] if self.n_outputs_ == 1 else means[:, :, 0]


class ForestClassifier(LogProbabilities):
    _inherited = ("apply", "decision_path", "predict")

    def predict_proba(self, X: Any) -> Any:
        means = _mean_of_trees(self, X)
        if self.n_outputs_ == 1:
            return means[:, 0]
        return [means[:, output, :classes].copy() for output, classes in enumerate(self.n_classes_)]


def _baseline(model: Any) -> Any:
    """The raw score before the first tree."""
    if isinstance(model.init_, str):
        return 0.0
    if not hasattr(model.init_, "class_prior_"):
        return np.asarray(model.init_.constant_, np.float64).ravel()
    priors = np.clip(model.init_.class_prior_, _EPSILON, 1 - _EPSILON, dtype=np.float64)
    if model._loss.is_multiclass:
        logarithms = primitives.log(priors)
        return logarithms - reduce.mean(logarithms, [0])
    return elementary.logit(priors[1:]) * (0.5 if isinstance(model._loss.link, HalfLogitLink) else 1)


def _boosted(model: Any, x: Any, stages: list[Any]) -> Iterator[Floats]:
    """The raw scores after each group of stages."""
    from sklearn.ensemble._gradient_boosting import predict_stages

    total, baseline = np.zeros((x.shape[0], model.n_trees_per_iteration_)), _baseline(model)
    for trees in stages:
        # Its `total += scale * leaf` is fused on some CPUs. With a scale of 1, that makes no difference.
        predict_stages(trees, x, 1.0, total)
        yield total * model.learning_rate + baseline


class Boosting(Rule):
    _inherited: ClassVar[tuple[str, ...]] = ("apply", "predict", "staged_predict")

    def _check_covered(self) -> None:
        fitted = vars(self).get("init_", "zero")
        is_constant = isinstance(fitted, str) or type(fitted).__module__ == "sklearn.dummy"
        if not (isinstance(self.init, str | None) and is_constant):
            refuse(self, "an estimator for init", "use None or 'zero'")

    def _raw_predict(self, X: Any) -> Floats:
        check_is_fitted(self)
        return next(_boosted(self, X, [self.estimators_]))

    def _staged_raw_predict(self, X: Any, check_input: bool = True) -> Iterator[Floats]:
        x = rows_for(self, X, dtype=np.float32, order="C", accept_sparse="csr")
        return _boosted(self, x, list(self.estimators_[:, None]))


class StagedProbabilities(Rule):
    def staged_predict_proba(self, X: Any) -> Iterator[Floats]:
        for raw in self._staged_raw_predict(X):
            yield _links.probabilities(self, self._loss, raw)

    def predict_proba(self, X: Any) -> Floats:
        raw = self.decision_function(X)
        return _links.probabilities(self, self._loss, raw.reshape(len(raw), -1))


class BoostingClassifier(Boosting, StagedProbabilities, LogProbabilities):
    _inherited = (*Boosting._inherited, "decision_function", "staged_decision_function")

    def staged_predict(self, X: Any) -> Iterator[Floats]:
        """Stock's gives a scalar for one row of two classes."""
        for raw in self._staged_raw_predict(X):
            yield self.classes_[(raw[:, 0] >= 0).astype(np.intp) if raw.shape[1] == 1 else raw.argmax(1)]


class HistogramClassifier(StagedProbabilities):
    """Stock adds the trees in order, whatever the threads."""

    _inherited = ("decision_function", "predict", "staged_decision_function", "staged_predict")


class HistogramRegressor(Rule):
    def predict(self, X: Any) -> Floats:
        raw = self._raw_predict(X)
        return _links.means(self, self._loss, raw.ravel())

    def staged_predict(self, X: Any) -> Iterator[Floats]:
        for raw in self._staged_raw_predict(X):
            yield _links.means(self, self._loss, raw.ravel())
