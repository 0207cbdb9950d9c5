"""The small integer tensors in which a graph passes shapes and axes.

Their elements are tracked one by one, so that a shape with one open size keeps its others fixed.
"""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from samebits._ops import primitives
from samebits._ops.arrays import DType, cast
from samebits._ops.graph import Extent, Size, Type, Value, recorded

_MOST_TRACKED = 64


def listed(x: Any) -> list[Any]:
    """The elements of a scalar or a vector, as numbers or sizes."""
    return x.tolist() if x.ndim == 1 else [x.tolist()] if x.ndim == 0 else x.reshape(-1).tolist()


def fixed(x: Any) -> list[int]:
    """The same, where a plan needs them beforehand."""
    return [operator.index(number) for number in listed(x)]


def one(x: Any) -> int:
    (number,) = fixed(x)
    return number


def are_tracked(values: Sequence[Any]) -> bool:
    """Whether some are recorded, and the elements of all are at hand."""
    return any(isinstance(x, Value) for x in values) and all(
        x.elements is not None if isinstance(x, Value) else x.ndim <= 1 and x.size <= _MOST_TRACKED
        for x in values
    )


def tensor_of(elements: Sequence[Extent] | Extent, dtype: DType = DType.int64) -> Any:
    """A vector, or a scalar."""
    values = list(elements) if isinstance(elements, Sequence) else [elements]
    if not any(isinstance(number, Size) for number in values):
        return np.array(elements, dtype.name)
    vector = cast(primitives.vector(recorded(np.empty(0)), values), dtype)
    result: Value = vector.assuming(Type(None, (len(values),)))
    if not isinstance(elements, Sequence):
        result = result[0]
    result.elements = values
    return result
