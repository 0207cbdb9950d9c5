"""Scalers, encoders and imputers. Most only compare, copy, or take single IEEE operations on each value."""

from typing import Any, ClassVar

import numpy as np
from scipy.sparse import issparse
from sklearn import preprocessing
from sklearn.utils._mask import _get_mask
from sklearn.utils.validation import _check_sample_weight, check_array, validate_data

from samebits import _numpy_api as api
from samebits._ops import distance, estimators
from samebits._ops.estimators import Floats, Moments
from samebits.sklearn._arrays import FULL_FLOATS, SPARSE, by_rows, common_float, dense
from samebits.sklearn._rule import Transformer, as_stock, refuse, stock_class

_ELEMENTWISE = (
    None,
    api.cos,
    api.erf,
    api.exp,
    api.expm1,
    api.log,
    api.log1p,
    api.sigmoid,
    api.sin,
    api.tanh,
)
_FLOATS = [*FULL_FLOATS, np.float16]
_NORM_ORDERS = {"l1": 1, "l2": 2, "max": np.inf}


class Exact(Transformer):
    _inherited: ClassVar[tuple[str, ...]] = ("transform", "inverse_transform")


class FunctionTransformer(Exact):
    def _check_covered(self) -> None:
        for name in ("func", "inverse_func"):
            if not any(getattr(self, name) is known for known in _ELEMENTWISE):
                function = getattr(self, name)
                what = f"{name}={getattr(function, '__name__', function)}"
                refuse(self, what, "use an elementwise function of samebits, such as samebits.log1p")


class StandardScaler(Exact):
    _inherited = (*Exact._inherited, "fit")  # which resets, and calls partial_fit

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        x = check_array(
            X,
            accept_sparse=SPARSE,
            dtype=_FLOATS,
            ensure_all_finite="allow-nan",
            estimator=self,
            input_name="X",
        )
        common_float(self, x)
        x = dense(self, x)
        weights = None if sample_weight is None else _check_sample_weight(sample_weight, x, dtype=np.float64)
        before = _moments_so_far(self)
        as_stock(self).partial_fit(X, y, sample_weight)  # for its checks, names and callbacks
        only_counts = not (self.with_mean or self.with_std)  # and then, as in stock, without weights
        found = estimators.moments(x, None if only_counts else weights)
        found = found if before is None else estimators.merged(before, found)
        seen = found.weight.astype(np.int64) if only_counts else found.weight
        self.n_samples_seen_ = seen[0] if (seen == seen[0]).all() else seen
        self.mean_ = None if only_counts else found.mean
        if self.with_std:
            self.var_, self.scale_ = found.variance, estimators.column_scales(found)
        return self


def _moments_so_far(scaler: Any) -> Moments | None:
    if not hasattr(scaler, "scale_"):
        return None
    known = scaler.n_samples_seen_, scaler.mean_, scaler.var_
    return Moments(*(np.zeros(scaler.n_features_in_) + (0 if each is None else each) for each in known))


def _without_negative_zeros(estimator: Any, *names: str) -> Any:
    """Which of -0 and +0 NumPy takes for an extreme or a median depends on the layout and the CPU."""
    for name in names:
        if (values := getattr(estimator, name)) is not None and values.dtype.kind == "f":
            setattr(estimator, name, values + 0.0)
    return estimator


class MinMaxScaler(Exact):
    _inherited = (*Exact._inherited, "fit")

    def partial_fit(self, X: Any, y: Any = None) -> Any:
        as_stock(self).partial_fit(X, y)
        return _without_negative_zeros(self, "data_min_", "data_max_", "data_range_", "min_")


class RobustScaler(Exact):
    def fit(self, X: Any, y: Any = None) -> Any:
        as_stock(self).fit(X, y)
        if self.with_scaling and self.unit_variance:
            plain = preprocessing.RobustScaler(with_centering=False, quantile_range=self.quantile_range)
            low, high = estimators.normal_quantile(np.array(self.quantile_range, np.float64) / 100)
            self.scale_ = plain.fit(X).scale_ / (high - low)
        return _without_negative_zeros(self, "center_")


class Normalizer(Transformer):
    def transform(self, X: Any, copy: bool | None = None) -> Any:
        self._validate_params()
        copy = self.copy if copy is None else copy
        x = validate_data(self, X, accept_sparse="csr", force_writeable=True, copy=copy, reset=False)
        if x.dtype not in _FLOATS:  # only now, since a Polars frame does not show its dtype to the check
            x = x.astype(np.float64)
        order = _NORM_ORDERS[self.norm]
        norms = by_rows(lambda rows: distance.lengths(rows, order, 1), x, common_float(self, x))
        norms[norms < 10 * np.finfo(norms.dtype).eps] = 1
        if issparse(x):
            x.data /= np.repeat(norms, np.diff(x.indptr))
        else:
            x /= norms[:, None]
        return x


class SimpleImputer(Exact):
    _inherited = (*Exact._inherited, "fit")

    def _dense_fit(self, X: Any, strategy: Any, missing_values: Any, fill_value: Any) -> Floats:
        stock = stock_class(self)._dense_fit(self, X, strategy, missing_values, fill_value)
        return _statistics(self, X, stock)

    def _sparse_fit(self, X: Any, strategy: Any, missing_values: Any, fill_value: Any) -> Floats:
        stock = stock_class(self)._sparse_fit(self, X, strategy, missing_values, fill_value)
        return _statistics(self, X, stock)


def _statistics(imputer: Any, x: Any, stock: Floats) -> Floats:
    if callable(imputer.strategy):
        refuse(imputer, "fit with a callable strategy", "name a strategy")
    if imputer.strategy != "mean":
        return stock + 0.0 if stock.dtype.kind == "f" else stock
    x = dense(imputer, x, x.dtype)
    found = estimators.moments(np.where(_get_mask(x, imputer.missing_values), np.nan, x.astype(np.float64)))
    return np.where(found.weight == 0, stock, found.mean).astype(stock.dtype)
