"""PCA and the truncated SVD."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from samebits._ops import estimators, primitives, reduce
from samebits._ops.estimators import Floats
from samebits.sklearn._arrays import FULL_FLOATS, SPARSE, common_float, dense, rows_for
from samebits.sklearn._linear import product
from samebits.sklearn._rule import Transformer, refuse


class TruncatedSVD(Transformer):
    def transform(self, X: Any) -> Floats:
        return product(self, rows_for(self, X), self.components_.T)

    def inverse_transform(self, X: Any) -> Floats:
        check_is_fitted(self)
        return product(self, check_array(X), self.components_)


class PCA(Transformer):
    def fit(self, X: Any, y: Any = None) -> Any:
        self._validate_params()
        if self.svd_solver in ("arpack", "randomized"):
            refuse(self, f"fit with svd_solver={self.svd_solver!r}", "use 'auto' or 'full'")
        if self.n_components == "mle":
            refuse(self, "fit with n_components='mle'", "give a number or a share of the variance")
        x = validate_data(self, X, dtype=FULL_FLOATS, accept_sparse=self.svd_solver != "full" and SPARSE)
        dtype, (rows, features), most = common_float(self, x), x.shape, min(x.shape)
        count = most if self.n_components is None else self.n_components
        solver = self.svd_solver
        if solver == "auto":
            solver = "covariance_eigh" if features <= 1000 and rows >= 10 * features else "full"
        if count > most:
            raise ValueError(
                f"n_components={count} must be between 0 and min(n_samples, n_features)={most} "
                f"with svd_solver={solver!r}"
            )
        found = estimators.principal_axes(dense(self, x), by_covariance=solver == "covariance_eigh")
        ratios = primitives.divide(found.variances, primitives.sum(found.variances, [0]))
        if 0 < count < 1:
            count = min(most, int(np.searchsorted(primitives.cumsum(ratios, 0), count, side="right")) + 1)
        self._fit_svd_solver, self.n_samples_, self.n_components_ = solver, rows, count
        self.mean_ = found.mean.astype(dtype)
        self.components_ = found.axes[:count].astype(dtype, "C")
        self.explained_variance_ = found.variances[:count].astype(dtype)
        self.explained_variance_ratio_ = ratios[:count].astype(dtype)
        self.singular_values_ = found.singular_values[:count].astype(dtype)
        self.noise_variance_ = dtype.type(reduce.mean(found.variances[count:], [0])) if count < most else 0.0
        return self

    def transform(self, X: Any) -> Floats:
        x = rows_for(self, X, dtype=FULL_FLOATS)
        dtype = common_float(self, x, self.components_)
        axes = np.asarray(self.components_.T, dtype)
        offset = -primitives.matmul(np.asarray(self.mean_, dtype), axes)
        result = product(self, x, axes, offset)
        if self.whiten:
            scales = np.sqrt(self.explained_variance_)
            primitives.divide(result, np.maximum(scales, np.finfo(scales.dtype).eps), out=result)
        return result

    def inverse_transform(self, X: Any) -> Floats:
        check_is_fitted(self)
        return product(self, check_array(X, input_name="X", dtype=FULL_FLOATS), _axes(self), self.mean_)

    def get_covariance(self) -> Floats:
        return _covariance(self).astype(self.components_.dtype)

    def get_precision(self) -> Floats:
        return estimators.inverse_and_log_determinant(_covariance(self))[0].astype(self.components_.dtype)

    def score_samples(self, X: Any) -> Floats:
        x = rows_for(self, X, dtype=FULL_FLOATS, accept_sparse=False)
        dtype = common_float(self, x, self.components_)
        return estimators.normal_log_density(dense(self, x) - self.mean_, _covariance(self)).astype(dtype)

    def score(self, X: Any, y: Any = None) -> float:
        return float(reduce.mean(self.score_samples(X), [0]))


def _axes(pca: Any) -> Floats:
    """Those that `transform`'s columns are measured in."""
    return np.sqrt(pca.explained_variance_[:, None]) * pca.components_ if pca.whiten else pca.components_


def _covariance(pca: Any) -> Floats:
    check_is_fitted(pca)
    axes, noise = dense(pca, _axes(pca)), float(pca.noise_variance_)
    signal = primitives.maximum(dense(pca, pca.explained_variance_) - noise, 0.0)
    return primitives.matmul(axes.T * signal, axes) + noise * np.eye(axes.shape[1])
