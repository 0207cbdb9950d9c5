"""The matrix exponential, by scaling and squaring in float64. Each matrix's own norm decides its steps."""

import math

import torch
from torch import Tensor

from samebits.torch._table import Family, once_refused

family = Family("solving")

once_refused("linalg_matrix_exp")

_TERMS = 20  # for a norm below 1, the rest of the series is under 2^-60


def _series(a: Tensor) -> Tensor:
    """By Horner's rule in the fourth power, which takes seven products."""
    square = a @ a
    powers = [torch.eye(a.shape[-1], dtype=a.dtype, device=a.device), a, square, square @ a]
    fourth, total = square @ square, torch.zeros_like(a)
    for k in reversed(range(_TERMS)):
        total = total + powers[k % 4] / float(math.factorial(k))
        if k and k % 4 == 0:
            total = fourth @ total
    return total


@family.decomposition("linalg_matrix_exp")
def matrix_exp(a: Tensor) -> Tensor:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"expected square matrices, not shape {list(a.shape)}")
    if a.shape[-1] == 1 or not a.numel():
        return a.exp()
    wide = a.double()
    norm = wide.abs().sum(-2, keepdim=True).amax(-1, keepdim=True)
    halvings = norm.nan_to_num(0, 0, 0).frexp().exponent.clamp_min(0)
    result = _series(wide * (-halvings).double().exp2()).where(norm.isfinite(), math.nan)
    for step in range(int(halvings.max())):
        result = (result @ result).where(halvings > step, result)
    return result.to(a.dtype).contiguous()
