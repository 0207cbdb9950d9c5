"""The compute type, and rounding to the four floating dtypes.

The reference uses NumPy to hold values, and for single IEEE 754 operations: + - * / sqrt and casts.
"""

import numpy as np

# Significant bits, the exponent of the smallest subnormal, and that of the first power of two that overflows.
_HALVES = {"float16": (11, -24, 16), "bfloat16": (8, -133, 128)}


def compute_type(dtype):
    return np.dtype(np.float64 if dtype == np.float64 else np.float32)


def widen(x):
    return x.astype(compute_type(x.dtype))


def _round_to_half(values, bits, smallest, overflow):
    """In float64, where every step but `rint` is exact."""
    spacing = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - bits, smallest))
    magnitude = np.rint(abs(values) / spacing) * spacing  # ties go to even
    return np.copysign(np.where(magnitude >= 2.0**overflow, np.inf, magnitude), values)


def round_to(x, dtype):
    """A half type is reached by way of float32."""
    dtype = np.dtype(dtype)
    x = np.asarray(x).astype(compute_type(dtype))
    if dtype.name not in _HALVES:
        return x
    with np.errstate(invalid="ignore"):
        values = _round_to_half(x.astype(np.float64), *_HALVES[dtype.name])
    return np.array(values, np.float32).astype(dtype)


def rounded(operation, *arguments):
    """One elementwise op on arrays of one dtype: widen, compute, round."""
    return round_to(operation(*map(widen, arguments)), arguments[0].dtype)
