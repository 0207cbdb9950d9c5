"""The statistics of one window. It may be short, and values that are not finite are missing."""

import numpy as np

from .reduce import wide_sum


def _sum(terms, squares=False):
    return wide_sum(terms, [0], squares)[0]


def _centred(x, present):
    """The mean, and the deviations from it."""
    values = x[present]
    mean = values[0] + 0.0 if len(set(values)) == 1 else _sum(np.where(present, x, 0)) / len(values)
    return mean, np.where(present, x - mean, 0)


def statistics(x, y, ddof):
    present = np.isfinite(x) & np.isfinite(y)
    n = np.float64(present.sum())
    (mean, d), (_, e) = _centred(x, present), _centred(y, present)
    squares, products, freedom = _sum(d, True), _sum(d * e), n - ddof if n > ddof else np.nan
    s = squares / n
    skew = np.sqrt(n * (n - 1)) / (n - 2) * (_sum(d * d * d) / n / s / np.sqrt(s))
    kurt = ((n * n - 1) * (_sum((d * d) * (d * d)) / n / s / s) - 3 * (n - 1) * (n - 1)) / ((n - 2) * (n - 3))
    return {
        "sum": _sum(np.where(present, x, 0)),
        "mean": mean,
        "var": squares / freedom,
        "std": np.sqrt(squares / freedom),
        "skew": np.nan if n < 3 else skew,
        "kurt": np.nan if n < 4 else kurt,
        "cov": products / freedom,
        "corr": np.clip(products / np.sqrt(squares) / np.sqrt(_sum(e, True)), -1, 1),
    }
