"""Run unchanged PyTorch code so that each row's output depends on that row alone."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "samebits.torch needs PyTorch; install it with: pip install torch", name="torch"
    ) from None

from samebits.torch._block import invariant
from samebits.torch._wrap import wrap

__all__ = ["invariant", "wrap"]
