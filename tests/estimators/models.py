"""A small estimator of each covered class, data to fit it on, and all that it then computes."""

import importlib
import inspect
import warnings

import numpy as np
from scipy.sparse import issparse
from sklearn.base import is_classifier
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from samebits.sklearn._table import TABLE

METHODS = """
transform predict predict_proba predict_log_proba decision_function score_samples kneighbors apply
staged_predict staged_predict_proba staged_decision_function
"""
SMALL = {"n_estimators": 4, "n_clusters": 4, "random_state": 0, "cv": 2, "k": 3, "max_subpopulation": 50}
OPTIONS = {
    "ColumnTransformer": {
        "transformers": [("pca", PCA(2), [0, 1, 2]), ("gone", "drop", [3]), ("same", "passthrough", [4])],
        "remainder": StandardScaler(),
    },
    "FeatureUnion": {"transformer_list": [("pca", PCA(2)), ("same", "passthrough")]},
    "GaussianProcessRegressor": {"alpha": 0.1},
    "HistGradientBoostingClassifier": {"max_iter": 3},
    "HistGradientBoostingRegressor": {"max_iter": 3, "loss": "poisson"},
    "LogisticRegressionCV": {"Cs": 2},
    "MLPClassifier": {"max_iter": 5},
    "MLPRegressor": {"max_iter": 5},
    "PCA": {"n_components": 3, "whiten": True},
    "Pipeline": {"steps": [("scale", StandardScaler()), ("pca", PCA(3)), ("ridge", Ridge())]},
    "SGDClassifier": {"loss": "log_loss", "alpha": 1.0},
    "SVC": {"probability": True},
}


def stock_class(name):
    return getattr(importlib.import_module(TABLE[name][0]), name)


def small(name, **options):
    kind = stock_class(name)
    known = inspect.signature(kind).parameters
    return kind(**{k: v for k, v in SMALL.items() if k in known} | OPTIONS.get(name, {}) | options)


def data(rows=90, features=9, seed=0):
    """Features of unlike sizes, and a positive target."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, features)) * np.linspace(0.3, 1, features) + 0.2
    return x, np.exp(0.3 * x[:, -1] - 0.3 * x[:, 0] + 0.1 * rng.normal(size=rows))


def fit(model, x, y, classes=3, **options):
    name = type(model).__name__
    if is_classifier(model) or name.startswith("Select"):
        y = np.argsort(np.argsort(y)) * classes // len(y)
    elif name.startswith("MultiTask"):
        y = np.stack([y, y * y], 1)
    with warnings.catch_warnings(action="ignore"):  # of convergence, and of defaults that are to change
        return model.fit(x, y, **options)


def outputs(model, x):
    """By method, each with a row for each of x."""
    calls = {name: getattr(model, name) for name in METHODS.split() if hasattr(model, name)}
    if "return_std" in inspect.signature(calls.get("predict", len)).parameters:
        calls["std"] = lambda x: model.predict(x, return_std=True)
    if hasattr(model, "inverse_transform") and type(model).__name__ != "SimpleImputer":
        calls["inverse"] = lambda x: model.inverse_transform(model.transform(x))
    found = {}
    for name, call in calls.items():
        with np.errstate(divide="ignore"):
            result = call(x)
        several = isinstance(result, tuple | list) or inspect.isgenerator(result)
        for i, part in enumerate(result if several else [result]):
            found[name, i] = part.toarray() if issparse(part) else np.asarray(part)
    return found
