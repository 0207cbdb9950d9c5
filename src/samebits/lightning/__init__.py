"""A Lightning strategy that gives the same weights at any world size."""

from samebits._support import extras as _extras

with _extras.needs("lightning", "samebits.lightning"):
    import lightning as _lightning
    import torchmetrics as _torchmetrics

    _extras.check_release(_lightning)
    _extras.check_release(_torchmetrics)

from samebits._support.lazy import claim
from samebits.lightning._strategy import Strategy

__all__ = ["Strategy"]
claim(__name__)
