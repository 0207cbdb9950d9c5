"""A build for a platform or compiler that cannot work stops at once, and says why."""

import subprocess
from pathlib import Path

import pytest
from native.programs import tool

ROOT = Path(__file__).parents[2]


def configure(folder, compiler, version, processor="x86_64", pointer_size=8):
    """Describes a toolchain to CMake as if it had found it, and returns the status and the errors."""
    facts = {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": processor,
        "CMAKE_CXX_COMPILER_ID": compiler,
        "CMAKE_CXX_COMPILER_VERSION": version,
        "CMAKE_SIZEOF_VOID_P": pointer_size,
    }
    (folder / "facts.cmake").write_text("".join(f"set({name} {value})\n" for name, value in facts.items()))
    options = [f"-DCMAKE_PROJECT_INCLUDE={folder / 'facts.cmake'}", "-DSAMEBITS_TEST_DRIVERS=ON"]
    result = subprocess.run(
        [tool("cmake"), "-S", ROOT, "-B", folder, *options], capture_output=True, text=True
    )
    return result.returncode, " ".join(result.stderr.split())


@pytest.mark.parametrize(
    ("toolchain", "message"),
    [
        (("GNU", "9.4.0"), "needs GCC 11 or Clang 14 or newer, not GNU 9.4.0"),
        (("Clang", "13.0.1"), "not Clang 13.0.1"),
        (("IntelLLVM", "2025.0"), "not IntelLLVM 2025.0"),
        (("GNU", "12.2.0", "ppc64le"), "not 64-bit ppc64le"),
        (("GNU", "12.2.0", "aarch64", 4), "not 32-bit aarch64"),
    ],
)
def test_an_unsupported_toolchain_is_named(tmp_path, toolchain, message):
    status, errors = configure(tmp_path, *toolchain)
    assert status == 1
    assert message in errors


def test_the_oldest_supported_compiler_is_accepted(tmp_path):
    assert configure(tmp_path, "GNU", "11.1.0") == (0, "")
