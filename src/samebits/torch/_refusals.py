"""What becomes of an op that is not covered: stock bits if a block allows them, or else an error."""

from collections import Counter
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch

from samebits._errors import UnsupportedError
from samebits.torch import _internals, _routes
from samebits.torch._callsite import describe_callsite
from samebits.torch._internals import Op


class OpenBlock(NamedTuple):
    allowed: frozenset[str]
    stock_ops: Counter[str]
    exits: ExitStack


def run_if_allowed(
    op: Op, reason: str, blocks: list[OpenBlock], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    # Users know an op by its public name: linalg_svd runs as _linalg_svd, and erfinv has erfinv_.
    exact_name = _internals.op_name(op)[0]
    name = exact_name.strip("_") if hasattr(torch.ops.aten, exact_name.strip("_")) else exact_name
    if not any(name in block.allowed or exact_name in block.allowed for block in blocks):
        raise UnsupportedError(
            f"{'aten.' if op.namespace == 'aten' else ''}{name} {reason}{describe_callsite()}.\n"
            f'Move it out of the block, or accept stock bits with invariant(allow=["{name}"]).'
        ) from None
    for counts in {id(block.stock_ops): block.stock_ops for block in blocks}.values():
        counts[name] += 1
    return op(*args, **kwargs)


def foreign_device(args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.device | None:
    for device in (kwargs.get("device"), *(tensor.device for tensor in _routes.tensors_in(args, kwargs))):
        if device is not None and device.type != "cpu":
            return device
    return None


def run_off_cpu(op: Op, device: torch.device, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # Loaders lay a model out on the meta device before they read its weights. That computes no values.
    if device.type == "meta" and (
        _internals.default_device_is_meta()
        or op.namespace == "prims"  # torch works out the shapes of zero tangents this way
        or _routes.is_exact(op)
        or _internals.is_view(op)
        or torch.Tag.nondeterministic_seeded in op.tags
    ):
        return op(*args, **kwargs)
    raise UnsupportedError(
        f"{op.overloadpacket} got a tensor on {device}, but samebits runs on the CPU only"
        f"{describe_callsite()}.\nMove the model and its inputs to the CPU before the block."
    )


def higher_order_error(name: str) -> UnsupportedError:
    """Such an op runs the functions that it is given where no mode sees them, so it cannot be allowed."""
    return UnsupportedError(
        f"torch's higher-order op {name} {_routes.NO_KERNEL}{describe_callsite()}.\n"
        "Move it out of the block, or spell it in plain Python and tensor ops."
    )


def export_error() -> UnsupportedError:
    return UnsupportedError(
        "torch.export cannot record samebits' kernels, and an exported program has stock bits.\n"
        "Export the unwrapped model outside the block, and run the program's module() inside it."
    )
