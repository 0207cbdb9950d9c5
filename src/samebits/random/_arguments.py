"""Checks of what names a draw, shared by every front end."""

import operator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samebits._ops import runtime
from samebits._ops.arrays import as_array


def integer(what: str, value: Any, least: int | None = None) -> int:
    try:
        if isinstance(value, bool | np.bool_):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an integer, not {value!r}") from None
    if least is not None and number < least:
        raise ValueError(f"{what} must be at least {least}, not {number}")
    return number


def checked_step(step: Any) -> int:
    if step is None:
        raise TypeError("step is required: pass the training step, or the offset from the input pipeline")
    return integer("step", step, 0)


def checked_name(name: Any) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a stream's name must be a string, not {name!r}")
    return name


def checked_shape(shape: Any) -> tuple[int, ...]:
    sizes = shape if np.iterable(shape) and not isinstance(shape, str | bytes) else [shape]
    return tuple([integer("each size in shape", size, 0) for size in sizes])


def reals(what: str, values: Any) -> NDArray[np.float64]:
    array = as_array(values)
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise TypeError(f"{what} must be a real number or an array of them, not {values!r}")
    with runtime.FloatEnvironment():
        return array.astype(np.float64, copy=False)


def as_words(what: str, values: Any) -> NDArray[np.uint64]:
    """Signed or unsigned 64-bit integers, modulo 2^64. The result is dense, and may share their memory."""
    if getattr(values, "is_cuda", False):
        values = values.cpu()
    if isinstance(values, list | tuple | range) and set(map(type, values)) == {int}:
        with suppress(OverflowError):
            values = np.array(values, np.int64)
    # NumPy would turn a list that holds both -1 and 2^63 into floats.
    array = np.array(values, object) if isinstance(values, list | tuple | range) else as_array(values)
    if array.dtype == object:
        numbers = [integer(f"each of {what}", value) for value in array.flat]
        for number in numbers:
            if not -(2**63) <= number < 2**64:
                raise ValueError(f"{what} must fit in 64 bits, and {number} does not")
        return np.array([number % 2**64 for number in numbers], np.uint64).reshape(array.shape)
    if array.dtype.kind not in "iu" and array.size:
        hint = '; for dates, pass dates.astype("datetime64[ns]").astype("int64")'
        raise TypeError(f"{what} must be integers, not {array.dtype}{hint * (array.dtype.kind == 'M')}")
    return array.view(np.uint64) if _is_dense_int64(array) else array.astype(np.uint64, order="C")


def _is_dense_int64(array: NDArray[Any]) -> bool:
    return array.dtype == np.int64 and array.flags.c_contiguous and array.flags.aligned


def checked_rows(rows: Any) -> NDArray[np.uint64]:
    if rows is None:
        raise TypeError("rows is required: pass one integer id for each row of the batch")
    ids = as_words("rows", rows)
    if ids.ndim != 1:
        raise ValueError(f"rows must be a flat list of ids, not of shape {ids.shape}")
    return ids
