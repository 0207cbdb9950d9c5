"""Matrix products, einsum, and the layers that the standard spells in those."""

import re
from typing import Any

import numpy as np

from samebits._ops import einsum, matmul, primitives
from samebits._ops.arrays import DType, cast, dtype_of
from samebits._ops.table import Kind
from samebits.onnx._node import Node
from samebits.onnx._ops.activation import as_written
from samebits.onnx._ops.arithmetic import add, converted, multiply
from samebits.onnx._table import Family, in_numpy
from samebits.onnx._values import broadcast_sizes, is_fixed, is_float, sized

family = Family("matmul")

family.by_function_body("Attention LinearAttention RotaryEmbedding GroupedMatMul")

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def product(a: Any, b: Any, bias: Any = None) -> Any:
    if not is_float(a):  # it wraps around, so its order does not matter
        return np.asarray(in_numpy(np.matmul)(a, b))
    columns = b.shape[-1:] if b.ndim > 1 else ()
    sizes = [*broadcast_sizes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns]
    return sized(primitives.matmul(a, b, bias), sizes)


family.plain(Kind.KERNEL, MatMul=product)


def _scaled_integers(x: Any, factor: float) -> Any:
    if factor.is_integer():
        return multiply(x, cast(np.array(int(factor), np.int64), dtype_of(x)))
    return primitives.multiply(x, factor, dtype=DType.float64)


@family.kernel("Gemm")
def gemm(
    node: Node, a: Any, b: Any, c: Any = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Any:
    if b.ndim != 2 or a.ndim == 0 or (a.ndim != 2 and node.version < 29):
        raise ValueError(f"it cannot multiply a {a.ndim}-d input by a {b.ndim}-d one")
    a, b = a.swapaxes(-1, -2) if transA and a.ndim > 1 else a, b.swapaxes(0, 1) if transB else b
    sizes = (*a.shape[:-1], b.shape[1])
    is_bias = c is not None and c.ndim == 1 and is_fixed(c.shape[0], sizes[-1]) and c.shape[0] == sizes[-1]
    if is_float(a) and alpha == 1 and (c is None or (is_bias and beta == 1)):
        return product(a, b, c)
    c, beta = (None, 0.0) if c is None else (primitives.broadcast_to(c, sizes), beta)
    if is_float(a):
        return sized(matmul.add_product(c, a, b, as_written(beta), as_written(alpha)), sizes)
    terms = [_scaled_integers(product(a, b), alpha), *([_scaled_integers(c, beta)] if beta else [])]
    if any(map(is_float, terms)):
        terms = [cast(term, DType.float64) for term in terms]
    return converted(add(*terms) if beta else terms[0], dtype_of(a))


@family.kernel("Einsum")
def summation(node: Node, *operands: Any, equation: str) -> Any:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms, letters = given.split(","), re.sub(r"[.,]", "", given)
    if not arrow:
        wanted = "..." * ("..." in given) + "".join(sorted(x for x in letters if letters.count(x) == 1))
    is_known = all(x in letters and wanted.count(x) == 1 for x in wanted.replace(".", ""))
    if len(terms) != len(operands) or not is_known or not all(map(_TERM.fullmatch, (*terms, wanted))):
        raise ValueError(f"{equation!r} is not an equation for {len(operands)} operands")
    if not is_float(operands[0]):
        return in_numpy(np.einsum)(f"{given}->{wanted}", *operands)
    return einsum.einsum(terms, wanted, operands)
