"""Kernel ridge regression and support vector machines, in float64."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from samebits._ops import distance, estimators, primitives
from samebits._ops.estimators import Floats
from samebits.sklearn._arrays import by_rows, common_float, dense, rows_for
from samebits.sklearn._rule import LogProbabilities, Rule, refuse

_KERNELS = ("cosine", "laplacian", "linear", "poly", "polynomial", "precomputed", "rbf", "sigmoid")
_LEAST_CHANCE = 1e-7  # of one class against another, as in LIBSVM


def _check_kernel(model: Any) -> None:
    if model.kernel not in _KERNELS:
        name = getattr(model.kernel, "__name__", model.kernel)
        refuse(model, f"kernel={name!r}", "use 'rbf', 'linear', 'poly', 'sigmoid' or 'precomputed'")


def _kernel(model: Any, x: Floats, y: Floats, gamma: float) -> Floats:
    if model.kernel in ("rbf", "laplacian"):
        far = (
            distance.squared_by_products(x, y) if model.kernel == "rbf" else distance.by_differences(x, y, 1)
        )
        return distance.decay(far, gamma, out=far)
    if model.kernel == "cosine":
        x, y = distance.unit_rows(x), distance.unit_rows(y)
    products = primitives.linear(x, y)
    if model.kernel == "sigmoid":
        return distance.hyperbolic(products, gamma, float(model.coef0), out=products)
    if model.kernel in ("poly", "polynomial"):
        return distance.polynomial(products, gamma, float(model.coef0), float(model.degree))
    return products


class KernelRidge(Rule):
    def _check_covered(self) -> None:
        _check_kernel(self)

    def predict(self, X: Any) -> Floats:
        x = rows_for(self, X)
        dtype, weights = common_float(self, x, self.X_fit_, self.dual_coef_), dense(self, self.dual_coef_)
        known = None if self.kernel == "precomputed" else dense(self, self.X_fit_)
        gamma = 1 / x.shape[1] if self.gamma is None else float(self.gamma)

        def predict(rows: Floats) -> Floats:
            return primitives.matmul(rows if known is None else _kernel(self, rows, known, gamma), weights)

        return np.asarray(by_rows(predict, x, np.float64, len(weights)), dtype)


def _through_kernel(machine: Any, x: Any, finish: Callable[[Floats], Floats]) -> Floats:
    """`finish` takes the kernel between some rows and the support vectors."""
    common_float(machine, x)
    if machine.kernel == "precomputed":
        return by_rows(lambda rows: finish(rows[:, machine.support_]), x, np.float64)
    vectors, gamma = dense(machine, machine.support_vectors_), float(machine._gamma)
    return by_rows(lambda rows: finish(_kernel(machine, rows, vectors, gamma)), x, np.float64, len(vectors))


class SupportVectors(Rule):
    """Regression and novelty detection. Stock validates the rows, and then calls these private methods."""

    _inherited: ClassVar[tuple[str, ...]] = ("decision_function", "fit_predict", "predict", "score_samples")

    def _check_covered(self) -> None:
        _check_kernel(self)

    def _dense_decision_function(self, X: Any) -> Floats:
        weights = dense(self, self._dual_coef_).T
        return _through_kernel(self, X, lambda kernel: estimators.affine(kernel, weights, self._intercept_))

    def _dense_predict(self, X: Any) -> Floats:
        values = self._dense_decision_function(X)[:, 0]
        return np.where(values > 0, 1, -1) if self._impl == "one_class" else values

    def _sparse_decision_function(self, X: Any) -> Floats:
        return self._dense_decision_function(X)

    def _sparse_predict(self, X: Any) -> Floats:
        return self._dense_predict(X)


@functools.cache
def _pairs(classes: int) -> tuple[Any, ...]:
    """The first and the second class of each machine."""
    return np.triu_indices(classes, 1)


class SupportVectorClassifier(SupportVectors, LogProbabilities):
    _inherited = ("decision_function", "predict", "predict_proba")

    def _dense_decision_function(self, X: Any) -> Floats:
        """A column for each pair of classes, which is positive for the first."""
        weights, ends = dense(self, self._dual_coef_).T, np.cumsum(self._n_support).tolist()
        spans = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
        first, second = _pairs(len(spans))

        def margins(kernel: Floats) -> Floats:
            # A class's vectors have a weight against each other class, in order.
            parts = np.stack([primitives.matmul(kernel[:, span], weights[span]) for span in spans], 1)
            return (parts[:, first, second - 1] + parts[:, second, first]) + self._intercept_

        return _through_kernel(self, X, margins)

    def _dense_predict(self, X: Any) -> Floats:
        margins, classes = self._dense_decision_function(X), len(self._n_support)
        winners = np.where(margins > 0, *_pairs(classes)) + classes * np.arange(len(margins))[:, None]
        votes = np.bincount(winners.ravel(), minlength=classes * len(margins))
        return votes.reshape(-1, classes).argmax(1)

    def _dense_predict_proba(self, X: Any) -> Floats:
        classes = len(self._n_support)
        first, second = _pairs(classes)

        def probabilities(margins: Floats) -> Floats:
            chances = primitives.sigmoid(-(margins * self._probA + self._probB))
            chances = np.clip(chances, _LEAST_CHANCE, 1 - _LEAST_CHANCE).T
            wins = np.zeros((classes, classes, len(margins)))
            wins[first, second], wins[second, first] = chances, 1 - chances
            return estimators.coupled(wins)

        return by_rows(probabilities, self._dense_decision_function(X), np.float64, classes * classes)

    def _sparse_predict_proba(self, X: Any) -> Floats:
        return self._dense_predict_proba(X)
