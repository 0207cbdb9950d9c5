"""Work that no `allow` can let through."""

import sys
from typing import Any

import torch

from samebits._ops.table import NO_KERNEL
from samebits._support.errors import UnsupportedError
from samebits.torch import _frames, _internals, _routes
from samebits.torch._callsite import describe_callsite
from samebits.torch._internals import Op

# FSDP shows itself to a mode by its collectives, and by the ranges that it marks for the profiler.
FSDP_NAMESPACES = frozenset({"c10d", "_c10d_functional", "fsdp", "profiler"})


def foreign_device(args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.device | None:
    """One that is neither the CPU nor a GPU, if there is any; or else a GPU, if there is any."""
    gpu = None
    for device in (kwargs.get("device"), *(tensor.device for tensor in _routes.tensors_in(args, kwargs))):
        if device is not None and (kind := device.type) != "cpu":
            if kind != "cuda":
                return device
            gpu = device
    return gpu


def run_elsewhere(op: Op, device: torch.device, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # Loaders lay a model out on the meta device before they read its weights. That computes no values.
    if device.type == "meta" and (
        _frames.default_device_is_meta()
        or op.namespace == "prims"  # torch works out the shapes of zero tangents this way
        or _routes.is_exact(op)
        or _internals.is_view(op)
        or torch.Tag.nondeterministic_seeded in op.tags
    ):
        return op(*args, **kwargs)
    raise UnsupportedError(
        f"{op.overloadpacket} got a tensor on {device}, but samebits runs on the CPU and CUDA only"
        f"{describe_callsite()}.\nMove the model and its inputs to one of those before the block."
    )


def higher_order_error(name: str) -> UnsupportedError:
    """Such an op runs the functions that it is given where no mode sees them, so it cannot be allowed."""
    return UnsupportedError(
        f"torch's higher-order op {name} {NO_KERNEL}{describe_callsite()}.\n"
        "Move it out of the block, or spell it in plain Python and tensor ops."
    )


def refuse_fsdp() -> None:
    if "torch.distributed.fsdp" not in sys.modules:
        return
    modules = (str(frame.f_globals.get("__name__")) for frame in _frames.frames())
    if any(name.startswith("torch.distributed.fsdp.") for name in modules):
        raise UnsupportedError(
            f"FSDP adds gradients in an order that depends on the world size{describe_callsite()}.\n"
            "Pass the unsharded model to samebits.torch.distributed.backward."
        )


def recording_error(recorder: str) -> UnsupportedError:
    return UnsupportedError(
        f"{recorder} cannot record samebits' kernels, so what it makes would have stock bits.\n"
        "Give it the unwrapped model, outside the block. Then wrap the result, or run it inside the block; "
        "of an exported program, take its module(). Another runtime has its own bits."
    )


def refuse_export() -> None:
    if torch.compiler.is_exporting():
        raise recording_error("torch.export, which torch.onnx.export calls too,")


def refuse_recording() -> None:
    """A recorded graph holds torch's ops, and loses the block around them."""
    refuse_export()
    if torch.jit.is_tracing():  # type: ignore[attr-defined]
        raise recording_error("torch.jit.trace, which torch.onnx.export(dynamo=False) calls too,")
    if _internals.is_fx_tracing():
        raise recording_error("torch.fx")
