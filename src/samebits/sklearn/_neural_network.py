"""Multi-layer perceptrons."""

from typing import Any, ClassVar

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.validation import validate_data

from samebits._ops import estimators, primitives
from samebits._ops.estimators import Floats
from samebits.sklearn._arrays import SPARSE, by_rows, common_float
from samebits.sklearn._linear import product
from samebits.sklearn._rule import LogProbabilities, Rule

_FUNCTIONS = {"exp": "exp", "logistic": "sigmoid", "relu": "relu", "tanh": "tanh"}


def _activated(name: str, x: Floats) -> Floats:
    if name == "softmax":
        return primitives.softmax(x, 1)
    return x if name == "identity" else getattr(primitives, _FUNCTIONS[name])(x, out=x)


class Network(Rule):
    _inherited: ClassVar[tuple[str, ...]] = ("predict",)

    def _forward_pass_fast(self, X: Any, check_input: bool = True) -> Floats:
        x = validate_data(self, X, accept_sparse=SPARSE, reset=False) if check_input else X
        dtype = common_float(self, x, *self.coefs_)
        names = [self.activation] * (len(self.coefs_) - 1) + [self.out_activation_]
        layers = [
            (np.asarray(weights, dtype), np.asarray(bias, dtype), name)
            for weights, bias, name in zip(self.coefs_, self.intercepts_, names, strict=True)
        ]

        if issparse(x):
            weights, bias, name = layers.pop(0)
            x = _activated(name, product(self, x, weights, bias))

        def forward(rows: Floats) -> Floats:
            for weights, bias, name in layers:
                rows = _activated(name, estimators.affine(rows, weights, bias))
            return rows

        return by_rows(forward, x, dtype, max(map(len, self.intercepts_)))


class Classifier(Network, LogProbabilities):
    _inherited = ("predict", "predict_proba")
