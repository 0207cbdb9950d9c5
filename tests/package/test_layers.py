"""The layers of docs/architecture.md where import-linter cannot see: the C++, and the package's own names."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NATIVE, PACKAGE = ROOT / "native", ROOT / "src/samebits"

# These two are compiled for every CPU. The rest of kernels/ is compiled once for each instruction set.
KERNEL_INTERFACE = ("kernels/table.h", "kernels/types.h")
MAY_INCLUDE = {
    "bindings": ("bindings/", "drivers/", "runtime/", *KERNEL_INTERFACE, "nanobind/"),
    "drivers": ("drivers/", "runtime/", *KERNEL_INTERFACE),
    "runtime": ("runtime/", *KERNEL_INTERFACE),
    "kernels": ("kernels/", "simd/"),
    "simd": ("simd/",),
}
NOT_THE_SYSTEM = (*(f"{layer}/" for layer in MAY_INCLUDE), "nanobind/", "Python.h")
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
    return faults + ([] if layer == "simd" else INTRINSIC.findall(code))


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
    assert {path.parts[0] for path in files} == set(MAY_INCLUDE)
    faults = {str(path): native_faults(path.parts[0], (NATIVE / path).read_text("utf-8")) for path in files}
    assert not {path: found for path, found in faults.items() if found}


@pytest.mark.parametrize(
    ("layer", "line"),
    [
        ("kernels", '#include "runtime/isa.h"'),
        ("kernels", '#include "../runtime/isa.h"'),
        ("runtime", "#include <drivers/view.h>"),
        ("drivers", '#include "kernels/matmul.h"'),
        ("drivers", "#include <nanobind/nanobind.h>"),
        ("bindings", '#include "simd/simd.h"'),
    ],
)
def test_a_planted_include_is_seen(layer, line):
    assert native_faults(layer, line)


@pytest.mark.parametrize("header", ["avx2.h", "avx512.h", "neon.h"])
def test_intrinsics_would_be_seen_elsewhere(header):
    assert len(set(INTRINSIC.findall((NATIVE / "simd" / header).read_text("utf-8")))) > 10


def test_no_module_imports_the_public_names():
    faults = {str(path): names_from_the_top(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}
    assert not {path: names for path, names in faults.items() if names}
    assert names_from_the_top("from samebits import _core, check\nimport samebits") == ["check", "samebits"]
