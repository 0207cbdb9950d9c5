"""`locate`: shows torch's ops to the search that finds the first one at fault."""

import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor

from samebits._audit.experiments.bits import Array, as_array
from samebits._audit.experiments.locating import Listener, locate_with
from samebits._audit.experiments.nested import rebuild
from samebits._audit.experiments.precision import PrecisionWatch
from samebits._audit.experiments.trace import Event, Operand, Site, see
from samebits.reports import Report
from samebits.torch import _internals, _routes
from samebits.torch._callsite import find_callsite
from samebits.torch._internals import Op
from samebits.torch._modes import DispatchMode
from samebits.torch._state import state

_MOVES = frozenset(
    [
        "_to_copy",
        "_unsafe_view",
        "cat",
        "clone",
        "constant_pad_nd",
        "copy",
        "embedding",
        "flip",
        "gather",
        "index",
        "index_put",
        "index_select",
        "lift_fresh_copy",
        "masked_select",
        "repeat",
        "roll",
        "select_scatter",
        "slice_scatter",
        "stack",
        "tril",
        "triu",
        "unsafe_split",
    ]
)
# These read no more than the shape of their first argument.
FILLS = frozenset(
    [
        "bernoulli",
        "copy",
        "fill",
        "full_like",
        "new_full",
        "new_ones",
        "new_zeros",
        "normal",
        "ones_like",
        "rand_like",
        "randn_like",
        "uniform",
        "zero",
        "zeros_like",
    ]
)
_HALVES = (torch.float16, torch.bfloat16)
_READABLE = (*_HALVES, torch.float32, torch.float64, torch.complex64, torch.bool, torch.uint8, torch.int8)
_READABLE += (torch.int16, torch.int32, torch.int64)  # type: ignore[assignment]


def locate(model: Callable[..., Any], x: Any, *, axis: int = 0) -> Report:
    """Names the ops whose inputs agree for a row and whose output does not, the earliest first.

    `model` is a module or any function of tensors, and `x` a batch as `samebits.check` takes it. Float32 ops
    that behave like TF32 or bfloat16 are reported too, as `precision`. Padding is varied if `x` holds a mask.
    """
    return locate_with(_Tracer(model), model, x, axis)


@contextmanager
def hearing(hear: Callable[[Op, Any, Any, Callable[[], Any]], Any]) -> Iterator[None]:
    """Each op goes to `hear(op, args, kwargs, run)`, whether stock or samebits is to run it."""
    is_inside = any(isinstance(mode, DispatchMode) for mode in _internals.dispatch_modes())
    with nullcontext() if is_inside else _Dormant(), _Listening(hear):
        yield


def _is_readable(value: Any) -> bool:
    return (
        type(value) in _internals.PLAIN_TYPES
        and value.layout is torch.strided
        and value.dtype in _READABLE
        and not (value.is_nested or value.is_meta)
    )


def _overwrite(tensor: Tensor, values: Array) -> None:
    tensor.data.copy_(torch.from_numpy(values))


