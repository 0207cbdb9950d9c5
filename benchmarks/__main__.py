"""`python -m benchmarks [SUITE ...]` prints Markdown tables of ratios. Run it on an otherwise idle machine."""

import argparse
import importlib

import samebits as sb

SUITES = ("matmul", "models")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; default: all"
    )
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contender gets")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    print(f"samebits {sb.__version__} on {sb.info()['isa']}")
    for suite in arguments.suites or SUITES:
        importlib.import_module(f"benchmarks.{suite}").run(arguments.rounds)


if __name__ == "__main__":
    main()
