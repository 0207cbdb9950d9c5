"""torch's rules for dtypes and dims, as the handlers need them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Final, TypeAlias, cast

import torch
from torch import Tensor

from samebits._ops.arrays import DType
from samebits._ops.graph import Value
from samebits._ops.table import Handler, Unsupported
from samebits.torch._bridge import CPU, FLOATS, HALVES
from samebits.torch._devices import require
from samebits.torch._table import STOCK_IS_EXACT

Number: TypeAlias = int | float | bool
Operand: TypeAlias = Tensor | Number
Dims: TypeAlias = Sequence[int] | int | None

# `compile` runs the kernels' handlers on recorded values, which pass for tensors in all else.
TENSORS: Final = cast("tuple[type[Tensor]]", (Tensor, Value))


def unary(kernel: Callable[..., Tensor], x: Tensor, out: Tensor | None = None) -> Tensor:
    """Integers give the default floating dtype."""
    return kernel(x, out=out) if x.dtype in FLOATS else kernel(x, dtype=FLOATS[torch.get_default_dtype()])


def floating(x: Tensor) -> Tensor:
    return x if x.dtype in FLOATS else x.to(torch.get_default_dtype())


def binary(
    kernel: Callable[..., Tensor], a: Any, b: Any, out: Tensor | None = None, always_float: bool = False
) -> Any:
    """With torch's promotion. An integer result is left to the stock op."""
    if isinstance(a, TENSORS) and a.dtype in FLOATS:
        kind = type(b)
        if kind is float or kind is int or (isinstance(b, TENSORS) and b.dtype is a.dtype):
            return kernel(a, b, out=out)
    dtype = torch.result_type(a, b)
    if dtype.is_complex:
        raise Unsupported("has no invariant kernel for complex numbers")
    if dtype not in FLOATS:
        if not always_float:
            return STOCK_IS_EXACT
        dtype = torch.get_default_dtype()
    if not isinstance(a, TENSORS) and not isinstance(b, TENSORS):
        a = torch.tensor(a, dtype=dtype, device=CPU)
    if dtype in HALVES:
        # Stock rounds an integer tensor to the half type only if it has several elements.
        a, b = (x.to(dtype) if isinstance(x, TENSORS) and x.dtype not in FLOATS else x for x in (a, b))
    return kernel(a, b, out=out, dtype=FLOATS[dtype])


def promoted(*operands: Any) -> torch.dtype:
    """The result type of an elementwise op on these, of which one at least is a floating tensor."""
    floats = [x for x in operands if isinstance(x, TENSORS) and x.dtype in FLOATS]
    return functools.reduce(torch.promote_types, [x.dtype for x in [x for x in floats if x.ndim] or floats])


def core_type(*operands: Any) -> DType:
    return FLOATS[promoted(*operands)]


def axis_of(x: Tensor, dim: int) -> int:
    """A 0-d tensor counts as 1-d."""
    return (axes_of(x, dim) or [0])[0]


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
    if len(dims) > 1 and len({dim % rank for dim in dims}) < len(dims):
        raise ValueError(f"a dim appears several times in {list(dims)}")
    return [dim % rank for dim in dims] if x.ndim else []


def widen(x: Tensor) -> Tensor:
    """x in the type that it is computed in. Unlike `arrays.widen`, it has a gradient and keeps integers."""
    return x.float() if x.dtype in HALVES else x


def rounded_once(handler: Handler) -> Handler:
    """Runs a decomposition in the compute type, and gives its floating results the type of its inputs."""

    @functools.wraps(handler)
    def run(*args: Any, **kwargs: Any) -> Any:
        dtype = promoted(*args)
        result = handler(*(widen(x) if isinstance(x, Tensor) else x for x in args), **kwargs)
        if isinstance(result, Tensor):
            return result.to(dtype)
        return tuple(x.to(dtype) if x is not None and x.dtype in FLOATS else x for x in result)

    return run


def _has_channels_last(x: Tensor) -> bool:
    """torch's own rule: strides rise from channels through space, last axis first, to images."""
    if x.ndim not in (4, 5) or x.is_contiguous() or x.stride(1) == 0:
        return False
    reach = 0
    for axis in (1, *range(x.ndim - 1, 1, -1)):
        if x.stride(axis) < reach:
            return False
        reach = x.stride(axis) * x.shape[axis]
    return x.stride(0) >= reach != x.stride(1)


def image_format(*tensors: Tensor) -> torch.memory_format:
    """The layout of an image op's result: channels last if an input is."""
    for x in tensors:
        if _has_channels_last(x):
            return torch.channels_last if x.ndim == 4 else torch.channels_last_3d
    return torch.contiguous_format


def check_range(indices: Tensor, low: int, size: int, what: str = "index") -> None:
    if indices.is_cuda:
        wide = indices.long()
        require((wide >= low) & (wide < size), f"{what} is out of bounds for size {size}")
    elif indices.numel():
        for value in (int(indices.min()), int(indices.max())):
            if not low <= value < size:
                raise IndexError(f"{what} {value} is out of bounds for size {size}")
