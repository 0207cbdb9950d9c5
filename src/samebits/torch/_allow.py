"""What becomes of an op that is not covered: stock bits if a block allows them, or else an error."""

import functools
import inspect
import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import torch

from samebits._support.errors import UnsupportedError
from samebits.torch import _frames, _internals
from samebits.torch._callsite import describe_callsite
from samebits.torch._internals import Op


class Allowance(Protocol):
    """What a block allows, and where it counts the allowed ops that ran."""

    @property
    def allowed(self) -> frozenset[str]: ...

    @property
    def stock_ops(self) -> Counter[str]: ...


def checked_name(name: str) -> str:
    """An op's name as the table has it, or else a public function's path from `torch`."""
    if not isinstance(name, str):
        raise TypeError(f"allow must hold op names as strings, not {name!r}")
    parts = name.replace("::", ".").removeprefix("torch.ops.").removeprefix("aten.").split(".")
    if len(parts) > 1 and parts[0] != "torch" and _is_op(*parts[:2]):
        return ".".join(parts[:2])
    if _is_op("aten", parts[0]) and (len(parts) == 1 or _public_function(name) is None):
        return parts[0]
    if (function := _public_function(name)) is None:
        raise ValueError(
            f"allow names {name!r}, which is no torch op or function; use the name that its refusal gives"
        )
    if inspect.isbuiltin(function) and _is_op("aten", function.__name__):
        return function.__name__
    return f"torch.{name.removeprefix('torch.')}"


def _is_op(namespace: str, name: str) -> bool:
    return _internals.is_op_packet(getattr(getattr(torch.ops, namespace, None), name, None))


@functools.cache
def _public_function(name: str) -> Any:
    for owner in (torch, torch.Tensor, torch.nn.functional):
        try:
            function = operator.attrgetter(name.removeprefix("torch."))(owner)
        except AttributeError:
            continue
        if inspect.isroutine(function):
            return function
    return None


def _open_calls() -> Iterator[str]:
    """The names of the torch functions that are running between the user's line and the op."""
    if _internals.running_node() is not None:  # or allowing `backward` would allow everything
        return
    for frame in _frames.frames():
        code = frame.f_code
        if code.co_name == "__torch_function__":  # a function written in C++ has no frame of its own
            yield getattr(frame.f_locals.get("func"), "__name__", "").partition(".")[0]
        elif (package := frame.f_globals.get("__name__", "").partition(".")[0]) == "torch":
            yield code.co_name
        elif package != "samebits" and code.co_name != "__torch_dispatch__":
            return


def _is_inside_allowed_function(allowed: set[str]) -> bool:
    names = {_public_function(name).__name__ if name.startswith("torch.") else name for name in allowed}
    return not {name.strip("_") for name in names}.isdisjoint(name.strip("_") for name in _open_calls())


def _known_as(op: Op) -> str:
    """Users know an op by its public name: linalg_svd runs as _linalg_svd, and erfinv has erfinv_."""
    exact_name = _internals.op_name(op)[0]
    return exact_name.strip("_") if _is_op("aten", exact_name.strip("_")) else exact_name


def is_allowed(op: Op, blocks: Sequence[Allowance]) -> bool:
    allowed = {name for block in blocks for name in block.allowed}
    return bool(allowed) and (
        _known_as(op) in allowed
        or _internals.op_name(op)[0] in allowed
        or _is_inside_allowed_function(allowed)
    )


def is_allowed_here(op: Op) -> bool:
    """For a function that stands in for torch's, and has to leave an allowed op's arguments as they are."""
    modes = _internals.dispatch_modes()
    return any(is_allowed(op, mode.granting()) for mode in modes if hasattr(mode, "granting"))


def run_if_allowed(
    op: Op, reason: str, blocks: Sequence[Allowance], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    name = _known_as(op)
    if not is_allowed(op, blocks):
        raise UnsupportedError(
            f"{'aten.' if op.namespace == 'aten' else ''}{name} {reason}{describe_callsite()}.\n"
            f'Move it out of the block, or accept stock bits with invariant(allow=["{name}"]).'
        ) from None
    for counts in {id(block.stock_ops): block.stock_ops for block in blocks}.values():
        counts[name] += 1
    return _internals.run_with_layers((), op, args, kwargs)
