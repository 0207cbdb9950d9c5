"""The least that the core takes for a framework's tensor: a NumPy array that counts as an emulated GPU's."""

import functools
import mmap

import numpy as np

from samebits._ops import runtime
from samebits._ops.arrays import DType


class OnGpu:
    allocations = 0

    def __init__(self, host, gpu=0):
        self.host, self.gpu = host, gpu


def untouched(shape, dtype):
    """Zeros, of which only the pages that are written take memory."""
    no_reserve = getattr(mmap, "MAP_NORESERVE", 0x4000)
    memory = mmap.mmap(
        -1, max(np.prod(shape, dtype=int), 1) * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE | no_reserve
    )
    return np.ndarray(shape, dtype, memory)


def _allocate(dtype, like, shape, strides):
    OnGpu.allocations += 1
    flat = untouched([np.prod(shape, dtype=int)], "bool" if dtype is DType.boolean else dtype.name)
    return OnGpu(np.ndarray(shape, flat.dtype, flat, 0, [step * flat.itemsize for step in strides]), like.gpu)


@functools.cache
def register(emulator):
    allocators = {dtype: functools.partial(_allocate, dtype) for dtype in DType}
    runtime.register_tensors(OnGpu, emulator.exchange_for(lambda x: (x.host, x.gpu)), {}, allocators)
