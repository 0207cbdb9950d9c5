"""Arithmetic made of several steps."""

from samebits._ops.formula import Term, formula, where


def has_other_sign(rest: Term, divisor: Term) -> Term:
    return (rest < 0) * (divisor > 0) + (rest > 0) * (divisor < 0)


@formula
def remainder(a: Term, b: Term) -> Term:
    """As Python's %, which has the sign of the divisor."""
    rest = a.fmod(b)
    return where(has_other_sign(rest, b), rest + b, rest)
