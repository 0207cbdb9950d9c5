"""Measure the error of the elementary functions, and exit with 1 if one passes its bound.

Run `python tools/sweep.py [NAME ...]`. Each unary function meets all 2^32 float32 inputs, against the
float64 functions of NumPy and SciPy. float64 and the binary functions are sampled, against MPFR.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import special

from samebits import _core
from samebits._ops import primitives

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from reference.elementary.accuracy import DEFINITIONS, errors
from reference.elementary.samples import random_arguments, special_arguments

Arguments = list[np.ndarray]
Reference = Callable[[np.ndarray], np.ndarray]

BLOCK = 1 << 15  # its temporaries stay in the second-level cache
SIGN = np.uint32(1 << 31)


def gated(gate: Reference) -> Reference:
    """Return x gate(x), with the limit -0 at -infinity."""
    return lambda x: np.maximum(x, -1e300) * gate(x)


# For the functions that NumPy and SciPy do not have under our name.
REFERENCES: dict[str, Reference] = {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": gated(lambda x: 1 / (1 + np.exp(-x))),
    "gelu": gated(special.ndtr),
    "gelu_tanh": gated(lambda x: 1 / (1 + np.exp(-np.sqrt(8 / np.pi) * (x + 0.044715 * x * x * x)))),
    "softplus": lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.minimum(abs(x), 200))),
    "lgamma": lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)),
}
# f(-x) / f(x), where symmetry saves half of the reference's work. The kernel still meets both signs.
PARITY = dict.fromkeys(["tanh", "erf", "erfinv", "sin", "tan", "asin", "atan", "sinh", "asinh", "atanh"], -1)
PARITY |= {"cos": 1, "cosh": 1}


def block_error(results: np.ndarray, true: np.ndarray, absolute: bool) -> tuple[float, int]:
    """Return the worst error among the results that are not correctly rounded, and its index."""
    wrong = np.flatnonzero(results.view(np.uint32) != true.astype(np.float32).view(np.uint32))
    if not len(wrong):
        return 0, 0
    got, true = results[wrong].astype(np.float64), true[wrong]
    binade = (true.view(np.uint64) & np.uint64(0x7FF << 52)).view(np.float64)
    last_place = np.clip(binade, 1 if absolute else 2.0**-126, 2.0**127) * 2.0**-23
    error = abs(np.clip(got, -(2.0**128), 2.0**128) - true) / last_place
    if not absolute:
        error[np.signbit(got) != np.signbit(true)] = np.inf
    error[np.isnan(error)] = np.inf
    error[np.isnan(got) & np.isnan(true)] = 0
    return error.max(), wrong[error.argmax()]


def sweep(name: str) -> tuple[float, Arguments]:
    """Return the worst error over every float32, and where it is."""
    kernel = getattr(primitives, name)
    reference = REFERENCES.get(name) or getattr(np, name, None) or getattr(special, name)
    offsets, results = np.arange(BLOCK, dtype=np.uint32), np.empty(BLOCK, np.float32)
    worst, where = 0.0, np.zeros(1, np.float32)
    for start in range(0, 1 << 31, BLOCK):
        mirrored = None
        for first in (np.uint32(start), np.uint32(start) | SIGN):
            x = (offsets + first).view(np.float32)
            got = kernel(x, out=results)
            bits = got.view(np.uint32)
            # Blocks with one result are saturated, or outside the domain, where the references are slow.
            # The true function is monotonic over such a block, so its ends hold the worst error.
            if (bits[0] == bits[-1] and (bits == bits[0]).all()) or (
                np.isnan(got[0]) and np.isnan(got).all()
            ):
                x, got = x[[0, -1]], got[[0, -1]]
                true = reference(x.astype(np.float64))
            elif mirrored is not None:
                true = mirrored
            else:
                true = reference(x.astype(np.float64))
                mirrored = true * PARITY[name] if name in PARITY else None
            error, index = block_error(got, true, DEFINITIONS[name].absolute)
            if error > worst:
                worst, where = error, x[[index]]
    return max(worst, 0.5), [where]


def sample(name: str, dtype: np.dtype, count: int) -> tuple[float, Arguments]:
    """Return the worst error over the special values and that many random arguments, and where it is."""
    parts = zip(special_arguments(name, dtype), random_arguments(name, dtype, count, seed=1), strict=True)
    arguments = [np.concatenate(part) for part in parts]
    error = errors(name, getattr(primitives, name)(*arguments), *arguments)
    return error.max(), [argument[[error.argmax()]] for argument in arguments]


def main() -> int:
    """Print one line for each function and dtype."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: every function")
    parser.add_argument("--samples", type=int, default=500_000, help="for each sampled function and dtype")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in DEFINITIONS]:
        parser.error(f"no such function: {', '.join(unknown)}. Choose from {', '.join(DEFINITIONS)}.")
    _core.set_thread_count(1, True)
    failed = False
    for name in options.names or DEFINITIONS:
        definition = DEFINITIONS[name]
        for dtype in (np.dtype(np.float32), np.dtype(np.float64)):
            exhaustive = definition.arity == 1 and dtype == np.float32
            with np.errstate(all="ignore"):
                error, arguments = sweep(name) if exhaustive else sample(name, dtype, options.samples)
            holds = error <= definition.ulps
            failed |= not holds
            print(
                f"{name:10}{dtype}  {'all' if exhaustive else options.samples:>8} inputs  {error:6.3f} ulp",
                f" {'within' if holds else 'PAST'} {definition.ulps:<4}",
                f"at {', '.join(float(argument[0]).hex() for argument in arguments)}" if error > 0.5 else "",
                flush=True,
            )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
