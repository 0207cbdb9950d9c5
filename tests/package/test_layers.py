"""The layers of docs/architecture.md where import-linter cannot see: the C++, and the package's own names."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NATIVE, PACKAGE = ROOT / "native", ROOT / "src/samebits"

# These are compiled for every CPU. The rest of kernels/ is compiled once for each instruction set.
KERNEL_INTERFACE = (
    "cpu/kernels/panels.h",
    "cpu/kernels/solving.h",
    "cpu/kernels/sparse.h",
    "cpu/kernels/spectral.h",
    "cpu/kernels/table.h",
    "cpu/kernels/types.h",
)
CPU = ("base/", "cpu/drivers/", "cpu/runtime/", *KERNEL_INTERFACE)
CUDA = ("base/", "cuda/drivers/", "cuda/runtime/")
MAY_INCLUDE = {
    "bindings": ("bindings/", "graph/", "ops/", *CPU, *CUDA, "nanobind/", "dlpack/"),
    "graph": ("graph/", "ops/", *CPU),
    "ops": ("ops/", *CPU, "cuda/drivers/drivers.h", "cuda/runtime/launch.h"),
    "cpu/drivers": CPU,
    "cpu/runtime": ("base/", "cpu/runtime/", *KERNEL_INTERFACE),
    "cpu/kernels": ("base/spectral.h", "base/types.h", "cpu/kernels/", "math/", "simd/"),
    "cpu/simd": ("simd/",),
    "cuda/drivers": (*CUDA, "cuda/kernels/arguments.h"),
    "cuda/runtime": ("base/", "cuda/runtime/"),
    "cuda/kernels": (
        "base/exact.h",
        "base/spectral.h",
        "base/types.h",
        "cuda/kernels/",
        "math/",
        "emulated_gpu.h",
    ),
    "math": ("base/spectral.h", "base/types.h", "math/", "simd/"),
    "base": ("base/", "math/functions.h"),
}
NOT_THE_SYSTEM = (
    *(f"{layer}/" for layer in MAY_INCLUDE),
    "drivers/",
    "simd/",
    "nanobind/",
    "dlpack/",
    "Python.h",
)
# The control register and the spin-wait hint in runtime/ are not vector code, and do not match.
INTRINSIC = re.compile(
    r"\b(_mm\d*_\w+|__m(?:\d{2,3}|mask)\w*|v\w+_[fsu](?:8|16|32|64)(?=\()|(?:float|u?int)\d+x\d+_t"
    r"|\w*intrin\.h|arm_neon\.h)"
)


def native_faults(layer, source):
    code = re.sub(r"//.*", "", source)
    faults = [
        header
        for bracket, header in re.findall(r'#\s*include\s*([<"])([^>"]+)', code)
        if (bracket == '"' or header.startswith(NOT_THE_SYSTEM)) and not header.startswith(MAY_INCLUDE[layer])
    ]
    return faults + ([] if layer == "cpu/simd" else INTRINSIC.findall(code))


def names_from_the_top(source):
    """What a module takes from `samebits` itself, other than its submodules."""
    modules = {path.name.partition(".")[0] for path in PACKAGE.iterdir()}
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module == "samebits":
            names += [alias.name for alias in node.names if alias.name not in modules]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names if alias.name == "samebits"]
    return names


def test_includes_point_down_and_intrinsics_stay_in_simd():
    files = [path.relative_to(NATIVE) for path in NATIVE.rglob("*") if path.suffix in (".h", ".cpp")]
    files = [path for path in files if path.parts[0] != "third_party"]
    assert {str(path.parent) for path in files} == set(MAY_INCLUDE)
    faults = {
        str(path): native_faults(str(path.parent), (NATIVE / path).read_text("utf-8")) for path in files
    }
    assert not {path: found for path, found in faults.items() if found}


@pytest.mark.parametrize(
    ("layer", "line"),
    [
        ("cpu/kernels", '#include "cpu/runtime/isa.h"'),
        ("cpu/kernels", '#include "../runtime/isa.h"'),
        ("cpu/runtime", "#include <drivers/view.h>"),
        ("cpu/drivers", '#include "cpu/kernels/matmul.h"'),
        ("cpu/drivers", "#include <nanobind/nanobind.h>"),
        ("cuda/drivers", '#include "cpu/drivers/matmul.h"'),
        ("cuda/kernels", '#include "cuda/runtime/launch.h"'),
        ("bindings", '#include "simd/simd.h"'),
        ("ops", '#include "graph/plan.h"'),
        ("graph", "#include <nanobind/nanobind.h>"),
        ("math", '#include "cpu/kernels/convert.h"'),
    ],
)
def test_a_planted_include_is_seen(layer, line):
    assert native_faults(layer, line)


@pytest.mark.parametrize("header", ["avx2.h", "avx512.h", "neon.h"])
def test_intrinsics_would_be_seen_elsewhere(header):
    assert len(set(INTRINSIC.findall((NATIVE / "cpu/simd" / header).read_text("utf-8")))) > 10


def test_no_module_imports_the_public_names():
    faults = {str(path): names_from_the_top(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}
    assert not {path: names for path, names in faults.items() if names}
    assert names_from_the_top("from samebits import _core, check\nimport samebits") == ["check", "samebits"]
