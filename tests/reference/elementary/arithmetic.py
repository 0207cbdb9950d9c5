"""IEEE-754 arithmetic on single numbers, and the constants of the kernels.

Inside `precision(dtype)`, every operator on gmpy2 numbers rounds as that dtype does, subnormals included.
"""

import ast
import re
from contextlib import AbstractContextManager
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import gmpy2
import numpy as np
from gmpy2 import fma, mpfr

Real = Any  # gmpy2 ships no types
Pair = tuple[Real, Real]  # an unevaluated sum, the larger part first
T = TypeVar("T")

HEADER = Path(__file__).resolve().parents[3] / "native/math/coefficients.h"


def precision(dtype: np.dtype) -> AbstractContextManager[Any]:
    """Return the context in which arithmetic is that of the dtype."""
    return gmpy2.ieee(8 * dtype.itemsize)


def pick(for_float32: T, for_float64: T) -> T:
    """Choose by the current precision."""
    return for_float32 if gmpy2.get_context().precision == 24 else for_float64


@cache
def _parse(c_type: str, name: str) -> Real:
    section = HEADER.read_text().split(f"struct Coefficients<{c_type}>")[1]
    text = re.findall(rf"constexpr {c_type} {name}\b[^=]*=([^;]*);", section)[0]
    text = re.sub(r"(-?0x[0-9a-f.]+p[-+]\d+)F?", lambda match: repr(float.fromhex(match[1])), text)
    values = ast.literal_eval(text.strip().replace("{", "[").replace("}", "]"))
    return np.asarray(np.frompyfunc(mpfr, 1, 1)(values), dtype=object).tolist()


def constant(name: str) -> Real:
    """Return a number, list or table from the generated header that the kernels include."""
    return _parse(pick("float", "double"), name)


def polynomial(x: Real, coefficients: list[Real]) -> Real:
    """Evaluate by Horner's rule in x^2, over pairs of terms."""
    terms = [fma(odd, x, even) for even, odd in zip(coefficients[::2], coefficients[1::2], strict=False)]
    total = coefficients[-1] if len(coefficients) % 2 else terms.pop()
    for term in reversed(terms):
        total = fma(total, x * x, term)
    return total


def nearest_integer(a: Real, b: Real, offset: int = 0) -> int:
    """Round the exact product a b to an integer n. A tie makes n + offset even."""
    return round(Fraction(float(a)) * Fraction(float(b)) + offset) - offset


def scale(x: Real, n: int) -> Real:
    """Return x 2^n, rounded once."""
    return gmpy2.mul_2exp(x, n) if n >= 0 else gmpy2.div_2exp(x, -n)


def exact_product(a: Real, b: Real) -> Pair:
    """Return a b and its rounding error."""
    return a * b, fma(a, b, -(a * b))


def ordered_sum(a: Real, b: Real) -> Pair:
    """Return a + b and its rounding error, for |a| >= |b|."""
    return a + b, (a - (a + b)) + b


def product(a: Pair, b: Pair) -> Pair:
    """Multiply two pairs."""
    high, low = exact_product(a[0], b[0])
    return high, fma(a[0], b[1], fma(a[1], b[0], low))
