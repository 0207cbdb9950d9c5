"""Broadcast arithmetic, elementary functions and casts."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from samebits import _core
from samebits._ops import activation
from samebits._ops.arithmetic import remainder
from samebits._ops.arrays import Array
from samebits._ops.formula import formula, stepwise, where
from samebits.tensorflow._graph import Node
from samebits.tensorflow._ops import lists
from samebits.tensorflow._table import NO_KERNEL, Family, Kernel, Unsupported
from samebits.tensorflow._tensors import FLOATS, LARGE, aligned_empty

family = Family("arithmetic")

_UNARY = {
    **{
        name: name.lower()
        for name in """Sqrt Rsqrt Reciprocal Square Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan Sinh Cosh
        Tanh Asinh Acosh Atanh Erf Erfc Erfinv Lgamma Digamma Sigmoid Relu Softplus""".split()  # noqa: SIM905
    },
    "Inv": "reciprocal",
}
# The kernel for floats, and the operator for integers.
_BINARY: dict[str, tuple[str, Kernel]] = {
    "Add": ("add", operator.add),
    "AddV2": ("add", operator.add),
    "Sub": ("subtract", operator.sub),
    "Mul": ("multiply", operator.mul),
    "Div": ("divide", NotImplemented),
    "RealDiv": ("divide", NotImplemented),
    "Maximum": ("maximum", np.maximum),
    "Minimum": ("minimum", np.minimum),
    "Pow": ("pow", NotImplemented),
    "Atan2": ("atan2", NotImplemented),
}

# The ops that are one step of a formula, with that step's name.
STEPS = _UNARY | {op_type: names[0] for op_type, names in _BINARY.items()} | {"BiasAdd": "add"}


def binary_kernel(op_type: str, dtype: tf.DType) -> Kernel:
    floats, integers = _BINARY[op_type]
    return getattr(_core, floats) if dtype in FLOATS else integers


def memory_for(inputs: Sequence[Array], spare: Sequence[int]) -> Array:
    """For a large result: a spent input's, or else memory that TensorFlow can take over without a copy."""
    shape = np.broadcast(*inputs).shape
    for i in spare:
        if inputs[i].shape == shape:
            return inputs[i]
    largest = max(inputs, key=lambda x: x.size)
    strides = [
        stride for stride, size in zip(largest.strides, largest.shape, strict=True) if stride and size > 1
    ]
    # Otherwise the kernel allocates, in its input's order.
    return aligned_empty(shape, largest.dtype) if strides == sorted(strides, reverse=True) else None


@family.kernel(" ".join(_UNARY), fresh=True)
def unary(node: Node) -> Kernel:
    kernel, spare = getattr(_core, _UNARY[node.type]), node.spare
    return lambda x: kernel(x) if x.size < LARGE else kernel(x, memory_for((x,), spare))


@family.kernel(" ".join(_BINARY), fresh=True, integers=True)
def binary(node: Node) -> Kernel:
    dtype, spare = node.outputs[0].dtype, node.spare
    kernel = binary_kernel(node.type, dtype)
    if dtype not in FLOATS:
        return kernel
    return lambda a, b: kernel(a, b) if a.size < LARGE > b.size else kernel(a, b, memory_for((a, b), spare))


def _add(a: Array, b: Array) -> Array:
    return a + b if a.dtype.kind in "iu" else _core.add(a, b)


@family.kernel("AddN AccumulateNV2")
def add_in_order(node: Node) -> Kernel:
    are_lists = node.outputs[0].dtype == tf.variant

    def run(*inputs: Array) -> Array:
        if not are_lists and len(shapes := {x.shape for x in inputs}) > 1:
            raise ValueError(f"the terms must have one shape, not {sorted(shapes)}")
        return functools.reduce(functools.partial(lists.combine, _add), inputs)

    return run


@family.kernel("BiasAdd", fresh=True)
def bias_add(node: Node) -> Kernel:
    spare, first = [i for i in node.spare if i == 0], node["data_format"] == "NCHW"

    def run(x: Array, bias: Array) -> Array:
        if bias.shape != (x.shape[1 if first else -1],):
            raise ValueError(f"a bias of shape {bias.shape} does not fit an input of shape {x.shape}")
        if first:
            bias = bias.reshape(-1, *[1] * (x.ndim - 2))
        return _core.add(x, bias, memory_for((x, bias), spare) if x.size >= LARGE else None)

    return run


