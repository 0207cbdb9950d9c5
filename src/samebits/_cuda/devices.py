"""Which GPUs there are, and whether each may be used."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from samebits import _core
from samebits._cuda import known_answers, nvrtc
from samebits._support.errors import UnsupportedError

DRIVER = "libcuda.so.1"
OLDEST_ARCHITECTURE = 75

_admitting = threading.RLock()
_wrong_answers: dict[int, list[str]] = {}  # of each GPU that has taken the test


class Device(NamedTuple):
    name: str
    architecture: int  # 90 for sm_90

    def __str__(self) -> str:
        return f"{self.name} (sm_{self.architecture})"


def driver_version() -> tuple[int, int]:
    """The newest CUDA that the driver supports."""
    try:
        version = _core.load_cuda_driver(DRIVER)
    except RuntimeError as error:
        raise UnsupportedError(f"no GPU can be used: {error}") from None
    return version // 1000, version % 1000 // 10


def all_devices() -> list[Device]:
    driver_version()
    return [Device(*facts) for facts in _core.cuda_devices()]


def index_of(name: str) -> int:
    """Of a GPU that is named as in torch."""
    if not (found := re.fullmatch(r"cuda(?::([0-9]{1,9}))?", name)):
        raise ValueError(f"a GPU is called cuda, cuda:0, cuda:1 and so on, not {name!r}")
    return int(found[1] or 0)


def require(index: int) -> Device:
    """Refuses a GPU for which no kernel can be made."""
    devices = all_devices()
    if index >= len(devices):
        raise UnsupportedError(f"there is no cuda:{index}; the number of GPUs is {len(devices)}")
    device = devices[index]
    if device.architecture < OLDEST_ARCHITECTURE:
        raise UnsupportedError(f"samebits needs a GPU of sm_{OLDEST_ARCHITECTURE} or newer, not {device}")
    nvrtc.check(device.architecture, driver_version())
    return device


@contextmanager
def offloading(index: int | None, cramped: bool = False) -> Iterator[None]:
    """On this thread, ops on host arrays run on that GPU and are waited for. With None, they do not.

    A `cramped` GPU counts as having one multiprocessor, so that small arrays take the routes of large ones.
    """
    before = _core.offload_to(-1 if index is None else index), _core.cramp_gpu(cramped)
    try:
        yield
    finally:
        _core.offload_to(before[0])
        _core.cramp_gpu(before[1])


def _answers(index: int | None, cramped: bool = False) -> dict[str, list[str]]:
    with offloading(index, cramped):
        return known_answers.digests()


def admit(index: int) -> None:
    """Refuses a GPU that cannot be used, or that does not give the CPU's bits."""
    with _admitting:
        device = require(index)
        if index not in _wrong_answers:
            expected, *found = _answers(None), _answers(index), _answers(index, cramped=True)
            _wrong_answers[index] = [
                name for name in expected if any(f[name] != expected[name] for f in found)
            ]
    if wrong := _wrong_answers[index]:
        raise UnsupportedError(
            f"samebits refuses cuda:{index}, {device}: it does not give the CPU's bits for "
            f"{', '.join(wrong)}. For the whole list, run: samebits selftest --device cuda:{index}"
        )
