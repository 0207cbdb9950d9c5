"""Every kernel compiled by NVRTC, and read for whatever could change a bit or cost much time."""

import re

import numpy as np
import pytest

from samebits import _core
from samebits._cuda import devices, nvrtc

KERNELS = _core.cuda_kernels()

# Without a rounding mode, the assembler may fuse a product with a sum.
FORBIDDEN = {
    "an approximation": r"\.approx\b",
    "flushed subnormals": r"\.ftz\b",
    "a fast division": r"\bdiv\.full\b",
    "an atomic": r"^\s*(@\S+\s+)?(atom|red)\.",
    "a tensor core": r"\b\w*mma\.",
    "arithmetic that may be fused": r"\b(add|sub|mul|mad)\.f(32|64)\b",
    "another rounding": r"\b(add|sub|mul|div|fma|sqrt|rcp)\.r[zmp]\b",
}

_EXACT_STEPS = {"abs": 1, "floor": 1, "rint": 1, "where": 3}
_EXACT_STEPS |= dict.fromkeys(["copysign", "fmod", "less", "less_equal", "equal"], 2)
_INPUTS = {name: function.__self__.formula_inputs for name, function in _core.PRIMITIVES.items()}
STEPS = {name: count for name, count in _INPUTS.items() if count} | _EXACT_STEPS


def faults(source, architecture):
    compiled = nvrtc.compile_kernel(source, architecture, "--ptxas-options=-v")
    assert compiled.cubin.startswith(b"\x7fELF") and f".target sm_{architecture}" in compiled.ptx
    found = [name for name, pattern in FORBIDDEN.items() if re.search(pattern, compiled.ptx, re.MULTILINE)]
    spills = re.findall(r"(\d+) bytes spill stores", compiled.log)
    assert spills
    return found + ["spills"] * any(map(int, spills)) + ["a warning"] * ("warning" in compiled.log)


def formula_source(emulator, names, dtype):
    """Of a formula in which each function takes the result of the one before."""
    steps = [0.3, ("add", [0, 2]), ("add", [1, 3])]
    steps += [(name, [4 + i, 0, 1][: STEPS[name]]) for i, name in enumerate(names)]
    with devices.offloading(0):
        _core.formula(2, steps, True)(np.ones(2, dtype), 1.0)
    return emulator.launched[-1]


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("name", KERNELS)
def test_a_listed_kernel(name, architecture):
    assert faults(KERNELS[name], architecture) == []


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("part", range(4))
def test_every_step_of_a_formula(emulator, part, dtype, architecture):
    assert faults(formula_source(emulator, list(STEPS)[part::4], dtype), architecture) == []


@pytest.mark.parametrize(
    ("flag", "fault"),
    [
        ("--fmad=true", "arithmetic that may be fused"),
        ("--ftz=true", "flushed subnormals"),
        ("--prec-div=false", "a fast division"),
    ],
)
def test_a_planted_flag_is_seen(monkeypatch, flag, fault):
    name = flag.partition("=")[0]
    monkeypatch.setattr(nvrtc, "FLAGS", [flag if own.startswith(name) else own for own in nvrtc.FLAGS])
    assert fault in faults(KERNELS["adam"], 90)


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("atomicAdd(x, 1.0F);", "an atomic"),
        ("*x = __expf(*x);", "an approximation"),
        ("*x = __fadd_rz(x[1], x[2]);", "another rounding"),
    ],
)
def test_a_planted_instruction_is_seen(body, fault):
    assert fault in faults(f"__global__ void run(float* x) {{ {body} }}", 90)


def test_a_planted_spill_is_seen():
    source = KERNELS["layer_norm"].partition("SB_KERNEL")[0] + "using sb::cuda::Entry;"
    crowded = "__global__ void __launch_bounds__(1024, 2) run(Entry::Arguments a) { Entry::run(a, 0); }"
    assert "spills" in faults(source + crowded, 90)
