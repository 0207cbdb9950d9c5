"""The draws of `draws` that read a tensor's values, or are common enough to be made on the GPU itself."""

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from samebits._ops import primitives
from samebits._ops.arrays import DType
from samebits._ops.formula import formula
from samebits.torch._bridge import FLOATS
from samebits.torch._devices import require

if TYPE_CHECKING:
    from samebits.torch._seeded.draws import Source

_is_below = formula(lambda words, chance: words < chance * 2.0**32)


def bernoulli_(source: "Source", x: Tensor, p: Tensor | float) -> Tensor:
    require((p >= 0) & (p <= 1), "p must be from 0 to 1")
    words = source.back(source.draw._replace(like=x).words_for_bernoulli())
    if x.dtype in FLOATS:
        return _is_below(words, p, out=x, dtype=DType.float64)
    return x.copy_(_is_below(words, p, dtype=DType.float64) != 0)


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
