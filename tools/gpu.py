"""Builds samebits on a machine with a GPU, checks it there and times it. It needs no network.

Each part is meant to take under 10 minutes, and adds its output to one file of results. Python needs a CUDA
build of torch, nanobind, scikit-build-core, transformers, pytest, hypothesis, ml_dtypes and threadpoolctl.
The part `sweep` also needs expecttest.
"""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
BUILT = ROOT / "build/gpu/site"
PYTHON = sys.executable
PYTEST = [PYTHON, "-m", "pytest", "-q", "-rs", "-p", "no:cacheprovider", "tests/cuda/front_end"]

_INSTALL = ["install", "--quiet", "--no-index", "--no-build-isolation", "--no-deps", "--target"]
PARTS = {
    "build": [[PYTHON, "-m", "pip", *_INSTALL, str(BUILT), "."], [PYTHON, "-m", "samebits", "info"]],
    "selftest": [[PYTHON, "-m", "samebits", "selftest", "--device", "cuda", "--torch"]],
    "models": [[PYTHON, "tests/cuda/models.py", "cuda"], [PYTHON, "-m", "samebits", "demo"]],
    "cases": [PYTEST, [PYTHON, "tests/cuda/huge_product.py", "cuda"]],
    "sweep": [[*PYTEST, "-m", "slow", "-k", "op_db"]],
    "benchmark": [[PYTHON, "-m", "benchmarks.gpu"]],
}


def run(command: list[str], results: Path) -> bool:
    environment = os.environ | {"PYTHONPATH": str(BUILT), "PYTHONUNBUFFERED": "1"}
    start = time.monotonic()
    with results.open("a", buffering=1) as file:

        def note(line: str) -> None:
            print(line, end="", flush=True)
            file.write(line)

        note(f"\n$ {' '.join(command[1:])}\n")
        with subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            for line in process.stdout or ():
                note(line)
        verdict = "passed" if process.returncode == 0 else f"FAILED with status {process.returncode}"
        note(f"{verdict}, after {time.monotonic() - start:.0f} s\n")
    return process.returncode == 0


def build(results: Path, asked: bool) -> bool:
    """Unless it was asked for, only if a source has changed since the last time."""
    sources = [ROOT / "CMakeLists.txt", *(ROOT / "native").rglob("*.*"), *(ROOT / "src").rglob("*.*")]
    contents = (path.read_bytes() for path in sorted(sources) if path.suffix != ".pyc")
    stamp = BUILT / hashlib.sha256(b"".join(contents)).hexdigest()
    if asked or not stamp.exists():
        shutil.rmtree(BUILT, ignore_errors=True)
        if not all(run(command, results) for command in PARTS["build"]):
            return False
        stamp.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument(
        "--results", type=Path, default=os.environ.get("RESULTS", BUILT.parent / "results.txt")
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    parts = arguments.parts or list(PARTS)
    arguments.results.parent.mkdir(parents=True, exist_ok=True)
    if not build(arguments.results, "build" in parts):
        return 1
    # Without a GPU, the tests would pass on their stand-in for one.
    if not run([PYTHON, "-c", "import torch; print(torch.cuda.get_device_name())"], arguments.results):
        return 1
    passed = [run(command, arguments.results) for part in parts if part != "build" for command in PARTS[part]]
    print(f"\nThe results are in {arguments.results}")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
