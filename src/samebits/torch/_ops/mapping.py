"""Ops that `vmap` would spell in another way, so that a mapped row would differ from the row alone."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from samebits.torch import _internals
from samebits.torch._table import replaces


def _row_by_row(function: Any, *args: Any, **kwargs: Any) -> Any:
    if not _internals.is_mapped((args, kwargs)):
        return function(*args, **kwargs)
    return _internals.map_by_loop(partial(_row_by_row, function), args, kwargs)


for _function in (
    F.binary_cross_entropy_with_logits,
    torch.binary_cross_entropy_with_logits,
    torch.addbmm,
    Tensor.addbmm,
    torch.linspace,
    torch.logspace,
):
    replaces(_function)(partial(_row_by_row, _function))
