"""Views, new arrays and copies, against NumPy."""

import math
import mmap
import subprocess
import sys

import numpy as np
import pytest
from core.exact_arrays import (
    EVERY_DTYPE,
    INTEGERS,
    any_arrays,
    arrays,
    as_bits,
    assert_identical,
    axes_of,
    laid_out,
    shapes,
)
from core.support import everywhere
from hypothesis import given
from hypothesis import strategies as st

from samebits._ops import movement, primitives
from samebits._ops.arrays import DType, dtype_of, empty_in_order, flip, full, move_axes

LOWEST, HIGHEST = -(2**63), 2**63 - 1


def assert_same_view(got, expected):
    assert_identical(got, expected)
    if expected.size:
        assert got.ctypes.data == expected.ctypes.data
        assert not got.flags.writeable or expected.flags.writeable


def along(x, axis, part):
    return x[(slice(None),) * (axis % x.ndim) + (part, ...)]


def below(size):
    return lambda rng, shape, dtype: np.asarray(rng.integers(min(size, 128), size=shape), dtype)


@st.composite
def factors(draw, count):
    sizes = []
    for _ in range(draw(st.integers(0, 4))):
        sizes.append(math.gcd(count, draw(st.sampled_from([1, 2, 3, 5, 6, 7, 25, 67, 1025]))))
        count //= sizes[-1]
    return draw(st.permutations([*sizes, draw(st.sampled_from([count, -1]))]))


@given(any_arrays(), st.data())
def test_reshape_copies_only_where_numpy_must(x, data):
    shape = data.draw(factors(x.size))
    got, expected = everywhere(primitives.reshape, x, shape), x.reshape(shape)
    assert_identical(got, expected)
    assert np.may_share_memory(got, x) == np.may_share_memory(expected, x)


@given(any_arrays(), st.data())
def test_permute_is_transpose(x, data):
    order = [axis - x.ndim * data.draw(st.booleans()) for axis in data.draw(st.permutations(range(x.ndim)))]
    assert_same_view(primitives.permute(x, order), x.transpose(order))


@given(any_arrays(least_rank=1), st.data())
def test_a_slice_is_pythons(x, data):
    axis = data.draw(axes_of(x))
    size = x.shape[axis]
    numbers = st.integers(-size - 2, size + 2) | st.sampled_from([LOWEST, HIGHEST, 1, -1, 2, -3])
    ends = data.draw(st.tuples(numbers, numbers, numbers.filter(bool)))
    assert_same_view(primitives.slice_axis(x, axis, *ends), along(x, axis, slice(*ends)))


@given(any_arrays(least_rank=1), st.data())
def test_pick_is_an_integer_index(x, data):
    axis = data.draw(axes_of(x))
    size = x.shape[axis]
    index = data.draw(st.integers(-size - 1, size))
    if -size <= index < size:
        assert_same_view(primitives.pick(x, axis, index), along(x, axis, index))
    else:
        with pytest.raises(IndexError, match=f"index {index} is out of bounds"):
            primitives.pick(x, axis, index)


@given(any_arrays(), st.lists(st.integers(0, 3), max_size=2), st.integers(0, 3))
def test_broadcast_is_numpys(x, lead, count):
    shape = (*lead, *(count if size == 1 else size for size in x.shape))
    assert_same_view(primitives.broadcast_to(x, shape), np.broadcast_to(x, shape))


def test_a_view_keeps_its_memory_alive_and_writes_to_it():
    x = np.zeros((3, 100_000))
    row = primitives.pick(x, 0, 1)
    primitives.copy(np.array(7.0), row)
    assert x[:, 0].tolist() == [0, 7, 0]
    del x
    np.ones((3, 100_000))
    assert (row == 7).all()
    assert not primitives.broadcast_to(row, [2, 100_000]).flags.writeable


@pytest.mark.parametrize("x", [np.arange(4.0).astype(">f8"), np.zeros(33, np.uint8)[1:].view(np.float64)])
def test_a_view_of_a_converted_copy_takes_no_write_that_would_be_lost(x):
    part = primitives.slice_axis(x, 0, 1, 3, 1)
    assert part.tolist() == x[1:3].tolist()
    with pytest.raises(ValueError, match="must be writable"):
        primitives.copy(np.array(7.0), part)


