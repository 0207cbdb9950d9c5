"""Turns the table into one callable for each op overload, deriving the forms that need no entry."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import torch
from torch import Tensor

from samebits import _core
from samebits.torch import _internals
from samebits.torch._bridge import FLOATS, INTEGERS
from samebits.torch._internals import Op
from samebits.torch._table import COMPLEX, ENTRIES, Entry, Handler, Kind, Unsupported

# route(mode, args, kwargs) gives the op's result, or raises Unsupported.
Route: TypeAlias = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]

NO_KERNEL = "has no invariant kernel"

_EXPAND = torch.ops.aten.expand.default

# Their `out=` takes no other dtype. A wider one would suggest a precision that the result does not have.
_NEVER_CAST = frozenset(
    {"mm", "bmm", "mv", "dot", "vdot", "addmm", "addmv", "addbmm", "baddbmm", "_softmax", "_log_softmax"}
)


def tensors_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Tensor]:
    for value in (*args, *kwargs.values()):
        if isinstance(value, Tensor):
            yield value
        elif type(value) is list:
            yield from (item for item in value if isinstance(item, Tensor))


def entry_for(op: Op) -> Entry | None:
    name, overload = _internals.op_name(op)
    if entry := ENTRIES.get(f"{name}.{overload}"):
        return entry
    entry = ENTRIES.get(name)
    # A handler does not know `out=`, and an entry for one overload holds for its `out=` form too.
    if _internals.out_arguments(op) and (entry is None or entry.handler or _functional_form(op)):
        return None
    return entry


def is_exact(op: Op) -> bool:
    if entry := entry_for(op):
        return entry.kind is Kind.EXACT
    if _internals.is_composite(op):  # `to`, `contiguous` and `reshape` call themselves views, but may copy
        return False
    twin = _functional_form(op)
    return _internals.is_view(op) or (twin is not None and is_exact(twin))


def route_for(op: Op) -> Route:
    if op is _EXPAND:
        return _expand
    if is_exact(op):
        return lambda mode, args, kwargs: op(*args, **kwargs)
    if entry := entry_for(op):
        return _from_entry(op, entry)
    if _internals.is_composite(op):
        return _inside_mode(lambda *args, **kwargs: _internals.run_composite(op, *args, **kwargs))
    if _internals.op_name(op)[0].startswith("_foreach_") and not _internals.out_arguments(op):
        return _foreach(op)
    if twin := _functional_form(op):
        return _into_outputs(op, twin) if _internals.out_arguments(op) else _in_place(op, twin)
    return _integers_only(op)


def _expand(mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """To add a number to a gradient that it never stored, torch expands the number. A mode gets it bare."""
    try:
        return _EXPAND(*args, **kwargs)
    except RuntimeError:
        if isinstance(args[0], Tensor):
            raise
    exact_type = {float: torch.float64, complex: torch.complex128}.get(type(args[0]))
    return torch.tensor(args[0], dtype=exact_type).expand(args[1])


def _functional_form(op: Op) -> Op | None:
    name = _internals.op_name(op)[0]
    if _internals.out_arguments(op):
        return _internals.functional_twin(op, name)
    if name.endswith("_") and not name.endswith("__"):
        return _internals.functional_twin(op, name[:-1])
    return None


def _inside_mode(handler: Handler) -> Route:
    def route(mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        _internals.push_dispatch_mode(mode)
        try:
            return handler(*args, **kwargs)
        finally:
            _internals.pop_dispatch_mode()

    return route


def _from_entry(op: Op, entry: Entry) -> Route:
    handler = entry.handler
    if handler is None:

        def refuse(mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            raise Unsupported(entry.reason)

        return refuse
    decomposition = _inside_mode(handler) if entry.kind is Kind.DECOMPOSITION else None
    on_integers = None if entry.integers else _integers_only(op)

    def route(mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        floating = (
            _core.count_floats((args, [*kwargs.values()]) if kwargs else args, _internals.PLAIN_TYPES) > 0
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
        return op(*args, **kwargs) if result is NotImplemented else result

    return route


def _integers_only(op: Op) -> Route:
    """torch's own integer arithmetic is exact in any order. Another library's op could hide anything."""

    def route(mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op.namespace == "aten" and all(tensor.dtype in INTEGERS for tensor in tensors_in(args, kwargs)):
            result = op(*args, **kwargs)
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
    target.copy_(result)


def _in_place(op: Op, twin: Op) -> Route:
    functional = route_for(twin)
    entry = entry_for(twin)
    takes_out = entry is not None and entry.takes_out

    def route(mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        target = args[0]
        if takes_out and target.dtype in FLOATS:
            functional(mode, args, {**kwargs, "out": target})
        else:
            _store(target, functional(mode, args, kwargs))
        return target

    return route


def _into_outputs(op: Op, twin: Op) -> Route:
    functional = route_for(twin)
    names = _internals.out_arguments(op)
    inputs_in_order = _internals.input_names(op)
    never_casts = _internals.op_name(op)[0] in _NEVER_CAST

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
        return targets[0] if len(targets) == 1 else tuple(targets)

    return route


def _foreach(op: Op) -> Route:
    """The same op on each tensor in turn. Lists among the arguments hold one value for each tensor."""
    name = _internals.op_name(op)[0].removeprefix("_foreach_")
    single = getattr(torch.ops.aten, name, None)
    if single is None:
        return _integers_only(op)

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

    return _inside_mode(each)
