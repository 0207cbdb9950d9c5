"""Runs clang-tidy on all the C++, and on the kernels once for each instruction set."""

import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

import nanobind

ROOT = Path(__file__).parents[1]
KERNELS = sorted(ROOT.glob("native/cpu/kernels/*.cpp"))
EMULATOR = ROOT / "tests/cuda/emulator"
FLAGS = ["-std=c++20", "-Wall", "-Wextra", "-Wno-psabi", f"-I{ROOT / 'native'}", f"-I{ROOT / 'native/cpu'}"]
INSTRUCTION_SETS = {
    "x86_64": [["-DSB_AVX2", "-march=x86-64-v3"], ["-DSB_AVX512", "-march=x86-64-v4"]],
    "aarch64": [["-DSB_NEON"]],
}


# What a line at the margin defines: a macro, a type, a function or a constant.
DEFINED = re.compile(
    r"^(?:#define|struct|class|enum class|enum|using) (\w+)|^(?!namespace)\w[^=({\n]*?(\w+) ?[=({]",
    re.MULTILINE,
)


def groups(sources: Iterable[Path]) -> list[list[Path]]:
    """Sources of one folder that define no name twice. Read as one unit, they parse their headers once."""
    found: list[tuple[list[Path], set[str]]] = []
    for source in sources:
        names = {a or b for a, b in DEFINED.findall(source.read_text("utf-8"))}
        fitting = (group for group in found if group[0][0].parent == source.parent and not group[1] & names)
        if group := next(fitting, None):
            group[0].append(source)
            group[1].update(names)
        else:
            found.append(([source], names))
    return [members for members, _ in found]


def units() -> Iterator[tuple[Path, list[str]]]:
    python = ["-isystem", sysconfig.get_path("include"), "-isystem", nanobind.include_dir()]
    python += ["-isystem", str(ROOT / "native/third_party")]
    cuda_header = next(file for file in metadata.files("nvidia-cuda-runtime") or () if file.name == "cuda.h")
    python += ["-isystem", str(Path(cuda_header.locate()).parent), f"-I{EMULATOR}"]
    sources = [*ROOT.glob("native/**/*.cpp"), *ROOT.glob("tests/native/**/*.cpp"), *EMULATOR.glob("*.cpp")]
    for source, *others in groups(sorted(sources)):
        yield source, [*python, *(f"-include{other}" for other in others)]
    gpu_kernels = sorted(ROOT.glob("native/cuda/kernels/*.h"))
    # They are only headers, and clang-tidy needs a source: an empty one.
    yield Path(os.devnull), ["-xc++", f"-I{EMULATOR}", *(f"-include{path}" for path in gpu_kernels)]
    for machine, variants in INSTRUCTION_SETS.items():
        target = f"{machine}-linux-gnu"
        if machine == platform.machine().replace("arm64", "aarch64"):
            yield from ((source, flags) for source in KERNELS for flags in variants)
        elif shutil.which(f"{target}-g++"):
            yield from ((source, [f"--target={target}", *flags]) for source in KERNELS for flags in variants)
        else:
            print(f"Skipping the {machine} kernels: their headers come with {target}-g++.")


def main() -> int:
    failures = 0
    for source, flags in units():
        command = [
            "clang-tidy",
            "--quiet",
            f"--config-file={ROOT / '.clang-tidy'}",
            str(source),
            "--",
            *FLAGS,
            *flags,
        ]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            failures += 1
            print(" ".join(command), result.stdout, result.stderr, sep="\n", flush=True)
    print(f"clang-tidy: {failures} units with findings")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
