"""Symbolic sizes, by the private interfaces of torch's compiler."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest.mock import patch

import torch
from sympy import Eq, Ne
from sympy.core.relational import Relational
from sympy.logic.boolalg import Boolean
from torch import SymBool, SymFloat, SymInt
from torch.fx.experimental import symbolic_shapes
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.value_ranges import ValueRanges

from samebits.torch import _frames

_GO_BETWEENS = (__name__, "torch.fx.experimental.")
_NEVER_CLIP = frozenset(
    {"contiguous", "flatten", "reshape", "reshape_as", "unflatten", "view", "view_as"}
    | {"linear", "matmul", "multi_head_attention_forward", "scaled_dot_product_attention"}
)

is_certain: Callable[[Any], bool] = symbolic_shapes.statically_known_true


def example_of(size: Any) -> int:
    """What it was in the traced call. Unlike `int`, this adds no guard."""
    if not isinstance(size, SymInt):
        return int(size)
    if size.node.hint is None:
        raise ValueError("a size depends on a tensor's values")
    return int(size.node.hint)


def typical_of(size: Any) -> int:
    """As `example_of`, but as if each free size had been at least 2, so that strides show their order."""
    expression = expression_of(size)
    if isinstance(expression, int):
        return expression
    example_of(size)
    examples = size.node.shape_env.size_hint
    return int(expression.xreplace({symbol: max(examples(symbol), 2) for symbol in expression.free_symbols}))


def fixed(number: SymFloat | SymBool) -> float | bool:
    """Its value, under a guard. Torch's formula for a float may round otherwise than Python did."""
    if isinstance(number, SymBool):
        with in_op(None):
            return bool(number)
    for symbol in number.node.expr.free_symbols:
        number.node.shape_env.evaluate_expr(symbol)
    return float(number.node.hint)


def expression_of(size: Any) -> Any:
    """An int if the guards so far fix it. Otherwise something that is equal for equal formulas."""
    if not isinstance(size, SymInt):
        return size
    expression = size.node.expr
    return int(expression) if expression.is_number else expression


def settled(x: Any) -> Any:
    """A plain number if the guards so far fix it, since some of torch's functions take no other."""
    if isinstance(x, SymBool) and is_certain(torch.sym_not(x)):
        return False
    return number if isinstance(number := expression_of(x), int) else x


def symbol_of(size: Any) -> str | None:
    """The name of a size that Dynamo took from an input."""
    return str(size.node._expr) if isinstance(size, SymInt) and size.node._expr.is_Symbol else None


def symbols_in(size: Any) -> set[str]:
    return set(map(str, getattr(expression_of(size), "free_symbols", ())))


def evaluator(symbols: Sequence[str], sizes: Sequence[Any]) -> Callable[..., tuple[int, ...]]:
    """A function from the symbols' values to those of the sizes."""
    printer: Any = PythonPrinter()
    formulas = "".join(f"{printer.doprint(expression_of(size))}, " for size in sizes)
    return eval(f"lambda {', '.join(symbols)}: ({formulas})", {"math": math, "torch": torch})


class _Thread(threading.local):
    op: str | None = None
    includes_one = False


_thread = _Thread()


@contextlib.contextmanager
def in_op(name: str | None) -> Iterator[None]:
    """The shape rules of the torch function of this name run in here. None stands for the model's Python."""
    before, _thread.op = _thread.op, name
    try:
        yield
    finally:
        _thread.op = before


def guard_ones(sizes: Sequence[Any]) -> None:
    """Where it matters which of these are 1, the graph holds only for calls that agree with this one."""
    with in_op(None):
        for size in sizes:
            if size == 1 and isinstance(size, SymInt) and _thread.includes_one:
                raise ValueError("a size of 1 matters, and was taken for a larger one")


@contextlib.contextmanager
def including_one() -> Iterator[None]:
    """A size ranges from 1, where torch would start at 2 and compile 1 apart.

    Its shape rules ask about 1 all the time, but only to save a copy or a stride. They get the answer for
    larger sizes, with no guard. The model's Python is told the truth, and so is a rule that clips a slice.
    The few ops that change with a size of 1 call `guard_ones`.
    """
    create_symbol, evaluate = ShapeEnv.create_symbol, ShapeEnv.evaluate_expr

    def symbol_from_one(env: Any, value: Any, source: Any, *args: Any, **options: Any) -> Any:
        if "do_not_specialize_zero_one" not in options or value == 0:
            return create_symbol(env, value, source, *args, **options)
        with patch.object(env, "_default_value_range", lambda *_: ValueRanges(1, int_oo)):
            options["do_not_specialize_zero_one"] = True
            return create_symbol(env, value, source, *args, **options)

    def as_for_larger(env: Any, test: Any, *args: Any, **options: Any) -> Any:
        if _thread.op is not None and isinstance(test, Boolean):
            parts = [x for x in test.atoms(Relational) if isinstance(x, Eq | Ne) or _layout_rule_asks()]
            known = {x: answer for x in parts if (answer := _for_larger_sizes(env, x)) is not None}
            if known:
                return evaluate(env, test.xreplace(known))
        return evaluate(env, test, *args, **options)

    with (
        patch.object(ShapeEnv, "create_symbol", symbol_from_one),
        patch.object(ShapeEnv, "evaluate_expr", as_for_larger),
        patch.object(_thread, "includes_one", True),
    ):
        yield


def _for_larger_sizes(env: Any, test: Any) -> Any:
    ranges = [(symbol, env.var_to_range[symbol]) for symbol in test.free_symbols]
    larger = [(symbol, ValueRanges(2, r.upper) if r.lower == 1 < r.upper else r) for symbol, r in ranges]
    return env._maybe_evaluate_static(test, var_to_range=tuple(larger))


def _layout_rule_asks() -> bool:
    if _thread.op in _NEVER_CLIP:
        return True
    callers = (frame.f_globals.get("__name__", "") for frame in _frames.frames())
    asker = next(name for name in callers if not name.startswith(_GO_BETWEENS) and name != "torch")
    return asker in ("torch._prims", "torch._prims_common")
