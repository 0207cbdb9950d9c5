"""Gaussian processes, in float64."""

import math
import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils.multiclass import _ovr_decision_function

from samebits._ops import distance, estimators, primitives, solving
from samebits._ops.estimators import Floats
from samebits.sklearn._arrays import by_rows, checked_rows, common_float, dense, rows_for
from samebits.sklearn._rule import Rule, refuse

_OPERATORS = {"Sum": ("k1", "k2"), "Product": ("k1", "k2"), "Exponentiation": ("kernel",)}
_LEAVES = (
    "ConstantKernel",
    "DotProduct",
    "ExpSineSquared",
    "Matern",
    "RBF",
    "RationalQuadratic",
    "WhiteKernel",
)
_MATERN: dict[float, Callable[..., Floats]] = {
    0.5: distance.matern_half,
    1.5: distance.matern_three_halves,
    2.5: distance.matern_five_halves,
    math.inf: lambda squares, out: distance.decay(squares, 0.5, out=out),
}


def _check_kernel(process: Any, kernel: Any) -> None:
    name = type(kernel).__name__
    if type(kernel).__module__ != "sklearn.gaussian_process.kernels" or name not in (*_OPERATORS, *_LEAVES):
        refuse(process, f"the kernel {name}", f"build it from {', '.join(_LEAVES)}")
    if name == "Matern" and kernel.nu not in _MATERN:
        refuse(process, f"Matern with nu={kernel.nu}", "use 0.5, 1.5, 2.5 or inf")
    for part in _OPERATORS.get(name, ()):
        _check_kernel(process, getattr(kernel, part))


def _evaluate(kernel: Any, x: Floats, y: Floats | None, same: Any) -> Any:
    """Between the rows of x and y, or of each row with itself if y is None. A number stands for all.

    `same` is 1 where the two rows are one observation, which white noise needs to know.
    """
    name = type(kernel).__name__
    if name in _OPERATORS:
        parts = [_evaluate(getattr(kernel, part), x, y, same) for part in _OPERATORS[name]]
        if name == "Exponentiation":
            return primitives.pow(np.asarray(parts[0]), float(kernel.exponent))[()]
        # In place, since a second matrix would be fresh memory from the system for each block of rows.
        a, b = parts if isinstance(parts[0], np.ndarray) else parts[::-1]
        return operator.iadd(a, b) if name == "Sum" else operator.imul(a, b)
    if name == "ConstantKernel":
        return float(kernel.constant_value)
    if name == "WhiteKernel":
        return float(kernel.noise_level) * same
    if name == "DotProduct":
        products = distance.squared_norms(x) if y is None else primitives.linear(x, y)
        return products + float(kernel.sigma_0) * float(kernel.sigma_0)
    return 1.0 if y is None else _stationary(kernel, x, y)


def _stationary(kernel: Any, x: Floats, y: Floats) -> Floats:
    name, scale = type(kernel).__name__, np.asarray(kernel.length_scale, np.float64).ravel()
    if len(scale) not in (1, x.shape[1] if name in ("RBF", "Matern") else 1):
        raise ValueError(f"{name} has {len(scale)} length scales, for {x.shape[1]} features")
    if name in ("RBF", "Matern"):
        squares = distance.squared_in_order(x / scale, y / scale)
        return _MATERN[getattr(kernel, "nu", math.inf)](squares, out=squares)
    squares, length = distance.squared_in_order(x, y), float(scale[0])
    if name == "ExpSineSquared":
        return distance.periodic(squares, math.pi / float(kernel.periodicity), length, out=squares)
    return distance.rational(
        squares, 2 * float(kernel.alpha) * length * length, float(kernel.alpha), out=squares
    )


def _matrix(kernel: Any, x: Floats, y: Floats, same: Any = 0.0) -> Floats:
    values = _evaluate(kernel, x, y, same)
    return values if isinstance(values, np.ndarray) else np.full((len(x), len(y)), values)


def _diagonal(kernel: Any, x: Floats) -> Floats:
    return np.full(len(x), _evaluate(kernel, x, None, 1.0))


def _variances(kernel: Any, x: Floats, lower: Floats, cross: Floats) -> Floats:
    """The prior's, less what the training rows explain."""
    explained = solving.solve_triangular(lower, cross.T, upper=False)
    return _diagonal(kernel, x) - distance.squared_norms(explained.T)


def _by_target(values: Floats, scales: Any) -> Floats:
    """With a last axis of targets, unless there is one."""
    scales = np.asarray(scales, np.float64).ravel()
    return values * scales[0] if len(scales) == 1 else values[..., None] * scales


