"""Turns the table into one callable for each op overload, deriving the forms that need no entry."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from samebits._ops import runtime
from samebits._ops.table import NO_KERNEL, Entry, Handler, Kind, Unsupported
from samebits.torch import _casts, _internals
from samebits.torch._bridge import CPU, FLOATS, INTEGERS
from samebits.torch._internals import Op
from samebits.torch._table import COMPLEX, ENTRIES, STOCK_IS_EXACT

# route(mode, args, kwargs) gives the op's result, or raises Unsupported.
Route: TypeAlias = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]


class Device(NamedTuple):
    """What the routes for one kind of device are made from."""

    entries: Mapping[str, Entry]
    on_integers: Callable[[Op], Handler]  # gives what runs in place of torch's own kernel for an op


_HOST = Device(ENTRIES, lambda op: op)

_EXPAND = torch.ops.aten.expand.default


# Given a dtype, these cast their input to it before they start.
_CAST_FIRST = frozenset({"sum", "mean", "prod", "cumsum", "cumprod"})
# Exact ops that cast their second argument to the dtype of their first.
_CAST_INTO = frozenset(
    {"copy", "copy_", "fill", "fill_"}
    | {"select_scatter", "slice_scatter", "diagonal_scatter", "as_strided_scatter"}
)
# Exact ops that, on a quantised tensor, compute between its integers and the values that they stand for.
_RESCALING = _CAST_INTO | {"cat", "stack", "constant_pad_nd", "masked_fill", "masked_fill_"}

# Their `out=` takes no other dtype. A wider one would suggest a precision that the result does not have.
_NEVER_CAST = frozenset(
    {"mm", "bmm", "mv", "dot", "vdot", "addmm", "addmv", "addbmm", "baddbmm", "_int_mm"}
    | {"_softmax", "_log_softmax"}
)


def tensors_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Tensor]:
    for value in (*args, *kwargs.values()):
        if isinstance(value, Tensor):
            yield value
        elif type(value) is list:
            yield from (item for item in value if isinstance(item, Tensor))


def entry_for(op: Op, device: Device = _HOST) -> Entry | None:
    name, overload = _internals.op_name(op)
    if entry := device.entries.get(f"{name}.{overload}"):
        return entry
    entry = device.entries.get(name)
    # A handler does not know `out=`, and an entry for one overload holds for its `out=` form too.
    if _internals.out_arguments(op) and (entry is None or entry.handler or functional_form(op)):
        return None
    return entry


def is_exact(op: Op, device: Device = _HOST) -> bool:
    if entry := entry_for(op, device):
        return entry.kind is Kind.EXACT
    if _internals.is_composite(op):  # `to`, `contiguous` and `reshape` call themselves views, but may copy
        return False
    twin = functional_form(op)
    return _internals.is_view(op) or (twin is not None and is_exact(twin, device))


def route_for(op: Op, device: Device = _HOST) -> Route:
    if is_exact(op, device):
        return _passed_through(op)
    if entry := entry_for(op, device):
        return _from_entry(op, entry, device)
    if _internals.is_composite(op):
        return _composite(op)
    if _internals.op_name(op)[0].startswith("_foreach_") and not _internals.out_arguments(op):
        return _foreach(op, device)
    if twin := functional_form(op):
        return _into_outputs(op, twin, device) if _internals.out_arguments(op) else _in_place(twin, device)
    return _integers_only(op, device)


def _passed_through(op: Op) -> Route:
    name = _internals.op_name(op)[0]
    if op is _EXPAND:
        return _expand
    if op is _internals.to_copy:
        return _to_copy
    if name in _RESCALING:
        return partial(_write, op, name in _CAST_INTO)
    if _internals.writes_without_returning(op):
        layers = _internals.layers_left_to_parts(op)
        return lambda mode, args, kwargs: _internals.run_with_layers(layers, op, args, kwargs)
    return lambda mode, args, kwargs: op(*args, **kwargs)


def _to_copy(mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    result = _internals.to_copy(*args, **kwargs)  # for its layout, at least
    x = args[0]
    if isinstance(x, Tensor) and _casts.depends_on_cpu(x.dtype, result.dtype):
        result.copy_(_casts.prepared(x, result.dtype))
    return result


def _write(op: Op, casts: bool, mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For the ops of `_RESCALING`, whose first argument is a target, or a list of tensors to join."""
    target = args[0]
    first = target[0] if type(target) is list and target else target
    source = args[1] if casts and isinstance(args[1], Tensor) else None
    # Between two quantised tensors, `copy_` moves the integers and their scale.
    if getattr(first, "is_quantized", False) and (source is None or not source.is_quantized):
        raise Unsupported(f"{NO_KERNEL} for {first.dtype}")
    if source is not None and source.dtype is not target.dtype:
        args = (target, _casts.prepared(source, target.dtype), *args[2:])
    elif (out := kwargs.get("out")) is not None and type(target) is list and out.is_floating_point():
        args = ([_casts.prepared(x, out.dtype) for x in target], *args[1:])
    return op(*args, **kwargs)