# As in TensorFlow, a zero gradient stays zero where the slope is infinite.
_reciprocal_gradient = formula(lambda y, grad: where(grad.equal(0), 0, -grad * (y * y)))
_fmod = formula(lambda a, b: a.fmod(b))

_COMPOSITES: dict[str, Kernel] = {
    "SquaredDifference": stepwise(lambda a, b: (a - b).square()),
    "DivNoNan": formula(lambda a, b: where(b.equal(0), 0, a / b)),
    "MulNoNan": formula(lambda a, b: where(b.equal(0), 0, a * b)),
    "Xdivy": formula(lambda a, b: where(a.equal(0), 0, a / b)),
    "Xlogy": formula(lambda a, b: where(a.equal(0), 0, a * b.log())),
    "Xlog1py": formula(lambda a, b: where(a.equal(0), 0, a * b.log1p())),
    "FloorDiv": stepwise(lambda a, b: (a / b).floor()),
    "FloorMod": remainder,
    "Mod": _fmod,
    "TruncateMod": _fmod,
    "ClipByValue": formula(lambda x, low, high: x.minimum(high).maximum(low)),
    "SqrtGrad": formula(lambda y, grad: where(grad.equal(0), 0, grad * 0.5 / y)),
    "RsqrtGrad": formula(lambda y, grad: where(grad.equal(0), 0, grad * -0.5 * (y * y * y))),
    "ReciprocalGrad": _reciprocal_gradient,
    "InvGrad": _reciprocal_gradient,
    "SigmoidGrad": lambda y, grad: activation.sigmoid_gradient(grad, y),
    "TanhGrad": lambda y, grad: activation.tanh_gradient(grad, y),
}


@family.kernel(" ".join(_COMPOSITES), fresh=True)
def composite(node: Node) -> Kernel:
    return _COMPOSITES[node.type]


_EXACT: dict[str, Kernel] = {
    "Neg": np.negative,
    "Abs": np.abs,
    "Sign": np.sign,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Rint": np.rint,
    "Round": np.rint,
}


@family.exact(" ".join(_EXACT))
def exact(node: Node) -> Kernel:
    dtype = node.outputs[0].dtype
    if dtype.is_complex:
        raise Unsupported(f"{NO_KERNEL} for {dtype.name}")
    return _EXACT[node.type] if dtype in FLOATS else NotImplemented


def _to_integer(x: Array, dtype: np.dtype[Any]) -> Array:
    """Saturates, and turns NaN into 0: processors disagree about both."""
    wide, limits = x.astype(np.float64), np.iinfo(dtype)
    low, high = wide <= limits.min, wide >= limits.max
    result = np.where(low | high | np.isnan(wide), 0, wide).astype(dtype)
    return np.where(high, dtype.type(limits.max), np.where(low, dtype.type(limits.min), result))


@family.kernel("Cast", integers=True)
def cast(node: Node) -> Kernel:
    source, target, dtype = node.inputs[0].dtype, node.outputs[0].dtype, node.dtype
    if tf.string in (source, target):
        return NotImplemented
    if target in FLOATS:
        return lambda x: _core.identity(x, None, FLOATS[target])
    if source in FLOATS and target.is_integer:
        return lambda x: _to_integer(x, dtype)
    return lambda x: x.astype(dtype)


@family.kernel("Range", integers=True)
def arange(node: Node) -> Kernel:
    dtype, is_float = node.dtype, node.outputs[0].dtype in FLOATS

    def run(start: Array, limit: Array, step: Array) -> Array:
        if step == 0 or (limit != start and (limit > start) != (step > 0)):
            raise ValueError(f"steps of {step} do not lead from {start} to {limit}")
        if not is_float:
            return np.arange(int(start), int(limit), int(step), dtype=dtype)
        count = math.ceil(float(_core.divide(_core.subtract(limit, start), step)))
        return _core.add(_core.multiply(step, np.arange(count)), start)

    return run
