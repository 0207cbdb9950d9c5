"""scikit-learn's estimators. Where `fit` is stock's, it gives the shapes, and the values are set here."""

import math
from functools import partial
from typing import Any

import numpy as np

from samebits._selftest.case import Case, Recipe, family, flattened
from samebits._selftest.inputs import FULL_FLOATS, Inputs
from samebits.sklearn import wrap

# isort: split
from scipy import sparse
from sklearn import (
    cluster,
    decomposition,
    ensemble,
    gaussian_process,
    impute,
    kernel_ridge,
    linear_model,
    neighbors,
    neural_network,
    preprocessing,
    svm,
)
from sklearn.gaussian_process import kernels

_ROWS, _FEATURES = 24, 7


def _labels(classes: int) -> Any:
    return np.arange(_ROWS) % classes


def _results(model: Any, rows: Any, methods: str = "", attributes: str = "") -> list[Any]:
    found = [getattr(model, name)(rows) for name in methods.split()]
    return [np.asarray(each) for each in flattened([found, [getattr(model, a) for a in attributes.split()]])]


def _with_values(model: Any, x: Inputs, attributes: str) -> Any:
    for name in attributes.split():
        setattr(model, name, x(*np.shape(getattr(model, name))))
    return model


def _standard_scaler(x: Inputs) -> Any:
    holes = np.where(x.flags(70, 5), x(70, 5), np.nan)
    model = wrap(preprocessing.StandardScaler()).fit(holes)
    model.partial_fit(x(33, 5), sample_weight=x.positive(33))
    return _results(model, x(9, 5), "transform inverse_transform", "mean_ var_ scale_")


def _transformer(model: Any, methods: str, attributes: str, x: Inputs) -> Any:
    return _results(wrap(model).fit(x(70, 19)), x(9, 19), methods, attributes)


def _imputer(x: Inputs) -> Any:
    return wrap(impute.SimpleImputer()).fit_transform(np.where(x.flags(70, 5), x(70, 5), np.nan))


def _pca(solver: str, x: Inputs) -> Any:
    model = wrap(decomposition.PCA(3, svd_solver=solver, whiten=solver == "full")).fit(x(70, _FEATURES))
    attributes = "mean_ components_ explained_variance_ explained_variance_ratio_ singular_values_"
    found = _results(model, x(9, _FEATURES), "transform score_samples score", attributes)
    return found, model.inverse_transform(x(9, 3)), model.get_covariance(), model.get_precision()


def _truncated_svd(x: Inputs) -> Any:
    model = wrap(decomposition.TruncatedSVD(3))
    model.components_ = x(3, 19)
    return model.transform(x(9, 19)), model.inverse_transform(x(9, 3))


def _sparse_rows(x: Inputs) -> Any:
    """With one output and with several, on more features than one block of terms."""
    rows, model, found = (
        sparse.csr_array((3, 70_000), dtype=x(1).dtype),
        wrap(decomposition.TruncatedSVD()),
        [],
    )
    rows.data, rows.indices, rows.indptr = x(90), np.arange(90) * 7919 % 70_000, np.array([0, 0, 41, 90])
    for outputs in (1, 3):
        model.components_ = np.resize(x(101), (outputs, 70_000))
        found.append(model.transform(rows))
    return found


def _least_squares(model: Any, x: Inputs) -> Any:
    """On more rows than features, and on fewer."""
    fits = [wrap(model).fit(x(rows, 11), x(rows, 2), x.positive(rows)) for rows in (70, 6)]
    return [_results(each, x(9, 11), "predict", "coef_ intercept_") for each in fits]


def _linear(model: Any, methods: str, x: Inputs) -> Any:
    found = []
    for classes in (2, 3):
        model = wrap(model)
        model.classes_, rows = np.arange(classes), 1 if classes == 2 else classes
        model.coef_, model.intercept_ = x.small(rows, 19), x.small(rows)
        found.append(_results(model, x(9, 19), methods))
    return found


def _poisson(x: Inputs) -> Any:
    model = wrap(linear_model.PoissonRegressor()).fit(x(_ROWS, _FEATURES), _labels(3))
    return _with_values(model, x, "coef_ intercept_").predict(x(9, _FEATURES))


def _bayesian(x: Inputs) -> Any:
    model = wrap(linear_model.BayesianRidge()).fit(x(_ROWS, _FEATURES), _labels(3))
    _with_values(model, x, "coef_ intercept_ X_offset_")
    model.sigma_, model.alpha_ = x.small(_FEATURES, _FEATURES), 0.1
    return model.predict(x(9, _FEATURES), return_std=True)


