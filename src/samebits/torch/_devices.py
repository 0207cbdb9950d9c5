"""Between the host and a GPU, without making either wait for the other."""

import torch
from torch import Tensor

from samebits._support.errors import UnsupportedError
from samebits.torch import _internals
from samebits.torch._callsite import describe_callsite


def refuse_capture(device: torch.device) -> None:
    """For an op that computes on the host."""
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise UnsupportedError(
            f"this op takes values from the host, such as draws, which a CUDA graph would not take again"
            f"{describe_callsite()}.\nRun it outside the capture."
        )


def upload(x: Tensor, device: torch.device | None) -> Tensor:
    """x itself, unless it is on the host and `device` is a GPU."""
    if device is None or device.type != "cuda" or not x.is_cpu:
        return x
    refuse_capture(device)
    # A copy of our own: x may repeat its memory, or be changed before the GPU has read it.
    pinned = torch.empty(x.shape, dtype=x.dtype, device=x.device, pin_memory=True)
    return pinned.copy_(x).to(device, non_blocking=True)


def require(holds: Tensor | bool, message: str, error: type[Exception] = ValueError) -> None:
    """On a GPU, a failure is a device-side assert, as in torch's own kernels."""
    if isinstance(holds, Tensor) and holds.ndim:
        holds = holds.all()
    if isinstance(holds, Tensor) and holds.is_cuda:
        _internals.assert_on_device(holds, message)
    elif not holds:
        raise error(message)
