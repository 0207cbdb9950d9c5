"""Collectives: those that move data or combine integers pass, and a reduction of floats is refused."""

import warnings
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits._ops.table import NO_KERNEL, Unsupported
from samebits.torch import _frames, _internals
from samebits.torch._allow import is_allowed
from samebits.torch._bridge import INTEGERS
from samebits.torch._callsite import describe_callsite
from samebits.torch._internals import Op
from samebits.torch._routes import Route

_NAMESPACES = frozenset({"c10d", "_c10d_functional", "_c10d_functional_autograd", "_dtensor"})

# By name, without an underscore at either end.
_MOVING = frozenset(
    {"barrier", "monitored_barrier", "broadcast", "gather", "scatter", "check_for_nan"}
    | {"allgather", "allgather_base", "allgather_coalesced", "allgather_into_tensor_coalesced"}
    | {"all_gather_into_tensor", "all_gather_into_tensor_out", "all_gather_into_tensor_coalesced"}
    | {"alltoall", "alltoall_base", "all_to_all_single", "shard_dim_alltoall"}
    | {"send", "recv", "recv_any_source", "isend", "irecv", "batch_p2p_ops"}
    | {"wait_tensor", "wrap_tensor_autograd"}
)
_REDUCING = frozenset(
    {"reduce", "allreduce", "allreduce_coalesced", "all_reduce", "all_reduce_coalesced"}
    | {"reduce_scatter", "reduce_scatter_base", "reduce_scatter_tensor", "reduce_scatter_tensor_out"}
    | {"reduce_scatter_tensor_coalesced"}
)

_FLOAT_REDUCTION = (
    "combines floats in an order that follows the backend and the world size. For gradients, use "
    "samebits.torch.distributed.backward in place of DistributedDataParallel; for other values, all_gather "
    "the rows and reduce them in the block"
)
_GRADIENT_REDUCTION = (
    "combines floats in an order that follows the backend and the world size, here in a backward pass. "
    "The gradient of a gather or a broadcast is such a sum, so detach what you send. For the weights' "
    "gradients, use samebits.torch.distributed.backward in place of DistributedDataParallel"
)
_DATA_PARALLEL = (
    "comes from DistributedDataParallel, whose gradients follow the world size. Give the plain model to "
    "samebits.torch.distributed.backward"
)


def route_for(op: Op) -> Route | None:
    """None unless the op is a collective that we know, or may announce some."""
    name = _internals.op_name(op)[0].partition(".")[2].strip("_")
    if op.namespace == "profiler" and name.startswith("record_function_enter"):
        return partial(_enter_range, op)
    if op.namespace not in _NAMESPACES or name not in _MOVING | _REDUCING:
        return None

    def route(mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_allowed(op, mode.granting()):  # an earlier release refused them all, and counted allowed ones
            raise Unsupported(NO_KERNEL)
        if _caller_is_data_parallel():
            raise Unsupported(_DATA_PARALLEL)
        if name in _REDUCING:
            values = _internals.tree_leaves((args, kwargs))
            if any(x.dtype not in INTEGERS for x in values if isinstance(x, Tensor)):
                in_backward = _internals.running_node() is not None
                raise Unsupported(_GRADIENT_REDUCTION if in_backward else _FLOAT_REDUCTION)
        return _internals.run_with_layers((), op, args, kwargs)

    return route


def _enter_range(op: Op, mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """DistributedDataParallel's forward pass may make no collective, but it marks a range for the profiler.

    Its sum of gradients then runs at the end of a later `backward`, where no mode is on. The forward pass is
    invariant, and programs count on its running, so this only warns.
    """
    if (
        args[0] == "DistributedDataParallel.forward"
        and torch.is_grad_enabled()
        and not is_allowed(torch.ops.c10d.allreduce_.default, mode.granting())
    ):
        warnings.warn(
            "DistributedDataParallel adds gradients in an order that follows the world size"
            f"{describe_callsite()}.\nGive the plain model to samebits.torch.distributed.backward, "
            'or accept stock bits with invariant(allow=["c10d.allreduce_"]).',
            stacklevel=1,
        )
    return op(*args, **kwargs)


def _caller_is_data_parallel() -> bool:
    """Its broadcasts are exact, but they may be all that a block sees of it: `backward` can come later."""
    for frame in _frames.frames():
        module = str(frame.f_globals.get("__name__"))
        if module == "torch.nn.parallel.distributed":
            return True
        if module.partition(".")[0] not in ("torch", "samebits"):
            break
    return False
