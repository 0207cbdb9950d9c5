"""Normalisation layers. RMS norm needs no entry: torch spells it in ops that round as our kernel does."""

import math
from collections.abc import Sequence

from torch import Tensor

from samebits import _core
from samebits.torch._table import Family

family = Family("norm")


@family.kernel("native_layer_norm")
def layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The statistics stay in float32 for half types, so that the backward pass loses nothing."""
    outer = x.ndim - len(shape)
    if (
        not shape
        or outer < 0
        or any(
            list(s) != list(shape)
            for s in (x.shape[outer:], *(p.shape for p in (weight, bias) if p is not None))
        )
    ):
        raise ValueError(
            f"normalized_shape {list(shape)} does not match the input {list(x.shape)}, weight or bias"
        )
    if len(shape) == 1:
        return _core.layer_norm_with_statistics(x, weight, bias, eps)
    weight, bias = (None if p is None else p.reshape(-1) for p in (weight, bias))
    y, mean, scale = _core.layer_norm_with_statistics(
        x.reshape(*x.shape[:outer], math.prod(shape)), weight, bias, eps
    )
    kept = (*x.shape[:outer], *[1] * len(shape))
    return y.view(x.shape), mean.view(kept), scale.view(kept)
