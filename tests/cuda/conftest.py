import functools

import pytest
from cuda import device_arrays
from cuda.emulation import Emulator

from samebits._cuda import devices

_the_emulator = functools.cache(Emulator)


@pytest.fixture(scope="session")
def emulator():
    return _the_emulator()


@pytest.fixture
def on_gpu(emulator):
    """on_gpu(array, gpu) is a tensor whose `host` is that array. Both GPUs have taken their test."""
    device_arrays.register(emulator)
    for gpu in (0, 1):
        devices.admit(gpu)
    return device_arrays.OnGpu
