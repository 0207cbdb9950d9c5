"""Elementwise formulas that run in one pass over memory.

    @formula
    def tanh_gradient(grad: Term, y: Term) -> Term:
        return grad * (1 - y * y)

The function is traced once. The result takes arrays and Python numbers, with `out=` and `dtype=` as the
core's elementwise functions do, and has the bits of calling those one at a time, in the order written.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, TypeAlias

from samebits import _core

_Steps: TypeAlias = list[float | tuple[str, list[int]]]


class Formula(Protocol):
    def __call__(self, *operands: Any, out: Any = None, dtype: _core.DType | None = None) -> Any: ...


def _operator(name: str, swapped: bool = False) -> Callable[["Term", "Term | float"], "Term"]:
    return lambda a, b: _apply(name, b, a) if swapped else _apply(name, a, b)


class Term:
    """A value in a formula. Its methods are the core's elementwise functions, as in `x.exp()`, and also
    abs, floor, rint, copysign, fmod and equal. A comparison gives 1 or 0.
    """

    def __init__(self, steps: _Steps, inputs: int, number: int) -> None:
        self._steps, self._inputs, self._number = steps, inputs, number

    def _record(self, step: float | tuple[str, list[int]]) -> "Term":
        self._steps.append(step)
        return Term(self._steps, self._inputs, self._inputs + len(self._steps) - 1)

    def __getattr__(self, name: str) -> Callable[..., "Term"]:
        return partial(_apply, name, self)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on its values; use where()")

    def __neg__(self) -> "Term":
        return self * -1

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swapped=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swapped=True)


def _apply(name: str, *operands: Term | float) -> Term:
    known = next(operand for operand in operands if isinstance(operand, Term))
    terms = [x if isinstance(x, Term) else known._record(float(x)) for x in operands]
    return known._record((name, [term._number for term in terms]))


def where(test: Term, yes: Term | float, no: Term | float) -> Term:
    return _apply("where", test, yes, no)


def _trace(function: Callable[..., Term], round_each_step: bool) -> Formula:
    count = len(inspect.signature(function).parameters)
    steps: _Steps = []
    result = function(*(Term(steps, count, i) for i in range(count)))
    if not steps or result._number != count + len(steps) - 1:
        result.identity()
    return _core.formula(count, steps, round_each_step)


def formula(function: Callable[..., Term]) -> Formula:
    """Works in the compute type, and rounds once to a half type."""
    return _trace(function, round_each_step=False)


def stepwise(function: Callable[..., Term]) -> Formula:
    """Rounds to a half type after each step, as a fused op must to equal its unfused spelling."""
    return _trace(function, round_each_step=True)
