"""A fingerprint of an array's exact values."""

import hashlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samebits._ops.arrays import as_array

_CHUNK = 1 << 20

# The bits of infinity, and of the one NaN that stands for all of them.
_INFINITY_AND_NAN = {
    "float16": (0x7C00, 0x7E00),
    "bfloat16": (0x7F80, 0x7FC0),
    "float32": (0x7F800000, 0x7FC00000),
    "float64": (0x7FF0000000000000, 0x7FF8000000000000),
}
_PARTS = {"complex64": "float32", "complex128": "float64"}


def digest(x: Any) -> str:
    """Hex SHA-256 of the dtype, the shape and the little-endian, row-major values. All NaNs count as one.

    `x` is anything that NumPy can convert, or a tensor. Memory layout and byte order do not matter.
    """
    name, array = _as_named_array(x)
    floating = _PARTS.get(name, name)
    if floating not in _INFINITY_AND_NAN and array.dtype.kind not in "biumM":
        raise TypeError(f"digest takes booleans, integers, dates and floats of up to 64 bits, not {name}")
    state = hashlib.sha256(f"{name} {list(array.shape)}\n".encode())
    for chunk in _chunks(array):
        values = np.ascontiguousarray(chunk, chunk.dtype.newbyteorder("<")).reshape(-1)
        if floating in _INFINITY_AND_NAN:
            infinity, nan = _INFINITY_AND_NAN[floating]
            width = (infinity.bit_length() + 1) // 8
            bits = values.view(f"<u{width}")
            values = np.where(bits & (2 ** (8 * width - 1) - 1) > infinity, bits.dtype.type(nan), bits)
        state.update(values.view(np.uint8).data)
    return state.hexdigest()


def _as_named_array(x: Any) -> tuple[str, NDArray[Any]]:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(x, torch.Tensor):
        if x.layout is torch.strided and x.data_ptr() == x.storage_offset() * x.element_size():
            x = x.clone()  # a gradient of zeros with no memory behind it, which `numpy` would read
        if x.dtype == torch.bfloat16:
            return "bfloat16", x.detach().resolve_neg().view(torch.int16).numpy(force=True)
        x = x.numpy(force=True)
    tensorflow = sys.modules.get("tensorflow")
    if tensorflow is not None and isinstance(x, (tensorflow.Tensor, tensorflow.Variable)):
        x = x.numpy()  # np.asarray fails on a bfloat16 scalar
    array = as_array(x)
    if array.dtype.name == "bfloat16":
        return "bfloat16", array.view("=u2" if array.dtype.isnative else ">u2")
    return array.dtype.name, array


def _chunks(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Consecutive row-major pieces, so that a huge array is never copied whole."""
    if array.size <= _CHUNK:
        yield array
    elif (rows := _CHUNK // array[0:1].size) > 0:
        yield from (array[i : i + rows] for i in range(0, len(array), rows))
    else:
        for row in array:
            yield from _chunks(row)