class _Tracer:
    def __init__(self, model: Any) -> None:
        self._memories: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self._numbers = itertools.count()
        self._weights: WeakSet[Any] = WeakSet()
        for parameter in model.parameters() if isinstance(model, torch.nn.Module) else ():
            self._is_weight(parameter)

    def _is_weight(self, tensor: Tensor) -> bool:
        if isinstance(tensor, torch.nn.Parameter) and _is_readable(tensor):
            self._weights.add(tensor.untyped_storage())
        return _is_readable(tensor) and tensor.untyped_storage() in self._weights

    def operand(self, value: Any) -> Operand | None:
        if not _is_readable(value):
            return None
        memory = self._memories.setdefault(value.untyped_storage(), next(self._numbers))
        return Operand(as_array(value), memory, functools.partial(_overwrite, value))

    def _operands(self, tensors: Any) -> list[Operand]:
        return [operand for tensor in tensors if (operand := self.operand(tensor))]

    def listening(self, listener: Listener) -> AbstractContextManager[None]:
        return hearing(functools.partial(self._run, listener))

    def _run(self, listener: Listener, op: Op, args: Any, kwargs: Any, run: Callable[[], Any]) -> Any:
        full_name = _internals.op_name(op)[0]
        name = full_name.removesuffix("_")
        with _internals.no_modes():
            given = {key: value for key, value in kwargs.items() if key not in _internals.out_arguments(op)}
            inputs = list(_routes.tensors_in(args[1:] if name in FILLS else args, given))
            data = [tensor for tensor in inputs if not self._is_weight(tensor)]
        retypes = name == "view" and isinstance(args[-1], torch.dtype)
        if "empty" in name or (is_view(op) and not (retypes and isinstance(listener, PrecisionWatch))):
            return run()
        module, line, caller = find_callsite()
        site = Site(f"aten.{full_name}" if op.namespace == "aten" else full_name, module, line, caller)
        if isinstance(listener, PrecisionWatch):
            listener.has_half_weights |= any(x.dtype in _HALVES and self._is_weight(x) for x in inputs)
            return self._watch(listener, site, op, args, given, run)
        with _internals.no_modes():
            seen = [see(operand) for operand in self._operands(data)]
        result = run()
        with _internals.no_modes():
            outputs = _internals.tree_leaves(result)
            floats = {x.dtype for x in (*inputs, *outputs) if isinstance(x, Tensor) and x.is_floating_point()}
            numbers = tuple(x for x in _internals.tree_leaves((args, given)) if isinstance(x, int | float))
            listener(Event(site, seen, self._operands(outputs), name in _MOVES and len(floats) < 2, numbers))
        return result

    def _watch(self, watch: PrecisionWatch, site: Site, op: Op, args: Any, kwargs: Any, run: Any) -> Any:
        name = _internals.op_name(op)[0]
        is_ours = bool(state.blocks) and op.namespace == "aten"
        recomputes = not (
            is_ours
            or name.removesuffix("_") in _MOVES | FILLS
            or _routes.is_exact(op)
            or _internals.out_arguments(op)
            or (torch.Tag.nondeterministic_seeded in op.tags and "attention" not in name)
        )
        with _internals.no_modes():
            if name.endswith("_") and args and _is_readable(args[0]):
                args = (args[0].clone(), *args[1:])
            moves = name in _MOVES - {"_to_copy"}
            inputs = [] if moves else [x.values for x in self._operands(_routes.tensors_in(args, kwargs))]
        result = run()

        def again(change: Callable[[Array], Array]) -> list[Array]:
            def convert(path: Any, value: Any) -> Any:
                if not _is_readable(value):
                    return value
                if value.dtype is not torch.float32:
                    return value.clone()
                return torch.tensor(change(as_array(value)), device=value.device)

            with torch.random.fork_rng(devices=[]):
                outputs = op(*rebuild(args, convert), **rebuild(kwargs, convert))
            return [as_array(x) for x in _internals.tree_leaves(outputs) if _is_readable(x)]

        with _internals.no_modes(), torch.no_grad():
            outputs = [x.values for x in self._operands(_internals.tree_leaves(result))]
            watch.observe(site, inputs, outputs)
            if recomputes and inputs and not _drops_out(name, args, kwargs):
                watch.recompute(site, outputs, again, is_foreign=op.namespace != "aten")
        return result


def is_view(op: Op) -> bool:
    return _internals.is_view(op) and not _internals.is_composite(op)


def _drops_out(name: str, args: Any, kwargs: Any) -> bool:
    return "attention" in name and bool(kwargs.get("dropout_p") or any(type(x) is float and x for x in args))


class _Dormant(DispatchMode):
    """The invariant mode, asleep until a block opens. Else a block would push its own above the listener."""

    def __torch_dispatch__(
        self, func: Op, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return (
            super().__torch_dispatch__(func, types, args, kwargs)
            if state.blocks
            else func(*args, **kwargs or {})
        )


class _Listening(_internals.BareDispatchMode):
    def __init__(self, hear: Callable[..., Any]) -> None:
        super().__init__()
        self._hear = hear

    def __torch_dispatch__(
        self, func: Op, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        keywords = kwargs or {}
        if _internals.is_composite(func) and not state.blocks:  # they arrive whole in inference mode
            with self:
                return _internals.run_composite(func, *args, **keywords)
        return self._hear(func, args, keywords, lambda: func(*args, **keywords))


_internals.hide_from_compiler(_Listening.__torch_dispatch__)
