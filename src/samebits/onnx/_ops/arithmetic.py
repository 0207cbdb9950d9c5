"""Broadcast arithmetic, elementary functions, casts and ranges."""

import functools
import math
from typing import Any

import numpy as np

from samebits._ops import arithmetic, primitives
from samebits._ops.arithmetic import POWERS_BY_ARITHMETIC
from samebits._ops.arrays import FLOATS, DType, cast, dtype_of, larger, scalar
from samebits._ops.graph import Value, require
from samebits._ops.table import Handler, Kind
from samebits.onnx._node import Node
from samebits.onnx._table import Family, in_numpy
from samebits.onnx._types import core_dtype, numpy_dtype
from samebits.onnx._values import elementwise, is_float, operand, positions, single, sized

family = Family("arithmetic")

_UNARY = """Sqrt Reciprocal Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh
Erf"""
for _name in _UNARY.split():
    family.plain(Kind.KERNEL, **{_name: functools.partial(elementwise, getattr(primitives, _name.lower()))})
family.plain(
    Kind.EXACT,
    Floor=functools.partial(elementwise, arithmetic.floor),
    Ceil=functools.partial(elementwise, arithmetic.ceil),
    Round=functools.partial(elementwise, arithmetic.round_to_even),
)


def _truncated_quotient(a: Any, b: Any) -> Any:
    zero = scalar(0, dtype_of(a))
    is_inexact = primitives.not_equal(primitives.integer_remainder(a, b), zero)
    signs_differ = primitives.not_equal(primitives.less(a, zero), primitives.less(b, zero))
    was_lowered = cast(primitives.integer_minimum(is_inexact, signs_differ), dtype_of(a))
    return primitives.integer_add(primitives.integer_floor_divide(a, b), was_lowered)


def _truncated_remainder(a: Any, b: Any) -> Any:
    return primitives.integer_subtract(a, primitives.integer_multiply(_truncated_quotient(a, b), b))


def _either(for_floats: Handler, for_integers: Handler) -> Handler:
    def apply(a: Any, b: Any) -> Any:
        if not is_float(a):
            return elementwise(for_integers, a, b)
        dtype = dtype_of(a)
        if isinstance(a, Value) or isinstance(b, Value):  # a number takes none of a fused formula's inputs
            a, b = (float(x) if isinstance(x, np.ndarray) and x.ndim == 0 else x for x in (a, b))
        return elementwise(for_floats, a, b, dtype=dtype)

    return apply


add = _either(primitives.add, primitives.integer_add)
subtract = _either(primitives.subtract, primitives.integer_subtract)
multiply = _either(primitives.multiply, primitives.integer_multiply)
divide = _either(primitives.divide, _truncated_quotient)
maximum = _either(primitives.maximum, primitives.integer_maximum)
minimum = _either(primitives.minimum, primitives.integer_minimum)


def negative(x: Any) -> Any:
    return elementwise(arithmetic.negative, x) if is_float(x) else subtract(scalar(0, dtype_of(x)), x)


def absolute(x: Any) -> Any:
    if is_float(x):
        return elementwise(arithmetic.absolute, x)
    return elementwise(primitives.where, primitives.less(x, scalar(0, dtype_of(x))), negative(x), x)


def _sign(x: Any) -> Any:
    """NaN and zeros stay as they are."""
    zero, one, minus_one = (scalar(number, dtype_of(x)) for number in (0, 1, -1))
    rest = primitives.where(primitives.less(x, zero), minus_one, x)
    return sized(primitives.where(primitives.less(zero, x), one, rest), x.shape)


family.plain(
    Kind.KERNEL,
    Add=add,
    Sub=subtract,
    Mul=multiply,
    Div=divide,
    Sum=lambda *terms: functools.reduce(add, terms),
    Mean=lambda *terms: elementwise(primitives.divide, functools.reduce(add, terms), len(terms)),
)
family.plain(
    Kind.EXACT,
    Max=lambda *inputs: functools.reduce(maximum, inputs),
    Min=lambda *inputs: functools.reduce(minimum, inputs),
    Neg=negative,
    Abs=absolute,
    Sign=_sign,
)


@family.kernel("Mod")
def modulo(node: Node, a: Any, b: Any, *, fmod: int) -> Any:
    if fmod:
        return _either(arithmetic.fmod, _truncated_remainder)(a, b)
    rest = _either(arithmetic.remainder, primitives.integer_remainder)(a, b)
    return elementwise(arithmetic.with_sign_of, rest, b) if is_float(a) else rest


