"""Two emulated GPUs. The core goes through all its launch code, and then calls emulator/driver.cpp in place
of NVIDIA's driver. Kernels are their own source, built by the host's compiler and kept under build/."""

import ctypes
import hashlib
import os
import subprocess
import tempfile
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

from cuda.dlpack import exchange_table

import samebits._cuda  # noqa: F401 (first, since the emulator replaces its compiler)
from samebits import UnsupportedError, _core
from samebits._cuda import devices

SOURCES = Path(__file__).with_name("emulator")
BUILT = Path(__file__).parents[2] / "build/emulated"
FLAGS = ["-std=c++20", "-fPIC", "-pipe", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing"]
KERNEL_FLAGS = [
    *FLAGS,
    "-fvisibility=hidden",
    "-fno-exceptions",
    "-Wall",
    "-Wno-unknown-pragmas",
    f"-I{SOURCES}",
]
FORMULAS = "cuda/kernels/elementwise.h"

_Listener = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p)


class _Settings(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_int) for name in ("start_status", "version", "is_full")),
        *((name, ctypes.c_int * 2) for name in ("architectures", "multiprocessors")),
        ("ranges", ctypes.c_int),
        ("chosen_blocks", ctypes.c_int64 * 2 * 8),
        ("on_launch", _Listener),
    ]


def _name_for(*inputs):
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:20]


def _build(target, *arguments, source=None):
    """Another process may be building the same file."""
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as beside:
            command = [os.environ.get("CXX", "g++"), *map(str, arguments), "-o", f"{beside}/new"]
            done = subprocess.run(command, input=source, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            Path(beside, "new").replace(target)
    return target


def _folder_with(headers):
    folder = BUILT / _name_for(
        headers, KERNEL_FLAGS, [path.read_text() for path in sorted(SOURCES.glob("*.h"))]
    )
    for name, text in {**headers, "formulas.h": f'#include "{FORMULAS}"\n'}.items():
        if not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / f"{name}.{os.getpid()}").write_text(text)
            (folder / f"{name}.{os.getpid()}").replace(folder / name)
    return folder


def _kernel_library(source, folder):
    flags = [*KERNEL_FLAGS, f"-I{folder}"]
    if FORMULAS in source:  # there are hundreds, so each must build fast
        flags.append("-O0")
        _build(folder / "formulas.h.gch", *flags, "-xc++-header", folder / "formulas.h")
        flags += ["-include", "formulas.h"]
        source = source.replace(f'#include "{FORMULAS}"', "")
    else:
        flags += ["-O1", "-DSB_INLINE=inline", "-DSB_UNROLL="]
    linking = ["-shared", "-nostdlib"]  # the process has the C library already
    return _build(folder / f"{_name_for(source)}.so", *flags, *linking, "-xc++", "-", source=source)


def driver_library():
    header = next(file for file in metadata.files("nvidia-cuda-runtime") if file.name == "cuda.h").locate()
    target = BUILT / f"driver-{_name_for([path.read_text() for path in sorted(SOURCES.iterdir())])}.so"
    flags = [*FLAGS, "-O1", "-U_FORTIFY_SOURCE", "-shared", "-isystem", Path(header).parent]
    return _build(target, *flags, *SOURCES.glob("*.cpp"))


class Emulator:
    """A process can have one. GPU 0 has a single multiprocessor, and GPU 1 as many as an H100."""

    streams = (0x5B0, 0x5B1)  # what each GPU's tensors report as their current stream

    def __init__(self):
        self.launches = []  # the GPU and the stream of each
        self.launched = []  # and its kernel's source
        self._sources = {}  # by library
        self._folder = _folder_with(_core.cuda_headers())
        devices.DRIVER = str(driver_library())
        self._driver = ctypes.CDLL(devices.DRIVER, ctypes.RTLD_GLOBAL)
        self._driver.emulated_lend.restype = ctypes.c_size_t
        self._driver.emulated_lend.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]
        self.settings = _Settings.in_dll(self._driver, "emulated_settings")
        self.settings.on_launch = self._listener = _Listener(self._note_launch)
        devices.driver_version()  # loads it
        self.forget_admissions()

    def forget_admissions(self):
        devices._wrong_answers.clear()
        _core.attach_cuda(devices.admit, self._image_of, UnsupportedError)

    def exchange_for(self, unwrap):
        """A DLPack table for a type of tensor. `unwrap` gives its CPU tensor or array, and its GPU."""
        return exchange_table(unwrap, self._driver.emulated_lend, lambda index: self.streams[index])

    @contextmanager
    def only_blocks(self, *blocks):
        """The other blocks of each launch do not run, and so touch no memory."""
        self.settings.ranges = len(blocks)
        for chosen, block in zip(self.settings.chosen_blocks, blocks, strict=False):
            chosen[:] = block, block + 1
        try:
            yield
        finally:
            self.settings.ranges = 0

    @contextmanager
    def planted(self, source, header, right, wrong):
        """The kernel with this source runs with an edit in one header."""
        headers = _core.cuda_headers()
        assert headers[header].count(right) == 1
        headers[header] = headers[header].replace(right, wrong)
        library = bytes(_kernel_library(source, self._folder))
        self._driver.emulated_replace(library, bytes(_kernel_library(source, _folder_with(headers))))
        try:
            yield
        finally:
            self._driver.emulated_replace(library, library)

    def _image_of(self, source, architecture):
        library = bytes(_kernel_library(source, self._folder))
        self._sources[library] = source
        return b"sm_%d %s\0" % (architecture, library)

    def _note_launch(self, device, stream, library):
        self.launches.append((device, stream))
        self.launched.append(self._sources[library])
