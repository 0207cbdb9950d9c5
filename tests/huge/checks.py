"""Checks on arrays past 2^31 elements, for any front end. Small integers keep the results exact.

A front end is an object whose methods take and return NumPy arrays without copying them.
"""

import math
from pathlib import Path

import numpy as np
import pytest

GIB = 2**30
PERIOD = 1021  # a prime, so that an index that wraps at a power of two reads another value
ROWS, COLUMNS = 2**19 + 777, 4096  # 2^31 elements and some
_CHUNK = 1024  # rows


def kibibytes(path, field):
    if not Path(path).exists():
        pytest.skip("needs Linux's /proc")
    return int(Path(path).read_text().partition(f"{field}:")[2].split()[0])


def need_memory(gibibytes):
    if kibibytes("/proc/meminfo", "MemAvailable") * 1024 < (gibibytes + 0.5) * GIB:
        pytest.skip(f"needs {gibibytes} GiB of free memory")


def zeros(*shape):
    """Takes no memory until it is written. Aligned, so that TensorFlow can share it."""
    memory = np.zeros(math.prod(shape) + 16, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)


def _pattern_chunks(rows, columns):
    """Row slices with their values: element i of the whole is i % PERIOD + 1."""
    cycle = (np.arange(_CHUNK * columns + PERIOD) % PERIOD + 1).astype(np.float32)
    for start in range(0, rows, _CHUNK):
        count = min(_CHUNK, rows - start)
        values = cycle[start * columns % PERIOD :][: count * columns]
        yield slice(start, start + count), values.reshape(count, columns)


def patterned(rows, columns):
    x = zeros(rows, columns)
    for part, values in _pattern_chunks(rows, columns):
        x[part] = values
    return x


def scaled_rows(front, u, rows=524288):
    """The huge tensor: u = 7, 8 and 9 give fewer than, exactly and more than 2^31 elements."""
    columns = 16 * u * 32
    need_memory(rows * columns * 4 / GIB * (1 if front.in_place else 2))
    scale = zeros(rows, 1)
    scale[:, 0] = np.arange(rows) % 13 + 2
    result = front.multiply(patterned(rows, columns).reshape(rows, 16, u, 32), scale.reshape(rows, 1, 1, 1))
    assert (result.shape, result.dtype) == ((rows, 16, u, 32), np.float32)
    for part, values in _pattern_chunks(rows, columns):
        assert np.array_equal(result.reshape(rows, columns)[part], values * scale[part]), part


def sum_and_norm_of_two_values_among_zeros(front):
    x = zeros(2**31 + 100)
    x[5], x[-1] = 3, 4
    assert front.norm(x) == 5
    assert front.sum(x, 0) == 7


def sums_norm_and_products_of_a_huge_input(front):
    need_memory(8.1)
    x = patterned(ROWS, COLUMNS)
    # The rows repeat, so one period of them gives every answer.
    period, which = x[:PERIOD].astype(np.float64), np.arange(ROWS) % PERIOD
    repeats = np.bincount(which)
    assert np.array_equal(front.sum(x, 1), period.sum(1)[which])
    assert np.array_equal(front.sum(x, 0), (repeats @ period).astype(np.float32))
    assert front.sum(x.reshape(-1), 0) == np.float32(repeats @ period.sum(1))
    norm = math.sqrt(repeats @ np.square(period).sum(1))
    assert front.norm(x.reshape(-1)) == pytest.approx(norm, rel=2e-7)  # the rows past 2^31 are 7e-4 of it

    weights = zeros(COLUMNS, 3)
    weights[:] = np.random.default_rng(0).integers(-2, 3, weights.shape)
    assert np.array_equal(front.matmul(x, weights), (period @ weights)[which])
    picks, chosen = zeros(1, ROWS), [0, 2**18, 2**19, ROWS - 1]
    picks[0, chosen] = 1
    assert np.array_equal(front.matmul(picks, x)[0], x[chosen].sum(0))


def product_with_a_huge_output(front):
    need_memory(8.1)
    a, b = patterned(ROWS, 3), patterned(3, COLUMNS)
    result = front.matmul(a, b)
    assert result.shape == (ROWS, COLUMNS)
    period = a[:PERIOD] @ b
    for start in range(0, ROWS, PERIOD):
        assert np.array_equal(result[start : start + PERIOD], period[: ROWS - start]), start


def long_sums_do_not_saturate(front, length=2**26):
    ones = zeros(length)
    ones[:] = 1
    assert np.add.accumulate(ones[: 2**25])[-1] == 2**24, "the control: one float32 chain stops growing"
    assert front.mean(ones[: 2**26].reshape(2**25, 2), 0).tolist() == [1, 1]
    assert front.norm(ones) == math.isqrt(length)
    assert front.matmul(ones[None], ones[:, None]) == length


def longer_sums_do_not_saturate(front):
    long_sums_do_not_saturate(front, 2**28)


def too_large_a_result_raises_memory_error(front):
    column, row = zeros(2**24, 1), zeros(1, 2**24)  # their product takes a pebibyte
    with pytest.raises(MemoryError):
        front.matmul(column, row)
    assert front.matmul(row[:, :9] + 1, column[:9] + 2) == 18, "the library still works"


QUICK = [long_sums_do_not_saturate, too_large_a_result_raises_memory_error]
SLOW = [
    longer_sums_do_not_saturate,
    sum_and_norm_of_two_values_among_zeros,
    sums_norm_and_products_of_a_huge_input,
    product_with_a_huge_output,
]
CHECKS = [*QUICK, *(pytest.param(check, marks=pytest.mark.slow) for check in SLOW)]
