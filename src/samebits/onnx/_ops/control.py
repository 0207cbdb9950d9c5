"""Branches and loops, which become part of the plan's structure.

Their graphs hold recorded values, so a plan can call back for a part of such a node, but never for all of it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samebits._ops import graph as plans
from samebits._ops import movement, primitives, shapes
from samebits._ops.arrays import DType, dtype_of, flip, move_axes, scalar
from samebits._ops.graph import NotRecordable, Type, Value, containers, require
from samebits._ops.table import NO_KERNEL, Unsupported
from samebits.onnx._node import Node
from samebits.onnx._table import Family
from samebits.onnx._types import Declared, numpy_dtype
from samebits.onnx._values import (
    Subgraph,
    axis_of,
    is_recording,
    lasting_type,
    operand,
    packed,
    sized,
    type_of,
    whatever_its_rank,
)

family = Family("control")

# From the step's number and the state: whether to go on, the new state, and this step's outputs.
_Step = Callable[[Any, Sequence[Any]], tuple[Any, Sequence[Any], Sequence[Any]]]


def _scalar(x: Any, dtype: DType, what: str) -> Any:
    def checked(x: Any) -> Any:
        if isinstance(x, tuple) or x is None or dtype_of(x) is not dtype:
            raise TypeError(f"{what} must be one {numpy_dtype(dtype)}")
        return primitives.reshape(x, ()) if x.ndim else x

    return whatever_its_rank(checked, x, Type(dtype, ()))


def _check_counts(body: Subgraph, inputs: int, outputs: int) -> None:
    found = len(body.graph.inputs), len(body.graph.outputs)
    if found[0] != inputs or found[1] < outputs:
        raise ValueError(
            f"its graph needs {inputs} inputs and {outputs} outputs, not {found[0]} and {found[1]}"
        )


@family.exact("If")
def branch(node: Node, condition: Any, *, then_branch: Subgraph, else_branch: Subgraph) -> Any:
    for body in (then_branch, else_branch):
        _check_counts(body, 0, len(node.outputs))
    condition = _scalar(condition, DType.boolean, "the condition")
    if not isinstance(condition, Value):
        return (then_branch if condition else else_branch).run(())
    found: list[list[Type]] = []

    def run(body: Subgraph) -> list[Any]:
        results = [*map(packed, body.run(())[: len(node.outputs)])]
        found.append([lasting_type(x) for x in results])
        return results

    results = plans.branch(condition, [lambda: run(else_branch), lambda: run(then_branch)])
    return [x.assuming(_common(*kinds)) for x, *kinds in zip(results, *found, strict=True)]


def _common(a: Type, b: Type) -> Type:
    if a.sizes is None or b.sizes is None or len(a.sizes) != len(b.sizes):
        return Type(a.dtype if a.dtype is b.dtype else None)
    sizes = tuple(m if m == n else None for m, n in zip(a.sizes, b.sizes, strict=True))
    return Type(a.dtype if a.dtype is b.dtype else None, sizes)


class _Changes(Exception):
    """A step changed something that the loop's state was taken to keep. It holds the types that do last."""


def _stacked(items: Sequence[Any], declared: Declared) -> Any:
    if items:
        return movement.stack(items, 0)
    sizes = [size or 0 for size in declared.type.sizes or ()]
    return np.zeros((0, *sizes), numpy_dtype(declared.dtype or DType.float32))


def _stacked_list(items: Value, kind: Type, declared: Declared) -> Any:
    if kind.dtype is None or kind.sizes is None:
        return plans.on_host(lambda held: [_stacked(held.items, declared)], [items], [Type(kind.dtype)])[0]
    without_steps = np.array([size or 0 for size in kind.sizes], np.int64)
    result = containers.stack(items, without_steps, scalar(0, kind.dtype))
    return result.assuming(Type(kind.dtype, (None, *kind.sizes)))


def _record_loop(
    step: _Step, most: Any, goes_on: Any, state: Sequence[Any], kinds: list[Type], outputs: Sequence[Declared]
) -> list[Any]:
    output_kinds: list[Type] = []

    def test(number: Any, goes_on: Any, *_: Any) -> Any:
        return goes_on if most is None else primitives.integer_minimum(goes_on, primitives.less(number, most))

    def body(number: Any, _: Any, *rest: Any) -> list[Any]:
        goes_on, new, made = step(number, rest[: len(state)])
        new = [*map(packed, new)]
        if (lasting := [_common(kind, lasting_type(x)) for kind, x in zip(kinds, new, strict=True)]) != kinds:
            raise _Changes(lasting)
        output_kinds[:] = (lasting_type(x) for x in made)
        lists = map(containers.push, rest[len(state) :], made)
        return [primitives.integer_add(number, operand(1)), goes_on, *new, *lists]

    lists = [containers.new_list(operand(0), operand(-1)) for _ in outputs]
    types = [Type(DType.int64, ()), Type(DType.boolean, ()), *kinds, *[Type()] * len(lists)]
    results = plans.loop(test, body, [operand(0), goes_on, *state, *lists], types)[2:]
    return [*results[: len(state)], *map(_stacked_list, results[len(state) :], output_kinds, outputs)]