class Regressor(Rule):
    def _check_covered(self) -> None:
        for kernel in (self.kernel, vars(self).get("kernel_")):
            if kernel is not None:
                _check_kernel(self, kernel)

    def predict(self, X: Any, return_std: bool = False, return_cov: bool = False) -> Any:
        if return_std and return_cov:
            raise RuntimeError("At most one of return_std or return_cov can be requested.")
        x = checked_rows(self, X)
        common_float(self, x)
        if not hasattr(self, "X_train_"):
            return _prior(self, dense(self, x), return_std, return_cov)
        known, weights = dense(self, self.X_train_), dense(self, self.alpha_)
        lower, squared_scales = dense(self, self.L_), np.square(self._y_train_std)

        def moments(rows: Floats) -> tuple[Floats, ...]:
            cross = _matrix(self.kernel_, rows, known)
            mean = self._y_train_std * primitives.matmul(cross, weights) + self._y_train_mean
            mean = mean[:, 0] if mean.shape[1:] == (1,) else mean
            if return_cov:
                explained = solving.solve_triangular(lower, cross.T, upper=False)
                prior = _matrix(self.kernel_, rows, rows, np.eye(len(rows)))
                return mean, _by_target(prior - primitives.matmul(explained.T, explained), squared_scales)
            return (mean, _variances(self.kernel_, rows, lower, cross)) if return_std else (mean,)

        found = by_rows(moments, x, np.float64, 0 if return_cov else len(known))
        if not return_std:
            return found if return_cov else found[0]
        if (found[1] < 0).any():
            warnings.warn("Predicted variances smaller than 0. Setting those variances to 0.", stacklevel=3)
        return found[0], np.sqrt(_by_target(primitives.maximum(found[1], 0.0), squared_scales))


def _prior(process: Any, x: Floats, return_std: bool, return_cov: bool) -> Any:
    from sklearn.gaussian_process.kernels import RBF

    kernel, ones = RBF() if process.kernel is None else process.kernel, np.ones(process.n_targets or 1)
    mean = _by_target(np.zeros(len(x)), ones)
    if return_cov:
        return mean, _by_target(_matrix(kernel, x, x, np.eye(len(x))), ones)
    return (mean, np.sqrt(_by_target(_diagonal(kernel, x), ones))) if return_std else mean


def _latent(process: Any, binary: Any, x: Any, with_variance: bool = True) -> tuple[Floats, ...]:
    """The mean and variance of a two-class model's latent function."""
    common_float(process, x)
    known, weights = dense(process, binary.X_train_), dense(process, binary.y_train_ - binary.pi_)

    def moments(rows: Floats) -> tuple[Floats, ...]:
        cross = _matrix(binary.kernel_, rows, known)
        mean = primitives.matmul(cross, weights)
        if not with_variance:
            return (mean,)
        return mean, _variances(binary.kernel_, rows, dense(process, binary.L_), cross * binary.W_sr_)

    return by_rows(moments, x, np.float64, len(known))


def _chances(mean: Floats, variance: Floats) -> Floats:
    """The logistic function's expectation. Stock takes that function for a sum of five error functions."""
    from sklearn.gaussian_process._gpc import COEFS, LAMBDAS

    terms = primitives.erf(LAMBDAS * mean / primitives.sqrt(1 + 2 * LAMBDAS * LAMBDAS * variance))
    return (primitives.sum(COEFS * terms, [0]) + primitives.sum(COEFS, [0])) / 2


def _binaries(process: Any) -> list[Any]:
    return getattr(process.base_estimator_, "estimators_", [process.base_estimator_])


class Classifier(Rule):
    def _check_covered(self) -> None:
        fitted = _binaries(self) if hasattr(self, "base_estimator_") else []
        for kernel in (self.kernel, *(vars(each).get("kernel_") for each in fitted)):
            if kernel is not None:
                _check_kernel(self, kernel)

    def latent_mean_and_variance(self, X: Any) -> tuple[Floats, ...]:
        x = rows_for(self, X, accept_sparse=False)
        if self.n_classes_ > 2:
            raise ValueError(f"the latent function is defined for 2 classes, not {self.n_classes_}")
        return _latent(self, self.base_estimator_, x)

    def predict_proba(self, X: Any) -> Floats:
        x = rows_for(self, X, accept_sparse=False)
        if self.n_classes_ > 2 and self.multi_class == "one_vs_one":
            raise ValueError("multi_class='one_vs_one' gives no probabilities; use 'one_vs_rest'")
        chances = [_chances(*_latent(self, binary, x)) for binary in _binaries(self)]
        return estimators.shares(np.stack(chances, 1)) if chances[1:] else estimators.both_classes(chances[0])

    def predict(self, X: Any) -> Floats:
        x = rows_for(self, X, accept_sparse=False)
        if self.n_classes_ == 2:
            (mean,) = _latent(self, self.base_estimator_, x, with_variance=False)
            return self.classes_[(mean > 0).astype(np.intp)]
        means, variances = np.stack([_latent(self, binary, x) for binary in _binaries(self)], 1)
        scores = np.stack(list(map(_chances, means, variances)), 1)
        if self.multi_class == "one_vs_one":
            scores = _ovr_decision_function(means.T > 0, scores, self.n_classes_)
        return self.classes_[primitives.argmax(scores, 1)]
