"""Run unchanged PyTorch code so that each row's output depends on that row alone."""

from typing import TYPE_CHECKING

from samebits._support import extras as _extras

with _extras.needs("torch", "samebits.torch"):
    import torch as _torch

    _extras.check_release(_torch)

from samebits._support.lazy import claim, lazy_names
from samebits.torch._block import invariant
from samebits.torch._wrap import wrap

if TYPE_CHECKING:
    from samebits._audit.locate.torch import locate
    from samebits.torch import data, distributed, rnn
    from samebits.torch._compile import compile
    from samebits.torch._seeded import seeded

__getattr__, __dir__ = lazy_names(
    __name__,
    compile="_compile:compile",
    data="data",
    distributed="distributed",
    rnn="rnn",
    locate="._audit.locate.torch:locate",
    seeded="_seeded:seeded",
)

__all__ = ["compile", "data", "distributed", "invariant", "locate", "rnn", "seeded", "wrap"]
claim(__name__)
