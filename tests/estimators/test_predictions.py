"""Each covered estimator agrees with stock, and gives a row the same bits in any company."""

import numpy as np
import polars as pl
import pytest
import torch
from bits import assert_same_bits, same_bits
from estimators.models import data, fit, outputs, small
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.gaussian_process import kernels
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.utils import get_tags
from variation import ISAS, using

import samebits as sb
from samebits.sklearn import _arrays, wrap
from samebits.sklearn._table import TABLE

PROCESS_KERNELS = [
    2.0 * kernels.RBF(np.linspace(1, 2, 9)) + kernels.WhiteKernel(0.1),
    kernels.Matern(2, nu=0.5) + kernels.Matern(2, nu=1.5) * kernels.Matern(3, nu=2.5),
    kernels.RationalQuadratic(2, 0.7) * kernels.ExpSineSquared(3, 40) + kernels.Matern(nu=np.inf),
    kernels.DotProduct(0.3) ** 2,
    kernels.ConstantKernel(2) ** 0.5 * kernels.RBF(2) + kernels.WhiteKernel(0.1) * 2,
    kernels.ConstantKernel(2) + kernels.WhiteKernel(),
]
KERNELS = ("rbf", "poly", "sigmoid", "laplacian", "cosine")
VARIANTS = [
    *((name, {}) for name in TABLE),
    *((name, {"classes": 2}) for name in TABLE if name.endswith(("Classifier", "SVC", "LogisticRegression"))),
    *(
        ("GaussianProcessRegressor", {"kernel": k, "optimizer": None, "normalize_y": True})
        for k in PROCESS_KERNELS
    ),
    ("GaussianProcessClassifier", {"multi_class": "one_vs_one"}),
    *(("KernelRidge", {"kernel": kernel}) for kernel in KERNELS),
    *(("SVC", {"kernel": kernel, "classes": 4, "coef0": 0.2}) for kernel in ("linear", "poly", "sigmoid")),
    ("SVC", {"break_ties": True}),
    *(("KNeighborsRegressor", {"p": p, "weights": "distance"}) for p in (1, 3, np.inf)),
    ("KNeighborsClassifier", {"metric": "cosine", "weights": "distance"}),
    *(("MLPRegressor", {"activation": name, "loss": "poisson"}) for name in ("tanh", "logistic", "identity")),
    *(("SGDClassifier", {"loss": "modified_huber", "classes": n}) for n in (2, 3)),
    ("GradientBoostingClassifier", {"loss": "exponential", "classes": 2}),
    ("GradientBoostingRegressor", {"loss": "quantile"}),
    ("GradientBoostingRegressor", {"init": "zero"}),
    *(("Normalizer", {"norm": norm}) for norm in ("l1", "max")),
]


def fitted(name, options, dtype=np.float64):
    """A stock estimator, and rows for it."""
    options, (x, y) = dict(options), data()
    rows, classes = data(37, seed=1)[0], options.pop("classes", 3)
    if name.endswith("Encoder"):
        x, rows = (np.sign(each) for each in (x, rows))
    elif name in ("SimpleImputer", "MissingIndicator"):
        x, rows = (np.where(each < 0, np.nan, each) for each in (x, rows))
    model = fit(small(name, **options), x.astype(dtype), y.astype(dtype), classes)
    if options.get("multi_class") == "one_vs_one":
        model.predict_proba = lambda x: np.zeros(x.shape[0])  # it has none
    return model, rows.astype(dtype)


def assert_close(got, expected, tolerance):
    assert got.keys() == expected.keys() and got
    for key, values in expected.items():
        assert got[key].shape == values.shape, key
        np.testing.assert_allclose(got[key] * 1.0, values * 1.0, tolerance, tolerance, err_msg=str(key))


def differs_by_batch(model, rows, whole):
    parts = [slice(0, 1), slice(36, 37), slice(3, 20)]
    return any(
        not same_bits(values, whole[key][part])
        for part in parts
        for key, values in outputs(model, np.asfortranarray(rows[part])).items()
    )


@pytest.mark.parametrize(("name", "options"), VARIANTS)
def test_it_agrees_with_stock_and_follows_the_row(name, options):
    stock, rows = fitted(name, options)
    model = wrap(stock)
    whole, expected = outputs(model, rows), outputs(stock, rows)
    assert_close(whole, expected, 1e-9)
    assert [each.dtype for each in whole.values()] == [each.dtype for each in expected.values()]
    with using(ISAS[0], 3):
        assert not differs_by_batch(model, rows, whole)


@pytest.mark.parametrize("name", ["PCA", "MLPRegressor", "GaussianProcessRegressor", "KernelRidge"])
def test_stock_does_not(name):
    stock, rows = fitted(name, {})
    assert differs_by_batch(stock, rows, outputs(stock, rows))


SOME = "PCA Normalizer Ridge LogisticRegression MLPClassifier KMeans KernelRidge SVC KNeighborsRegressor"
SOME_OR_ALL = [n if n in SOME.split() else pytest.param(n, marks=pytest.mark.slow) for n in TABLE]


