"""What `wrap` refuses, and how its estimators get on with scikit-learn's tools."""

import copy
import io
import pickle
import pickletools
import re
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from bits import assert_same_bits
from estimators.models import data, fit, small, stock_class
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.gaussian_process import kernels
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, PowerTransformer, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import samebits as sb
from samebits.sklearn import _wrap, wrap
from samebits.sklearn._rule import Rule
from samebits.sklearn._table import TABLE

X, Y = data()
PAGE = (Path(__file__).parents[2] / "docs/sklearn.md").read_text("utf-8")

# wrap(Ridge(), ["PCA"]), with only the attributes that predict reads.
STORED = (
    b"csamebits.sklearn\nwrap\n(ccopy_reg\n_reconstructor\n(csklearn.linear_model\nRidge\nc__builtin__\nobject\n"
    b"NtR(lVPCA\natR(dVcoef_\ncnumpy\narray\n((lF2.0\naF3.0\natRsVintercept_\nF1.0\ns"
    b"Vsolver\nVauto\nsb."
)


def is_wrapped(model):
    return type(model).__module__ == "samebits.sklearn"


def test_the_estimator_that_went_in_stays_as_it_was():
    stock = fit(small("Pipeline"), X, Y)
    before = pickle.dumps(stock)
    model = wrap(stock)
    model[0].partial_fit(X + 1)
    model.set_params(ridge__alpha=5).fit(X[:50], Y[:50])
    assert pickle.dumps(stock) == before
    assert "PCA" in model._repr_html_()
    assert model.get_params().keys() == stock.get_params().keys()
    assert all(map(is_wrapped, [model, model[:2], model[-1], model["pca"], model.named_steps.scale]))


class Own(Ridge):
    def predict(self, X):
        return X @ self.coef_


@pytest.mark.parametrize(
    ("estimator", "words"),
    [
        (PowerTransformer(), r"PowerTransformer is not an .*allow=\['PowerTransformer'\]"),
        (
            make_pipeline(make_column_transformer(("drop", [0]), remainder=PowerTransformer()), Ridge()),
            "PowerTransformer",
        ),
        (Own(), "Own is not .* subclass of Ridge"),
        (type("Ridge", (Ridge,), {})(), "subclass of Ridge"),
        (GridSearchCV(Ridge(), {}), "Wrap the estimator inside it"),
        (FunctionTransformer(np.log1p), "func=log1p .* samebits.log1p"),
        (small("SVC", kernel=np.inner), "SVC: kernel='inner'"),
        (small("KernelRidge", kernel="chi2"), "kernel='chi2'"),
        (small("KNeighborsRegressor", metric="canberra"), "metric='canberra'"),
        (small("KNeighborsRegressor", metric_params={"w": np.ones(9)}), "metric_params"),
        (small("KNeighborsRegressor", weights=np.exp), "callable for weights"),
        (small("GaussianProcessRegressor", kernel=2 * kernels.Matern(nu=0.7)), "nu=0.7"),
        (small("GaussianProcessClassifier", kernel=kernels.PairwiseKernel()), "PairwiseKernel"),
        (small("GradientBoostingRegressor", init=Ridge()), "init"),
    ],
)
def test_what_is_not_covered_is_refused_by_name(estimator, words):
    with pytest.raises(sb.UnsupportedError, match=words):
        wrap(estimator)


@pytest.mark.parametrize(
    ("name", "call", "words"),
    [
        ("Ridge", lambda m: m.set_params(solver="sag").fit(X, Y), "solver='sag'"),
        ("Ridge", lambda m: m.fit(sparse.eye_array(20_000), np.ones(20_000)), "too large"),
        ("Ridge", lambda m: m.predict(X.astype(np.longdouble)), "float64"),
        ("LinearRegression", lambda m: m.set_params(positive=True).fit(X, Y), "positive=True"),
        ("PCA", lambda m: m.set_params(svd_solver="randomized").fit(X), "randomized"),
        ("PCA", lambda m: m.set_params(n_components="mle").fit(X), "mle"),
        ("SimpleImputer", lambda m: m.set_params(strategy=np.mean).fit(X), "callable"),
        ("SVR", lambda m: m.set_params(kernel=np.inner).fit(X, Y), "kernel"),
        ("NearestNeighbors", lambda m: m.radius_neighbors(X), "radius_neighbors"),
        ("GaussianProcessRegressor", lambda m: m.sample_y(X), "sample_y"),
    ],
)
def test_a_later_parameter_or_call_is_refused_unless_allowed(name, call, words):
    stock = fit(small(name), X, Y)
    with pytest.raises(sb.UnsupportedError, match=f"{name}: .*{words}"):
        call(wrap(stock))
    with warnings.catch_warnings(action="ignore"):
        assert type(call(wrap(stock, [name]))).__name__ == type(call(stock)).__name__