def _network(activation: str, x: Inputs) -> Any:
    found = []
    for classes in (2, 3):
        model = wrap(neural_network.MLPClassifier((19, 5), activation))
        model.partial_fit(x(_ROWS, _FEATURES), _labels(classes), classes=range(classes))
        model.coefs_ = [x(*each.shape, high=-1) for each in model.coefs_]
        model.intercepts_ = [x(*each.shape) for each in model.intercepts_]
        found.append(_results(model, x(9, _FEATURES), "predict predict_proba predict_log_proba"))
    return found


def _k_means(x: Inputs) -> Any:
    model = wrap(cluster.KMeans(5))
    model.cluster_centers_ = x(5, 19)
    return _results(model, x(33, 19), "predict transform score")


def _neighbors(options: dict[str, Any], x: Inputs) -> Any:
    """With each known row twice, so that there are ties. So many rows go through stock's search."""
    known, rows, found = np.tile(x(60, 19), (2, 1)), x(33, 19), []
    for kind, targets, methods in [
        (neighbors.KNeighborsRegressor, x(120), "kneighbors predict"),
        (neighbors.KNeighborsClassifier, x.indices(3, 120), "predict predict_proba"),
    ]:
        models = [wrap(kind(weights=weights, **options)) for weights in ("uniform", "distance")]
        found += [_results(model.fit(known, targets), rows, methods) for model in models]
    return found


def _kernel_ridge(kernel: str, x: Inputs) -> Any:
    model = wrap(kernel_ridge.KernelRidge(kernel=kernel))
    model.X_fit_, model.dual_coef_ = x(33, 19), x(33, 2)
    return model.predict(x(9, 19))


def _machine(kind: Any, classes: int, methods: str, x: Inputs) -> Any:
    model, pairs = wrap(kind()).fit(x(_ROWS, _FEATURES), _labels(classes)), math.comb(classes, 2)
    model.support_vectors_, model._dual_coef_ = x(12 * classes, _FEATURES), x(classes - 1, 12 * classes)
    model._intercept_, model._probA, model._probB, model._gamma = x(pairs), x(pairs), x(pairs), 0.1
    model._n_support = np.full(classes, 12 if kind is svm.SVC else 24)
    model.probability = kind is svm.SVC
    return _results(model, x(9, _FEATURES), methods)


def _lower(x: Inputs) -> Any:
    """So large that every variance stays positive."""
    return np.tril(x(_ROWS, _ROWS)) + 64 * np.eye(_ROWS)


def _process(kernel: Any, x: Inputs) -> Any:
    model, rows = wrap(gaussian_process.GaussianProcessRegressor()), x(9, 3)
    model.kernel_, model.X_train_, model.alpha_, model.L_ = kernel, x(_ROWS, 3), x(_ROWS), _lower(x)
    model._y_train_mean, model._y_train_std = x(1), x.positive(1)
    return model.predict(rows, return_std=True), model.predict(rows, return_cov=True)


def _process_classifier(x: Inputs) -> Any:
    model = wrap(gaussian_process.GaussianProcessClassifier(optimizer=None)).fit(x(_ROWS, 3), _labels(3))
    for binary in model.base_estimator_.estimators_:
        _with_values(binary, x, "pi_ W_sr_").L_ = _lower(x)
        binary.kernel_ = kernels.RBF(1.5)
    return _results(model, x(9, 3), "predict predict_proba")


