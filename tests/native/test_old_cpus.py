"""The extension loads and gives the same bits on x86 CPUs that lack its wider instruction sets."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from native.programs import HOST, tool

import samebits as sb

PROGRAM = """
import numpy as np
import samebits as sb

print(*sb.info()["available_isas"])
for dtype in ("float16", "float32", "float64"):
    x = (np.arange(40 * 300).reshape(40, 300) % 977 / 500 - 1).astype(dtype)
    results = sb.matmul(x, x.T), sb.var(x, 0), sb.softmax(x), sb.erf(x), sb.sin(x), sb.cumsum(x, 1)
    print(*map(sb.digest, results))
"""


def run(*emulator, **variables):
    environment = {
        **os.environ,
        "PYTHONPATH": str(Path(sb.__file__).parents[1]),
        "SAMEBITS_ISA": "",
        **variables,
    }
    command = [*emulator, sys.executable, "-c", PROGRAM]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)


pytestmark = pytest.mark.skipif(HOST != "x86_64", reason="needs an x86-64 Python")


@pytest.mark.parametrize(("cpu", "isas"), [("SandyBridge", "scalar"), ("Haswell", "scalar avx2")])
def test_an_older_cpu_gives_the_same_bits(cpu, isas):
    old, native = run(tool("qemu-x86_64"), "-cpu", cpu), run()
    assert old.returncode == 0, old.stderr
    assert old.stdout.splitlines() == [isas, *native.stdout.splitlines()[1:]]


def test_asking_for_a_missing_instruction_set_is_an_error_and_not_a_crash():
    result = run(tool("qemu-x86_64"), "-cpu", "SandyBridge", SAMEBITS_ISA="avx2")
    assert result.returncode == 1
    assert "SAMEBITS_ISA=avx2 is not available on this CPU" in result.stderr
