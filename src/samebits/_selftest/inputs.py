"""The cases' inputs. They are put together from SHAKE-128 with integer operations, so no generator, libm or
floating-point setting can change them.
"""

import hashlib
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samebits._ops.arrays import BFLOAT16_STAND_IN


class _Format(NamedTuple):
    dtype: np.dtype[Any]
    fraction: int  # its number of bits
    bias: int

    @property
    def sign(self) -> int:
        return 1 << 8 * self.dtype.itemsize - 1

    def power_of_two(self, exponent: int) -> int:
        return self.bias + exponent << self.fraction

    def floats(self, bits: NDArray[np.uint64]) -> NDArray[Any]:
        return bits.astype(f"u{self.dtype.itemsize}").view(self.dtype)


_FORMATS = {
    "float32": _Format(np.dtype("float32"), 23, 127),
    "float64": _Format(np.dtype("float64"), 52, 1023),
    "float16": _Format(np.dtype("float16"), 10, 15),
    "bfloat16": _Format(BFLOAT16_STAND_IN, 7, 127),
}
FLOATS = tuple(_FORMATS)
FULL_FLOATS = FLOATS[:2]
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")


class Inputs:
    """One case's arrays. Each depends on the case's name and on how many the case took before it."""

    def __init__(self, case: str, dtype: str) -> None:
        self.dtype = dtype
        self._case, self._taken = case, 0

    def __call__(self, *shape: int, low: int = -3, high: int = 1, signed: bool = True) -> Any:
        """Floats with full fractions, whose size is from 2^low up to 2^high."""
        form = _FORMATS[self.dtype]
        words, start = self.words(*shape), form.power_of_two(low)
        sizes = start + (words >> 1) % (form.power_of_two(high) - start)
        return self.handed_over(form.floats(np.asarray(sizes | (words & int(signed)) * form.sign)))

    def positive(self, *shape: int, low: int = -3, high: int = 1) -> Any:
        return self(*shape, low=low, high=high, signed=False)

    def small(self, *shape: int) -> Any:
        """Weights that do not saturate an activation."""
        return self(*shape, low=-6, high=-2)

    def wide(self, *shape: int) -> Any:
        """Sizes so far apart that the order of a sum shows, even in float64."""
        reach = 7 if self.dtype == "float16" else 30
        return self(*shape, low=-reach, high=reach)

    def indices(self, count: int, *shape: int) -> Any:
        """int64, from 0 up to `count`."""
        return self.handed_over(np.asarray(self.words(*shape) % count, np.int64))

    def flags(self, *shape: int) -> Any:
        """True three times in four."""
        return self.handed_over(np.asarray(self.words(*shape) % 4 > 0))

    def special(self) -> Any:
        """With both signs: zero, the ends of the subnormals and normals, small numbers, infinity and NaN."""
        form = _FORMATS[self.dtype]
        least_normal, infinity = 1 << form.fraction, form.power_of_two(form.bias + 1)
        sizes = [0, 1, least_normal - 1, least_normal, infinity - 1, infinity, infinity | least_normal >> 1]
        sizes += [form.power_of_two(e) + step for e in (-1, 0, 1) for step in (-1, 0, 1, least_normal >> 1)]
        return self.handed_over(form.floats(np.array(sizes + [n | form.sign for n in sizes], np.uint64)))

    def anything(self, count: int) -> Any:
        """`count` each of: any bits, subnormals, values near 1, short fractions and ordinary values."""
        form = _FORMATS[self.dtype]
        bits, subnormal, near, short, ordinary = self.words(5, count)
        shifts = self.words(count) % form.fraction
        fraction = (1 << form.fraction) - 1
        distance = (near >> 1 & fraction) >> shifts
        sizes = [
            bits & form.sign - 1,
            (subnormal & fraction) >> shifts,
            np.where(near & 1, form.power_of_two(0) + distance, form.power_of_two(0) - distance),
            form.power_of_two(-2) + (short % 160 << form.fraction - 4),
            form.power_of_two(-7) + ordinary % (17 << form.fraction),
        ]
        return self.handed_over(form.floats(np.concatenate(sizes) | (self.words(5 * count) & form.sign)))

    def words(self, *shape: int) -> NDArray[np.uint64]:
        self._taken += 1
        data = hashlib.shake_128(f"{self._case} {self._taken}".encode()).digest(8 * math.prod(shape))
        return np.frombuffer(data, "<u8").astype(np.uint64).reshape(shape)

    def handed_over(self, array: NDArray[Any]) -> Any:
        """A framework's cases make this a tensor."""
        return array