@pytest.mark.parametrize("name", SOME_OR_ALL)
def test_float32_too(name):
    stock, rows = fitted(name, {}, np.float32)
    whole = outputs(wrap(stock), rows)
    assert_close(whole, outputs(stock, rows), 2e-4)
    assert not differs_by_batch(wrap(stock), rows, whole)


@pytest.mark.parametrize("name", [name for name in SOME.split() if name not in ("PCA", "SVC")])
def test_sparse_rows_in_blocks_have_the_bits_of_dense_ones(name, monkeypatch):
    stock, rows = fitted(name, {})
    model, rows = wrap(stock), np.maximum(rows, 0)
    whole = outputs(model, rows)
    monkeypatch.setattr(_arrays, "_BLOCK_VALUES", 8)
    assert get_tags(model).input_tags.sparse
    for form in (sparse.csr_array, sparse.csc_matrix, np.asarray):
        for key, values in outputs(model, form(rows)).items():
            assert_same_bits(values, whole[key], key)


@pytest.mark.parametrize("name", ["Ridge", "LogisticRegression", "TruncatedSVD", "MLPRegressor", "KMeans"])
def test_wide_sparse_rows_are_never_made_dense(name, monkeypatch):
    x = sparse.random_array((30, 500), density=0.1, format="csr", rng=0)
    x.indices = np.random.default_rng(0).permutation(500).astype(x.indices.dtype)[x.indices]  # as in TF-IDF
    model = wrap(fit(small(name), x.toarray(), data(30)[1]))
    method = model.transform if name == "TruncatedSVD" else getattr(model, "predict_proba", model.predict)
    expected = method(x.toarray())
    monkeypatch.setattr(type(x), "toarray", None)
    assert_same_bits(method(x), expected)


@pytest.mark.parametrize("name", ["Ridge", "GaussianProcessRegressor"])
def test_small_arrays_still_get_the_checks_of_stock(name):
    x, y = data()
    model = fit(wrap(small(name)), x, y)
    bad = {"NaN": x * np.nan, "infinity": x + np.inf, "0 sample": x[:0], "8 features": x[:, 1:], "2D": x[0]}
    for message, rows in bad.items():
        with pytest.raises(ValueError, match=message):
            model.predict(rows)
    fit(model, pl.DataFrame(x), y)
    with pytest.warns(UserWarning, match="feature names"):
        model.predict(x)


@pytest.mark.parametrize("name", ["Normalizer", "Ridge"])
def test_a_float32_polars_frame_gives_the_dtype_that_stock_does(name):
    x, y = data()
    x = pl.DataFrame(x.astype(np.float32))
    got, expected = (outputs(fit(model, x, y), x) for model in (wrap(small(name)), small(name)))
    assert_close(got, expected, 1e-6)
    assert [each.dtype for each in got.values()] == [each.dtype for each in expected.values()]


@pytest.mark.parametrize("name", ["SVC", "SVR", "KernelRidge", "KNeighborsRegressor"])
def test_sparse_and_precomputed_training_data(name):
    (x, y), rows = data(), data(37, seed=1)[0]
    stock = fit(small(name), sparse.csr_array(np.maximum(x, 0)), y)
    assert_close(outputs(wrap(stock), rows), outputs(stock, rows), 1e-9)
    stock = small(name, **{"metric" if "Neighbors" in name else "kernel": "precomputed"})
    fit(stock, np.square(x @ x.T), y)
    assert_close(outputs(wrap(stock), np.square(rows @ x.T)), outputs(stock, np.square(rows @ x.T)), 1e-9)


@pytest.mark.parametrize(
    "name",
    [
        "Ridge",
        "RandomForestClassifier",
        "ExtraTreesRegressor",
        "KNeighborsClassifier",
        "GaussianProcessRegressor",
    ],
)
def test_several_targets(name):
    (x, y), rows = data(), data(37, seed=1)[0]
    stock = small(name).fit(x, np.stack([y > 1, np.digitize(x[:, 2], [0, 0.4])], 1))
    assert_close(outputs(wrap(stock), rows), outputs(stock, rows), 1e-9)


@pytest.mark.parametrize("is_fitted", [True, False])
def test_a_covariance_depends_on_its_two_rows(is_fitted):
    stock = small("GaussianProcessRegressor", kernel=PROCESS_KERNELS[0], optimizer=None)
    model, rows = wrap(fit(stock, *data()) if is_fitted else stock), data(37, seed=1)[0]
    _, whole = model.predict(rows, return_cov=True)
    np.testing.assert_allclose(whole, stock.predict(rows, return_cov=True)[1], atol=1e-12)
    assert_same_bits(model.predict(rows[5:8], return_cov=True)[1], whole[5:8, 5:8])


def test_a_forest_adds_its_trees_in_order_on_any_number_of_jobs():
    stock = fit(small("RandomForestRegressor", n_estimators=12), *data())
    rows = data(600, seed=1)[0]
    each = [tree.predict(rows) for tree in stock.estimators_]
    assert not same_bits(sum(each) / 12, sum(each[::-1]) / 12)
    for jobs in (None, 3):
        assert_same_bits(wrap(stock).set_params(n_jobs=jobs).predict(rows), sum(each) / 12)