def _loop(
    step: _Step, most: Any, goes_on: Any, state: Sequence[Any], outputs: Sequence[Declared]
) -> list[Any]:
    """Gives the last state, and then the steps' outputs, stacked."""
    if not is_recording():
        steps: list[Sequence[Any]] = []
        while goes_on and (most is None or len(steps) < most):
            goes_on, state, made = step(operand(len(steps)), state)
            steps.append(made)
        return [*state, *(_stacked([made[i] for made in steps], each) for i, each in enumerate(outputs))]
    state = [*map(packed, state)]
    kinds = [lasting_type(x) for x in state]
    while True:  # each round knows less, so this ends
        try:
            return _record_loop(step, most, goes_on, state, kinds, outputs)
        except _Changes as changes:
            (kinds,) = changes.args


@family.exact("Loop")
def loop(node: Node, most: Any = None, condition: Any = None, *state: Any, body: Subgraph) -> Any:
    count, true = len(state), np.array(True)
    _check_counts(body, 2 + count, 1 + max(len(node.outputs), count))

    def step(number: Any, state: Sequence[Any]) -> tuple[Any, Sequence[Any], Sequence[Any]]:
        counters = (
            primitives.reshape(x, [1] * len(declared.shape)) if declared.shape else x
            for x, declared in zip((number, true), body.graph.inputs, strict=False)
        )
        goes_on, *results = body.run([*counters, *state])
        return _scalar(goes_on, DType.boolean, "the body's condition"), results[:count], results[count:]

    most = None if most is None else _scalar(most, DType.int64, "the trip count")
    condition = true if condition is None else _scalar(condition, DType.boolean, "the condition")
    return _loop(step, most, condition, state, body.graph.outputs[1 + count :])


def _steps_first(x: Any, axis: int, reverse: int) -> Any:
    def turned(x: Any) -> Any:
        moved = move_axes(x, [axis_of(x, axis)], [0])
        return sized(flip(moved, [0] * bool(reverse)), moved.shape)

    return whatever_its_rank(turned, x, Type(type_of(x).dtype))


def _steps_at(x: Any, axis: int, reverse: int) -> Any:
    def turned(x: Any) -> Any:
        return move_axes(sized(flip(x, [0] * bool(reverse)), x.shape), [0], [axis_of(x, axis)])

    return whatever_its_rank(turned, x, Type(type_of(x).dtype)) if axis or reverse else x


def _row(x: Any, number: Any) -> Any:
    try:
        return sized(primitives.pick(x, 0, number.tolist()), x.shape[1:])
    except NotRecordable:
        return plans.on_host(lambda x, number: [x[number, ...]], [x, number], [Type(type_of(x).dtype)])[0]


def _over_rows(
    run: Callable[[list[Any]], list[Any]],
    state: Sequence[Any],
    inputs: Sequence[Any],
    outputs: Sequence[Declared],
) -> list[Any]:
    """`run` takes the state and a row of each input, and gives the new state and a row of each output."""
    length = Type(DType.int64, ())
    lengths = [whatever_its_rank(_length, x, length).tolist() for x in inputs]
    for other in lengths[1:]:
        require(other == lengths[0], lambda *n: f"its inputs have {n[0]} and {n[1]} steps", lengths[0], other)

    def step(number: Any, state: Sequence[Any]) -> tuple[Any, Sequence[Any], Sequence[Any]]:
        results = run([*state, *(_row(x, number) for x in inputs)])
        return np.array(True), results[: len(state)], results[len(state) :]

    return _loop(step, operand(lengths[0]), np.array(True), state, outputs)


def _length(x: Any) -> Any:
    return shapes.tensor_of(x.shape[0])


def _per_value(setting: list[int] | None, count: int) -> list[int]:
    if setting and len(setting) != count:
        raise ValueError(f"its axes and directions must be {count} each, not {len(setting)}")
    return setting or [0] * count


@family.exact("Scan")
def scan(
    node: Node,
    *values: Any,
    body: Subgraph,
    num_scan_inputs: int,
    directions: list[int] | None = None,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
) -> Any:
    if node.version < 9 and values[0] is not None:
        raise Unsupported(f"{NO_KERNEL} with lengths")
    values = values[1:] if node.version < 9 else values
    if not 0 <= (count := len(values) - num_scan_inputs) < len(values):
        raise ValueError(f"{num_scan_inputs} of its {len(values)} inputs cannot be scanned")
    _check_counts(body, len(values), max(len(node.outputs), count))
    outputs = body.graph.outputs[count:]
    ways_in = [_per_value(x, num_scan_inputs) for x in (scan_input_axes, directions or scan_input_directions)]
    ways_out = [_per_value(x, len(outputs)) for x in (scan_output_axes, scan_output_directions)]

    def run(values: Sequence[Any]) -> list[Any]:
        results = _over_rows(
            body.run, values[:count], [*map(_steps_first, values[count:], *ways_in)], outputs
        )
        return [*results[:count], *map(_steps_at, results[count:], *ways_out)]

    # In opset 8, every value has the rows of a batch on its first axis.
    return run(values) if node.version >= 9 else _over_rows(run, (), values, body.graph.outputs)
