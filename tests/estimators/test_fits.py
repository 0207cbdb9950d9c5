"""The invariant fits: stock's attributes within rounding, and the same bits everywhere."""

import numpy as np
import pytest
from bits import assert_same_bits, same_bits
from estimators.models import data, fit, small
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import has_fit_parameter
from variation import ISAS, using

from samebits.sklearn import wrap

FITS = [
    ("StandardScaler", {}),
    ("StandardScaler", {"with_std": False}),
    ("StandardScaler", {"with_mean": False, "with_std": False}),
    ("MinMaxScaler", {}),
    ("MaxAbsScaler", {}),
    ("RobustScaler", {"unit_variance": True}),
    ("SimpleImputer", {}),
    ("PCA", {}),
    ("PCA", {"svd_solver": "full", "n_components": 0.7}),
    ("LinearRegression", {}),
    ("LinearRegression", {"fit_intercept": False}),
    ("Ridge", {}),
    ("Ridge", {"solver": "svd", "alpha": 0.1}),
    ("RidgeClassifier", {"class_weight": "balanced"}),
]


def attributes(model):
    found = {name: value for name, value in vars(model).items() if name.endswith("_") and name[0] != "_"}
    return {name: np.asarray(value) for name, value in found.items() if not isinstance(value, str | None)}


def assert_close(model, stock, tolerance=1e-9):
    got, expected = attributes(model), attributes(stock)
    assert vars(model).keys() == vars(stock).keys()
    for name, values in expected.items():
        assert got[name].shape == values.shape, name
        np.testing.assert_allclose(got[name], values, tolerance, tolerance, err_msg=name)


@pytest.mark.parametrize(("name", "options"), FITS)
@pytest.mark.parametrize(("shape", "dtype"), [((700, 40), "f8"), ((12, 30), "f8"), ((200, 9), "f4")])
def test_a_fit_is_stock_s_within_rounding_and_the_same_everywhere(name, options, shape, dtype):
    x, y = (each.astype(dtype) for each in data(*shape))
    stock = small(name, **options)
    takes_weights = has_fit_parameter(stock, "sample_weight")
    for weights in [{}, {"sample_weight": np.linspace(0, 3, len(x))}][: 1 + takes_weights]:
        model = fit(wrap(clone(stock)), x, y, **weights)
        assert_close(model, fit(stock, x, y, **weights), 1e-9 if dtype == "f8" else 1e-3)
        layouts = [np.asfortranarray(x), np.repeat(x, 2, 1)[:, ::2], x[::-1].copy()[::-1]]
        for isa, threads, layout in zip(ISAS * 3, (3, 1, 2), layouts, strict=False):
            with using(isa, threads):
                again = attributes(fit(clone(model), layout, y, **weights))
            for key, values in attributes(model).items():
                assert_same_bits(again[key], values, key)


@pytest.mark.parametrize(
    ("name", "attribute"), [("StandardScaler", "mean_"), ("PCA", "mean_"), ("Ridge", "coef_")]
)
def test_stock_s_follows_the_layout(name, attribute):
    x, y = data(700, 40)
    assert not same_bits(*(getattr(small(name).fit(a, y), attribute) for a in (x, np.asfortranarray(x))))


@pytest.mark.parametrize("name", ["PCA", "TruncatedSVD", "KMeans", "ColumnTransformer", "StandardScaler"])
def test_fit_transform_is_fit_and_then_transform(name):
    x, _ = data(50)
    model = wrap(small(name))
    assert_same_bits(model.fit_transform(x), model.transform(x))


@pytest.mark.parametrize("name", ["Ridge", "LinearRegression", "PCA", "SimpleImputer"])
def test_a_sparse_fit_is_the_dense_one(name):
    x, y = data()
    x = np.maximum(x, 0)
    got, expected = (attributes(wrap(small(name)).fit(a, y)) for a in (sparse.csr_array(x), x))
    for key, values in expected.items():
        assert_same_bits(got[key], values, key)


@pytest.mark.parametrize("targets", [1, 3])
def test_columns_of_targets_with_a_penalty_each(targets):
    x, _ = data()
    y = data(features=3, seed=2)[0][:, :targets]
    for stock in (small("Ridge", alpha=np.array([1, 0.1, 1])[:targets]), small("LinearRegression")):
        assert_close(wrap(stock).fit(x, y), stock.fit(x, y))


def test_columns_that_repeat_share_their_coefficient():
    x, y = data()
    x = np.hstack([x, x[:, :1], np.ones((len(x), 1))])
    shortest = np.linalg.pinv(x - x.mean(0), rtol=1e-10) @ (y - y.mean())
    for model in (small("LinearRegression"), small("Ridge", alpha=0)):
        np.testing.assert_allclose(wrap(model).fit(x, y).coef_, shortest, atol=1e-12)


@settings(max_examples=25)
@given(st.integers(0, 2**32 - 1), st.integers(1, 39), st.sampled_from([0, 1e6]))
def test_a_scaler_learns_in_parts_with_gaps_and_a_constant_column(seed, cut, offset):
    x = data(40, 4, seed)[0] + offset
    x[:, 0], x[:cut, 1], x[cut:, 2] = 0.1 + offset, np.nan, np.nan
    model = wrap(StandardScaler())
    with np.errstate(invalid="ignore"):
        model.partial_fit(x[:cut]).partial_fit(x[cut:])
    np.testing.assert_allclose(model.mean_, np.nanmean(x, 0), 1e-12, 1e-14)
    np.testing.assert_allclose(model.var_, np.nanvar(x, 0), 1e-6, 1e-18)
    assert model.n_samples_seen_.tolist() == [40, 40 - cut, cut, 40]
    assert model.scale_[0] == 1


def test_the_sign_of_a_zero_extreme_is_defined():
    x = np.array([[-0.0, 0.0], [0.0, -0.0], [-0.0, -0.0]])
    assert not np.signbit(wrap(small("MinMaxScaler")).fit(x).data_min_).any()
    assert not np.signbit(wrap(small("RobustScaler")).fit(x).center_).any()


@pytest.mark.parametrize("name", ["MLPRegressor", "HistGradientBoostingRegressor"])
def test_another_fit_is_stock_s_own(name):
    (x, y), stock = data(), small(name, early_stopping=True)
    assert_same_bits(fit(wrap(stock), x, y).predict(x), wrap(fit(stock, x, y)).predict(x))
