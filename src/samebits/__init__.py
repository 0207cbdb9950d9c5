"""The same row gives the same bits, whatever the batch, padding, thread count or CPU."""

from typing import TYPE_CHECKING

from samebits._digest import digest
from samebits._errors import UnsupportedError
from samebits._lazy import claim, lazy_names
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

if TYPE_CHECKING:
    from samebits import random, reports, testing
    from samebits._audit.check import check
    from samebits._audit.snoop import snoop

__getattr__, __dir__ = lazy_names(
    __name__,
    random="random",
    reports="reports",
    testing="testing",
    check="_audit.check:check",
    snoop="_audit.snoop:snoop",
)

__all__ = [
    "UnsupportedError",
    "__version__",
    "check",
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
    "random",
    "reports",
    "set_num_threads",
    "sigmoid",
    "sin",
    "snoop",
    "softmax",
    "std",
    "sum",
    "tanh",
    "testing",
    "var",
]
claim(__name__)
