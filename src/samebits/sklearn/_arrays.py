"""The arrays that scikit-learn has validated, as the op layer takes them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.validation import check_is_fitted, validate_data

from samebits._ops.estimators import Floats
from samebits.sklearn._rule import refuse

SPARSE = ("csr", "csc", "coo")
FULL_FLOATS = [np.float64, np.float32]
FEWEST_SHARED_ROWS = 500  # for fewer, joblib's threads take longer to start than the work does

_MOST_DENSE_VALUES = 1 << 27  # a gibibyte of float64
_BLOCK_VALUES = 1 << 18
_FEW_VALUES = 1 << 16
_FEWEST_BLOCK_ROWS = 256  # each block packs the model's side of a product again


def rows_for(estimator: Any, X: Any, **options: Any) -> Any:
    """What a fitted estimator was given, after stock's checks."""
    check_is_fitted(estimator)
    return checked_rows(estimator, X, **{"accept_sparse": SPARSE, **options})


def checked_rows(estimator: Any, X: Any, **options: Any) -> Any:
    """Stock's checks are most of a small call's time, so an array that plainly passes them skips them."""
    known = vars(estimator)
    is_plain = (
        type(X) is np.ndarray
        and X.shape[1:] == (known.get("n_features_in_"),)
        and 0 < X.size <= _FEW_VALUES
        and X.dtype in FULL_FLOATS
        and "feature_names_in_" not in known
        and options.keys() <= {"accept_sparse", "dtype"}
        and options.get("dtype", FULL_FLOATS) is FULL_FLOATS
        and np.isfinite(X).all()
    )
    return X if is_plain else validate_data(estimator, X, reset=False, **options)


def common_float(estimator: Any, *arrays: Any) -> np.dtype[Any]:
    """NumPy's promotion, with float32 for what is narrower and float64 for integers."""
    for each in arrays:
        if not isinstance(each, np.ndarray) and not issparse(each):
            refuse(estimator, f"arithmetic on a {type(each).__name__}", "pass NumPy arrays")
    dtype = np.result_type(*[each.dtype for each in arrays])
    if dtype.kind == "f" and dtype.itemsize > 8:
        refuse(estimator, f"arithmetic in {dtype}", "convert the data to float64")
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize < 8 else np.float64)


def dense(estimator: Any, x: Any, dtype: Any = np.float64) -> Floats:
    if issparse(x):
        if math.prod(x.shape) > _MOST_DENSE_VALUES:
            refuse(estimator, f"a sparse matrix of shape {x.shape}, which is too large to make dense,")
        x = x.toarray()
    return np.asarray(x, dtype)


def by_rows(compute: Callable[[Floats], Any], x: Any, dtype: Any, width: int = 0) -> Any:
    """`compute` on dense rows, in blocks if x is sparse, or if each row needs `width` values on the way.

    It gives an array or a tuple of arrays, with a row for each of x.
    """
    if issparse(x):
        x = x.tocsr()
        step = max(1, 16 * _BLOCK_VALUES // max(x.shape[1], width, 1))
    elif width:
        step = max(_BLOCK_VALUES // width, min(_FEWEST_BLOCK_ROWS, 64 * _BLOCK_VALUES // width), 1)
    else:
        step = len(x)
    blocks = [x] if step >= x.shape[0] else (x[i : i + step] for i in range(0, x.shape[0], step))
    parts = [compute(np.asarray(b if isinstance(b, np.ndarray) else b.toarray(), dtype)) for b in blocks]
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], tuple):
        return tuple(map(np.concatenate, zip(*parts, strict=True)))
    return np.concatenate(parts)
