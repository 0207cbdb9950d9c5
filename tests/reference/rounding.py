"""The compute type, and rounding to the four floating dtypes.

The reference uses NumPy to hold values, and for single IEEE 754 operations: + - * / sqrt and casts.
"""

import math

import numpy as np

# Significant bits, the exponent of the smallest subnormal, and that of the first power of two that overflows.
_HALVES = {"float16": (11, -24, 16), "bfloat16": (8, -133, 128)}


def compute_type(dtype):
    return np.dtype(np.float64 if dtype == np.float64 else np.float32)


def widen(x):
    return x.astype(compute_type(x.dtype))


def _round_to_half(value, bits, smallest, overflow):
    if not math.isfinite(value):
        return value
    spacing = 2.0 ** max(math.frexp(value)[1] - bits, smallest)
    magnitude = round(abs(value) / spacing) * spacing  # ties go to even
    return math.copysign(magnitude if magnitude < 2.0**overflow else math.inf, value)


def round_to(x, dtype):
    """A half type is reached by way of float32."""
    dtype = np.dtype(dtype)
    x = np.asarray(x).astype(compute_type(dtype))
    if dtype.name not in _HALVES:
        return x
    values = [_round_to_half(value, *_HALVES[dtype.name]) for value in x.ravel().tolist()]
    return np.array(values, np.float32).reshape(x.shape).astype(dtype)


def rounded(operation, *arguments):
    """One elementwise op on arrays of one dtype: widen, compute, round."""
    return round_to(operation(*map(widen, arguments)), arguments[0].dtype)
