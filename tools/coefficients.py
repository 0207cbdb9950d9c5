"""Write native/math/coefficients.h: every fitted or split constant of the elementary functions.

Run `python tools/coefficients.py`. The kernels include that header and the Python reference parses it.
A changed coefficient changes result bits, and so the contract.
"""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import gmpy2
from gmpy2 import erf, erfc, exp, expm1, log, log1p, mpfr, sqrt
from minimax import PRECISION, Function, Real, fit, round_to

HEADER = Path(__file__).resolve().parents[1] / "native/math/coefficients.h"


@dataclass(frozen=True)
class Format:
    """A C++ floating-point type, and how to declare constants of it."""

    name: str
    bits: int

    def pick(self, single: int, double: int) -> int:
        """Choose by precision."""
        return single if self.name == "float" else double

    def literal(self, value: Real) -> str:
        """Spell the nearest value as a hex float."""
        text = re.sub(r"\.?0*p", "p", float(round_to(value, self.bits)).hex(), count=1)
        return text.replace("0xp", "0x0p") + ("F" if self.name == "float" else "")

    def braces(self, values: Sequence[Real], indent: int) -> str:
        """Spell a list, wrapped."""
        text = "{" + ", ".join(map(self.literal, values)) + "}"
        return textwrap.fill(text, 108, initial_indent=" " * indent, subsequent_indent=" " * (indent + 1))

    def constant(self, name: str, value: Real) -> str:
        """Declare one rounded value."""
        return f"  static constexpr {self.name} {name} = {self.literal(value)};"

    def split(self, name: str, value: Real, *widths: int) -> str:
        """Declare a value as a sum of parts, each with the given number of significant bits."""
        parts = []
        for width in widths:
            parts.append(round_to(value, width))
            value -= parts[-1]
        return f"  static constexpr {self.name} {name}[] = {self.braces(parts, 0)};"

    def table(self, name: str, meaning: str, columns: Sequence[Sequence[Real]], error: float) -> str:
        """Declare a piecewise polynomial, its rows padded to the size that `lookup` takes."""
        size = self.pick(8, 16)
        rows = [self.braces([*row, *[0] * (size - len(row))], 6) for row in zip(*columns, strict=True)]
        return (
            f"  // A column for each piece: {meaning}. Fit error {error * 2**self.bits:.2g} u.\n"
            f"  static constexpr {self.name} {name}[][{size}] = {{\n" + ",\n".join(rows) + "};"
        )

    def polynomial(
        self, name: str, meaning: str, function: Function, weight: Function, span: Sequence[Real], terms: int
    ) -> str:
        """Fit and declare a polynomial. The weight turns its error into the result's relative error."""
        coefficients, error = fit(function, weight, span[0], span[1], terms, self.bits)
        return (
            f"  // {meaning}. Fit error {error * 2**self.bits:.2g} u.\n"
            f"  static constexpr {self.name} {name}[] =\n{self.braces(coefficients, 6)};"
        )


def short_point(function: Function, near: Real, bits: int) -> tuple[Real, Real]:
    """Find a floating-point number near the given one where the function is almost a multiple of 2^-15."""
    candidates = []
    start = gmpy2.rint(function(near) * 2**15)
    for step in range(-32, 33):
        value, x = (start + step) / 2**15, near
        slope = (function(x + 2**-40) - function(x)) * 2**40
        for _ in range(10):
            x -= (function(x) - value) / slope
        x = round_to(x, bits)
        candidates.append((abs(function(x) - value), x, value))
    return min(candidates)[1:]


