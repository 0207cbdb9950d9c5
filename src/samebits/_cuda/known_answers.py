"""A few small computations that would show the ways in which a GPU or its compiler may round otherwise."""

from collections.abc import Callable
from typing import Any

import numpy as np

from samebits._digest import digest
from samebits._ops import primitives
from samebits._ops.arrays import DType
from samebits._ops.formula import Term, formula


@formula
def _arithmetic(a: Term, b: Term) -> Term:
    """It changes if a product and a sum are fused, or if a quotient or a root is approximate."""
    return (a * b + a) / (b.abs().sqrt() + a.tanh())


def _values(dtype: str, *shape: int) -> Any:
    """With full fractions, and sizes so far apart that the order of a sum shows."""
    count = np.arange(1, np.prod(shape) + 1, dtype=np.uint64).reshape(shape)
    mixed = (count * count * np.uint64(0x9E3779B97F4A7C15)).view(np.int64)
    return np.ldexp(mixed.astype(dtype), (count % 13).astype(np.int32) - 69)


def _subnormals(dtype: str) -> Any:
    return (np.arange(1, 68, dtype=f"u{np.dtype(dtype).itemsize}") * 100_003).view(dtype)


def _elementwise(dtype: str) -> Any:
    a, b = _values(dtype, 2, 1031)
    return _arithmetic(a, b), _arithmetic(_subnormals(dtype), b[:67])


def _halves() -> Any:
    return [primitives.convert(_values("float32", 1031), half) for half in (DType.float16, DType.bfloat16)]


_PROBES: dict[str, Callable[[], Any]] = {
    "float32 arithmetic": lambda: _elementwise("float32"),
    "float64 arithmetic": lambda: _elementwise("float64"),
    "half types": _halves,
    "products": lambda: [primitives.matmul(_values("float32", 67, 131), _values("float32", 131, 35))],
    "sums": lambda: [primitives.sum(_values("float64", 3, 1031), [1])],
    "softmax": lambda: [primitives.softmax(_values("float32", 3, 259), 1)],
}


def digests() -> dict[str, list[str]]:
    return {name: [digest(result) for result in probe()] for name, probe in _PROBES.items()}
