"""Runs a loop that only steps an LSTM cell through a list as one call of the core's recurrent layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from samebits import _core
from samebits.tensorflow import _patterns
from samebits.tensorflow._graph import Graph, Node, Value
from samebits.tensorflow._ops.lists import TensorList
from samebits.tensorflow._table import Kernel
from samebits.tensorflow._tensors import Variable


class _NoMatch(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _NoMatch


@dataclass(frozen=True)
class _Plan:
    """Each number is a position in the loop's state."""

    inputs: int
    time: int
    h: int
    c: int
    weights: Sequence[int]
    counters: Sequence[int]
    # The loop runs while each of these counters is below its limit: a position, or a 0-d array.
    limits: Sequence[tuple[int, Any]]
    # The lists that receive h, each with whether it keeps every step or only the latest.
    outputs: Sequence[tuple[int, bool]]


def _plan(condition: Graph, body: Graph) -> _Plan:
    makers = {value: node for graph in (condition, body) for node in graph.nodes for value in node.outputs}
    positions = {value: i for graph in (condition, body) for i, value in enumerate(graph.inputs)}
    fixed = [i for i, value in enumerate(body.inputs) if body.outputs[i] is value]

    def operands(value: Value, op_type: str) -> list[Value]:
        _require(value in makers and makers[value].type == op_type)
        return makers[value].inputs

    def position(value: Value, among: Sequence[int] = range(len(body.inputs))) -> int:
        _require(positions.get(value, -1) in among)
        return positions[value]

    def limits(test: Value) -> list[tuple[int, Any]]:
        if test in makers and makers[test].type == "LogicalAnd":
            return [limit for part in makers[test].inputs for limit in limits(part)]
        counter, limit = operands(test, "Less")
        _require(limit.shape.rank == 0)
        return [
            (
                position(counter, counters),
                position(limit, fixed) if limit.constant is None else limit.constant,
            )
        ]

    cells = [node for node in body.nodes if node.type == "LstmCell"]
    _require(len(cells) == 1)
    x, h, c, *weights = cells[0].inputs
    inputs, time, _ = operands(x, "TensorListGetItem")
    states = [position(h), position(c)]
    _require([body.outputs[i] for i in states] == cells[0].outputs)
    counters, outputs = [], []
    for i, (before, after) in enumerate(zip(body.inputs, body.outputs, strict=True)):
        if i in fixed or i in states:
            continue
        if after.dtype.is_integer:
            counter, step = operands(after, "AddV2")
            _require(counter is before and before.shape.rank == 0 and np.array_equal(step.constant, 1))
            counters.append(i)
        else:
            tensors, index, item = operands(after, "TensorListSetItem")
            _require(
                tensors is before and item is cells[0].outputs[0] and (index is time or index.constant == 0)
            )
            outputs.append((i, index is time))
    sources = [operands(value, "ReadVariableOp")[0] if value in makers else value for value in weights]
    return _Plan(
        position(inputs, fixed),
        position(time, counters),
        states[0],
        states[1],
        [position(value, fixed) for value in sources],
        counters,
        limits(condition.outputs[0]),
        outputs,
    )


def speed_up(node: Node, loop: Kernel) -> Kernel:
    """`loop` still runs whatever is out of the ordinary, so that it raises the same errors."""
    try:
        _require(node.type == "While" and not node.has_effect)
        plan = _plan(node.graphs[0], _patterns.replace_layers(node.graphs[1]))
    except _NoMatch:
        return loop
    return lambda *state: _run(plan, list(state)) or loop(*state)


def _run(plan: _Plan, state: list[Any]) -> list[Any] | None:
    steps = min(int(state[end] if type(end) is int else end) - int(state[i]) for i, end in plan.limits)
    h, c, items = state[plan.h], state[plan.c], state[plan.inputs].items
    w, u, bias = (state[i].value if type(state[i]) is Variable else state[i] for i in plan.weights)
    if not (
        state[plan.time] == 0
        and 0 < steps == len(items)
        and h.shape == c.shape
        and {getattr(item, "shape", None) for item in items} == {(len(h), len(w))}
        and all(len(state[i].items) == (steps if every else 1) for i, every in plan.outputs)
    ):
        return None
    y = np.empty((steps if any(every for _, every in plan.outputs) else 1, *h.shape), h.dtype)
    if len(y) < steps:  # every step writes to the same place
        y = np.ndarray((steps, *h.shape), h.dtype, y, 0, (0, *y.strides[1:]))
    state[plan.h], state[plan.c] = _core.recurrent(np.array(items), y, h, c, w.T, u.T, bias=bias)
    for i, every in plan.outputs:
        state[i] = TensorList(list(y if every else y[-1:]), state[i].shape)
    for i in plan.counters:
        state[i] = state[i] + steps
    return state
