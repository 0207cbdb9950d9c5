"""Products: four interleaved chains, in blocks."""

import gmpy2
import numpy as np

from .rounding import compute_type, round_to, rounded

BLOCK = 65536


def _chains(a, b, precision):
    with gmpy2.ieee(8 * precision.itemsize):
        chain = [gmpy2.mpfr(0)] * 4
        for k, (left, right) in enumerate(zip(a, b, strict=True)):
            chain[k % 4] = gmpy2.fma(left, right, chain[k % 4])
        return float(((chain[0] + chain[2]) + (chain[1] + chain[3])) + 0) + 0.0


def dot(a, b, wide=False):
    """The product of two vectors, in the compute type, or in float64 if `wide`."""
    precision = compute_type(np.float64 if wide else a.dtype)
    a, b = a.astype(np.float64).tolist(), b.astype(np.float64).tolist()
    total = 0.0
    for start in range(0, len(a), BLOCK):
        total += _chains(a[start : start + BLOCK], b[start : start + BLOCK], precision)
    return precision.type(total) + precision.type(0)


def matmul(a, b, bias=None, wide=False):
    """Of matrices, or of stacks of them that broadcast."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = np.broadcast_to(a, batch + a.shape[-2:]), np.broadcast_to(b, batch + b.shape[-2:])
    result = np.empty((*batch, a.shape[-2], b.shape[-1]))
    for *index, row, col in np.ndindex(result.shape):
        result[*index, row, col] = dot(a[*index, row, :], b[*index, :, col], wide)
    result = round_to(result, a.dtype)
    return result if bias is None else rounded(np.add, result, bias)
