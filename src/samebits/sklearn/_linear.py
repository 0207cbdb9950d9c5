"""Linear, logistic and generalised linear models."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import get_tags
from sklearn.utils.validation import _check_sample_weight, validate_data

from samebits._ops import estimators, primitives, spectral
from samebits._ops.arrays import dtype_of
from samebits._ops.estimators import Centred, Floats
from samebits.sklearn import _links
from samebits.sklearn._arrays import SPARSE, by_rows, common_float, dense, rows_for
from samebits.sklearn._rule import LogProbabilities, Rule, refuse

# As in stock, a Polars frame takes the first. Long doubles stay, to be refused.
_FIT_TYPES = [np.float64, np.float32, np.longdouble]


def product(estimator: Any, x: Any, weights: Any, bias: Any = None) -> Floats:
    """x weights + bias. A sparse x has the bits of the dense one."""
    dtype = common_float(estimator, x, weights)
    weights = dense(estimator, weights, dtype)
    if bias is not None:
        bias = np.asarray(bias, dtype)
    if not issparse(x):
        return estimators.affine(np.asarray(x, dtype), weights, bias)
    x, columns = x.tocsr(), weights.reshape(len(weights), -1)
    if x.shape[1] != len(weights):
        raise ValueError(f"X has {x.shape[1]} features, but the weights are for {len(weights)}")
    result = primitives.sparse_matmul(
        x.indptr[:-1], x.indptr[1:], x.indices, np.asarray(x.data, dtype), columns
    )
    result = result.reshape(len(result), *weights.shape[1:])
    return result if bias is None else primitives.add(result, bias, out=result)


def _scores(model: Any, X: Any) -> Floats:
    return product(model, rows_for(model, X), model.coef_.T, model.intercept_)


class Regressor(Rule):
    def predict(self, X: Any) -> Floats:
        return _scores(self, X)


class Generalised(Rule):
    def _linear_predictor(self, X: Any) -> Floats:
        return _scores(self, X)

    def predict(self, X: Any) -> Floats:
        raw = _scores(self, X)
        return _links.means(self, self._base_loss, raw)


class Bayesian(Rule):
    def predict(self, X: Any, return_std: bool = False) -> Any:
        x = rows_for(self, X)
        mean = product(self, x, self.coef_, self.intercept_)
        if not return_std:
            return mean
        kept = self.lambda_ < self.threshold_lambda if hasattr(self, "threshold_lambda") else slice(None)
        spread, centre = dense(self, self.sigma_), self.X_offset_
        variance = by_rows(
            lambda rows: estimators.quadratic_form((rows - centre)[:, kept], spread), x, np.float64
        )
        return mean, primitives.sqrt(variance + 1.0 / self.alpha_, dtype=dtype_of(mean))


class Classifier(Rule):
    _inherited = ("predict",)

    def decision_function(self, X: Any) -> Floats:
        scores = _scores(self, X)
        return scores[:, 0] if scores.shape[1:] == (1,) else scores


def _one_against_rest(chances: Floats) -> Floats:
    return estimators.both_classes(chances) if chances.ndim == 1 else estimators.shares(chances)


class Logistic(Classifier, LogProbabilities):
    def predict_proba(self, X: Any) -> Floats:
        scores = self.decision_function(X)
        if scores.ndim == 1:
            return estimators.both_classes(primitives.sigmoid(scores, out=scores))
        return primitives.softmax(scores, 1)


class SGDClassifier(Classifier, LogProbabilities):
    def predict_proba(self, X: Any) -> Floats:
        scores = self.decision_function(X)
        if self.loss == "modified_huber":
            return _one_against_rest((np.clip(scores, -1, 1) + 1) / 2)
        return _one_against_rest(primitives.sigmoid(scores, out=scores))


def _check_fit(model: Any) -> None:
    model._validate_params()
    if model.positive:
        refuse(model, "fit with positive=True")
    if (solver := getattr(model, "solver", "auto")) not in ("auto", "cholesky", "svd"):
        refuse(model, f"fit with solver={solver!r}", "use 'auto', 'cholesky' or 'svd'")


def _training_data(model: Any, X: Any, y: Any, dtype: Any = "numeric") -> tuple[Any, Any]:
    formats = get_tags(model).input_tags.sparse and SPARSE
    return validate_data(model, X, y, accept_sparse=formats, dtype=dtype, y_numeric=True, multi_output=True)


def _problem(model: Any, x: Any, y: Any, weights: Any) -> Centred:
    x = dense(model, x)
    if weights is not None:
        weights = _check_sample_weight(weights, x, dtype=np.float64, ensure_non_negative=True)
    return estimators.centred(x, dense(model, y).reshape(len(x), -1), weights, model.fit_intercept)


def _store(model: Any, problem: Centred, solution: Floats, y: Any, dtype: Any) -> None:
    model.coef_ = (solution[:, 0] if y.ndim == 1 else solution.T).astype(dtype, "C")
    intercepts = problem.intercepts(solution).astype(dtype)
    model.intercept_ = (intercepts[0] if y.ndim == 1 else intercepts) if model.fit_intercept else 0.0


class LinearRegression(Regressor):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        _check_fit(self)
        x, y = _training_data(self, X, y)
        dtype, problem = common_float(self, x), _problem(self, x, y, sample_weight)
        solution, rank, singular_values = spectral.lstsq(problem.x, problem.y, self.tol)
        self.rank_, self.singular_ = int(rank), singular_values.astype(dtype)
        _store(self, problem, solution, y, dtype)
        return self


def _fit_ridge(model: Any, x: Any, y: Any, weights: Any) -> Any:
    dtype, problem = common_float(model, x), _problem(model, x, y, weights)
    penalties, targets = np.asarray(model.alpha, np.float64).ravel(), problem.y.shape[1]
    if len(penalties) not in (1, targets):
        raise ValueError(
            f"Number of targets and number of penalties do not correspond: {len(penalties)} != {targets}"
        )
    if not (penalties >= 0).all():
        raise ValueError(f"alpha must not be negative or NaN, not {model.alpha!r}")
    arguments = problem.x, problem.y, np.broadcast_to(penalties, targets)
    solution = None if model.solver == "svd" else estimators.ridge_by_cholesky(*arguments)
    model.solver_, model.n_iter_ = "svd" if solution is None else "cholesky", None
    _store(model, problem, estimators.ridge_by_svd(*arguments) if solution is None else solution, y, dtype)
    if targets == 1:
        model.coef_ = model.coef_.ravel()
    return model


class Ridge(Regressor):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        _check_fit(self)
        return _fit_ridge(self, *_training_data(self, X, y, _FIT_TYPES), sample_weight)


class RidgeClassifier(Classifier):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        _check_fit(self)
        if issparse(X) and not get_tags(self).input_tags.sparse:
            raise TypeError(f"solver={self.solver!r} does not support sparse data here; use 'auto'")
        x, _, weights, signs = self._prepare_data(X, y, sample_weight, self.solver)
        return _fit_ridge(self, x, signs, weights)
