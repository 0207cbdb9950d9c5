"""Numbers out of pandas and Polars series and tables, and back in. Neither library is imported here."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samebits._support.labels import WAY_OUT


def _is_from(library: str, x: Any) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(x, (module.Series, module.DataFrame))


def is_table(x: Any) -> bool:
    return _is_from("pandas", x) or _is_from("polars", x)


def _is_series(x: Any) -> bool:
    return len(x.shape) == 1


def numbers_of(x: Any) -> NDArray[np.float64]:
    """With NaN for each missing value."""
    is_pandas = _is_from("pandas", x)
    for name, dtype in [(x.name, x.dtype)] if _is_series(x) else zip(x.columns, x.dtypes, strict=True):
        if not (dtype.kind in "biuf" if is_pandas else dtype.is_numeric() or dtype.to_python() is bool):
            raise TypeError(f"the column {name!r} holds {dtype}, not numbers; leave it out, or convert it")
    if is_pandas:
        return x.to_numpy(np.float64)
    return x.cast(sys.modules["polars"].Float64).to_numpy().reshape(x.shape)


def labelled_like(x: Any, values: NDArray[np.float64]) -> Any:
    """Polars gets null for NaN, since that is its missing value."""
    if _is_from("pandas", x):
        pandas = sys.modules["pandas"]
        if _is_series(x):
            return pandas.Series(values, x.index, name=x.name, copy=False)
        return pandas.DataFrame(values, x.index, x.columns, copy=False)
    polars = sys.modules["polars"]
    if _is_series(x):
        return polars.Series(x.name, values, nan_to_null=True)
    return polars.DataFrame(dict(zip(x.columns, values.T, strict=True)), nan_to_null=True)


def check_aligned(a: Any, b: Any) -> None:
    """For two tables of one length, whose rows and columns are about to be paired by position."""
    if _is_from("pandas", a) and _is_from("pandas", b) and not a.index.equals(b.index):
        raise ValueError(f"the two indexes differ; {WAY_OUT}")
    if all(is_table(x) and not _is_series(x) for x in (a, b)) and list(a.columns) != list(b.columns):
        raise ValueError(f"the two tables' columns differ; {WAY_OUT}")
