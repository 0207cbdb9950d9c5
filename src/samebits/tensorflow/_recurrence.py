"""Finds the loops in which Keras steps an LSTM or a GRU cell, which are the `recurrent` primitive."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from samebits._ops import primitives
from samebits._ops.arrays import dtype_of, same_shape, smaller
from samebits._ops.graph import branch, containers, recorded
from samebits.tensorflow._graph import Graph, Node, Value

LARGEST_LAYER = 1 << 16  # features that the primitive takes


def _lstm(with_bias: bool) -> list[Any]:
    """The new h and c. A tuple is an op and its inputs, and a string names a value."""
    gates: Any = ("Add", ("MatMul", "x", "w_x"), ("MatMul", "h", "w_h"))
    i, f, g, o = ((f"Part {n} of 4", ("Add", gates, "bias") if with_bias else gates) for n in range(4))
    c = ("Add", ("Mul", ("Sigmoid", f), "c"), ("Mul", ("Sigmoid", i), ("Tanh", g)))
    return [("Mul", ("Sigmoid", o), ("Tanh", c)), c]


def _gru(with_bias: bool) -> list[Any]:
    of_x: Any = ("MatMul", "x", "w_x")
    of_h: Any = ("MatMul", "h", "w_h")
    if with_bias:
        of_x, of_h = ("Add", of_x, "bias_x"), ("Add", of_h, "bias_h")
    x_parts, h_parts = ([(f"Part {n} of 3", product) for n in range(3)] for product in (of_x, of_h))
    update, reset = (("Sigmoid", ("Add", x_parts[n], h_parts[n])) for n in range(2))
    fresh = ("Tanh", ("Add", x_parts[2], ("Mul", reset, h_parts[2])))
    return [("Add", ("Mul", update, "h"), ("Mul", ("OneMinus", update), fresh))]


_CELLS = [cell(with_bias) for cell in (_lstm, _gru) for with_bias in (True, False)]


class _NoMatch(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _NoMatch


def _is_number(value: Value, number: int) -> bool:
    return value.constant is not None and np.array_equal(value.constant, number)


def _spelling(node: Node, value: Value) -> tuple[str, Sequence[Value]]:
    """The op that makes a value, and its inputs, as the cells above spell them."""
    match node.type, node.inputs:
        case "AddV2", inputs:
            return "Add", inputs
        case "BiasAdd", inputs if node["data_format"] == "NHWC":
            return "Add", inputs
        case "MatMul", _ if node["transpose_a"] or node["transpose_b"]:
            return "Other", ()
        case "Sub", [one, x] if _is_number(one, 1):
            return "OneMinus", [x]
        case "Split", [axis, x] if _is_number(axis, 1) or _is_number(axis, -1):
            return f"Part {node.outputs.index(value)} of {len(node.outputs)}", [x]
        case "StridedSlice", [x, *bounds] if x.shape.rank == 2 and x.shape[1]:
            return _columns(node, x.shape[1], [bound.constant for bound in bounds]), [x]
    return node.type, node.inputs


def _columns(node: Node, width: int, bounds: Sequence[Any]) -> str:
    """Which of several equal parts x[:, start:stop] is."""
    begin, end, *others = (
        node[f"{name}_mask"] for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    )
    if (
        any(others)
        or not begin & end & 1
        or any(np.shape(b) != (2,) for b in bounds)
        or (bounds[2] != 1).any()
    ):
        return "Other"
    start, stop = 0 if begin & 2 else int(bounds[0][1]), width if end & 2 else int(bounds[1][1])
    size = stop - start
    is_part = 0 <= start < stop <= width and start % size == width % size == 0
    return f"Part {start // size} of {width // size}" if is_part else "Other"


def _matches(pattern: Any, value: Value, makers: Mapping[Value, Node], found: dict[str, Value]) -> bool:
    if isinstance(pattern, str):
        return found.setdefault(pattern, value) is value
    if value not in makers:
        return False
    op, inputs = _spelling(makers[value], value)
    return op == pattern[0] and all(
        _matches(part, x, makers, found) for part, x in zip(pattern[1:], inputs, strict=True)
    )


def _find_cell(body: Graph, makers: Mapping[Value, Node]) -> tuple[dict[str, Value], list[int]]:
    """The values that a cell names, and the places of its h and c in the loop's state."""
    for cell in _CELLS:
        for place, result in enumerate(body.outputs):
            found = {"h": body.inputs[place]}
            if result.dtype not in (tf.float32, tf.float64) or not _matches(cell[0], result, makers, found):
                continue
            if "c" not in found:
                return found, [place]
            _require(found["c"] in body.inputs)
            c_place = body.inputs.index(found["c"])
            _require(_matches(cell[1], body.outputs[c_place], makers, found))
            return found, [place, c_place]
    raise _NoMatch


