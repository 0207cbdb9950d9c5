"""Stream format 1 (docs/random.md), one value at a time."""

import hashlib
import itertools
import math

import numpy as np

from .elementary.formulas import evaluate

WORD = 2**32


def philox(counter, key):
    """Philox4x32-10 of a 128-bit counter under a 64-bit key. Word 0 is the least significant."""
    c0, c1, c2, c3 = (counter // WORD**i % WORD for i in range(4))
    k0, k1 = key % WORD, key // WORD
    for _ in range(10):
        first, second = 0xD2511F53 * c0, 0xCD9E8D57 * c2
        c0, c1, c2, c3 = second // WORD ^ c1 ^ k0, second % WORD, first // WORD ^ c3 ^ k1, first % WORD
        k0, k1 = (k0 + 0x9E3779B9) % WORD, (k1 + 0xBB67AE85) % WORD
    return c0 + c1 * WORD + c2 * WORD**2 + c3 * WORD**3


def word(origin, label, width, coordinates):
    """`origin` is (seed, name, step, call), and `width` is 32 or 64. Coordinate 0 is the row's id."""
    texts = [str(field).encode() for field in (1, *origin, f"{label}{width}")]
    digest = hashlib.sha512(b"".join(len(text).to_bytes(8, "little") + text for text in texts)).digest()
    key, state = int.from_bytes(digest[:8], "little"), int.from_bytes(digest[8:24], "little")
    *leading, last = (coordinate % 2**64 for coordinate in coordinates)
    row, *middle = leading or [0]
    for coordinate in middle:
        state = philox(state ^ coordinate, key)
    block, place = divmod(last, 128 // width)
    return philox(state ^ (block + row * 2**64), key) >> place * width & 2**width - 1


def unit(origin, label, real, coordinates):
    width, digits = (32, 24) if real is np.float32 else (64, 53)
    return real((word(origin, label, width, coordinates) >> width - digits) / 2**digits)


def uniform(origin, coordinates, real, low=0.0, high=1.0):
    low, high = real(low), real(high)
    return min(unit(origin, "uniform", real, coordinates) * (high - low) + low, np.nextafter(high, low))


def normal(origin, coordinates, real):
    *leading, last = coordinates
    width = 32 if real is np.float32 else 64
    u = real((word(origin, "normal", width, (*leading, last & ~1)) | 1) / 2**width)
    angle = unit(origin, "normal", real, (*leading, last | 1)) * real(2 * math.pi)
    radius = np.sqrt(evaluate("log", np.array(u)) * real(-2))
    return radius * evaluate("sin" if last & 1 else "cos", np.array(angle))


def truncated_normal(origin, coordinates, low, high, erfinv):
    start, stop = evaluate("erf", np.array([low, high]) / math.sqrt(2))
    y = unit(origin, "truncated_normal", np.float64, coordinates) * (stop - start) + start
    return min(max(erfinv(min(max(y, 2**-53 - 1), 1 - 2**-53)) * math.sqrt(2), low), high)


def bernoulli(origin, coordinates, p):
    return word(origin, "bernoulli", 32, coordinates) < p * 2**32


def integers(origin, coordinates, low, high):
    for attempt in itertools.count():
        found = word(origin, f"integers {attempt} ", 64, coordinates)
        if found < 2**64 - 2**64 % (high - low):
            return low + found % (high - low)


def categorical(origin, coordinates, weights):
    totals = list(itertools.accumulate(weights))
    target = min(
        unit(origin, "categorical", np.float64, coordinates) * totals[-1], math.nextafter(totals[-1], 0)
    )
    return sum(total <= target for total in totals)


def permutation(origin, leading, size):
    return sorted(range(size), key=lambda index: word(origin, "permutation", 64, (*leading, index)))


def tabulate(value, shape, rows=None):
    """value(coordinates) at every index."""
    axes = [range(shape[0]) if rows is None else rows, *map(range, shape[1:])]
    return np.array([value(coordinates) for coordinates in itertools.product(*axes)]).reshape(shape)
