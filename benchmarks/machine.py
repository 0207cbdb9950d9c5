"""What the machine can do at best, to set a kernel's speed against."""

import functools
import os
import subprocess
import tempfile
from pathlib import Path

import samebits as sb

_HERE = Path(__file__).parent
_FLAGS = {
    "scalar": [],
    "avx2": ["-DSB_AVX2", "-mavx2", "-mfma", "-mf16c"],
    "avx512": ["-DSB_AVX512", "-march=x86-64-v4"],
    "neon": ["-DSB_NEON"],
}


@functools.cache
def fma_peak(threads: int) -> float:
    """float32 GFLOP/s of a loop of independent fused multiply-adds, on this many threads at once."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "peak"
        compiler = [os.environ.get("CXX", "c++"), "-std=c++20", "-O2", f"-I{_HERE.parent / 'native/cpu'}"]
        subprocess.run([*compiler, *_FLAGS[sb.info()["isa"]], _HERE / "peak.cpp", "-o", program], check=True)
        runs = [subprocess.Popen([program], stdout=subprocess.PIPE) for _ in range(threads)]
        return sum(float(run.communicate()[0]) for run in runs)
