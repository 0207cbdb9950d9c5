"""What the core needs from Python to run on a GPU: a compiler, and the decision to trust a device.

Importing this loads nothing of CUDA. That waits for the first op on a GPU.
"""

from samebits import _core
from samebits._support.errors import UnsupportedError


def _admit(index: int) -> None:
    from samebits._cuda import devices

    devices.admit(index)


def _image_of(source: str, architecture: int) -> bytes:
    from samebits._cuda import cache

    return cache.image_of(source, architecture)


_core.attach_cuda(_admit, _image_of, UnsupportedError)
