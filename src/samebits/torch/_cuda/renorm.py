"""The gradient of `renorm` in float32, which torch works out in float64 on the CPU alone."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits._ops.table import NO_KERNEL, Handler
from samebits._support.errors import UnsupportedError
from samebits.torch._callsite import describe_callsite
from samebits.torch._cuda.functions import HANDLERS
from samebits.torch._table import ORDINARY_ROUTE


class _Renorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dim: int, limit: float) -> Tensor:
        ctx.save_for_backward(x)
        ctx.axes, ctx.limit = [axis for axis in range(x.ndim) if axis != dim % x.ndim], limit
        return x.renorm(2, dim, limit)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (x,) = ctx.saved_tensors
        norms = torch.linalg.vector_norm(x, 2, ctx.axes, keepdim=True, dtype=torch.float64)
        pull = (x * grad).sum(ctx.axes, keepdim=True, dtype=torch.float64)
        inverse = (norms + 1e-7).reciprocal()
        through_norm = pull * (x / norms).masked_fill(norms == 0, 0)
        limited = ctx.limit * inverse * (grad - inverse * through_norm)
        return torch.where(norms > ctx.limit, limited.float(), grad), None, None


def _renorm(store: Handler, input: Tensor, p: float, dim: int, maxnorm: float, out: Any = None) -> Tensor:
    if (
        input.dtype is not torch.float32
        or not (input.requires_grad and torch.is_grad_enabled())
        or out is not None
    ):
        return ORDINARY_ROUTE
    if p != 2:
        raise UnsupportedError(
            f"aten.renorm {NO_KERNEL} on CUDA for a float32 gradient with p={p}{describe_callsite()}.\n"
            "Compute it in float64."
        )
    return store(input, _Renorm.apply(input.clone(), dim, maxnorm))


# An op of the mode's own comes last, so that a backward pass outside the block finds its way in.
HANDLERS.update(dict.fromkeys((torch.renorm, Tensor.renorm), partial(_renorm, lambda x, y: y.clone())))
HANDLERS[Tensor.renorm_] = partial(_renorm, Tensor.copy_)
