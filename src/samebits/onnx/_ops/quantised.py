"""Quantisation to 8 and 16 bits. Products of integers are exact, and the rest is in the order written."""

import functools
from typing import Any

from samebits._ops import arithmetic, movement, primitives
from samebits._ops.arrays import DType, along, cast, dtype_of, require_shape, scalar
from samebits._ops.table import NO_KERNEL, Unsupported
from samebits.onnx._node import Node
from samebits.onnx._ops.arithmetic import add
from samebits.onnx._ops.convolution import AUTO_PADS, GEOMETRY, convolve
from samebits.onnx._ops.matmul import product
from samebits.onnx._table import Family
from samebits.onnx._types import core_dtype
from samebits.onnx._values import (
    axis_of,
    elementwise,
    equals,
    is_fixed,
    is_float,
    operand,
    positions,
    sized,
    sliced,
    with_size,
)

family = Family("quantised")

family.choices("ConvInteger QLinearConv", auto_pad=AUTO_PADS)
family.by_function_body("Pack Unpack")

_EXACT_TERMS = 256  # so many products of two centred bytes sum to under 2^24, which float32 holds exactly


def _spread(values: Any, x: Any, axis: int, block_size: int = 0) -> Any:
    """Scales or zero points, for the whole tensor, an axis or blocks along it, shaped to broadcast with x."""
    if values is None or values.ndim == 0:
        return values
    if block_size > 0:
        axis = axis_of(x, axis)
        require_shape(
            "a scale or zero point", values, with_size(x.shape, axis, -(-x.shape[axis] // block_size))
        )
        blocks = primitives.integer_floor_divide(positions(x.shape[axis]), operand(block_size))
        return sized(movement.take(values, blocks, axis), x.shape)
    if values.ndim != 1:
        raise ValueError(f"a scale or zero point without blocks cannot be {values.ndim}-d")
    if x.ndim < 2 and not -x.ndim <= axis < x.ndim:  # one value, in a vector
        return primitives.reshape(values, ())
    return sized(primitives.broadcast_to(along(values, axis_of(x, axis), x.ndim), x.shape), x.shape)


def _rounded(x: Any, zero: Any, dtype: DType) -> Any:
    """Ties go to even. It saturates, and NaN gives 0."""
    whole = arithmetic.round_to_even(x)
    return cast(whole if zero is None else primitives.add(whole, zero, dtype=DType.float32), dtype)


@family.kernel("QuantizeLinear")
def quantise(
    node: Node,
    x: Any,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,  # for 8-bit floats alone
) -> Any:
    dtype = dtype_of(zero) if zero is not None else core_dtype(output_dtype) if output_dtype else DType.uint8
    if not precision and not is_float(scale):
        raise Unsupported(f"{NO_KERNEL} for a scale of integers")
    wide = core_dtype(precision) if precision else dtype_of(scale)
    scale, zero = (_spread(each, x, axis, block_size) for each in (scale, zero))
    return sized(_rounded(primitives.divide(x, scale, dtype=wide), zero, dtype), x.shape)


def _centred(x: Any, zero: Any, dtype: DType = DType.float64) -> Any:
    """In float64, sums of 2^37 products of these are still exact."""
    return elementwise(primitives.subtract, x, 0.0 if zero is None else zero, dtype=dtype)


@family.kernel("DequantizeLinear")
def dequantise(
    node: Node,
    x: Any,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Any:
    dtype = core_dtype(output_dtype) if output_dtype else dtype_of(scale)
    scale, zero = (_spread(each, x, axis, block_size) for each in (scale, zero))
    return sized(cast(primitives.multiply(_centred(x, zero, DType.float32), scale), dtype), x.shape)


@family.kernel("DynamicQuantizeLinear")
def quantise_by_range(node: Node, x: Any) -> Any:
    """One scale serves the whole tensor, so each row's result depends on all the others."""
    axes, one = range(x.ndim), scalar(1, DType.float32)
    low, high = (
        primitives.minimum(primitives.amin(x, axes), 0.0),
        primitives.maximum(primitives.amax(x, axes), 0.0),
    )
    scale = primitives.divide(primitives.subtract(high, low), 255.0)
    scale = primitives.where(primitives.equal(low, high), one, scale)
    zero = _rounded(arithmetic.negative(primitives.divide(low, scale)), None, DType.uint8)
    return [sized(_rounded(primitives.divide(x, scale), zero, DType.uint8), x.shape), scale, zero]


def _wrapped(totals: Any) -> Any:
    return elementwise(lambda x: cast(cast(x, DType.int64), DType.int32), totals)


def _by_row(values: Any) -> Any:
    return values[:, None] if values is not None and values.ndim == 1 else values


@family.kernel("MatMulInteger")
def integer_product(node: Node, a: Any, b: Any, a_zero: Any = None, b_zero: Any = None) -> Any:
    if not a.ndim:
        raise ValueError("it cannot multiply a 0-d input")
    a_zero = _by_row(a_zero) if a.ndim > 1 else a_zero
    if b.ndim != 2 or not is_fixed(terms := b.shape[0]) or not terms or not equals(a.shape[-1], terms):
        return _wrapped(product(_centred(a, a_zero), _centred(b, b_zero)))
    a, b = _centred(a, a_zero, DType.float32), _centred(b, b_zero, DType.float32)
    pieces = ((start, start + _EXACT_TERMS) for start in range(0, terms, _EXACT_TERMS))
    totals = (product(sliced(a, a.ndim - 1, *piece), sliced(b, 0, *piece)) for piece in pieces)
    return functools.reduce(add, (elementwise(cast, each, dtype=DType.int32) for each in totals))


def _requantised(totals: Any, first: Any, second: Any, scale: Any, zero: Any) -> Any:
    factor = primitives.divide(primitives.multiply(first, second, dtype=DType.float32), scale)
    return sized(
        _rounded(primitives.multiply(totals, factor, dtype=DType.float32), zero, dtype_of(zero)), totals.shape
    )


@family.kernel("QLinearMatMul")
def quantised_product(
    node: Node, a: Any, a_scale: Any, a_zero: Any, b: Any, b_scale: Any, b_zero: Any, scale: Any, zero: Any
) -> Any:
    totals = integer_product(node, a, b, a_zero, b_zero)
    a_scale, scale, zero = map(_by_row, (a_scale, scale, zero)) if a.ndim > 1 else (a_scale, scale, zero)
    return _requantised(totals, a_scale, b_scale, scale, zero)


def _one(values: Any) -> Any:
    return None if values is None else primitives.reshape(values, ())


@family.kernel("ConvInteger")
@family.reading(f"{GEOMETRY} group")
def integer_convolution(node: Node, x: Any, weight: Any, x_zero: Any = None, weight_zero: Any = None) -> Any:
    return _wrapped(
        convolve(node, _centred(x, _one(x_zero)), _centred(weight, _spread(weight_zero, weight, 0)))
    )


@family.kernel("QLinearConv")
@family.reading(f"{GEOMETRY} group")
def quantised_convolution(
    node: Node,
    x: Any,
    x_scale: Any,
    x_zero: Any,
    weight: Any,
    weight_scale: Any,
    weight_zero: Any,
    scale: Any,
    zero: Any,
    bias: Any = None,
) -> Any:
    totals = integer_convolution(node, x, weight, x_zero, weight_zero)
    if bias is not None:
        totals = sized(primitives.integer_add(totals, _spread(bias, totals, 1)), totals.shape)
    return _requantised(totals, _one(x_scale), _spread(weight_scale, totals, 1), _one(scale), _one(zero))
