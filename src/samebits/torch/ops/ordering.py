"""Extremes and sorting. Ties go to the lower index."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits import _core
from samebits.torch._table import Family

family = Family("ordering")

family.exact("argmax argmin max.dim min.dim cummax cummin searchsorted bucketize")


def _with_positive_zero(stock: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Between -0 and +0, the stock op's answer depends on the vector width."""

    def extreme(*args: Any) -> Tensor:
        result = stock(*args)
        return _core.add(result, 0.0, result)

    return extreme


family.kernel("amax")(_with_positive_zero(torch.ops.aten.amax.default))
family.kernel("amin")(_with_positive_zero(torch.ops.aten.amin.default))
family.kernel("max.default")(_with_positive_zero(torch.ops.aten.max.default))
family.kernel("min.default")(_with_positive_zero(torch.ops.aten.min.default))


@family.kernel("sort", integers=True)
def sort(
    x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> tuple[Tensor, ...]:
    return tuple(torch.sort(x, dim=dim, descending=descending, stable=True))


@family.kernel("topk", integers=True)
def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, ordered: bool = True) -> tuple[Tensor, ...]:
    size = x.size(dim) if x.ndim else 1
    if not 0 <= k <= size:
        raise ValueError(f"k = {k} is out of range for a dimension of size {size}")
    if k < size:
        # One more value shows whether any tie matters. If none does, there is only one answer.
        values, indices = torch.topk(x, k + 1, dim, largest)
        ahead, behind = values.narrow(dim, 0, k), values.narrow(dim, 1, k)
        if (ahead > behind if largest else ahead < behind).all():
            return ahead.contiguous(), indices.narrow(dim, 0, k).contiguous()
    return tuple(part.narrow(dim, 0, k).contiguous() if x.ndim else part for part in sort(x, dim, largest))
