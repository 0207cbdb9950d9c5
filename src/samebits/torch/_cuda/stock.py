"""Which of torch's own CUDA kernels may run: those that give the CPU's result for any arguments.

The table's exact ops do, but for the few that have an entry of their own on CUDA. Integer arithmetic is let
through by name, since a kernel may break ties in its own way, or compute in floats on the way.
"""

from collections import ChainMap
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits._ops.table import NO_KERNEL, Handler, Unsupported
from samebits._support.errors import UnsupportedError
from samebits.torch import _casts, _frames, _internals, _routes
from samebits.torch._callsite import describe_callsite
from samebits.torch._devices import require
from samebits.torch._internals import Op
from samebits.torch._ops.scatter import last_writers, updates
from samebits.torch._table import CUDA_ENTRIES, ENTRIES, Family

family = Family("movement", CUDA_ENTRIES)

family.stock("record_stream")
family.refuse("hash_tensor", f"{NO_KERNEL} on CUDA")

_ARITHMETIC = """
    abs sgn add sub rsub mul pow addcmul gcd lcm arange round maximum minimum fmax fmin clamp clamp_min
    clamp_max relu threshold hardtanh bitwise_and bitwise_or bitwise_xor bitwise_not bitwise_left_shift
    bitwise_right_shift lshift rshift ilshift irshift sum prod cumsum cumprod trace max min amax amin aminmax
    scatter scatter_add scatter_reduce index_add index_reduce
    unique unique2 unique_dim unique_consecutive unique_dim_consecutive
"""
_DIVISIONS = frozenset({"div", "floor_divide", "remainder", "fmod"})


def _on_integers(op: Op) -> Handler:
    name = _internals.op_name(op)[0].strip("_")
    return op if name in _ARITHMETIC.split() else partial(_divide, op) if name in _DIVISIONS else _refuse


def _refuse(*args: Any, **kwargs: Any) -> Any:
    raise Unsupported(f"{NO_KERNEL} for these dtypes on CUDA")


def _divide(op: Op, a: Any, b: Any, **options: Any) -> Any:
    """CUDA's kernel would give any value for a divisor of 0."""
    require(b != 0, "ZeroDivisionError", RuntimeError)
    return op(a, b, **options)


CUDA = _routes.Device(ChainMap(CUDA_ENTRIES, ENTRIES), _on_integers)


def route_for(op: Op) -> _routes.Route:
    route = _routes.route_for(op, CUDA)
    if _internals.op_name(op)[0] not in ("_to_copy", "copy_", "copy"):
        return route

    def checked_copy(mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op is _internals.to_copy:
            source, dtype, device = args[0], kwargs.get("dtype"), kwargs.get("device")
        else:
            source, dtype, device = args[1], args[0].dtype, args[0].device
        if isinstance(source, Tensor):
            if dtype is not None and _casts.depends_on_gpu(source.dtype, dtype):
                raise Unsupported(f"{NO_KERNEL} from {source.dtype} to {dtype} on CUDA")
            if device is not None and device != source.device:
                _refuse_data_parallel()
            if op is _internals.to_copy and dtype is not None and source.layout is torch.strided:
                args = (_casts.prepared(source, dtype), *args[1:])
        return route(mode, args, kwargs)

    return checked_copy


def _refuse_data_parallel() -> None:
    """It shows itself to a mode when it scatters the batch."""
    scatter = torch.nn.DataParallel.scatter.__code__
    if any(frame.f_code is scatter for frame in _frames.frames()):
        raise UnsupportedError(
            "nn.DataParallel runs on threads that the block does not cover, and adds gradients in an order "
            f"that depends on the number of GPUs{describe_callsite()}.\n"
            "Use one process for each GPU, with samebits.torch.distributed."
        )


@updates("scatter_.src", "scatter.src", integers=True, family=family)
def scatter(x: Tensor, dim: int, index: Tensor, source: Tensor) -> None:
    if index.numel() > 1 and index.ndim == source.ndim and index.size(dim) > 1:
        source = source.gather(dim, last_writers(index, dim))
    x.scatter_(dim, index, source)
