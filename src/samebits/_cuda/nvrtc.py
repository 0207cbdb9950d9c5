"""Compiles a kernel's source for one architecture. It needs no GPU and no driver."""

import functools
from types import ModuleType
from typing import Any, NamedTuple

from samebits import _core
from samebits._support.errors import UnsupportedError
from samebits._support.extras import needs

OLDEST = (12, 6)

FLAGS = (
    *("-std=c++20", "-default-device", "--device-int128"),
    # Every operation rounds as IEEE 754 says, and none is fused unless the source spells it so.
    *("--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true"),
)

_INSTALL = 'pip install -U "cuda-bindings[all]"'


class Compiled(NamedTuple):
    cubin: bytes
    ptx: str
    log: str


def _library() -> ModuleType:
    with needs("cuda", "running on a GPU"):
        from cuda.bindings import nvrtc
    return nvrtc


def _call(name: str, *arguments: Any) -> Any:
    status, *results = getattr(_library(), name)(*arguments)
    if status:
        raise RuntimeError(f"{name} failed with {status.name}")
    return results[0] if len(results) == 1 else tuple(results)


def version() -> tuple[int, int]:
    try:
        return _call("nvrtcVersion")
    except (ModuleNotFoundError, RuntimeError) as error:
        raise UnsupportedError(
            f"samebits compiles its GPU kernels with NVRTC, which did not load: {error}\n"
            f"A CUDA build of torch brings it, and so does: {_INSTALL}"
        ) from error


def check(architecture: int, driver: tuple[int, int]) -> None:
    """Refuses an NVRTC whose kernels this GPU or its driver could not run."""
    found = version()
    name = "NVRTC {}.{}".format(*found)
    if found < OLDEST:
        raise UnsupportedError(
            f"samebits needs NVRTC {OLDEST[0]}.{OLDEST[1]} or newer, not {name}; upgrade it with: {_INSTALL}"
        )
    if driver[0] < found[0]:
        raise UnsupportedError(
            f"the NVIDIA driver is too old for {name}: it supports CUDA {driver[0]}.{driver[1]}. "
            f"Upgrade the driver, or install a torch and a cuda-bindings for CUDA {driver[0]}"
        )
    if architecture not in (known := _call("nvrtcGetSupportedArchs")):
        raise UnsupportedError(
            f"{name} cannot compile for this GPU's sm_{architecture}, "
            f"only for sm_{min(known)} to sm_{max(known)}"
        )


@functools.cache
def headers() -> dict[str, str]:
    # cuda/kernels/compiler.h defines what the others want from <cstdint>.
    return {**_core.cuda_headers(), "cstdint": ""}


def _text(program: object, what: str) -> bytes:
    text = bytearray(_call(f"nvrtcGet{what}Size", program))
    _call(f"nvrtcGet{what}", program, text)
    return bytes(text)


def compile_kernel(source: str, architecture: int, *more_flags: str) -> Compiled:
    names, texts = ([text.encode() for text in part] for part in zip(*headers().items(), strict=True))
    flags = [flag.encode() for flag in (*FLAGS, f"-arch=sm_{architecture}", *more_flags)]
    program = _call("nvrtcCreateProgram", source.encode(), b"kernel.cu", len(names), texts, names)
    try:
        (status,) = _library().nvrtcCompileProgram(program, len(flags), flags)
        log = _text(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise RuntimeError(f"NVRTC could not compile a kernel of samebits ({status.name}):\n{log}")
        return Compiled(_text(program, "CUBIN"), _text(program, "PTX").rstrip(b"\0").decode(), log)
    finally:
        _call("nvrtcDestroyProgram", program)
