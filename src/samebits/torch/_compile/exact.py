"""The common ops that the eager mode leaves to torch, because they have one possible result.

Each function takes the dtype and the sizes of the op's result, and then the op's own arguments.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from samebits._ops import arithmetic, arrays, graph, movement, primitives
from samebits._ops.arrays import DType
from samebits._ops.graph import NotRecordable, Size, Value
from samebits.torch._bridge import CPU, FLOATS
from samebits.torch._compile.recorded import Recorded, as_recorded, converted, reshaped
from samebits.torch._compile.steps import DTYPES

RESHAPES = "view _unsafe_view _reshape_alias squeeze unsqueeze"
ALIASES = "alias detach"
VIEWS = frozenset(f"{RESHAPES} {ALIASES} t transpose permute expand slice select".split())

TABLE: dict[str, Callable[..., Any]] = {}


class Result(NamedTuple):
    dtype: torch.dtype
    shape: tuple[Any, ...]


def _lowers(names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        TABLE.update(dict.fromkeys(names.split(), function))
        return function

    return register


def as_array(x: Tensor) -> NDArray[Any]:
    """A view of the tensor's memory."""
    if x.dtype is torch.bfloat16:
        return np.from_dlpack(x.detach().view(torch.int16)).view(arrays.BFLOAT16_STAND_IN)
    return np.from_dlpack(x.detach())


def constant(values: NDArray[Any]) -> tuple[Value]:
    return (graph.recorded(values),)


def _operand(x: Any, dtype: torch.dtype) -> Value:
    """A value, a size or a number, in that dtype."""
    if isinstance(x, Size):
        x = primitives.vector(np.empty(0), [x]).reshape(())
    if isinstance(x, Value):
        return converted(x, dtype)
    if not dtype.is_floating_point and dtype is not torch.bool:
        limits = torch.iinfo(dtype)
        if not limits.min <= x <= limits.max:
            raise NotRecordable("torch wraps some such numbers around, and refuses others")
    return constant(as_array(torch.full((), x, dtype=dtype, device=CPU)))[0]


def _filled(y: Result, value: Any) -> Value:
    return primitives.broadcast_to(_operand(value, y.dtype), y.shape)


# Views

_lowers(RESHAPES)(lambda y, x, *_: reshaped(converted(x, _same_dtype(y, x)), y.shape))
_lowers(ALIASES)(lambda y, x: x)
_lowers("t")(lambda y, x: x.swapaxes(0, -1) if x.ndim > 1 else x)
_lowers("transpose")(lambda y, x, first, second: x.swapaxes(first, second) if x.ndim else x)
_lowers("permute")(lambda y, x, order: x.permute([axis % x.ndim for axis in order]))
_lowers("select")(lambda y, x, axis, index: primitives.pick(x, axis, index))


def _same_dtype(y: Result, x: Value) -> torch.dtype:
    if DTYPES[y.dtype] is not x.dtype:
        raise NotRecordable("a plan cannot read bits as another dtype")
    return y.dtype


@_lowers("expand")
def _expand(y: Result, x: Value, *_: Any, **__: Any) -> Value:
    return x if arrays.same_shape(x.shape, y.shape) is True else primitives.broadcast_to(x, y.shape)


@_lowers("slice")
def _slice(y: Result, x: Value, axis: int = 0, start: Any = None, stop: Any = None, step: Any = 1) -> Value:
    if arrays.same_shape(x.shape, y.shape) is True:
        return x
    return x[(slice(None),) * (axis % x.ndim) + (slice(start, stop, step),)]


# Copies


@_lowers("clone")
def _clone(y: Result, x: Value, memory_format: Any = None) -> Value:
    return primitives.copy(x) if memory_format is torch.contiguous_format else x


_lowers("_to_copy")(lambda y, x, **_: converted(x, y.dtype))
_lowers("copy")(lambda y, x, source, *_: _expand(y, _operand(source, y.dtype)))
_lowers("flip")(lambda y, x, axes: arrays.flip(x, axes) if x.ndim else x)


@_lowers("stack")
def _stack(y: Result, parts: Sequence[Value], axis: int = 0) -> Value:
    parts = [converted(x, y.dtype) for x in parts]
    return reshaped(parts[0], y.shape) if len(parts) == 1 else movement.stack(parts, axis)


@_lowers("cat")
def _cat(y: Result, parts: Sequence[Value], axis: int = 0) -> Value:
    """An empty vector may be joined to anything."""
    parts = [converted(x, y.dtype) for x in parts if x.ndim == len(y.shape)]
    return parts[0] if len(parts) == 1 else primitives.concatenate(parts, axis)


@_lowers("repeat")
def _repeat(y: Result, x: Value, counts: Sequence[Any]) -> Value:
    return movement.tile(reshaped(x, (*[1] * (len(counts) - x.ndim), *x.shape)), counts)


