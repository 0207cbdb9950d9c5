"""The same row gives the same bits, whatever the batch, padding, thread count or CPU."""

from typing import TYPE_CHECKING

from samebits._digest import digest
from samebits._numpy_api import (
    cos,
    cumsum,
    erf,
    exp,
    expm1,
    log,
    log1p,
    matmul,
    mean,
    multiply,
    norm,
    power,
    sigmoid,
    sin,
    softmax,
    std,
    sum,
    tanh,
    var,
)
from samebits._settings import __version__, info, set_num_threads
from samebits._support.errors import UnsupportedError
from samebits._support.lazy import claim, lazy_names

if TYPE_CHECKING:
    from samebits import linalg, random, reports, testing
    from samebits._audit.check import check
    from samebits._audit.ledger import Ledger
    from samebits._audit.snoop import snoop
    from samebits._rolling import rolling

__getattr__, __dir__ = lazy_names(
    __name__,
    linalg="linalg",
    random="random",
    reports="reports",
    testing="testing",
    Ledger="_audit.ledger:Ledger",
    check="_audit.check:check",
    rolling="_rolling:rolling",
    snoop="_audit.snoop:snoop",
)

__all__ = [
    "Ledger",
    "UnsupportedError",
    "__version__",
    "check",
    "cos",
    "cumsum",
    "digest",
    "erf",
    "exp",
    "expm1",
    "info",
    "linalg",
    "log",
    "log1p",
    "matmul",
    "mean",
    "multiply",
    "norm",
    "power",
    "random",
    "reports",
    "rolling",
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
