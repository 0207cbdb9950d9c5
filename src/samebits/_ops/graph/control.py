"""Loops, branches, checks and calls back to Python. Each runs at once, unless a recording is open.

In a plan, a loop's state and the results of all these are arrays of their own, even where they were only
passed on. So write to one only if no other name for it is read again.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samebits import _core
from samebits._ops.graph.recording import current
from samebits._ops.graph.values import Extent, Size, Type, Value


def _type_of(x: Any) -> Type:
    """Without its sizes, which may change from step to step or from branch to branch."""
    if isinstance(x, Value):
        return x.type._replace(sizes=None if x.type.sizes is None else (None,) * x.ndim)
    try:
        return Type(_core.dtype_of(x), (None,) * x.ndim)
    except TypeError:  # strings, and None
        return Type()


def _common_type(values: Sequence[Any]) -> Type:
    dtypes, sizes, devices = zip(*map(_type_of, values), strict=True)
    dtype, shape = (parts[0] if len(set(parts)) == 1 else None for parts in (dtypes, sizes))
    return Type(dtype, shape, devices[0])


def _as_choice(x: Any) -> Any:
    """A plan takes any Python number for a float."""
    return np.array(x, np.int64) if isinstance(x, int) else x


def loop(
    condition: Callable[..., Any],
    body: Callable[..., Sequence[Any]],
    state: Sequence[Any],
    types: Sequence[Type] | None = None,
) -> list[Any]:
    """`state = body(*state)` while `condition(*state)`. Both may read values from outside.

    `types` hold at every step. By default, each part of the state keeps its dtype and rank.
    """
    recorder = current.get()
    if recorder is None:
        while condition(*state):
            state = body(*state)
        return list(state)
    kinds = [*map(_type_of, state)] if types is None else types
    tests: list[_core.Block] = []

    def step(*parameters: Value) -> Sequence[Any]:
        # Sizes read next to the body's parameters would come too late for the condition.
        def test() -> list[Any]:
            return [_as_choice(condition(*map(recorder.seen_from_here, parameters)))]

        tests.append(recorder.block(test, ())[0])
        return body(*parameters)

    steps, results = recorder.block(step, kinds)
    for kind, result in zip(kinds, map(_type_of, results), strict=False):
        if None not in (kind.dtype, result.dtype) and kind.dtype is not result.dtype:
            raise TypeError(f"a loop's state cannot change from {kind.dtype} to {result.dtype}")
        if kind.sizes is not None and result.sizes is not None and len(kind.sizes) != len(result.sizes):
            raise ValueError(
                f"a loop's state cannot change from {len(kind.sizes)} dimensions to {len(result.sizes)}"
            )
    return recorder.add(
        lambda label, slot: _core.Op.loop(label, slot, tests[0], steps, list(state)), kinds, "loop"
    )


def branch(choice: Any, branches: Sequence[Callable[[], Sequence[Any]]]) -> list[Any]:
    """Calls the branch of this number, or else the last. False is 0, and True is 1."""
    recorder = current.get()
    if recorder is None:
        number = int(choice)
        return list(branches[number if 0 <= number < len(branches) else -1]())
    blocks, results = zip(*(recorder.block(function, ()) for function in branches), strict=True)
    choice = _as_choice(choice)
    types = [_common_type(values) for values in zip(*results, strict=True)]
    return recorder.add(lambda label, slot: _core.Op.branch(label, slot, choice, blocks), types, "branch")


def on_host(
    function: Callable[..., Sequence[Any]], inputs: Sequence[Any], types: Sequence[Type]
) -> list[Any]:
    """`function(*inputs)` in Python. It must give results of these types, and write to no input."""
    recorder = current.get()
    if recorder is None:
        return list(function(*inputs))
    number = len(recorder.host_functions)
    recorder.host_functions.append(function)
    name = getattr(function, "__name__", "a call to Python")
    return recorder.add(
        lambda label, slot: _core.Op.host(label, slot, number, list(inputs), len(types)), types, name
    )


def require(holds: bool | Size, message: Callable[..., str], *sizes: Extent) -> None:
    """Raises ValueError(message(*sizes)) unless it holds. A plan calls back to Python only to raise."""

    if holds is True:
        return

    def fail(*known: Any) -> Sequence[Any]:
        raise ValueError(message(*map(operator.index, known)))

    if isinstance(holds, Size) or (not holds and any(isinstance(size, Size) for size in sizes)):
        test, *values = (x if isinstance(x, Size) else np.array(x, np.int64) for x in (holds, *sizes))
        branch(test, [lambda: on_host(fail, values, ()), lambda: ()])
    elif not holds:
        fail(*sizes)