@_lowers("constant_pad_nd")
def _pad(y: Result, x: Value, amounts: Sequence[Any], value: Any = 0) -> Value:
    if any(size < 0 for size in amounts):
        raise NotRecordable("negative padding crops")
    pairs = [amounts[i : i + 2] for i in range(0, len(amounts), 2)]
    return movement.pad(x, [(0, 0)] * (x.ndim - len(pairs)) + pairs[::-1], _operand(value, y.dtype))


@_lowers("slice_scatter")
def _slice_scatter(
    y: Result, x: Value, part: Value, axis: int = 0, start: Any = None, stop: Any = None, step: Any = 1
) -> Value:
    if step != 1:
        raise NotRecordable("the slice has gaps")
    lead = (slice(None),) * (axis % x.ndim)
    before = x[(*lead, slice(0, 0 if start is None else start))]
    after = x[(*lead, slice(before.shape[axis] + part.shape[axis], None))]
    return primitives.concatenate([before, converted(part, y.dtype), after], axis)


@_lowers("select_scatter")
def _select_scatter(y: Result, x: Value, part: Value, axis: int, index: Any) -> Value:
    return _slice_scatter(y, x, movement.with_axis(part, axis % x.ndim), axis, index)


def _zeros(y: Result) -> Value:
    return _filled(y, 0).assuming(graph.Type(None, y.shape))


_lowers("slice_backward")(lambda y, grad, _, *place: _slice_scatter(y, _zeros(y), grad, *place))
_lowers("select_backward")(lambda y, grad, _, *place: _select_scatter(y, _zeros(y), grad, *place))

# New tensors

_lowers("empty empty_like empty_strided new_empty new_empty_strided zero zeros zeros_like new_zeros")(
    lambda y, *_, **__: _filled(y, 0)
)
_lowers("ones ones_like new_ones")(lambda y, *_, **__: _filled(y, 1))
_lowers("fill full full_like new_full scalar_tensor")(lambda y, *args, **_: _filled(y, args[-1]))


def _counting(count: Any) -> Value:
    return primitives.arange(graph.recorded(np.empty(0)), count)


@_lowers("arange")
def _arange(y: Result, *bounds: Any, **_: Any) -> Value:
    start, step = (0, 1) if len(bounds) == 1 else (bounds[0], (*bounds, 1)[2])
    if y.dtype in FLOATS:
        like = graph.recorded(np.empty(0))
        return converted(arithmetic.steps_in_float64(like, start, step, y.shape[0]), y.dtype)
    if any(isinstance(bound, float) for bound in bounds):
        raise NotRecordable("torch rounds these bounds")
    values = _counting(y.shape[0])
    if isinstance(step, Size) or step != 1:
        values = primitives.integer_multiply(values, _operand(step, torch.int64))
    if isinstance(start, Size) or start != 0:
        values = primitives.integer_add(values, _operand(start, torch.int64))
    return converted(values, y.dtype)


# Picking

_lowers("embedding")(lambda y, table, indices, *_: movement.take(table, indices, 0))
_lowers("index_select")(
    lambda y, x, axis, indices: movement.take(x, reshaped(indices, [y.shape[axis]]), axis)
)


@_lowers("gather")
def _gather(y: Result, x: Value, axis: int, indices: Value, **_: Any) -> Value:
    """Along the other axes, x may be longer than the indices."""
    for other in range(x.ndim):
        if other != axis % x.ndim and (x.shape[other] == y.shape[other]) is not True:
            x = x[(slice(None),) * other + (slice(0, y.shape[other]),)]
    return primitives.gather(x, axis, indices)