def test_only_these_methods_are_refused():
    refused = set()
    for name, (_, rule) in TABLE.items():
        methods = set(_wrap._computing_methods(stock_class(name))) - {"score"} - _wrap._TRAINING
        refused |= methods - set(dir(rule)) - set(rule._inherited)
    assert refused == {"radius_neighbors", "radius_neighbors_graph", "sample_y"}


def test_a_rule_whose_method_has_left_scikit_learn_is_refused():
    with pytest.raises(sb.UnsupportedError, match="Ridge has no _moved"):
        _wrap._subclass(Ridge, type("Stale", (Rule,), {"_moved": None}))


@pytest.mark.parametrize(("estimator", "allow"), [(Ridge, ()), (X, ()), (Ridge(), "PCA"), (Ridge(), [PCA()])])
def test_wrong_arguments(estimator, allow):
    with pytest.raises(TypeError, match=r"wrap takes|allow must"):
        wrap(estimator, allow)


def test_an_allowance_is_for_its_estimator_and_survives_copies():
    model = wrap(make_pipeline(PowerTransformer(), PCA(2), Ridge()), [PowerTransformer])
    for each in (model, clone(model), copy.deepcopy(model), model[:], wrap(model)):
        assert [is_wrapped(step) for step in each.fit(X, Y)] == [False, True, True]
        with pytest.raises(sb.UnsupportedError, match="Own"):
            clone(each).set_params(ridge=Own())


def test_a_step_that_is_put_in_later_does_not_run_on_stock():
    model, added = wrap(make_pipeline(StandardScaler(), PCA(3))), Ridge()
    model.steps.append(("ridge", added))
    assert is_wrapped(model.fit(X, Y).steps[-1][1]) and not hasattr(added, "coef_")
    model.steps[0] = ("power", PowerTransformer().fit(X))
    with pytest.raises(sb.UnsupportedError, match="PowerTransformer"):
        model.predict(X)


def test_a_pickle_names_only_wrap():
    model = wrap(small("Pipeline"), ["Lasso"]).fit(X, Y)
    stored = pickle.dumps(model, protocol=2)
    names = {name for op, name, _ in pickletools.genops(stored) if op.name == "GLOBAL" and "samebits" in name}
    assert names == {"samebits.sklearn wrap"}
    joblib.dump(model, file := io.BytesIO())
    for loaded in (pickle.loads(stored), joblib.load(io.BytesIO(file.getvalue()))):
        assert is_wrapped(loaded) and is_wrapped(loaded[1]) and loaded[1]._allowed == ("Lasso",)
        assert_same_bits(loaded.predict(X), model.predict(X))


def test_a_stored_pickle_opens():
    model = pickle.loads(STORED)
    assert is_wrapped(model) and model._allowed == ("PCA",)
    assert model.predict([[1, 10]]).tolist() == [33]


def test_a_pickle_from_another_release_of_scikit_learn_warns():
    stored = pickle.dumps(wrap(Ridge()), protocol=0).replace(sklearn.__version__.encode(), b"0.1")
    with pytest.warns(sklearn.exceptions.InconsistentVersionWarning):
        pickle.loads(stored)


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_in_and_out(library):
    frame = library.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "kind": ["x", "y", "z"] * 30})
    columns = make_column_transformer(
        (make_pipeline(FunctionTransformer(sb.tanh, feature_names_out="one-to-one"), PCA(2)), ["a", "b"]),
        (OneHotEncoder(sparse_output=False), ["kind"]),
        remainder="passthrough",
    )
    stock = make_pipeline(columns, StandardScaler()).set_output(transform=library.__name__)
    model = clone(wrap(stock))
    got, expected = model.fit_transform(frame), stock.fit_transform(frame)
    assert type(got) is library.DataFrame
    assert list(got.columns) == list(expected.columns) == list(model.get_feature_names_out())
    np.testing.assert_allclose(got, expected, atol=1e-12)
    assert_same_bits(model.transform(frame[7:9]).to_numpy(), got.to_numpy()[7:9])
    if library is pd:
        assert list(model.transform(frame[7:9]).index) == [7, 8]
        with pytest.raises(ValueError, match="feature names should match"):
            wrap(Ridge()).fit(frame[["a", "b"]], Y).predict(frame[["b", "a"]])


