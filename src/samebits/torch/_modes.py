"""The two torch modes: a dispatch mode that sees every op, and a function mode for whole calls."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

import samebits.torch._ops  # noqa: F401 (fills the table)
from samebits._ops import runtime
from samebits._ops.runtime import float_environment_is_standard
from samebits._ops.table import NO_KERNEL, Unsupported
from samebits.torch import _collectives, _cuda, _internals, _routes, _skipping, _subclasses, _training
from samebits.torch._allow import is_allowed, run_if_allowed
from samebits.torch._backward import GraphWatch
from samebits.torch._internals import Op
from samebits.torch._masked import ATTENTION_CALLS
from samebits.torch._refusals import (
    FSDP_NAMESPACES,
    foreign_device,
    higher_order_error,
    refuse_fsdp,
    run_elsewhere,
)
from samebits.torch._shortcuts import try_shortcut
from samebits.torch._state import OpenBlock, state
from samebits.torch._table import FUNCTIONS, ONCE_REFUSED, ONCE_REFUSED_ON_COMPLEX, ORDINARY_ROUTE

_NO_KEYWORDS: dict[str, Any] = {}

_BACKWARD_PASSES = frozenset({Tensor.backward, torch.autograd.backward, torch.autograd.grad})

# Keyed by id, since an op hashes in Python. Holding the op keeps its id taken.
_routes_by_id: dict[int, tuple[_routes.Route, Op]] = {}
_cuda_routes_by_id: dict[int, _routes.Route] = {}

# Over half of the ops of a training step. On a plain CPU tensor they need no route.
_COMMON_VIEWS = {id(op): call for op, call in _internals.QUICK_VIEWS.items()}

_took_shortcut = False


def has_run_an_op() -> bool:
    """On any thread of this process."""
    return _took_shortcut or bool(_routes_by_id)


def note_results(results: Any) -> None:
    """Keeps the backward pass of these tensors invariant, for results that no mode has seen."""
    for mode in _internals.dispatch_modes():
        if isinstance(mode, DispatchMode) and mode.watch is not None:
            for result in results:
                mode.watch.note_wrappers(result)


def are_alone() -> bool:
    """Whether our two modes are on, and no other."""
    modes = (*_internals.dispatch_modes(), *_internals.function_modes())
    return [*map(type, modes)] == [DispatchMode, FunctionMode] and not (modes[0].ended or modes[1].ended)


class DispatchMode(_internals.BareDispatchMode):
    supports_higher_order_operators = True  # so that we can refuse them by name

    def __init__(self, closed_blocks: Sequence[OpenBlock] = (), watch: GraphWatch | None = None) -> None:
        """`closed_blocks` are those that built the graph whose backward pass this mode is for."""
        super().__init__()
        self._closed_blocks = closed_blocks
        self._blocks_inside: list[OpenBlock] = []
        self.watch = watch
        self.ended = False

    def cover_backward(self) -> None:
        """For the graph that has been built since the last call."""
        if self.watch is not None:
            self.watch.close(partial(_enter_for_node, self._blocks_inside))
            self._blocks_inside = []

    def granting(self) -> list[OpenBlock]:
        """The blocks whose `allow` applies to the running op."""
        return [*self._closed_blocks, *state.granting()]

    def __torch_dispatch__(
        self, func: Op, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or _NO_KEYWORDS
        if self.ended:
            return func(*args, **kwargs)
        if (view := _COMMON_VIEWS.get(id(func))) and type(args[0]) in _internals.PLAIN_TYPES:
            with _internals.no_function_modes():
                if args[0].is_cpu:
                    return self._noted(view(*args))
        if not float_environment_is_standard():
            with runtime.FloatEnvironment():
                return self.__torch_dispatch__(func, types, args, kwargs)
        if types and any(map(_internals.unwraps_itself, types)):
            return _subclasses.run(self, func, types, args, kwargs)
        if _internals.count_function_modes():  # as in a backward pass; they would see each `x.dtype` below
            with _internals.no_function_modes():
                return self._run(func, args, kwargs)
        return self._run(func, args, kwargs)

    def _run(self, func: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        known = _routes_by_id.get(id(func))
        if known is None:
            known = _routes_by_id[id(func)] = _route(func, _routes.route_for), func
        try:
            on_cpu = "device" not in kwargs and _all_on_cpu((*args, *kwargs.values()) if kwargs else args)
            device = None if on_cpu else foreign_device(args, kwargs)
            if device is None:
                result = known[0](self, args, kwargs)
            elif device.type == "cuda":
                if self.watch is not None:
                    self.watch.saw_gpu = True
                result = _cuda_route(func)(self, args, kwargs)
            else:
                return run_elsewhere(func, device, args, kwargs)
        except Unsupported as refusal:
            result = run_if_allowed(func, str(refusal), self.granting(), args, kwargs)
        except (ValueError, TypeError) as error:
            if type(error) not in (ValueError, TypeError):
                raise
            # torch reports bad shapes and dtypes as RuntimeError, and users' code may count on that.
            raise RuntimeError(f"{func.overloadpacket}: {error}") from error
        return self._noted(result)

    def _noted(self, result: Any) -> Any:
        if self.watch is not None and (torch.is_grad_enabled() or _internals.in_custom_function()):
            self.watch.note(result)
            if state.blocks and state.blocks[-1].allowed:
                self._remember_allowances()
        return result

    def _remember_allowances(self) -> None:
        known = {id(block.stock_ops) for block in self._blocks_inside}
        self._blocks_inside += [block for block in state.granting() if id(block.stock_ops) not in known]


def _cuda_route(op: Op) -> _routes.Route:
    route = _cuda_routes_by_id.get(id(op))
    if route is None:
        route = _cuda_routes_by_id[id(op)] = _route(op, _cuda.route_for)
    return route


def _route(op: Op, route_for: Callable[[Op], _routes.Route]) -> _routes.Route:
    if isinstance(op, _internals.HigherOrderOperator):
        raise higher_order_error(op.name())
    route = _collectives.route_for(op) or route_for(op)

    def unless_fsdp(mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        refuse_fsdp()
        return route(mode, args, kwargs)

    def seeded_first(mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        blocks = state.noise
        if blocks is None or (draw := blocks[-1].noise) is None:
            return route(mode, args, kwargs)
        return draw(op, args, kwargs, lambda: route(mode, args, kwargs))

    if op.namespace in FSDP_NAMESPACES:
        return unless_fsdp
    return _unless_allowed(op, seeded_first if torch.Tag.nondeterministic_seeded in op.tags else route)


def _unless_allowed(op: Op, route: _routes.Route) -> _routes.Route:
    """Where a block allows it, an op that was once refused still runs on stock, and is counted."""
    name = _internals.op_name(op)[0].strip("_")
    always = name in ONCE_REFUSED

    def checked(mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        was_refused = always or (isinstance(args[0], Tensor) and args[0].is_complex())
        if was_refused and is_allowed(op, mode.granting()):
            raise Unsupported(NO_KERNEL)
        return route(mode, args, kwargs)

    return checked if always or name in ONCE_REFUSED_ON_COMPLEX else route


def _enter_for_node(blocks: Sequence[OpenBlock]) -> bool:
    """Turns the modes on unless they are, and tells which. Autograd restores the thread after each node."""
    if any(isinstance(mode, DispatchMode) and not mode.ended for mode in _internals.dispatch_modes()):
        return False
    torch.get_num_threads()  # as on opening a block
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

    def __init__(self, watch: GraphWatch | None = None) -> None:
        super().__init__()
        self._watch = watch
        self.ended = False

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        global _took_shortcut
        if self.ended:
            return func(*args, **kwargs or _NO_KEYWORDS)
        if not float_environment_is_standard():  # as after set_flush_denormal inside the block
            with runtime.FloatEnvironment():
                return self.__torch_function__(func, types, args, kwargs)
        if func in ATTENTION_CALLS and _skipping.is_on():
            _skipping.pass_to_checkpoints()
            result = ATTENTION_CALLS[func](*args, **kwargs or _NO_KEYWORDS)
            if result is not ORDINARY_ROUTE:
                if torch.is_grad_enabled() and self._watch is not None:
                    self._watch.note_wrappers(result)
                return result
        result = try_shortcut(func, args, kwargs)
        if result is not ORDINARY_ROUTE:
            _took_shortcut = True
            return result
        kwargs = kwargs or _NO_KEYWORDS
        if func in _BACKWARD_PASSES:
            return self._run_still_active(func, types, args, kwargs)
        if (quick := _training.CALLS.get(func)) and self._watch is not None and _training.suits(args, kwargs):
            result = quick(*args, **kwargs)
            if result is not ORDINARY_ROUTE:
                self._watch.note(result)
                return result
        handler = FUNCTIONS.get(func)
        result = ORDINARY_ROUTE if handler is None else handler(*args, **kwargs)
        if result is ORDINARY_ROUTE:
            result = func(*args, **kwargs)
        if torch.is_grad_enabled() and self._watch is not None:
            self._watch.note_wrappers(result)
        return result

    def _run_still_active(self, func: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A checkpoint's recomputation has to take the routes that its first run took.

        The pass stays on this thread. Each GPU would get one of its own, which has none of our blocks, and
        whose gradients would reach a sum in an order that depends on timing.
        """
        _internals.push_function_mode(self)
        try:
            with torch.autograd.set_multithreading_enabled(False):
                return _internals.redispatch(func, types, args, kwargs)
        finally:
            _internals.pop_function_mode()


_internals.hide_from_compiler(DispatchMode.__torch_dispatch__)
_internals.hide_from_compiler(FunctionMode.__torch_function__)
