"""torch's rules for dtypes and dims, as the handlers need them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from samebits.torch._bridge import CPU, FLOATS, HALVES
from samebits.torch._table import Unsupported

Number: TypeAlias = int | float | bool
Operand: TypeAlias = Tensor | Number
Dims: TypeAlias = Sequence[int] | int | None


def unary(kernel: Callable[..., Tensor], x: Tensor, out: Tensor | None = None) -> Tensor:
    """Integers give the default floating dtype."""
    return kernel(x, out) if x.dtype in FLOATS else kernel(x, None, FLOATS[torch.get_default_dtype()])


def binary(
    kernel: Callable[..., Tensor], a: Any, b: Any, out: Tensor | None = None, always_float: bool = False
) -> Any:
    """With torch's promotion. Gives NotImplemented for an integer result, which the stock op gets exactly."""
    if isinstance(a, Tensor) and a.dtype in FLOATS:
        kind = type(b)
        if kind is float or kind is int or (isinstance(b, Tensor) and b.dtype is a.dtype):
            return kernel(a, b, out)
    dtype = torch.result_type(a, b)
    if dtype.is_complex:
        raise Unsupported("has no invariant kernel for complex numbers")
    if dtype not in FLOATS:
        if not always_float:
            return NotImplemented
        dtype = torch.get_default_dtype()
    if not isinstance(a, Tensor) and not isinstance(b, Tensor):
        a = torch.tensor(a, dtype=dtype, device=CPU)
    if dtype in HALVES:
        # Stock rounds an integer tensor to the half type only if it has several elements.
        a, b = (x.to(dtype) if isinstance(x, Tensor) and x.dtype not in FLOATS else x for x in (a, b))
    return kernel(a, b, out, FLOATS[dtype])


def axes_of(x: Tensor, dims: Dims) -> Sequence[int]:
    """None and an empty list mean every dim. A 0-d tensor accepts dim 0 or -1, and has no axes."""
    if isinstance(dims, int):
        dims = [dims]
    if not dims:
        return range(x.ndim)
    rank = max(x.ndim, 1)
    for dim in dims:
        if not -rank <= dim < rank:
            raise IndexError(
                f"Dimension out of range (expected to be in range of [{-rank}, {rank - 1}], but got {dim})"
            )
    return [dim % rank for dim in dims] if x.ndim else []


def widen(x: Tensor) -> Tensor:
    """x in the type that it is computed in."""
    return x.float() if x.dtype in HALVES else x
