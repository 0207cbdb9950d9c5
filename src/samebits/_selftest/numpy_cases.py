"""The NumPy front end: which kernel and which dtype each function picks, and `digest` itself."""

from functools import partial
from typing import Any

import numpy as np

from samebits import _numpy_api as api
from samebits._digest import digest
from samebits._rolling import rolling
from samebits._selftest.case import Case, Recipe, family
from samebits._selftest.inputs import FLOATS, Inputs

_REDUCTIONS = ("sum", "mean", "var", "std", "norm", "cumsum")
_STATISTICS = ("sum", "mean", "var", "std", "skew", "kurt", "cov", "corr")
_FUNCTIONS = ("softmax", "exp", "log", "tanh", "sigmoid", "erf", "sin", "cos")


def _along_axes(name: str, x: Inputs) -> Any:
    return [getattr(api, name)(x.wide(19, 37), axis) for axis in (None, 0, 1)]


def _of_integers(x: Inputs) -> Any:
    a = (x.indices(11, 5, 19) - 3 * x.dtype.startswith("int")).astype(x.dtype)
    results = [getattr(api, name)(a) for name in _REDUCTIONS + _FUNCTIONS]
    floats = Inputs(x.dtype, "float32")(19)
    return results, [function(a, b) for function in (api.matmul, api.multiply) for b in (a[0], floats)]


def _windows(name: str, x: Inputs) -> Any:
    a, b = x(90, 3), x(90)
    a[40:65, 1] = a[40, 1]
    holes = np.where(x.indices(9, 90, 3) == 0, np.nan, a)
    windows = rolling(a, 21), rolling(holes, 21, min_periods=2), rolling(holes, 5)
    return [getattr(each, name)(*[b] * (name in ("cov", "corr"))) for each in windows]


def _digests(x: Inputs) -> Any:
    a = x.anything(21).reshape(3, 5, 7)
    return [digest(b) for b in (a, a.T, a[0, 0, :1].reshape(()), a[:0], x.special())]


def _digest_of_words(x: Inputs) -> Any:
    if x.dtype == "bool":
        return digest(x.flags(3, 67))
    return digest(x.words(3, 66).astype("<u8").view(np.dtype(x.dtype).newbyteorder("<")))


_API: dict[str, Recipe] = {
    "matmul": lambda x: [api.matmul(x(5, 67), x(67, 19), wide) for wide in (None, "float64")],
    "multiply": lambda x: [api.multiply(x(5, 67), b) for b in (x(67), 0.1, 3)],
    "ddof": lambda x: [function(x(19, 37), 1, 1) for function in (api.var, api.std)],
    "expm1": lambda x: api.expm1(x(5, 67)),
    "log1p": lambda x: api.log1p(x.positive(5, 67)),
    "power": lambda x: [api.power(x.positive(5, 67), y) for y in (x(67), 0.3, 2)],
    **{name: partial(_along_axes, name) for name in _REDUCTIONS},
    **{name: partial(lambda name, x: getattr(api, name)(x(5, 67)), name) for name in _FUNCTIONS},
}

_EXACT = ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
_OTHERS = ("complex64", "complex128", "datetime64[ns]", "timedelta64[D]")

CASES: list[Case] = [
    *family("numpy", _API, FLOATS[:3]),
    *family("numpy", {"integers": _of_integers}, _EXACT),
    *family("rolling", {name: partial(_windows, name) for name in _STATISTICS}, ("float64",)),
    *family("digest", {"floats": _digests}),
    *family("digest", {"words": _digest_of_words}, _EXACT + _OTHERS),
]
