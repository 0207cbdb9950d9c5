"""Index arithmetic past 2^31 and 2^32, without the memory: few pages are touched, and few blocks run."""

import numpy as np
import pytest
from bits import assert_same_bits
from cuda.device_arrays import untouched

from samebits import _core
from samebits._ops import primitives

EACH_BLOCK = 1024  # elements of an elementwise op
FAR = 2**32 + 2**31 + 5


def wrong_in_a_huge_product(emulator, on_gpu, u):
    """(524288, 16, u, 32) times (524288, 1, 1, 1), at both ends and on both sides of 2^31 elements."""
    x, factors = untouched((524288, 16, u, 32), np.float32), np.arange(1, 524289, dtype=np.float32)
    blocks = {0, 2**31 // EACH_BLOCK - 1, 2**31 // EACH_BLOCK, x.size // EACH_BLOCK - 1}
    blocks = [block for block in blocks if block * EACH_BLOCK < x.size]
    places = np.concatenate([np.arange(EACH_BLOCK) + block * EACH_BLOCK for block in blocks])
    x.reshape(-1)[places] = values = np.random.default_rng(u).uniform(1, 2, len(places)).astype(np.float32)
    with emulator.only_blocks(*blocks):
        y = primitives.multiply(on_gpu(x), on_gpu(factors.reshape(-1, 1, 1, 1))).host
    return np.count_nonzero(y.reshape(-1)[places] != values * factors[places // x[0].size])


@pytest.mark.parametrize("u", [7, 8, 9])
def test_a_product_of_around_two_billion_elements(emulator, on_gpu, u):
    assert wrong_in_a_huge_product(emulator, on_gpu, u) == 0


def test_a_planted_32_bit_index_is_seen(emulator, on_gpu):
    assert wrong_in_a_huge_product(emulator, on_gpu, 7) == 0
    edit = "cuda/kernels/map.h", "places[e] = at[0];", "places[e] = at[0] & 0x7fffffff;"
    with emulator.planted(emulator.launched[-1], *edit):
        assert wrong_in_a_huge_product(emulator, on_gpu, 7) == 0
        assert wrong_in_a_huge_product(emulator, on_gpu, 9) > 0


def test_more_blocks_than_one_grid_holds(emulator, on_gpu):
    count, before = 2**41 + 2**20, len(emulator.launches)
    last = count // EACH_BLOCK - 1
    x, out = np.broadcast_to(np.uint8(7), count), untouched([count], np.uint8)
    with emulator.only_blocks(2**31 - 2, 2**31 - 1, last):
        primitives.copy(on_gpu(x), on_gpu(out))
    assert len(emulator.launches) == before + 2
    for block, value in [(2**31 - 3, 0), (2**31 - 2, 7), (2**31 - 1, 7), (last, 7)]:
        assert (out[block * EACH_BLOCK : (block + 1) * EACH_BLOCK] == value).all()


def spread(values, axis):
    """The same values, with more than 2^32 elements between neighbours along one axis."""
    moved = np.moveaxis(values, axis, 0)
    memory = untouched((len(moved), FAR), values.dtype)[:, : moved[0].size]
    memory[...] = moved.reshape(len(moved), -1)
    strides = (memory.strides[0], *np.empty(moved.shape[1:], values.dtype).strides)
    return np.moveaxis(np.ndarray(moved.shape, values.dtype, memory.base, 0, strides), 0, axis)


_WINDOWS = [[(0, 2, 1, 2), (1, 2, 1, 2)]] * 2

# Each takes an array of (3, 3, 3, 3), and a function that makes an empty one beside it.
_OPS = {
    "copy": lambda x, new: primitives.copy(x),
    "gather": lambda x, new: primitives.gather(x, 3, primitives.argsort(x, 3)),
    "scatter": lambda x, new: primitives.scatter_add(primitives.copy(x), 0, primitives.argsort(x, 3), x),
    "sum": lambda x, new: primitives.sum(x, [0, 3]),
    "extremes": lambda x, new: primitives.argmax(x, 0),
    "scan": lambda x, new: primitives.cumsum(x, 0),
    "softmax": lambda x, new: primitives.softmax(x, 3),
    "layer norm": lambda x, new: primitives.layer_norm(x, None, None, 1e-5),
    "matmul": lambda x, new: primitives.matmul(x, x),
    "attention": lambda x, new: primitives.attention_backward(x, x, x, x)[1],
    "pool": lambda x, new: primitives.pool_average(x, _WINDOWS, new(3, 3, 2, 2)),
    "convolution": lambda x, new: primitives.convolution(
        x, np.ones((5, 12), np.float32), None, new(3, 5, 2, 2), [(2, 1, 1, 0, 1)] * 2, 1
    ),
}


@pytest.mark.parametrize("axis", [0, 3])
@pytest.mark.parametrize("op", _OPS)
def test_offsets_past_four_billion(on_gpu, op, axis):
    values = np.random.default_rng(0).normal(size=(3, 3, 3, 3)).astype(np.float32)
    found = _OPS[op](on_gpu(spread(values, axis)), lambda *shape: on_gpu(np.empty(shape, np.float32)))
    assert_same_bits(found.host, _OPS[op](values, lambda *shape: np.empty(shape, np.float32)))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_tiled_product_past_four_billion(emulator, on_gpu, axis):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(128, 32)).astype(np.float32), rng.normal(size=(32, 64)).astype(np.float32)
    out = spread(np.zeros((128, 64), np.float32), axis)
    primitives.matmul(on_gpu(spread(a, axis)), on_gpu(spread(b, axis)), out=on_gpu(out))
    assert emulator.launched[-1] == _core.cuda_kernels()["product_large"]
    assert_same_bits(out, primitives.matmul(a, b))