def _stumps(model: Any, classes: int, methods: str, x: Inputs) -> Any:
    """Each tree has one split, whose place and leaves are then set."""
    labels = np.minimum(np.arange(_ROWS) // 5, classes - 1)
    model = wrap(model).fit(np.tile(np.arange(_ROWS)[:, None], 3), labels)
    for each in np.ravel(np.array(getattr(model, "estimators_", []), object)):
        tree = each.tree_
        tree.feature[0], tree.threshold[0], tree.value[:] = x.indices(3), x(), x.positive(*tree.value.shape)
    for each in flattened(getattr(model, "_predictors", [])):
        nodes = each.nodes
        nodes["feature_idx"], nodes["num_threshold"], nodes["value"] = x.indices(3, 3), x(3), x(3)
        model._baseline_prediction = x(*model._baseline_prediction.shape)
    return _results(model, x(9, 3), methods)


_CHANCES = "predict predict_proba predict_log_proba"
_FOREST = {"n_estimators": 5, "max_depth": 1, "bootstrap": False}
_BOOSTING = {"n_estimators": 3, "max_depth": 1}
_HISTOGRAM = {"max_iter": 3, "max_depth": 1, "min_samples_leaf": 2}

_IN_BOTH_DTYPES: dict[str, Recipe] = {
    "StandardScaler": _standard_scaler,
    "MinMaxScaler": partial(
        _transformer, preprocessing.MinMaxScaler(), "transform inverse_transform", "min_"
    ),
    "MaxAbsScaler": partial(_transformer, preprocessing.MaxAbsScaler(), "transform", "scale_"),
    "RobustScaler": partial(
        _transformer, preprocessing.RobustScaler(unit_variance=True), "transform", "scale_"
    ),
    **{
        f"Normalizer/{norm}": partial(_transformer, preprocessing.Normalizer(norm), "transform", "")
        for norm in ("l1", "l2", "max")
    },
    "SimpleImputer": _imputer,
    **{f"PCA/{solver}": partial(_pca, solver) for solver in ("full", "covariance_eigh")},
    "TruncatedSVD": _truncated_svd,
    "sparse_rows": _sparse_rows,
    "LinearRegression": partial(_least_squares, linear_model.LinearRegression()),
    "Ridge/cholesky": partial(_least_squares, linear_model.Ridge(np.array([0.3, 2]))),
    "Ridge/svd": partial(_least_squares, linear_model.Ridge(0.3, solver="svd")),
    "LogisticRegression": partial(
        _linear, linear_model.LogisticRegression(), f"decision_function {_CHANCES}"
    ),
    **{
        f"SGDClassifier/{loss}": partial(_linear, linear_model.SGDClassifier(loss), "predict_proba")
        for loss in ("log_loss", "modified_huber")
    },
    **{f"MLPClassifier/{name}": partial(_network, name) for name in ("relu", "tanh", "logistic")},
    "KMeans": _k_means,
}

_KERNELS = {
    "RBF": 2.0 * kernels.RBF([0.7, 1.3, 2.1]) + kernels.WhiteKernel(0.1),
    "Matern": kernels.Matern(1.3, nu=0.5) + kernels.Matern(1.3, nu=1.5) * kernels.Matern(1.3, nu=2.5),
    "RationalQuadratic": kernels.RationalQuadratic(1.3, 0.7),
    "ExpSineSquared": kernels.ExpSineSquared(1.3, 0.7),
    "DotProduct": kernels.DotProduct(0.3) ** 2,
}

_IN_FLOAT64: dict[str, Recipe] = {
    "PoissonRegressor": _poisson,
    "BayesianRidge": _bayesian,
    **{f"neighbors/p={p}": partial(_neighbors, {"p": p}) for p in (1, 2, 3, math.inf)},
    "neighbors/cosine": partial(_neighbors, {"metric": "cosine"}),
    **{
        f"KernelRidge/{name}": partial(_kernel_ridge, name)
        for name in ("linear", "poly", "rbf", "sigmoid", "laplacian", "cosine")
    },
    **{f"SVC/{n}": partial(_machine, svm.SVC, n, f"decision_function {_CHANCES}") for n in (2, 4)},
    "SVR": partial(_machine, svm.SVR, 2, "predict"),
    **{f"GaussianProcessRegressor/{name}": partial(_process, kernel) for name, kernel in _KERNELS.items()},
    "GaussianProcessClassifier": _process_classifier,
    "RandomForestRegressor": partial(_stumps, ensemble.RandomForestRegressor(**_FOREST), 3, "predict"),
    "RandomForestClassifier": partial(_stumps, ensemble.RandomForestClassifier(**_FOREST), 3, _CHANCES),
    "GradientBoostingRegressor": partial(
        _stumps, ensemble.GradientBoostingRegressor(init="zero", **_BOOSTING), 3, "predict"
    ),
    **{
        f"GradientBoostingClassifier/{loss}/{n}": partial(
            _stumps, ensemble.GradientBoostingClassifier(loss=loss, **_BOOSTING), n, _CHANCES
        )
        for loss, n in [("log_loss", 2), ("log_loss", 3), ("exponential", 2)]
    },
    "HistGradientBoostingRegressor": partial(
        _stumps, ensemble.HistGradientBoostingRegressor("poisson", **_HISTOGRAM), 3, "predict"
    ),
    "HistGradientBoostingClassifier": partial(
        _stumps, ensemble.HistGradientBoostingClassifier(**_HISTOGRAM), 3, "predict predict_proba"
    ),
}

CASES: list[Case] = [
    *family("sklearn", _IN_BOTH_DTYPES, FULL_FLOATS),
    *family("sklearn", _IN_FLOAT64, ("float64",)),
]
