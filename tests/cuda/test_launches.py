"""What a call on a framework's GPU tensors launches, and where."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from bits import assert_same_bits
from cuda import device_arrays

from samebits._ops import primitives

X = np.random.default_rng(0).normal(size=(5, 70))


@pytest.mark.parametrize("gpu", [0, 1])
def test_work_goes_to_the_stream_and_the_allocator_of_its_tensors(emulator, on_gpu, gpu):
    before, allocations = len(emulator.launches), on_gpu.allocations
    emulator.settings.is_full = True  # the driver's own allocator must not be asked
    try:
        order = primitives.argsort(on_gpu(X, gpu), 1)
    finally:
        emulator.settings.is_full = False
    assert set(emulator.launches[before:]) == {(gpu, emulator.streams[gpu])}
    assert on_gpu.allocations > allocations + 1
    assert order.gpu == gpu
    assert np.array_equal(order.host, np.argsort(X, 1))


def test_host_constants_go_up_with_a_launch(emulator, on_gpu):
    before = len(emulator.launches)
    assert_same_bits(primitives.multiply(np.array(0.3), on_gpu(X)).host, 0.3 * X)
    assert len(emulator.launches) == before + 1
    wide = np.random.default_rng(1).normal(size=(9, 140))[:, ::2]  # more than one launch carries
    assert_same_bits(primitives.linear(on_gpu(X), wide).host, primitives.linear(X, wide))


def test_arrays_must_share_a_device(on_gpu):
    with pytest.raises(ValueError, match="found cuda:0 and cuda:1"):
        primitives.add(on_gpu(X, 0), on_gpu(X, 1))
    with pytest.raises(ValueError, match="found cuda:1 and cpu"):
        primitives.add(on_gpu(X, 1), 1.0, out=np.empty_like(X))


def test_a_reversed_view_is_copied_on_the_device(on_gpu):
    assert np.array_equal(primitives.slice_axis(on_gpu(X), 1, -1, -99, -1).host, X[:, ::-1])


def test_threads_share_the_gpus(on_gpu):
    def product(i):
        return primitives.linear(on_gpu(X * i, i % 2), on_gpu(X.copy(), i % 2)).host

    with ThreadPoolExecutor(4) as pool:
        for i, found in enumerate(pool.map(product, range(24))):
            assert_same_bits(found, primitives.linear(X * i, X))


def test_the_frameworks_own_error_reports_a_full_gpu(on_gpu, monkeypatch):
    class FullError(RuntimeError):
        pass

    def scarce(shape, dtype):
        if dtype == "uint8":  # scratch, which is asked for in the middle of the call
            raise FullError("tried to allocate too much")
        return np.zeros(shape, dtype)

    with monkeypatch.context() as patch:
        patch.setattr(device_arrays, "untouched", scarce)
        with pytest.raises(FullError):
            primitives.argsort(on_gpu(X), 1)
    assert np.array_equal(primitives.argsort(on_gpu(X), 1).host, np.argsort(X, 1))
