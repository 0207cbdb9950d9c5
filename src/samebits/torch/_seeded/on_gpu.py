"""`multinomial`, for weights that are on a GPU."""

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from samebits._ops import primitives
from samebits.torch._devices import require

if TYPE_CHECKING:
    from samebits.torch._seeded.draws import Source


def multinomial(source: "Source", samples: Any, weights: Tensor, count: int, is_race: bool) -> Tensor:
    """`weights` is a float64 matrix, and `samples` the arrangement of the result."""
    if weights.shape[-1] == 0:
        raise ValueError("weights must hold at least one class")
    totals = primitives.cumsum(weights, -1)
    total = totals[:, -1:]
    is_valid = (weights >= 0).all() & ((total > 0) & (total < math.inf)).all()
    require(is_valid, "weights must be finite and at least 0, with one above 0 in each set")
    draw = source.draw._replace(like=weights)
    if is_race:
        require((weights != 0).sum(-1) >= count, f"too few classes have any weight to draw {count}")
        log_times = primitives.subtract(
            primitives.log(source.back(draw.exponential())), primitives.log(weights)
        )
        return primitives.add(log_times, 0.0).sort(stable=True).indices[:, :count]
    u = samples.from_rows_first(draw._replace(shape=samples.rows_first).uniforms_for_categorical())
    targets = primitives.minimum(primitives.multiply(u, total), total.nextafter(torch.zeros_like(total)))
    return torch.searchsorted(totals.contiguous(), targets.contiguous(), right=True)
