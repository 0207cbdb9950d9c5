"""Solves and factorisations, with the bits of `samebits.linalg` and TensorFlow's answers to bad matrices."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from samebits._ops import primitives, solving, spectral
from samebits._ops.arrays import A, Array, DType, cast, full, require_shape, scalar, smaller
from samebits._ops.formula import formula, where
from samebits._ops.graph import require
from samebits.tensorflow._graph import Node
from samebits.tensorflow._table import Family, Kernel
from samebits.tensorflow._tensors import DTYPES

family = Family("linalg")

_is_not_positive = formula(lambda x: x <= 0)
_is_nan = formula(lambda x: 1 - x.equal(x))
_plus_multiple = formula(lambda x, y, factor: x + y * factor)
_nan_in_lower = formula(lambda x, failed, row, col: where((failed > 0) * (row >= col), math.nan, x))


def _in_float64(names: str) -> Callable[[Callable[[Node], Kernel]], Any]:
    """Lists a handler whose kernel takes float64, and gives a list of results that are not yet rounded."""

    def register(handler: Callable[[Node], Kernel]) -> Any:
        def widened(node: Node) -> Kernel:
            kernel = handler(node)

            def run(*inputs: Array) -> Any:
                if inputs[0].ndim < 2:
                    raise ValueError(f"the input must have at least 2 dimensions, not {inputs[0].ndim}")
                results = kernel(*(cast(x, DType.float64) for x in inputs))
                rounded = [cast(x, DTYPES[y.dtype]) for x, y in zip(results, node.outputs, strict=True)]
                return rounded if len(rounded) > 1 else rounded[0]

            return run

        return family.kernel(names)(widened)

    return register


def _require_none(flags: Array, message: str, unless: Any = False) -> None:
    count: Any = cast(primitives.sum(flags, range(flags.ndim), dtype=DType.float64), DType.int64)
    require((count.tolist() == 0) | unless, lambda: message)


def _turned(x: A, if_so: bool = True) -> A:
    return x.swapaxes(-1, -2) if if_so else x


def _unused(like: A) -> A:
    """What TensorFlow gives in place of vectors that were not asked for."""
    return full(like, (0,), 0)


def _require_same_stack(a: Array, b: Array) -> None:
    require_shape("the right-hand side", b, (*a.shape[:-1], b.shape[-1]))


def _invertible_lu(a: A, what: str = "Input", unless: Any = False) -> tuple[A, A]:
    lu, pivots, info = solving.lu_factor(a)
    require_shape("the matrix", a, (*a.shape[:-1], a.shape[-2]))
    for failed in (info, _is_nan(a[..., :1, :1])):  # TensorFlow notices a NaN only in the first place
        _require_none(failed, f"{what} is not invertible.", unless)
    return lu, pivots


@_in_float64("MatrixSolve")
def solve(node: Node) -> Kernel:
    adjoint = node["adjoint"]

    def run(a: Array, b: Array) -> list[Array]:
        _require_same_stack(a, b)
        return [
            solving.lu_solve(*_invertible_lu(_turned(a, adjoint), "Input matrix", unless=b.shape[-1] == 0), b)
        ]

    return run


@_in_float64("MatrixInverse")
def inverse(node: Node) -> Kernel:
    adjoint = node["adjoint"]
    return lambda a: [solving.lu_inverse(*_invertible_lu(_turned(a, adjoint)))]


@_in_float64("Lu")
def lu(node: Node) -> Kernel:
    def run(a: Array) -> list[Array]:
        factors, pivots = _invertible_lu(a)
        return [factors, solving.row_order(pivots, a.shape[-1])]

    return run


@_in_float64("MatrixTriangularSolve")
def solve_triangular(node: Node) -> Kernel:
    adjoint, lower = node["adjoint"], node["lower"]
    return lambda a, b: [solving.solve_triangular(_turned(a, adjoint), b, upper=lower == adjoint)]


@_in_float64("Cholesky")
def cholesky(node: Node) -> Kernel:
    def run(a: Array) -> list[Array]:
        lower, _ = solving.cholesky(a)
        failed = primitives.sum(_is_not_positive(solving.diagonal(lower)), [-1])
        places = primitives.arange(a, a.shape[-1])
        return [_nan_in_lower(lower, failed[..., None, None], places[:, None], places)]

    return run


@_in_float64("MatrixDeterminant")
def determinant(node: Node) -> Kernel:
    return lambda a: [solving.determinant(*solving.lu_factor(a)[:2])]


@_in_float64("LogMatrixDeterminant")
def log_determinant(node: Node) -> Kernel:
    return lambda a: solving.log_determinant(*solving.lu_factor(a)[:2])


def _by_normal_equations(a: A, b: Array, penalty: Array) -> A:
    """Of the smaller side. So this branches on sizes, and runs on the host where those are open."""
    is_wide = bool(a.shape[-2] < a.shape[-1])
    tall = _turned(a, is_wide)
    gram = spectral.column_products(tall, tall)
    lower, _ = solving.cholesky(_plus_multiple(gram, solving.identity(gram, gram.shape[-1]), penalty))
    _require_none(
        _is_not_positive(solving.diagonal(lower)),
        "Input matrix was rank deficient or ill-conditioned. Try setting fast=False or provide a larger "
        "l2_regularizer > 0.",
        unless=b.shape[-1] == 0,
    )
    if is_wide:
        return primitives.matmul(tall, solving.cholesky_solve(lower, b))
    return solving.cholesky_solve(lower, spectral.column_products(tall, b))


@_in_float64("MatrixSolveLs")
def least_squares(node: Node) -> Kernel:
    fast, eps = node["fast"], float(np.finfo("d" if node.outputs[0].dtype == tf.float64 else "f").eps)

    def run(a: Array, b: Array, penalty: Array) -> list[Array]:
        _require_same_stack(a, b)
        require_shape("l2_regularizer", penalty, ())
        _require_none(primitives.less(penalty, scalar(0, DType.float64)), "l2_regularizer must be >= 0.")
        if fast:
            return [_by_normal_equations(a, b, penalty)]
        rtol = primitives.multiply(smaller(*a.shape[-2:]), eps, dtype=DType.float64)
        return [spectral.lstsq(a, b, rtol)[0]]

    return run


@_in_float64("Qr")
def qr(node: Node) -> Kernel:
    complete = node["full_matrices"]
    return lambda a: spectral.qr(a, complete=complete)


@_in_float64("SelfAdjointEigV2")
def eigh(node: Node) -> Kernel:
    vectors = node["compute_v"]

    def run(a: Array) -> list[Array]:
        values, basis = spectral.eigh(a, vectors=vectors)
        _require_none(
            _is_nan(values),
            "Self-adjoint eigen decomposition was not successful. The input might not be valid.",
            unless=a.shape[-1] == 1,
        )
        return [values, basis if vectors else _unused(a)]

    return run


@_in_float64("Svd")
def svd(node: Node) -> Kernel:
    vectors, is_full = node["compute_uv"], node["full_matrices"]

    def run(a: Array) -> list[Array]:
        u, values, vh = spectral.svd(a, full=is_full, vectors=vectors)
        return [values, u, _turned(vh)] if vectors else [values, _unused(a), _unused(a)]

    return run
