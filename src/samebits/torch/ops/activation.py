"""Activation functions."""

from torch import Tensor

from samebits import _core
from samebits.torch._table import Family

family = Family("activation")

family.kernel("relu", takes_out=True)(_core.relu)
family.kernel("silu", takes_out=True)(_core.silu)


@family.kernel("gelu", takes_out=True)
def gelu(x: Tensor, approximate: str = "none", out: Tensor | None = None) -> Tensor:
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return _core.gelu(x, out) if approximate == "none" else _core.gelu_tanh(x, out)