def tail_table(form: Format, name: str, scale: Real, used: int, terms: int) -> str:
    """Fit h(a) = log erfc(scale a) + (scale a)^2 on pieces of half a binade of a + 1. See normal_tail.h."""

    def h(a: Real) -> Real:
        return log(erfc(scale * a)) + (scale * a) ** 2

    edges = [mpfr(2) ** (i // 2) * (1 + i % 2 / 2) - 1 for i in range(used + 1)]
    columns, worst = [], 0.0
    for low, high in pairwise(edges):
        centre, value = short_point(h, (low + high) / 2, form.bits) if low else (mpfr(0), mpfr(0))
        coefficients, error = fit(
            lambda d, centre=centre, value=value: (h(centre + d) - value) / d,  # type: ignore[misc]
            abs,
            low - centre,
            high - centre,
            terms,
            form.bits,
        )
        columns.append([centre, value, *coefficients])
        worst = max(worst, error)
    return form.table(name, "its centre, h there, then P", columns, worst)


def gelu_table(form: Format) -> str:
    """Fit g(a) = log Phi(-a) on pieces around the integers 0 to 7. See gelu.h."""
    ln2 = log(mpfr(2))
    stretch = round_to(ln2, form.bits) / ln2  # the kernel reduces by the rounded ln 2 alone

    def g(a: Real) -> Real:
        return stretch * log(erfc(a / sqrt(2)) / 2)

    def rounding(a: Real) -> Real:
        value, slope = g(a), (g(a + 2**-60) - g(a)) * 2**60
        short = round_to(gmpy2.rint(value * 2**21) / 2**21, form.bits)
        return abs(value - short) + abs(slope - round_to(slope, form.bits)) / 2

    columns, worst = [], 0.0
    for k in range(8):
        centre = min((k + mpfr(i) / 2**21 for i in range(-8000, 8000)), key=rounding) if k else mpfr(0)
        value = round_to(gmpy2.rint(g(centre) * 2**21) / 2**21, form.bits)
        coefficients, error = fit(
            lambda d, centre=centre, value=value: (g(centre + d) - value) / d,  # type: ignore[misc]
            abs,
            max(k - 0.5, 0) - centre,
            k + 0.5 - centre,
            6,
            form.bits,
        )
        columns.append([centre, value, *coefficients])
        worst = max(worst, error)
    return form.table("kGeluNear", "its centre, then the polynomial", columns, worst)


def exponentials(form: Format) -> Iterator[str]:
    """Declare what exp, tanh and the logistic family use."""
    ln2 = log(mpfr(2))
    reach = ln2 / 2 * 1.001  # the rounded quotient may pick the farther multiple of ln 2
    yield form.constant("kLog2E", 1 / ln2)
    yield form.constant("kLn2", ln2)
    yield form.split("kLn2Parts", ln2, form.pick(15, 40), form.bits)
    yield form.polynomial(
        "kExp",
        "e^r = 1 + r + r^2 P(r)",
        lambda r: (expm1(r) - r) / r**2,
        lambda r: r**2 / exp(r),
        (-reach, reach),
        form.pick(5, 10),
    )
    yield form.polynomial(
        "kTanh",
        "(1 - e^-2r) / 2 = r + r^2 P(r)",
        lambda r: (-expm1(-2 * r) / 2 - r) / r**2,
        lambda r: r**2 / abs(expm1(-2 * r) / 2),
        (-reach / 2, reach / 2),
        form.pick(5, 11),
    )
    linear = -2 * sqrt(2 / gmpy2.const_pi())
    yield form.split("kGeluLinear", linear, form.bits - 7, form.bits)
    yield form.split("kGeluCubic", linear * mpfr("0.044715"), form.bits, form.bits)


def logarithms(form: Format) -> Iterator[str]:
    """Declare what log and pow use."""
    root = sqrt(mpfr(2))
    yield form.constant("kSqrtHalf", 1 / root)
    yield form.polynomial(
        "kLog",
        "log(1 + f) = f + f^2 P(f)",
        lambda f: (log1p(f) - f) / f**2,
        lambda f: f**2 / abs(log1p(f)),
        (1 / root - 1, root - 1),
        form.pick(9, 21),
    )
    yield form.split("kTwoThirds", mpfr(2) / 3, form.bits, form.bits)
    yield form.polynomial(
        "kAtanh",
        "2 atanh s = 2 s + 2/3 s^3 + s^5 P(s^2)",
        lambda z: (2 * gmpy2.atanh(sqrt(z)) / sqrt(z) - 2 - 2 * z / 3) / z**2,
        lambda z: z**2 / 2,
        (0, ((root - 1) / (root + 1)) ** 2),
        form.pick(3, 8),
    )


def error_functions(form: Format) -> Iterator[str]:
    """Declare what erf and gelu use."""
    yield form.polynomial(
        "kErfNear",
        "erf x = x + x P(x^2) below 1",
        lambda z: erf(sqrt(z)) / sqrt(z) - 1,
        lambda z: sqrt(z) / erf(sqrt(z)),
        (0, 1),
        form.pick(7, 13),
    )
    yield form.polynomial(
        "kErfFar",
        "erf x = 1 - exp(P(x - 1) - x^2) from 1",
        lambda d: log(erfc(d + 1)) + (d + 1) ** 2,
        lambda d: erfc(d + 1),
        (0, form.pick(3, 5)),
        form.pick(6, 17),
    )
    yield tail_table(form, "kGelu", sqrt(mpfr(0.5)), form.pick(8, 11), form.pick(6, 16))
    if form.name == "float":
        yield gelu_table(form)


def circular(form: Format) -> Iterator[str]:
    """Declare what sin and cos use."""
    pi = gmpy2.const_pi()
    span = (0, (pi / 4 * 1.01) ** 2)
    yield form.constant("kTwoOverPi", 2 / pi)
    yield form.split("kHalfPi", pi / 2, form.bits, form.bits, form.bits)
    yield form.polynomial(
        "kSin",
        "sin r = r + r^3 P(r^2)",
        lambda z: (gmpy2.sin(sqrt(z)) / sqrt(z) - 1) / z,
        lambda z: z * sqrt(z) / gmpy2.sin(sqrt(z)),
        span,
        form.pick(3, 6),
    )
    yield form.polynomial(
        "kCos",
        "cos r = 1 + r^2 P(r^2)",
        lambda z: (gmpy2.cos(sqrt(z)) - 1) / z,
        lambda z: z / gmpy2.cos(sqrt(z)),
        span,
        form.pick(4, 7),
    )


def erfinv_ratio(t: Real) -> Real:
    """Return erfinv(y) / y, where t^2 = -log(1 - y^2)."""
    y, x = sqrt(-expm1(-t * t)), t
    for _ in range(12):
        x += log(erfc(x) / (1 - y)) * erfc(x) * exp(x * x) * sqrt(gmpy2.const_pi()) / 2
    return x / y


def float64_only(form: Format) -> Iterator[str]:
    """Declare what the functions use whose float32 version goes through float64."""
    stirling = (log(2 * gmpy2.const_pi()) - 1) / 2
    yield form.split("kLn10", log(mpfr(10)), form.bits, form.bits)
    yield form.split("kLogPi", log(gmpy2.const_pi()), form.bits, form.bits)
    yield form.split("kStirling", stirling, form.bits, form.bits)
    yield form.constant("kHalfSqrtPi", sqrt(gmpy2.const_pi()) / 2)
    yield form.polynomial(
        "kAtan",
        "atan t = t + t^3 P(t^2) up to 1",
        lambda z: (gmpy2.atan(sqrt(z)) / sqrt(z) - 1) / z,
        lambda z: z * sqrt(z) / gmpy2.atan(sqrt(z)),
        (0, 1),
        21,
    )
    yield tail_table(form, "kErfc", mpfr(1), 10, 16)
    yield form.polynomial(
        "kErfinv",
        "A first guess: erfinv y = y P(t - 3), t^2 = -log(1 - y^2)",
        lambda d: erfinv_ratio(d + 3),
        lambda _: mpfr(1),
        (-3, 3.01),
        22,
    )
    yield form.polynomial(
        "kLgamma",
        "lgamma z = (z - 1/2) (log z - 1) + kStirling + P(1 / z^2) / z from 10",
        lambda w: (gmpy2.lngamma(z := 1 / sqrt(w)) - (z - 0.5) * (log(z) - 1) - stirling) * z,
        sqrt,
        (0, 0.01),
        6,
    )
    yield form.polynomial(
        "kDigamma",
        "digamma z = log z - 1 / 2z + P(1 / z^2) / z^2 from 10",
        lambda w: (gmpy2.digamma(z := 1 / sqrt(w)) - log(z) + 0.5 / z) / w,
        lambda w: w,
        (0, 0.01),
        6,
    )


def two_over_pi_words() -> str:
    """Declare enough bits of 2 / pi to reduce the largest float64."""
    count = 21
    with gmpy2.context(precision=64 * count + 64):
        bits = int(gmpy2.floor(2 / gmpy2.const_pi() * 2 ** (64 * (count - 1))))
    words = ", ".join(f"0x{bits >> 64 * i & 2**64 - 1:016x}" for i in reversed(range(count)))
    return (
        "// 2 / pi in base 2^64. The first word is its integer part.\n"
        f"constexpr uint64_t kTwoOverPiWords[] = {{\n{textwrap.indent(textwrap.fill(words, 104), '    ')}}};"
    )


def header() -> str:
    """Return the text of the header."""
    lines = [
        "// Generated by tools/coefficients.py. Polynomials list their constant term first. u is the unit",
        "// roundoff, 2^-24 or 2^-53. Other arrays are one number as a sum of parts.",
        '#pragma once\n\n#include "simd/simd.h"\n\nnamespace sb::SB_ISA::math {\n',
        "template <class T>\nstruct Coefficients;\n\n// clang-format off",
    ]
    for form in (Format("float", 24), Format("double", 53)):
        lines.append(f"template <>\nstruct Coefficients<{form.name}> {{")
        for family in (exponentials, logarithms, error_functions, circular):
            lines.extend(family(form))
        if form.name == "double":
            lines.extend(float64_only(form))
        lines.append("};\n")
    lines += [two_over_pi_words(), "// clang-format on\n\n}  // namespace sb::SB_ISA::math\n"]
    return "\n".join(lines)


if __name__ == "__main__":
    with gmpy2.context(precision=PRECISION):
        HEADER.write_text(header())