@in_numpy
def _integer_power(x: Any, exponent: Any) -> Any:
    """It wraps around, as products do. Below an exponent of 0, only 1 and -1 leave more than a fraction."""
    steps = np.where(exponent < 0, exponent % 2, exponent).astype(np.uint64)
    result = np.power(x.astype(np.uint64), steps).astype(x.dtype)
    return np.where((exponent < 0) & (x != 1) & (x != -1), 0, result)


@family.kernel("Pow")
def power(node: Node, x: Any, exponent: Any) -> Any:
    """torch's twin, by each exponent's value, so that it is the same whether fed or constant."""
    if not is_float(x) and not is_float(exponent):
        return _integer_power(x, exponent)
    base = x if is_float(x) else elementwise(cast, x, dtype=DType.float64)
    wide = cast(exponent, DType.float64)
    if isinstance(wide, np.ndarray) and wide.size == 1 and wide.ndim <= x.ndim:
        spelling = POWERS_BY_ARITHMETIC.get(wide.item())
        result = spelling(base) if spelling else primitives.pow(base, wide.item())
        return converted(sized(result, x.shape), dtype_of(x))
    result = elementwise(primitives.pow, base, exponent)
    for number, spelling in POWERS_BY_ARITHMETIC.items():
        is_chosen = primitives.equal(wide, np.array(float(number)))
        result = sized(primitives.where(is_chosen, spelling(base), result), result.shape)
    return converted(result, dtype_of(x))


@family.exact("Clip")
def clip(node: Node, x: Any, min: Any = None, max: Any = None) -> Any:
    for bound, keep in ((min, maximum), (max, minimum)):
        if isinstance(bound, float):  # before opset 11, float32's limits stand for none
            bound = None if abs(bound) == np.finfo(np.float32).max else scalar(bound, dtype_of(x))
        x = x if bound is None else keep(x, primitives.reshape(bound, ()))
    return x


# Casts


def converted(x: Any, dtype: DType) -> Any:
    if dtype_of(x) is dtype:
        return x
    truncates = is_float(x) and dtype not in FLOATS and dtype is not DType.boolean
    return elementwise(arithmetic.truncate_and_wrap if truncates else primitives.convert, x, dtype=dtype)


# `saturate` and `round_mode` are for 8-bit floats alone.
@family.kernel("Cast")
def convert(node: Node, x: Any, *, to: int, saturate: int = 1, round_mode: str = "up") -> Any:
    return converted(x, core_dtype(to))


@family.kernel("CastLike")
def convert_like(node: Node, x: Any, like: Any, *, saturate: int = 1, round_mode: str = "up") -> Any:
    return converted(x, dtype_of(like))


@family.exact("BitCast")
@in_numpy
def reinterpret(node: Node, x: Any, *, to: int) -> Any:
    if (dtype := numpy_dtype(to)).itemsize != x.itemsize:
        raise TypeError(f"{x.dtype} and {dtype} have different widths")
    return x.view(np.uint8) != 0 if dtype.kind == "b" else x.view(dtype)


# Bits

family.plain(
    Kind.EXACT,
    BitwiseAnd=in_numpy(lambda a, b: a & b),
    BitwiseOr=in_numpy(lambda a, b: a | b),
    BitwiseXor=in_numpy(lambda a, b: a ^ b),
    BitwiseNot=lambda x: subtract(scalar(-1, dtype_of(x)), x),
)
family.choices("BitShift", direction=("LEFT", "RIGHT"))


@family.exact("BitShift")
@in_numpy
def shift(node: Node, x: Any, places: Any, *, direction: str) -> Any:
    """NumPy shifts all bits out for a negative count, or one past the width."""
    return x << places if direction == "LEFT" else x >> places


# Ranges


@in_numpy
def _float_range(start: Any, limit: Any, delta: Any) -> Any:
    first, last, step = (cast(x, DType.float64).item() for x in (start, limit, delta))
    if step == 0 or not math.isfinite(count := (last - first) / step):
        raise ValueError(f"steps of {step} do not lead from {first} to {last}")
    return cast(arithmetic.steps_in_float64(start, first, step, max(math.ceil(count), 0)), dtype_of(start))


@family.kernel("Range")
def arange(node: Node, start: Any, limit: Any, delta: Any, *, stash_type: int = 1) -> Any:
    if is_float(start):
        return _float_range(start, limit, delta)
    first, last, step = map(single, (start, limit, delta))
    require(step != 0, lambda: "a range's step cannot be 0")
    steps = positions(larger(-((first - last) // step), 0))
    values = primitives.integer_add(primitives.integer_multiply(steps, operand(step)), operand(first))
    return sized(cast(values, dtype_of(start)), steps.shape)


family.by_function_body("BlackmanWindow HammingWindow HannWindow")
