"""Prints Markdown tables of our time as a share of the peer's. Run it on an otherwise idle machine."""

import argparse
import importlib
import os
import subprocess
import sys

from threadpoolctl import threadpool_info

import samebits as sb
from benchmarks.timing import AVX2_ONLY

SUITES = (
    "matmul",
    "rows",
    "single_ops",
    "skip_masked",
    "rolling",
    "linalg",
    "models",
    "compiled",
    "keras_models",
    "sklearn_models",
    "random",
    "distributions",
    "distributed",
    "trainer",
    "strategy",
    "audit",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; default: all"
    )
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contender gets")
    parser.add_argument("--avx2", action="store_true", help="hold every contender to AVX2")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    if arguments.here:
        blas = [pool["architecture"] for pool in threadpool_info() if pool["internal_api"] == "openblas"]
        print(f"\n## {arguments.suites[0]} (samebits on {sb.info()['isa']}, OpenBLAS on {', '.join(blas)})")
        importlib.import_module(f"benchmarks.{arguments.suites[0]}").run(arguments.rounds)
        return
    # Each suite has a process of its own, in which OpenBLAS is free to pick its best kernels.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    for suite in arguments.suites or SUITES:
        command = [sys.executable, "-m", "benchmarks", suite, "--here", f"--rounds={arguments.rounds}"]
        subprocess.run(command, env=environment | (AVX2_ONLY if arguments.avx2 else {}), check=True)


if __name__ == "__main__":
    main()
