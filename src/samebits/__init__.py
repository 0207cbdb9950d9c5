"""The same row gives the same bits, whatever the batch, padding, thread count or CPU."""

from samebits._digest import digest
from samebits._errors import UnsupportedError
from samebits._numpy_api import (
    cos,
    cumsum,
    erf,
    exp,
    log,
    matmul,
    mean,
    multiply,
    norm,
    sigmoid,
    sin,
    softmax,
    std,
    sum,
    tanh,
    var,
)
from samebits._settings import __version__, info, set_num_threads

__all__ = [
    "UnsupportedError",
    "__version__",
    "cos",
    "cumsum",
    "digest",
    "erf",
    "exp",
    "info",
    "log",
    "matmul",
    "mean",
    "multiply",
    "norm",
    "set_num_threads",
    "sigmoid",
    "sin",
    "softmax",
    "std",
    "sum",
    "tanh",
    "var",
]
