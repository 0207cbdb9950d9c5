"""Predictions of wrapped scikit-learn estimators against stock's, fitted on 2,000 rows of 20 features."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn import cluster, decomposition, ensemble, linear_model, neighbors, neural_network, svm, tree
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.kernel_ridge import KernelRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import samebits.sklearn
from benchmarks.timing import print_table, race, share_and_milliseconds, threads

ROWS = (1, 300, 10_000)


def calls() -> Iterator[tuple[str, Any, str, dict[str, Any]]]:
    """Each one's title, fitted estimator, method and options."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 20))
    y = x @ rng.normal(size=20) + rng.normal(size=2000)
    labels = np.digitize(y, [-2, 2])
    process = GaussianProcessRegressor(kernels.RBF(5.0) + kernels.WhiteKernel(), optimizer=None)
    steps = make_pipeline(StandardScaler(), decomposition.PCA(8), linear_model.Ridge())
    forest = ensemble.RandomForestRegressor(30, max_depth=10, n_jobs=2)
    for title, model, targets, method in [
        ("scaler", StandardScaler(), None, "transform"),
        ("PCA", decomposition.PCA(8), None, "transform"),
        ("ridge", linear_model.Ridge(), y, "predict"),
        ("those three in a pipeline", steps, y, "predict"),
        ("logistic regression", linear_model.LogisticRegression(), labels, "predict_proba"),
        ("MLP", neural_network.MLPRegressor(hidden_layer_sizes=(100, 50), max_iter=3), y, "predict"),
        ("k-means", cluster.KMeans(8), None, "predict"),
        ("nearest neighbours", neighbors.KNeighborsRegressor(), y, "predict"),
        ("kernel ridge", KernelRidge(kernel="rbf"), y, "predict"),
        ("SVC", svm.SVC(), labels, "predict"),
        ("tree", tree.DecisionTreeRegressor(), y, "predict"),
        ("forest", forest, y, "predict"),
        ("boosting", ensemble.GradientBoostingRegressor(max_features=4), y, "predict"),
        ("histogram boosting", ensemble.HistGradientBoostingClassifier(max_iter=20), labels, "predict_proba"),
    ]:
        with warnings.catch_warnings(action="ignore"):  # that the MLP has not converged
            yield title, model.fit(x, targets), method, {}
    yield "Gaussian process of 500 rows", process.fit(x[:500], y[:500]), "predict", {}
    yield "the same, with deviations", process, "predict", {"return_std": True}


def _rows(rounds: int) -> Iterator[list[str]]:
    x = np.random.default_rng(1).normal(size=(max(ROWS), 20))
    for title, model, method, options in calls():
        sides, cells = {"ours": samebits.sklearn.wrap(model), "stock": model}, [title]
        for rows in ROWS:
            runs = {side: partial(getattr(each, method), x[:rows], **options) for side, each in sides.items()}
            with threads(2), threadpool_limits(2, "openmp"):
                times = race(runs, rounds)
            cells += share_and_milliseconds(times["ours"], times["stock"])
        yield cells


def run(rounds: int) -> None:
    header = [cell for rows in ROWS for cell in (f"{rows:,} row{'s' * (rows > 1)}", "our ms")]
    print_table("scikit-learn's predictions, on 2 threads", ["Estimator", *header], _rows(rounds))