def test_the_last_stage_is_the_prediction_and_the_link_is_ours():
    stock, rows = fitted("GradientBoostingClassifier", {})
    model = wrap(stock)
    assert_same_bits(list(model.staged_predict_proba(rows))[-1], model.predict_proba(rows))
    assert_same_bits(model.predict_proba(rows), sb.softmax(model.decision_function(rows)))


@settings(max_examples=40)
@given(
    st.integers(0, 2**32 - 1),
    st.sampled_from(["brute", "kd_tree", "ball_tree"]),
    st.sampled_from([1, 2, np.inf]),
    st.sampled_from([(1.0, 0), (0.1, 0), (0.1, 1e7), (1e-170, 0), (1e150, 0)]),
    st.integers(1, 9),
)
def test_neighbours_are_those_of_measuring_every_distance(seed, algorithm, p, place, count):
    """On a grid there are many ties, and far from the origin stock's search has few digits left."""
    rng = np.random.default_rng(seed)
    known, rows = (rng.integers(0, 5, (n, 4)) * place[0] + place[1] for n in (300, 60))
    model = wrap(NearestNeighbors(algorithm=algorithm, p=p, leaf_size=5)).fit(known)
    differences = np.abs(rows[:, None] - known)
    every = differences.max(2) if p == np.inf else (sb.sum if p == 1 else sb.norm)(differences, 2)
    distances, indices = model.kneighbors(rows, count)
    assert np.array_equal(indices, np.argsort(every, 1, kind="stable")[:, :count])
    assert_same_bits(distances, np.take_along_axis(every, indices, 1))


def test_stock_s_search_alone_would_pick_other_neighbours():
    known, rows = (data(n, seed=n)[0] * 0.1 + 1e7 for n in (300, 60))
    stock = NearestNeighbors(algorithm="brute").fit(known)
    truth = np.argsort(np.square(rows[:, None] - known).sum(2), 1)[:, :5]
    assert np.array_equal(wrap(stock).kneighbors(rows)[1], truth)
    assert not np.array_equal(stock.kneighbors(rows)[1], truth)


def test_a_tree_is_searched_on_several_jobs():
    model, rows = wrap(NearestNeighbors(algorithm="kd_tree")).fit(data()[0]), data(601, seed=1)[0]
    for alone, shared in zip(
        model.kneighbors(rows), model.set_params(n_jobs=3).kneighbors(rows), strict=True
    ):
        assert_same_bits(shared, alone)


def test_a_machine_without_support_vectors_predicts_its_intercept():
    stock, rows = fitted("SVR", {"epsilon": 100})
    assert not len(stock.support_)
    assert_same_bits(wrap(stock).predict(rows), np.repeat(stock.intercept_, len(rows)))


def test_subnormals_survive_a_framework_that_flushes_them():
    stock, rows = small("MaxAbsScaler").fit([[4.0]]), np.array([[2.0**-1021]])
    torch.set_flush_denormal(True)
    try:
        ours, theirs = wrap(stock).transform(rows), stock.transform(rows)
    finally:
        torch.set_flush_denormal(False)
    assert (ours.item(), theirs.item()) == (2.0**-1023, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_k_means_picks_the_same_centre_in_a_large_batch(dtype):
    """On a grid, rounding settles many near ties. The last row overflows."""
    rng, model = np.random.default_rng(0), wrap(small("KMeans"))
    model.cluster_centers_, rows = ((rng.integers(-2, 3, (n, 5)) / 10).astype(dtype) for n in (9, 1200))
    model.cluster_centers_[2:4, :2], rows[-1] = [3, -3], np.finfo(dtype).max / 5
    with np.errstate(over="ignore"):
        assert_same_bits(model.predict(rows), np.concatenate(list(map(model.predict, np.split(rows, 4)))))


def test_ties_go_to_the_first():
    line = np.array([[1.0], [-1], [1], [1], [1]])
    model = wrap(KNeighborsClassifier(2)).fit(line, list("babbb"))
    assert model.kneighbors([[0]])[1].tolist() == [[0, 1]]
    assert model.predict([[0]]).tolist() == ["a"]
    assert model.kneighbors()[1].tolist() == [[2, 3], [0, 2], [0, 3], [0, 2], [0, 2]]
    assert model.set_params(weights="distance").predict_proba([[-1]]).tolist() == [[1, 0]]
    means = wrap(small("KMeans", n_clusters=2)).fit(line)
    assert means.predict([[0]]).tolist() == [0]


@pytest.mark.parametrize("name", ["PCA", "KMeans", "Ridge", "LogisticRegression", "PoissonRegressor"])
def test_scores(name):
    stock, rows = fitted(name, {})
    y = np.arange(len(rows)) % 3
    assert wrap(stock).score(rows, y) == pytest.approx(stock.score(rows, y), rel=1e-10)


def test_check_passes_a_wrapped_method_and_fails_stock_s():
    stock, rows = fitted("MLPRegressor", {})
    assert sb.check(wrap(stock).predict, rows).ok
    assert not sb.check(stock.predict, rows).ok
