"""Runs clang-tidy on all the C++, and on the kernels once for each instruction set."""

import platform
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import nanobind

ROOT = Path(__file__).parents[1]
KERNELS = ROOT / "native/kernels/table.cpp"
FLAGS = ["-std=c++20", "-Wall", "-Wextra", "-Wno-psabi", f"-I{ROOT / 'native'}"]
INSTRUCTION_SETS = {
    "x86_64": [["-DSB_AVX2", "-march=x86-64-v3"], ["-DSB_AVX512", "-march=x86-64-v4"]],
    "aarch64": [["-DSB_NEON"]],
}


def units() -> Iterator[tuple[Path, list[str]]]:
    python = ["-isystem", sysconfig.get_path("include"), "-isystem", nanobind.include_dir()]
    for source in sorted([*ROOT.glob("native/**/*.cpp"), *ROOT.glob("tests/native/**/*.cpp")]):
        yield source, python
    for machine, variants in INSTRUCTION_SETS.items():
        target = f"{machine}-linux-gnu"
        if machine == platform.machine().replace("arm64", "aarch64"):
            yield from ((KERNELS, flags) for flags in variants)
        elif shutil.which(f"{target}-g++"):
            yield from ((KERNELS, [f"--target={target}", *flags]) for flags in variants)
        else:
            print(f"Skipping the {machine} kernels: their headers come with {target}-g++.")


def main() -> int:
    failures = 0
    for source, flags in units():
        command = ["clang-tidy", "--quiet", str(source), "--", *FLAGS, *flags]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            failures += 1
            print(" ".join(command), result.stdout, result.stderr, sep="\n", flush=True)
    print(f"clang-tidy: {failures} units with findings")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
