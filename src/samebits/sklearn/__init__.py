"""Invariant scikit-learn estimators: `wrap` gives a copy whose results follow the row alone."""

from samebits._support import extras as _extras

with _extras.needs("sklearn", "samebits.sklearn"):
    import sklearn as _sklearn

    _extras.check_release(_sklearn)

from samebits._support.lazy import claim
from samebits.sklearn._wrap import wrap

__all__ = ["wrap"]
claim(__name__)
