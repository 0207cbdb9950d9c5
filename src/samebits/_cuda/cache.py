"""Compiled kernels on disk. It only saves time: what is missing or damaged is compiled again."""

import hashlib
import os
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

from samebits._cuda import nvrtc

_SEAL_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    if chosen := os.environ.get("SAMEBITS_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "samebits")


def _seal(key: str, cubin: bytes) -> bytes:
    return hashlib.sha256(key.encode() + cubin).digest()


def _store(path: Path, content: bytes) -> None:
    """Other processes see the whole file or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as beside:
        Path(beside, path.name).write_bytes(content)
        Path(beside, path.name).replace(path)


def image_of(source: str, architecture: int) -> bytes:
    inputs = nvrtc.version(), nvrtc.FLAGS, architecture, source, nvrtc.headers()
    key = hashlib.sha256(repr(inputs).encode()).hexdigest()
    path = folder() / f"{key}.kernel"
    with suppress(OSError):
        content = path.read_bytes()
        if content[:_SEAL_BYTES] == _seal(key, content[_SEAL_BYTES:]):
            return content[_SEAL_BYTES:]
    cubin = nvrtc.compile_kernel(source, architecture).cubin
    try:
        _store(path, _seal(key, cubin) + cubin)
    except OSError as error:
        warnings.warn(
            f"samebits cannot keep its GPU kernels in {folder()} ({error.strerror}), so each process "
            "compiles them again. Set SAMEBITS_CACHE to a folder that it may write to.",
            stacklevel=1,  # one place, so that it shows once
        )
    return cubin