@dataclass(frozen=True)
class Recurrence:
    """Each number is a place in the loop's state."""

    sequence: Value  # the tensor, outside the loop, whose rows are its steps
    time: int
    states: Sequence[int]
    names: Sequence[str]  # of the weights and biases
    weights: Graph  # works them out from the part of the state that never changes
    counters: Sequence[int]
    # The loop runs while each of these counters is below its limit: a place, or a 0-d array.
    limits: Sequence[tuple[int, Any]]
    # The lists that receive h, each with whether it keeps every step or only the latest.
    outputs: Sequence[tuple[int, bool]]

    def record(
        self, x: Any, state: Sequence[Any], weights: Sequence[Any], loop: Callable[[], list[Any]]
    ) -> list[Any]:
        """`loop` still runs whatever is out of the ordinary, so that it raises the same errors."""
        given = dict(zip(self.names, weights, strict=True))
        w_x, w_h = given.pop("w_x"), given.pop("w_h")
        h, *cell = (state[place] for place in self.states)
        steps, rows, features = x.shape
        left = [
            (state[end] if type(end) is int else end).tolist() - state[i].tolist() for i, end in self.limits
        ]
        fits = (state[self.time].tolist() == 0) & (steps > 0) & (features == w_x.shape[0])
        fits = fits & (smaller(left[0], left[-1]) == steps)
        for values in (h, *cell):
            fits = fits & same_shape(values.shape, (rows, w_h.shape[0]))
        for place, every in self.outputs:
            fits = fits & (containers.length(state[place]).tolist() == (steps if every else 1))

        def layer() -> list[Any]:
            keeps_all = any(every for _, every in self.outputs)
            y = primitives.empty(recorded(x), (steps, *h.shape), dtype_of(x)) if keeps_all else None
            turned = w_x.swapaxes(0, 1), w_h.swapaxes(0, 1)
            c = cell[0] if cell else None
            y, *last = primitives.recurrent(x, y, h, c, *turned, **given, blends=not cell)
            changed = dict(zip(self.states, last, strict=False))
            for place, every in self.outputs:
                changed[place] = containers.unstack(y if every else last[0][None])
            for place in self.counters:
                count = primitives.convert(primitives.size(x, 0), dtype_of(state[place]))
                changed[place] = primitives.integer_add(state[place], count)
            return [changed.get(place, value) for place, value in enumerate(state)]

        return layer() if fits is True else loop() if fits is False else branch(fits, [loop, layer])


def find_recurrence(node: Node, outer: Graph) -> Recurrence | None:
    try:
        _require(node.type == "While" and not node.has_effect)
        return _recurrence(node, outer)
    except _NoMatch:
        return None


def _recurrence(loop: Node, outer: Graph) -> Recurrence:
    condition, body = loop.graphs
    makers = {
        value: node for graph in (outer, *loop.graphs) for node in graph.nodes for value in node.outputs
    }
    places = {value: i for graph in loop.graphs for i, value in enumerate(graph.inputs)}
    fixed = [i for i, value in enumerate(body.inputs) if body.outputs[i] is value]

    def operands(value: Value, op_type: str) -> list[Value]:
        _require(value in makers and makers[value].type == op_type)
        return makers[value].inputs

    def place(value: Value, among: Sequence[int]) -> int:
        _require(places.get(value, -1) in among)
        return places[value]

    def limits(test: Value) -> list[tuple[int, Any]]:
        if test in makers and makers[test].type == "LogicalAnd":
            return [limit for part in makers[test].inputs for limit in limits(part)]
        counter, limit = operands(test, "Less")
        _require(limit.shape.rank == 0)
        return [(place(counter, counters), place(limit, fixed) if limit.constant is None else limit.constant)]

    found, states = _find_cell(body, makers)
    items, time, _ = operands(found["x"], "TensorListGetItem")
    sequence, _ = operands(loop.inputs[place(items, fixed)], "TensorListFromTensor")
    counters, outputs = [], []
    for i, (before, after) in enumerate(zip(body.inputs, body.outputs, strict=True)):
        if i in fixed or i in states:
            continue
        if after.dtype.is_integer:
            counter, step = operands(after, "AddV2")
            _require(counter is before and before.shape.rank == 0 and _is_number(step, 1))
            counters.append(i)
        else:
            tensors, index, item = operands(after, "TensorListSetItem")
            _require(tensors is before and item is body.outputs[states[0]])
            _require(index is time or _is_number(index, 0))
            outputs.append((i, index is time))

    names = [name for name in found if name.startswith(("w_", "bias"))]
    weights = Graph(body.inputs, body.nodes, [found[name] for name in names])
    weights.prune()
    used = {*weights.outputs, *(value for node in weights.nodes for value in node.inputs)}
    _require(all(i in fixed for i, value in enumerate(body.inputs) if value in used))
    _check_sizes(found, gates=4 if len(states) == 2 else 3)
    _require(sequence.shape.rank == 3 and all(loop.inputs[i].shape.rank == 2 for i in states))
    _require(len(bounds := limits(condition.outputs[0])) <= 2)
    return Recurrence(sequence, place(time, counters), states, names, weights, counters, bounds, outputs)


def _check_sizes(found: Mapping[str, Value], gates: int) -> None:
    _require(found["w_x"].shape.rank == found["w_h"].shape.rank == 2)
    inputs, hidden = found["w_x"].shape[0], found["w_h"].shape[0]
    _require(inputs and hidden and max(inputs, hidden) <= LARGEST_LAYER)
    _require(found["w_x"].shape[1] == found["w_h"].shape[1] == gates * hidden)
    _require(all(value.shape == [gates * hidden] for name, value in found.items() if "bias" in name))
