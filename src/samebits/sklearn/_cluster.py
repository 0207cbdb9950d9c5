"""k-means."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.validation import _check_sample_weight

from samebits._ops import distance, primitives
from samebits._ops.estimators import Floats
from samebits.sklearn._arrays import FULL_FLOATS, by_rows, common_float, dense, rows_for
from samebits.sklearn._linear import product
from samebits.sklearn._rule import Transformer


class KMeans(Transformer):
    def predict(self, X: Any) -> Floats:
        x = rows_for(self, X, dtype=FULL_FLOATS)
        dtype = common_float(self, x, self.cluster_centers_)
        centres = np.asarray(self.cluster_centers_, dtype)
        if issparse(x):  # the scores of `nearest_centre`, without the zeros
            scores = product(self, x, centres.T * -2, distance.squared_norms(centres))
            return primitives.argmin(scores, 1).astype(np.int32)
        return by_rows(lambda rows: distance.nearest_centre(rows, centres), x, dtype, len(centres))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Floats:
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def transform(self, X: Any) -> Floats:
        x, centres = rows_for(self, X, dtype=FULL_FLOATS), dense(self, self.cluster_centers_)
        dtype = common_float(self, x, self.cluster_centers_)
        squares = by_rows(lambda rows: distance.squared_by_products(rows, centres), x, np.float64)
        return np.asarray(primitives.sqrt(squares, out=squares), dtype)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        x, centres = rows_for(self, X, dtype=FULL_FLOATS), dense(self, self.cluster_centers_)
        weights = _check_sample_weight(sample_weight, x, dtype=np.float64)

        def squares(rows: Floats) -> Floats:
            return distance.squared_norms(rows - centres[distance.nearest_centre(rows, centres)])

        return -float(primitives.sum(by_rows(squares, x, np.float64, len(centres)) * weights, [0]))
