"""Broadcast arithmetic, elementary functions and casts."""

import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from samebits._ops import activation, arithmetic, elementary, norm, primitives
from samebits._ops.arrays import FLOATS as CORE_FLOATS
from samebits._ops.arrays import A, Array, DType, cast, dtype_of, require_shape, scalar
from samebits._ops.graph import Type, Value, require
from samebits._ops.table import NO_KERNEL, Unsupported
from samebits.tensorflow._graph import Node
from samebits.tensorflow._ops import lists
from samebits.tensorflow._table import STOCK, Family, Kernel, OnHost
from samebits.tensorflow._tensors import DTYPES, FLOATS

family = Family("arithmetic")

_UNARY = {
    **{
        name: getattr(primitives, name.lower())
        for name in """Sqrt Rsqrt Reciprocal Square Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan Sinh Cosh
        Tanh Asinh Acosh Atanh Erf Erfc Erfinv Lgamma Digamma Sigmoid Relu""".split()  # noqa: SIM905
    },
    "Inv": primitives.reciprocal,
    "Softplus": activation.softplus_without_edge,
}
# For floats, and for integers.
_BINARY: dict[str, tuple[Kernel, Kernel | OnHost]] = {
    "Add": (primitives.add, primitives.integer_add),
    "AddV2": (primitives.add, primitives.integer_add),
    "Sub": (primitives.subtract, primitives.integer_subtract),
    "Mul": (primitives.multiply, primitives.integer_multiply),
    "Div": (primitives.divide, STOCK),
    "RealDiv": (primitives.divide, STOCK),
    "FloorDiv": (arithmetic.floor_of_quotient, primitives.integer_floor_divide),
    "FloorMod": (arithmetic.remainder, primitives.integer_remainder),
    "Maximum": (primitives.maximum, primitives.integer_maximum),
    "Minimum": (primitives.minimum, primitives.integer_minimum),
    "Pow": (arithmetic.power_by_logarithm, STOCK),
    "Atan2": (primitives.atan2, STOCK),
}


def binary_kernel(op_type: str, dtype: tf.DType) -> Any:
    floats, integers = _BINARY[op_type]
    return floats if dtype in FLOATS else integers


@family.kernel(" ".join(_UNARY))
def unary(node: Node) -> Kernel:
    return _UNARY[node.type]


@family.kernel(" ".join(_BINARY), integers=True)
def binary(node: Node) -> Kernel | OnHost:
    return binary_kernel(node.type, node.outputs[0].dtype)


def add(a: A, b: Array) -> A:
    return primitives.add(a, b) if dtype_of(a) in CORE_FLOATS else primitives.integer_add(a, b)


@family.kernel("AddN AccumulateNV2")
def add_in_order(node: Node) -> Kernel | OnHost:
    if node.outputs[0].dtype == tf.variant:
        return OnHost(lambda *inputs: functools.reduce(functools.partial(lists.combine, add), inputs))

    def run(first: A, *others: Array) -> A:
        for other in others:
            require_shape("the terms must have one shape, so each", other, first.shape)
        return functools.reduce(add, others, first)

    return run


@family.kernel("BiasAdd")
def bias_add(node: Node) -> Kernel:
    axis = 1 if node["data_format"] == "NCHW" else -1

    def run(x: A, bias: Array) -> A:
        require_shape("the bias", bias, [x.shape[axis]])
        return primitives.add(x, norm.per_channel(bias, x.ndim, axis) if axis == 1 else bias)

    return run


_COMPOSITES: dict[str, Kernel] = {
    "SquaredDifference": arithmetic.squared_difference,
    "DivNoNan": arithmetic.divide_unless_by_zero,
    "MulNoNan": arithmetic.multiply_unless_by_zero,
    "Xdivy": arithmetic.divide_unless_zero,
    "Xlogy": elementary.xlogy_unless_zero,
    "Xlog1py": elementary.xlog1py_unless_zero,
    "Mod": arithmetic.fmod,
    "TruncateMod": arithmetic.fmod,
    "ClipByValue": activation.clip_low_wins,
    "SqrtGrad": arithmetic.sqrt_gradient,
    "RsqrtGrad": arithmetic.rsqrt_gradient,
    "ReciprocalGrad": arithmetic.reciprocal_gradient,
    "InvGrad": arithmetic.reciprocal_gradient,
    "SigmoidGrad": lambda y, grad: activation.sigmoid_gradient(grad, y),
    "TanhGrad": lambda y, grad: activation.tanh_gradient(grad, y),
}


@family.kernel(" ".join(_COMPOSITES))
def composite(node: Node) -> Kernel:
    return _COMPOSITES[node.type]


_EXACT: dict[str, Kernel | OnHost] = {
    "Neg": arithmetic.negative,
    "Abs": arithmetic.absolute,
    "Sign": OnHost(np.sign),
    "Floor": arithmetic.floor,
    "Ceil": arithmetic.ceil,
    "Rint": arithmetic.round_to_even,
    "Round": arithmetic.round_to_even,
}


@family.exact(" ".join(_EXACT))
def exact(node: Node) -> Kernel | OnHost:
    dtype = node.outputs[0].dtype
    if dtype.is_complex:
        raise Unsupported(f"{NO_KERNEL} for {dtype.name}")
    if node.type == "Neg" and dtype.is_integer and dtype in DTYPES:
        return lambda x: primitives.integer_multiply(x, scalar(-1, DTYPES[dtype]))
    return _EXACT[node.type] if dtype in FLOATS else STOCK


@family.kernel("Cast", integers=True)
def convert(node: Node) -> Kernel | OnHost:
    if not {node.inputs[0].dtype, node.outputs[0].dtype} <= DTYPES.keys():
        return STOCK
    return lambda x: cast(x, DTYPES[node.outputs[0].dtype])


@family.kernel("Range", integers=True)
def arange(node: Node) -> Kernel | OnHost:
    dtype = DTYPES[node.outputs[0].dtype]

    def misled(step: float, start: float, limit: float) -> str:
        return f"steps of {step} do not lead from {start} to {limit}"

    def floats(start: Any, limit: Any, step: Any) -> Array:
        if step == 0 or (limit != start and (limit > start) != (step > 0)):
            raise ValueError(misled(step, start, limit))
        count = math.ceil(float(primitives.divide(primitives.subtract(limit, start), step)))
        return arithmetic.steps_in_dtype(start, step, count)

    def integers(*bounds: Any) -> Array:
        start, limit, step = (x.tolist() for x in bounds)
        require(
            (step != 0) & ((limit == start) | ((limit > start) == (step > 0))), misled, step, start, limit
        )
        count = -((start - limit) // step)
        like = next((x for x in bounds if isinstance(x, Value)), bounds[0])
        offsets = primitives.integer_multiply(primitives.arange(like, count), cast(bounds[2], DType.int64))
        result = cast(primitives.integer_add(offsets, cast(bounds[0], DType.int64)), dtype)
        return result.assuming(Type(None, (count,))) if isinstance(result, Value) else result

    return OnHost(floats) if dtype in CORE_FLOATS else integers