def _expand(mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """To add a number to a gradient that it never stored, torch expands the number. A mode gets it bare."""
    try:
        return _EXPAND(*args, **kwargs)
    except RuntimeError:
        if isinstance(args[0], Tensor):
            raise
    exact_type = {float: torch.float64, complex: torch.complex128}.get(type(args[0]))
    return torch.tensor(args[0], dtype=exact_type, device=CPU).expand(args[1])


def functional_form(op: Op) -> Op | None:
    name = _internals.op_name(op)[0]
    if _internals.out_arguments(op):
        return _internals.functional_twin(op, name)
    if name.endswith("_") and not name.endswith("__"):
        return _internals.functional_twin(op, name[:-1])
    return None


def _inside_mode(handler: Handler, layers: Sequence[Any] = ()) -> Route:
    def route(mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        _internals.push_dispatch_mode(mode)
        try:
            return _internals.run_with_layers(layers, handler, args, kwargs)
        finally:
            _internals.pop_dispatch_mode()

    return route


def _composite(op: Op) -> Route:
    """Autograd takes a composite apart above the mode. It comes here whole where there is no autograd."""
    parts = partial(_internals.run_composite, op)
    for_user = _inside_mode(parts, _internals.layers_left_to_parts(op))
    for_handler = _inside_mode(parts)

    def route(mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # Otherwise a handler called it, ours or a subclass's, and the layers have had their turn.
        inference = torch.is_inference_mode_enabled() or any(
            map(Tensor.is_inference, tensors_in(args, kwargs))
        )
        return (for_user if inference else for_handler)(mode, args, kwargs)

    return route


def _from_entry(op: Op, entry: Entry, device: Device) -> Route:
    handler = entry.handler
    if handler is None:

        def refuse(mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            raise Unsupported(entry.reason)

        return refuse
    decomposition = _inside_mode(handler) if entry.kind is Kind.DECOMPOSITION else None
    on_integers = None if entry.integers else _integers_only(op, device)
    stock = device.on_integers(op)

    def route(mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        floating = (
            runtime.count_floats((args, [*kwargs.values()]) if kwargs else args, _internals.PLAIN_TYPES) > 0
        )
        for tensor in () if floating else tensors_in(args, kwargs):
            if tensor.dtype in FLOATS:
                floating = True
            elif tensor.dtype not in INTEGERS:
                if tensor.is_complex() and (on_complex := COMPLEX.get(_internals.op_name(op)[0])):
                    return _inside_mode(on_complex)(mode, args, kwargs)
                raise Unsupported(f"{NO_KERNEL} for {tensor.dtype}")
            if tensor.layout is not torch.strided or tensor.is_nested:
                raise Unsupported(f"{NO_KERNEL} for sparse, nested or mkldnn tensors")
        if on_integers and not floating:
            return on_integers(mode, args, kwargs)
        result = decomposition(mode, args, kwargs) if decomposition else handler(*args, **kwargs)
        return stock(*args, **kwargs) if result is STOCK_IS_EXACT else result

    def casting_first(mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if dtype := kwargs.get("dtype"):
            args = (_casts.prepared(args[0], dtype), *args[1:])
        return route(mode, args, kwargs)

    return casting_first if _internals.op_name(op)[0] in _CAST_FIRST else route


def _integers_only(op: Op, device: Device) -> Route:
    """torch's own integer arithmetic is exact in any order. Another library's op could hide anything."""
    stock = device.on_integers(op)

    def route(mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op.namespace == "aten" and all(tensor.dtype in INTEGERS for tensor in tensors_in(args, kwargs)):
            result = stock(*args, **kwargs)
            if all(x.dtype in INTEGERS for x in _internals.tree_leaves(result) if isinstance(x, Tensor)):
                return result
        raise Unsupported(NO_KERNEL)

    return route


def _store(target: Tensor, result: Tensor) -> None:
    if not torch.can_cast(result.dtype, target.dtype):
        raise RuntimeError(
            f"result type {result.dtype} can't be cast to the desired output type {target.dtype}"
        )
    if target.shape != result.shape:
        raise RuntimeError(
            f"output with shape {list(target.shape)} doesn't match the broadcast shape {list(result.shape)}"
        )
    if result.device != target.device:
        raise RuntimeError(f"Expected the output to be on {result.device}, but it is on {target.device}")
    target.copy_(_casts.prepared(result, target.dtype))


def _in_place(twin: Op, device: Device) -> Route:
    functional = route_for(twin, device)
    entry = entry_for(twin, device)
    takes_out = entry is not None and entry.takes_out

    def route(mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        target = args[0]
        if takes_out and target.dtype in FLOATS:
            functional(mode, args, {**kwargs, "out": target})
        else:
            _store(target, functional(mode, args, kwargs))
        return target

    return route


def _into_outputs(op: Op, twin: Op, device: Device) -> Route:
    functional = route_for(twin, device)
    names = _internals.out_arguments(op)
    inputs_in_order = _internals.input_names(op)
    never_casts = _internals.op_name(op)[0] in _NEVER_CAST
    uncounted = _internals.writes_without_returning(op)

    def route(mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        inputs = {name: value for name, value in kwargs.items() if name not in names}
        targets = [kwargs[name] for name in names]
        # sum(x, out=y) adds in y's dtype.
        if "dtype" in inputs_in_order[len(args) :] and inputs.get("dtype") is None:
            inputs["dtype"] = targets[0].dtype
        results = functional(mode, args, inputs)
        if never_casts and targets[0].dtype is not results.dtype:
            raise TypeError(f"expected `out` to have dtype {results.dtype}, not {targets[0].dtype}")
        for target, result in zip(
            _internals.tree_leaves(targets), _internals.tree_leaves(results), strict=True
        ):
            _store(target if target.shape == result.shape else target.resize_(result.shape), result)
        if uncounted:
            torch.autograd.graph.increment_version(_internals.tree_leaves(targets))
            return None
        return targets[0] if len(targets) == 1 else tuple(targets)

    return route


def _foreach(op: Op, device: Device) -> Route:
    """The same op on each tensor in turn. Lists among the arguments hold one value for each tensor."""
    name = _internals.op_name(op)[0].removeprefix("_foreach_")
    single = getattr(torch.ops.aten, name, None)
    if single is None:
        return _integers_only(op, device)

    def call(*row: Any, **kwargs: Any) -> Tensor:
        if name.startswith("addc") and len(row) == 4:  # the single op takes its factor only by name
            return single(*row[:3], value=row[3])
        return single(*row, **kwargs)

    def each(*args: Any, **kwargs: Any) -> list[Tensor] | None:
        if name.startswith("addc") and isinstance(args[-1], Tensor):
            args = (*args[:-1], args[-1].tolist())
        count = len(next(value for value in args if type(value) is list))
        columns = [value if type(value) is list else [value] * count for value in args]
        results = [call(*row, **kwargs) for row in zip(*columns, strict=True)]
        return None if name.endswith("_") else results

    return _inside_mode(each, _internals.layers_left_to_parts(op) if name.endswith("_") else ())