@given(any_arrays(), st.lists(st.integers(LOWEST, HIGHEST), max_size=3))
def test_new_arrays(x, numbers):
    assert_identical(primitives.vector(x, numbers), np.array(numbers, np.int64))
    assert_identical(primitives.arange(x, x.size), np.arange(x.size))
    for axis in range(-x.ndim, x.ndim):
        assert_identical(primitives.size(x, axis), x.shape[axis])
    assert_identical(full(x, x.shape, 3), np.full(x.shape, 3, x.dtype))
    blank = primitives.empty(x, x.shape, DType.int16)
    assert (blank.shape, blank.dtype, blank.flags.c_contiguous) == (x.shape, np.int16, True)


def test_a_bfloat16_constant_needs_no_ml_dtypes():
    """Users of torch have that dtype, and may not have the package."""
    code = """
import sys; sys.modules["ml_dtypes"] = None
from samebits._ops.arrays import DType, cast, scalar
print(cast(scalar(1.001, DType.bfloat16), DType.float64))
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "1.0\n", result.stderr


def test_a_product_fills_an_output_of_any_layout(rng):
    for rows, depth, columns in [(1, 5, 7), (3, 70, 33), (67, 131, 101), (67, 9, 1), (2, 66_000, 3)] * 4:
        a, b = (
            rng.standard_normal((2, rows, depth), np.float32),
            rng.standard_normal((depth, columns), np.float32),
        )
        out = laid_out(rng, np.zeros((2, rows, columns), np.float32))
        assert_identical(primitives.matmul(a, b, out=out), primitives.matmul(a, b))


@given(any_arrays(), st.integers(0, 99))
def test_copy_keeps_every_bit(x, seed):
    result = everywhere(primitives.copy, x)
    assert_identical(result, x)
    assert result.flags.c_contiguous and not np.may_share_memory(result, x)
    out = laid_out(np.random.default_rng(seed), np.zeros((2, *x.shape), x.dtype))
    assert primitives.copy(x, out) is out
    assert_identical(out, np.broadcast_to(x, out.shape))


@given(shapes(1, 3000), st.sampled_from(EVERY_DTYPE), st.data())
def test_concatenate_is_numpys(shape, dtype, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    sizes = data.draw(st.lists(st.sampled_from([shape[axis], 0, 1, 3]), min_size=1, max_size=4))
    parts = [data.draw(arrays((*shape[:axis], size, *shape[axis:][1:]), dtype)) for size in sizes]
    expected = np.concatenate([as_bits(part) for part in parts], axis).view(dtype)
    assert_identical(everywhere(primitives.concatenate, parts, axis), expected)


@given(any_arrays(least_rank=1), st.sampled_from(INTEGERS), st.data())
def test_gather_is_take_along_axis(x, dtype, data):
    axis = data.draw(axes_of(x))
    shape = [data.draw(st.sampled_from([size, 1, 3 if size == 1 else size])) for size in x.shape]
    shape[axis] = data.draw(st.sampled_from([1, 0, 7, x.shape[axis]])) if x.shape[axis] else 0
    index = data.draw(arrays(shape, dtype, below(max(x.shape[axis], 1))))
    expected = np.take_along_axis(as_bits(x), index.astype(np.int64), axis).view(x.dtype)
    assert_identical(everywhere(primitives.gather, x, axis, index), expected)


@pytest.mark.parametrize("bad", [np.int8(-1), np.int64(3), np.int64(LOWEST), np.uint64(2**64 - 1)], ids=str)
def test_gather_names_the_first_bad_index(bad):
    with pytest.raises(IndexError, match=rf"index {bad} is not in \[0, 3\)"):
        primitives.gather(np.zeros(3), 0, np.array([2, bad, 4], bad.dtype))


@given(any_arrays(least_rank=1), st.data())
def test_composites_are_numpys(x, data):
    x = along(x, 0, slice(30))
    axis, bits = data.draw(axes_of(x)), as_bits(x)
    counts = [data.draw(st.integers(0, 2)) for _ in x.shape]
    amounts = list(zip(counts, counts[::-1], strict=True))
    order, cut = data.draw(st.permutations(range(x.ndim))), data.draw(st.integers(0, x.shape[axis]))
    halves = movement.split(x, axis, [cut, x.shape[axis] - cut])
    for got, expected in [
        (movement.stack([x, x[::-1]], axis), np.stack([bits, bits[::-1]], axis)),
        (movement.tile(x, counts), np.tile(bits, counts)),
        (movement.pad(x, amounts, np.zeros((), x.dtype)), np.pad(bits, amounts)),
        (flip(x, order[:2]), np.flip(bits, order[:2])),
        (move_axes(x, [axis], order[:1]), np.moveaxis(bits, axis, order[0])),
        *zip(halves, np.split(bits, [cut], axis), strict=True),
    ]:
        assert_identical(got, expected.view(x.dtype))
    assert empty_in_order(x, x.shape, order).transpose(order).flags.c_contiguous


@given(any_arrays(least_rank=1).filter(lambda x: x.size), st.lists(st.integers(0, 3), max_size=2), st.data())
def test_take_is_numpys_for_each_member_of_a_batch(x, picked, data):
    axis = data.draw(st.integers(0, x.ndim - 1))
    batch = data.draw(st.integers(0, min(axis, 1)))
    indices = data.draw(arrays((*x.shape[:batch], *picked), np.dtype(np.int32), below(x.shape[axis])))
    members = zip(as_bits(x), indices, strict=True) if batch else [(as_bits(x), indices)]
    expected = np.stack([np.take(member, own, axis - batch) for member, own in members]).view(x.dtype)
    assert_identical(movement.take(x, indices, axis, batch), expected if batch else expected[0, ...])


def test_sizes_past_32_bits():
    x = np.broadcast_to(np.arange(3, dtype=np.int8)[:, None], (3, 2**33))
    assert primitives.size(x, 1) == 2**33
    assert primitives.reshape(x, [3, -1, 2]).shape == (3, 2**32, 2)
    assert primitives.slice_axis(x, 1, -1, 2**31, -(2**32)).tolist() == [[0, 0], [1, 1], [2, 2]]
    assert primitives.gather(x, 1, np.array([[2**33 - 1]])).tolist() == [[0], [1], [2]]


def test_offsets_past_32_bits():
    """Only the pages that are touched take memory."""
    x = np.frombuffer(mmap.mmap(-1, 3 * 2**31 + 3, mmap.MAP_PRIVATE), np.int8)
    far = x[:: 2**31 + 1]
    primitives.copy(np.array([3, 1, 2], np.int8), far)
    assert [x[0], x[2**31 + 1], x[2**32 + 2]] == [3, 1, 2]
    assert primitives.pick(x, 0, 2**32 + 2) == 2
    assert primitives.slice_axis(x, 0, 2**32 + 2, LOWEST, -(2**31) - 1).tolist() == [2, 1, 3]
    assert primitives.gather(x, 0, np.array([2**32 + 2, 2**31 + 1])).tolist() == [2, 1]
    assert primitives.gather(far, 0, np.array([2, 1], np.int8)).tolist() == [2, 1]
    assert primitives.concatenate([far, far[::-1]], 0).tolist() == [3, 1, 2, 2, 1, 3]
    assert primitives.integer_multiply(far, far[::-1]).tolist() == [6, 1, 6]
    assert primitives.where(primitives.less(far, far[::-1]), far, far[::-1]).tolist() == [2, 1, 2]
    assert primitives.convert(far, dtype_of(np.zeros(()))).tolist() == [3, 1, 2]
    assert primitives.argsort(far, 0).tolist() == [1, 2, 0]
    assert primitives.integer_cumsum(far, 0).tolist() == [3, 4, 6]
    assert primitives.integer_sum(far, [0]) == 6