def test_a_search_wraps_its_candidates_in_other_processes_too():
    grid = {"pca__n_components": [2, 8], "ridge": [Ridge(3), Lasso(0.01)]}
    with joblib.parallel_config("multiprocessing"), warnings.catch_warnings(action="ignore"):  # of fork
        here, there = (GridSearchCV(wrap(small("Pipeline")), grid, cv=2, n_jobs=n).fit(X, Y) for n in (1, 2))
    assert_same_bits(here.cv_results_["mean_test_score"], there.cv_results_["mean_test_score"])
    assert is_wrapped(there.best_estimator_[-1])
    assert there.best_params_ == GridSearchCV(small("Pipeline"), grid, cv=2).fit(X, Y).best_params_


@pytest.mark.slow
def test_fresh_worker_processes_give_the_same_bits():
    model = wrap(small("Pipeline"))
    here, there = (cross_val_predict(model, X, Y, cv=2, n_jobs=n) for n in (1, 2))
    assert_same_bits(there, here)
    parts = joblib.Parallel(2)(joblib.delayed(model.fit(X, Y).predict)(part) for part in np.split(X, 2))
    assert_same_bits(np.concatenate(parts), model.predict(X))


def test_metadata_is_routed():
    with sklearn.config_context(enable_metadata_routing=True):
        ridge = Ridge().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        stock = make_pipeline(StandardScaler().set_fit_request(sample_weight=True), ridge)
        model = pickle.loads(pickle.dumps(wrap(stock)))
        got, expected, plain = (
            cross_validate(each, X, Y, cv=2, params=params)["test_score"]
            for each, params in [(model, {"sample_weight": Y}), (stock, {"sample_weight": Y}), (model, {})]
        )
    assert got == pytest.approx(expected, rel=1e-10) and got != pytest.approx(plain, rel=1e-4)


def test_the_page_lists_the_table():
    table = PAGE.partition("| Estimators |")[2].partition("\n\n")[0]
    assert set(re.findall(r"`([A-Z]\w+)`", table)) == set(TABLE)


def documented_exceptions(name):
    rows = [line for line in PAGE.splitlines() if line.startswith("| `check_") and f"`{name}`" in line]
    return set(re.findall(r"`(check_\w+)`", "".join(rows)))


def failed_checks(model):
    with warnings.catch_warnings(action="ignore"):
        results = check_estimator(model, on_fail=None, on_skip=None)
    assert sum(each["status"] == "passed" for each in results) > 0
    return {each["check_name"]: type(each["exception"]) for each in results if each["status"] == "failed"}


QUICK = ("StandardScaler", "PCA", "LinearRegression")
FOR_CHECKS = {
    "ColumnTransformer": {"transformers": [("scale", StandardScaler(), [0])]},
    "FeatureUnion": {"transformer_list": [("scale", StandardScaler())]},
    "Pipeline": {"steps": [("scale", StandardScaler()), ("ridge", Ridge())]},
    **{name: {"max_iter": 100} for name in TABLE if name.startswith("MLP")},
}


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in TABLE]
)
def test_scikit_learn_s_own_checks(name):
    stock = stock_class(name)(**copy.deepcopy(FOR_CHECKS.get(name, {})))
    quicker = {"n_estimators": 20, "Cs": 3, "max_subpopulation": 100}
    stock.set_params(**{key: value for key, value in quicker.items() if key in stock.get_params()})
    failed = failed_checks(wrap(stock))
    assert set(failed) <= documented_exceptions(name)
    if failed:
        assert failed.items() <= failed_checks(stock).items()
