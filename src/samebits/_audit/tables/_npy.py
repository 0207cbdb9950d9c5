"""An npy file as an array."""

import io
import math
import tokenize
import warnings
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray


def read_npy(stream: BinaryIO) -> NDArray[Any]:
    """Its header is checked first, since NumPy would allocate whatever that claims."""
    try:
        with warnings.catch_warnings(action="ignore"):
            # Version 3 differs from 2 only in the encoding of field names, which have no bearing on size.
            is_first = npy.read_magic(stream) == (1, 0)
            shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(stream)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
        raise ValueError(f"it is not a readable npy file ({str(error)[:200]})") from None
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which could run code; save numbers, or text as str")
    start, needed = stream.tell(), math.prod(shape) * dtype.itemsize
    if (size := stream.seek(0, io.SEEK_END) - start) < needed or min(shape, default=0) < 0:
        raise ValueError(f"it is damaged or cut short: it has {size:,} bytes for an array of shape {shape}")
    if size > needed:
        raise ValueError(f"{size - needed:,} bytes follow its array; save one array to a file")
    stream.seek(0)
    return np.asarray(npy.read_array(stream, allow_pickle=False))
