"""Run unchanged PyTorch code so that each row's output depends on that row alone."""

from typing import TYPE_CHECKING

try:
    import torch as _torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "samebits.torch needs PyTorch; install it with: pip install torch", name="torch"
    ) from None

if not hasattr(_torch.overrides, "redispatch_function"):
    raise ImportError(
        f"samebits.torch needs PyTorch 2.13 or newer, not {_torch.__version__}; run: pip install -U torch"
    )

from samebits._lazy import lazy_names
from samebits.torch._block import invariant
from samebits.torch._wrap import wrap

if TYPE_CHECKING:
    from samebits.torch import data, distributed, rnn
    from samebits.torch._locate import locate
    from samebits.torch._seeded import seeded

__getattr__ = lazy_names(
    __name__,
    data="data",
    distributed="distributed",
    rnn="rnn",
    locate="_locate:locate",
    seeded="_seeded:seeded",
)

__all__ = ["data", "distributed", "invariant", "locate", "rnn", "seeded", "wrap"]
