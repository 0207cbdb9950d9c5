"""The two torch modes: a dispatch mode that sees every op, and a function mode for whole calls."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

import samebits.torch._ops  # noqa: F401 (fills the table)
from samebits.torch import _internals, _routes, _torchscript
from samebits.torch._backward import GraphWatch
from samebits.torch._internals import Op
from samebits.torch._refusals import (
    OpenBlock,
    export_error,
    foreign_device,
    higher_order_error,
    run_if_allowed,
    run_off_cpu,
)
from samebits.torch._shortcuts import try_shortcut
from samebits.torch._table import FUNCTIONS, Unsupported

_NO_KEYWORDS: dict[str, Any] = {}

_BACKWARD_PASSES = frozenset({Tensor.backward, torch.autograd.backward, torch.autograd.grad})

# Keyed by id, since an op hashes in Python. Holding the op keeps its id taken.
_routes_by_id: dict[int, tuple[_routes.Route, Op]] = {}


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.blocks: list[OpenBlock] = []
        self.noise: Callable[..., Any] | None = None  # set by `seeded`, which takes over the random ops


state = _ThreadState()


class DispatchMode(_internals.BareDispatchMode):
    supports_higher_order_operators = True  # so that we can refuse them by name

    def __init__(self, closed_blocks: Sequence[OpenBlock] = ()) -> None:
        """`closed_blocks` are those that built the graph whose backward pass this mode is for."""
        super().__init__()
        self._closed_blocks = closed_blocks
        self._watch: GraphWatch | None = None

    def __enter__(self) -> Self:
        _torchscript.guard_against_fusion(lambda: bool(state.blocks))
        self._watch = GraphWatch()
        self._blocks_inside: list[OpenBlock] = []
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        watch, self._watch = self._watch, None
        if watch is not None:
            watch.close(partial(_enter_for_node, self._blocks_inside))

    def __torch_dispatch__(
        self, func: Op, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or _NO_KEYWORDS
        if types and any(map(_internals.unwraps_itself, types)):
            if torch.compiler.is_exporting():
                raise export_error()
            return NotImplemented  # the subclass unwraps itself, and its inner ops come back here
        if _internals.count_function_modes():  # as in a backward pass; they would see each `x.dtype` below
            with _internals.no_function_modes():
                return self._run(func, args, kwargs)
        return self._run(func, args, kwargs)

    def _run(self, func: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        known = _routes_by_id.get(id(func))
        if known is None:
            known = _routes_by_id[id(func)] = _route(func), func
        try:
            device = foreign_device(args, kwargs) if kwargs or not _all_on_cpu(args) else None
            if device is not None:
                return run_off_cpu(func, device, args, kwargs)
            result = known[0](self, args, kwargs)
        except Unsupported as refusal:
            result = run_if_allowed(func, str(refusal), [*self._closed_blocks, *state.blocks], args, kwargs)
        except (ValueError, TypeError) as error:
            if type(error) not in (ValueError, TypeError):
                raise
            # torch reports bad shapes and dtypes as RuntimeError, and users' code may count on that.
            raise RuntimeError(f"{func.overloadpacket}: {error}") from error
        if self._watch is not None and (torch.is_grad_enabled() or _internals.in_custom_function()):
            self._watch.note(result)
            if state.blocks and state.blocks[-1].allowed:
                self._remember_allowances()
        return result

    def _remember_allowances(self) -> None:
        known = {id(block.stock_ops) for block in self._blocks_inside}
        self._blocks_inside += [block for block in state.blocks if id(block.stock_ops) not in known]


def _route(op: Op) -> _routes.Route:
    if isinstance(op, _internals.HigherOrderOperator):
        raise higher_order_error(op.name())
    route = _routes.route_for(op)
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return route

    def seeded_first(mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if state.noise is None:
            return route(mode, args, kwargs)
        return state.noise(op, args, kwargs, lambda: route(mode, args, kwargs))

    return seeded_first


def _enter_for_node(blocks: Sequence[OpenBlock]) -> bool:
    """Turns the modes on unless they are, and tells which. Autograd restores the thread after each node."""
    if any(isinstance(mode, DispatchMode) for mode in _internals.dispatch_modes()):
        return False
    _internals.push_dispatch_mode(DispatchMode(blocks))
    _internals.push_function_mode(FunctionMode())
    return True


def _all_on_cpu(args: Any) -> bool:
    for value in args:
        if isinstance(value, Tensor):
            if not value.is_cpu:
                return False
        elif type(value) is list and value and type(value[-1]) is not int and not _all_on_cpu(value):
            return False
    return True


class FunctionMode(TorchFunctionMode):
    """Being active also keeps nn.TransformerEncoder off its fast path, which depends on others' padding."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = try_shortcut(func, args, kwargs)
        if result is not NotImplemented:
            return result
        kwargs = kwargs or _NO_KEYWORDS
        if func in _BACKWARD_PASSES:
            return self._run_still_active(func, types, args, kwargs)
        handler = FUNCTIONS.get(func)
        result = NotImplemented if handler is None else handler(*args, **kwargs)
        return func(*args, **kwargs) if result is NotImplemented else result

    def _run_still_active(self, func: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A checkpoint's recomputation has to take the routes that its first run took."""
        _internals.push_function_mode(self)
        try:
            return torch.overrides.redispatch_function(func, types, args, kwargs)
        finally:
            _internals.pop_function_mode()


_internals.hide_from_compiler(DispatchMode.__torch_dispatch__)
_internals.hide_from_compiler(FunctionMode.__torch_function__)
