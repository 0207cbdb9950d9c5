"""The two torch modes: a dispatch mode that sees every op, and a function mode for a few whole functions."""

import threading
from collections import Counter
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

import samebits.torch.ops  # noqa: F401 (fills the table)
from samebits._errors import UnsupportedError
from samebits.torch import _internals, _routes
from samebits.torch._callsite import describe_callsite
from samebits.torch._internals import Op, TorchDispatchMode
from samebits.torch._table import FUNCTIONS, Unsupported

_NO_KEYWORDS: dict[str, Any] = {}

# Keyed by id, since an op hashes in Python. Holding the op keeps its id taken.
_routes_by_id: dict[int, tuple[_routes.Route, Op]] = {}


class OpenBlock(NamedTuple):
    allowed: frozenset[str]
    stock_ops: Counter[str]
    exits: ExitStack


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.blocks: list[OpenBlock] = []


state = _ThreadState()


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # torch's wrapper costs microseconds an op; hide_from_compiler below does its job

    def __torch_dispatch__(
        self, func: Op, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or _NO_KEYWORDS
        if types and not _internals.PLAIN_TYPES.issuperset(types):
            return NotImplemented  # the subclass unwraps itself, and its inner ops come back here
        known = _routes_by_id.get(id(func))
        if known is None:
            known = _routes_by_id[id(func)] = _routes.route_for(func), func
        try:
            if kwargs or not _all_on_cpu(args):
                device = _foreign_device(args, kwargs)
                if device is not None:
                    return _run_off_cpu(func, device, args, kwargs)
            return known[0](self, args, kwargs)
        except Unsupported as refusal:
            reason = str(refusal)
        except (ValueError, TypeError) as error:
            if type(error) not in (ValueError, TypeError):
                raise
            # torch reports bad shapes and dtypes as RuntimeError, and users' code may count on that.
            raise RuntimeError(f"{func.overloadpacket}: {error}") from error
        return _run_if_allowed(func, reason, args, kwargs)


def _run_if_allowed(op: Op, reason: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # Users know an op by its public name: linalg_svd runs as _linalg_svd, and erfinv has erfinv_.
    exact_name = _internals.op_name(op)[0]
    name = exact_name.strip("_") if hasattr(torch.ops.aten, exact_name.strip("_")) else exact_name
    if not any(name in block.allowed or exact_name in block.allowed for block in state.blocks):
        raise UnsupportedError(
            f"{'aten.' if op.namespace == 'aten' else ''}{name} {reason}{describe_callsite()}.\n"
            f'Move it out of the block, or accept stock bits with invariant(allow=["{name}"]).'
        )
    for counts in {id(block.stock_ops): block.stock_ops for block in state.blocks}.values():
        counts[name] += 1
    return op(*args, **kwargs)


def _all_on_cpu(args: Any) -> bool:
    for value in args:
        if isinstance(value, Tensor):
            if not value.is_cpu:
                return False
        elif type(value) is list and value and type(value[-1]) is not int and not _all_on_cpu(value):
            return False
    return True


def _foreign_device(args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.device | None:
    for device in (kwargs.get("device"), *(tensor.device for tensor in _routes.tensors_in(args, kwargs))):
        if device is not None and device.type != "cpu":
            return device
    return None


def _run_off_cpu(op: Op, device: torch.device, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # Loaders lay a model out on the meta device before they read its weights. That computes no values.
    if device.type == "meta" and (
        _internals.default_device_is_meta()
        or _routes.is_exact(op)
        or _internals.is_view(op)
        or torch.Tag.nondeterministic_seeded in op.tags
    ):
        return op(*args, **kwargs)
    raise UnsupportedError(
        f"{op.overloadpacket} got a tensor on {device}, but samebits runs on the CPU only"
        f"{describe_callsite()}.\nMove the model and its inputs to the CPU before the block."
    )


class FunctionMode(TorchFunctionMode):
    """Being active also keeps nn.TransformerEncoder off its fast path, which depends on the batch's padding."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or _NO_KEYWORDS
        handler = FUNCTIONS.get(func)
        if handler is not None:
            result = handler(*args, **kwargs)
            if result is not NotImplemented:
                return result
        return func(*args, **kwargs)


_internals.hide_from_compiler(DispatchMode.__torch_dispatch__)
_internals.hide_from_compiler(FunctionMode.__torch_function__)