@_lowers("index")
def _index(y: Result, x: Value, indices: Sequence[Value | None]) -> Value:
    """With integers, along neighbouring axes."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    first, end = min(given), max(given) + 1
    if end - first != len(given) or any(i.dtype not in (DType.int32, DType.int64) for i in given.values()):
        raise NotRecordable("torch moves the axes, or takes a mask")
    places = None
    for axis, index in given.items():
        index, size = converted(index, torch.int64), _operand(x.shape[axis], torch.int64)
        is_negative = primitives.less(index, _operand(0, torch.int64))
        index = primitives.where(is_negative, primitives.integer_add(index, size), index)
        if len(given) > 1:  # one that is too large would pass for a place in the next row
            index = movement.take(_counting(x.shape[axis]), index, 0)
        if places is not None:
            index = primitives.integer_add(primitives.integer_multiply(places, size), index)
        places = index
    assert places is not None
    merged = (*x.shape[:first], math.prod(x.shape[first:end]), *x.shape[end:])
    return movement.take(reshaped(x, merged), places, first)


@_lowers("where")
def _where(y: Result, test: Value, yes: Any, no: Any) -> Value:
    return primitives.where(converted(test, torch.bool), _operand(yes, y.dtype), _operand(no, y.dtype))


_lowers("masked_fill")(lambda y, x, mask, value: _where(y, mask, value, x))


def _triangle(keeps: Callable[..., Value], y: Result, x: Value, diagonal: Any = 0) -> Value:
    rows, columns = map(_counting, y.shape[-2:])
    above = primitives.integer_subtract(columns, rows[:, None])
    return _where(y, keeps(above, _operand(diagonal, torch.int64)), x, 0)


_lowers("tril")(functools.partial(_triangle, primitives.less_equal))
_lowers("triu")(functools.partial(_triangle, lambda a, b: primitives.less_equal(b, a)))

# Comparisons, booleans and integers


def _compare(primitive: Callable[..., Value], swapped: bool, y: Result, a: Value, b: Any) -> Value:
    dtype = torch.result_type(Recorded(a), as_recorded(b))  # type: ignore[call-overload]
    operands = [_operand(a, dtype), _operand(b, dtype)]
    return primitive(*operands[:: -1 if swapped else 1])


for _name, _primitive, _swapped in (
    ("eq", primitives.equal, False),
    ("ne", primitives.not_equal, False),
    ("lt", primitives.less, False),
    ("le", primitives.less_equal, False),
    ("gt", primitives.less, True),
    ("ge", primitives.less_equal, True),
):
    _lowers(_name)(functools.partial(_compare, _primitive, _swapped))


def _on_integers(primitive: Callable[..., Value], y: Result, a: Any, b: Any, alpha: Any = 1) -> Value:
    if y.dtype in FLOATS or alpha != 1:
        raise NotRecordable("this is not plain integer arithmetic")
    return primitive(_operand(a, y.dtype), _operand(b, y.dtype))


def _on_booleans(primitive: Callable[..., Value], y: Result, *operands: Any) -> Value:
    if y.dtype is not torch.bool:
        raise NotRecordable("a plan has no bitwise ops")
    return _on_integers(primitive, y, *operands)


def _dividing(primitive: Callable[..., Value], y: Result, a: Any, b: Any) -> Value:
    if isinstance(b, Value) or not b > 0:
        raise NotRecordable("torch refuses to divide by zero")
    return _on_integers(primitive, y, a, b)


for _names, _rule, _exact in (
    ("add", _on_integers, primitives.integer_add),
    ("sub", _on_integers, primitives.integer_subtract),
    ("rsub", _on_integers, lambda a, b: primitives.integer_subtract(b, a)),
    ("mul", _on_integers, primitives.integer_multiply),
    ("maximum clamp_min", _on_integers, primitives.integer_maximum),
    ("minimum clamp_max", _on_integers, primitives.integer_minimum),
    ("floor_divide", _dividing, primitives.integer_floor_divide),
    ("remainder", _dividing, primitives.integer_remainder),
    ("bitwise_and logical_and", _on_booleans, primitives.integer_minimum),
    ("bitwise_or logical_or", _on_booleans, primitives.integer_maximum),
    ("bitwise_xor logical_xor", _on_booleans, primitives.not_equal),
):
    _lowers(_names)(functools.partial(_rule, _exact))

_lowers("bitwise_not logical_not")(lambda y, x: _on_booleans(primitives.equal, y, x, False))
_lowers("isnan")(lambda y, x: primitives.not_equal(x, x))


@_lowers("neg")
def _negative(y: Result, x: Value) -> Value:
    if y.dtype in FLOATS:
        return arithmetic.negative(x)
    return _on_integers(primitives.integer_subtract, y, 0, x)


@_lowers("abs")
def _absolute(y: Result, x: Value) -> Value:
    if y.dtype in FLOATS:
        return arithmetic.absolute(x)
    if not y.dtype.is_signed:
        return x
    return primitives.integer_maximum(x, _negative(y, x))


def _fold(
    primitive: Callable[..., Value], y: Result, x: Value, dims: Any = None, *_: Any, **__: Any
) -> Value:
    if y.dtype is torch.uint8 or x.ndim == 0 or dims == []:
        raise NotRecordable("each op has a rule of its own for this")
    axes = range(x.ndim) if dims is None else [dims] if isinstance(dims, int) else dims
    return reshaped(primitive(converted(x, y.dtype), [axis % x.ndim for axis in axes]), y.shape)


_lowers("any")(functools.partial(_fold, primitives.amax))
_lowers("all")(functools.partial(_fold, primitives.amin))
_lowers("sum")(lambda y, x, dims=None, *_, **__: _fold(primitives.integer_sum, y, x, dims or None))
_lowers("cumsum")(
    lambda y, x, axis, **_: converted(primitives.integer_cumsum(converted(x, y.dtype), axis), y.dtype)
)
