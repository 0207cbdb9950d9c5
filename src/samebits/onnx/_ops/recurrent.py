"""LSTM, GRU and plain recurrent layers, with torch's definitions.

A layer that torch has too runs as the fused kernel. Any other setting, and lengths, make a plan call back for
a loop over the steps, which has the kernel's bits wherever both apply.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from samebits._ops import activation, arithmetic, movement, primitives
from samebits._ops.arrays import cast, dtype_of, require_shape, scalar, widen
from samebits._ops.graph import NotRecordable
from samebits._ops.table import Handler
from samebits.onnx._node import Node
from samebits.onnx._ops.activation import as_written, hard_sigmoid
from samebits.onnx._ops.movement import check_lengths
from samebits.onnx._table import Family
from samebits.onnx._values import is_recorded, reshaped, sized

family = Family("recurrent")

# Each function, and the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Handler, tuple[float, ...]]] = {
    "Relu": (primitives.relu, ()),
    "Tanh": (primitives.tanh, ()),
    "Sigmoid": (primitives.sigmoid, ()),
    "Softsign": (activation.softsign, ()),
    "Softplus": (primitives.softplus, ()),
    "LeakyRelu": (activation.leaky_relu, (0.01,)),
    "Elu": (activation.elu, (1.0,)),
    "ThresholdedRelu": (lambda x, edge: activation.threshold(x, edge, 0.0), (1.0,)),
    "HardSigmoid": (lambda x, alpha, beta: hard_sigmoid(None, x, alpha=alpha, beta=beta), (0.2, 0.5)),
    "Affine": (lambda x, alpha, beta: primitives.add(primitives.multiply(x, alpha), beta), (1.0, 0.0)),
    "ScaledTanh": (
        lambda x, alpha, beta: primitives.multiply(primitives.tanh(primitives.multiply(x, beta)), alpha),
        (1.0, 1.0),
    ),
}
_USUAL = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
# For each of torch's gates, its place among ONNX's.
_GATES = {"LSTM": (0, 2, 3, 1), "GRU": (1, 0, 2), "RNN": (0,)}
_MOST_FUSED_FEATURES = 65536

family.choices(
    "LSTM GRU RNN", activations=_ACTIVATIONS, direction=("forward", "reverse", "bidirectional"), layout=(0, 1)
)


class _Weights(NamedTuple):
    """Of one direction, with the gates in torch's order."""

    x: Any
    h: Any
    bias_x: Any
    bias_h: Any


def _reordered(x: Any, gates: Sequence[int], hidden: int) -> Any:
    parts = [x[gate * hidden : (gate + 1) * hidden] for gate in gates]
    return sized(primitives.concatenate(parts, 0), x.shape)


def _functions(node: Node) -> Iterator[Callable[[Any], Any]]:
    """Those that take an alpha or a beta use up the lists in turn."""
    given = [iter(node.attributes.get(name, ())) for name in ("activation_alpha", "activation_beta")]
    for name in node.attributes.get("activations") or _USUAL[node.type] * 2:
        function, defaults = _ACTIVATIONS[name]
        numbers = [as_written(next(left, default)) for left, default in zip(given, defaults, strict=False)]
        yield functools.partial(lambda function, numbers, x: function(x, *numbers), function, numbers)


class _Cell:
    """One step, in the compute type. Every multiply and add rounds, as in the kernel."""

    def __init__(self, node: Node, weights: _Weights, functions: Sequence[Handler], peepholes: Any) -> None:
        self._settings, self._functions = node.attributes, functions
        self._weights = _Weights(*(None if x is None else widen(x) for x in weights))
        self._peepholes = [None] * 3 if peepholes is None else np.split(widen(peepholes), 3)
        steps: dict[str, Handler] = {"LSTM": self._lstm, "GRU": self._gru, "RNN": self._plain}
        self._step = steps[node.type]

    def __call__(self, x: Any, *state: Any) -> list[Any]:
        from_x = primitives.linear(widen(x), self._weights.x, self._weights.bias_x)
        return [cast(new, dtype_of(x)) for new in self._step(from_x, *map(widen, state))]

    def _from_h(self, h: Any, rows: slice = slice(None)) -> Any:
        bias = self._weights.bias_h
        return primitives.linear(h, self._weights.h[rows], None if bias is None else bias[rows])

    def _gate(self, function: int, total: Any, peephole: Any = None, c: Any = None) -> Any:
        total = total if peephole is None else arithmetic.add_scaled(total, c, peephole)
        if edge := self._settings.get("clip"):
            total = activation.clip(total, -as_written(edge), as_written(edge))
        return self._functions[function](total)

    def _plain(self, from_x: Any, h: Any) -> list[Any]:
        return [self._gate(0, primitives.add(self._from_h(h), from_x))]

    def _lstm(self, from_x: Any, h: Any, c: Any) -> list[Any]:
        write, forget, candidate, output = np.split(primitives.add(self._from_h(h), from_x), 4, 1)
        for_write, for_output, for_forget = self._peepholes
        write = self._gate(0, write, for_write, c)
        is_coupled = self._settings["input_forget"]
        forget = primitives.subtract(1.0, write) if is_coupled else self._gate(0, forget, for_forget, c)
        c = arithmetic.add_scaled(primitives.multiply(forget, c), write, self._gate(1, candidate))
        return [primitives.multiply(self._gate(0, output, for_output, c), self._functions[2](c)), c]

    def _gru(self, from_x: Any, h: Any) -> list[Any]:
        gates, fresh = slice(2 * h.shape[1]), slice(2 * h.shape[1], None)
        reset, update = np.split(
            self._gate(0, primitives.add(self._from_h(h, gates), from_x[:, gates])), 2, 1
        )
        if self._settings["linear_before_reset"]:
            kept = primitives.multiply(self._from_h(h, fresh), reset)
        else:
            kept = self._from_h(primitives.multiply(h, reset), fresh)
        new = self._gate(1, primitives.add(from_x[:, fresh], kept))
        return [arithmetic.add_scaled(new, primitives.subtract(h, new), update)]


def _by_steps(cell: _Cell, x: Any, state: list[Any], lengths: Any, reverse: bool) -> list[Any]:
    """Past a row's length its outputs are 0, and its state stays."""
    y = np.zeros((len(x), *state[0].shape), x.dtype)
    state = [part.copy() for part in state]
    for t in range(len(x))[:: -1 if reverse else 1]:
        rows = slice(None) if lengths is None else np.flatnonzero(t < lengths)
        for part, new in zip(state, cell(x[t, rows], *(part[rows] for part in state)), strict=True):
            part[rows] = new
        y[t, rows] = state[0][rows]
    return [y, *state]


def _fused(x: Any, state: list[Any], weights: _Weights, reverse: bool) -> list[Any]:
    h, c = state[0], state[1] if len(state) > 1 else None
    sizes = (*x.shape[:2], weights.h.shape[1])
    y, *last = primitives.recurrent(
        x, primitives.empty(x, sizes, dtype_of(x)), h, c, *weights, reverse=reverse
    )
    return [sized(y, sizes), *(sized(part, sizes[1:]) for part in last[: len(state)])]


def _is_torchs(node: Node, directions: int) -> bool:
    settings, usual = node.attributes, _USUAL[node.type] * directions
    has_extras = (
        settings.get("clip") or settings.get("input_forget") or settings.get("linear_before_reset") == 0
    )
    return node.type != "RNN" and not has_extras and (settings.get("activations") or usual) == usual


@family.kernel("LSTM GRU RNN")
@family.reading("activations activation_alpha activation_beta clip input_forget linear_before_reset")
def layer(
    node: Node,
    x: Any,
    w_x: Any,
    w_h: Any,
    bias: Any = None,
    lengths: Any = None,
    h: Any = None,
    c: Any = None,
    peepholes: Any = None,
    *,
    direction: str,
    hidden_size: int | None = None,
    layout: int = 0,
) -> Any:
    given = [h, c] if node.type == "LSTM" else [h]
    if any(each is not None and each.ndim != 3 for each in (x, w_x, w_h, *given)):
        raise ValueError("the input, the weights and the first state must be 3-d")
    x, *given = (each.swapaxes(0, 1) if layout and each is not None else each for each in (x, *given))
    (steps, rows, inputs), hidden = x.shape, hidden_size or operator.index(w_h.shape[2])
    gates, directions = _GATES[node.type], 2 if direction == "bidirectional" else 1
    width = len(gates) * hidden
    zeros = primitives.broadcast_to(scalar(0, dtype_of(x)), (directions, rows, hidden))
    first = [sized(zeros, (directions, rows, hidden)) if each is None else each for each in given]
    for what, each, sizes in (
        ("the input weight", w_x, (width, inputs)),
        ("the hidden weight", w_h, (width, hidden)),
        ("the bias", bias, (2 * width,)),
        ("the peepholes", peepholes, (3 * hidden,)),
        *(("the first state", each, (rows, hidden)) for each in first),
    ):
        if each is not None:
            require_shape(what, each, (directions, *sizes))
    is_small = max(hidden, operator.index(w_x.shape[2])) <= _MOST_FUSED_FEATURES
    can_fuse = _is_torchs(node, directions) and lengths is None and peepholes is None and is_small
    if not can_fuse and is_recorded((x, w_x, w_h, bias, lengths, peepholes, *first)):
        raise NotRecordable("the loop over the steps is written in NumPy")
    if lengths is not None:
        check_lengths(lengths, rows, steps)
    functions, count, results = list(_functions(node)), len(_USUAL[node.type]), []
    if len(functions) < count * directions:
        raise ValueError(f"it needs {count * directions} activations, not {len(functions)}")
    for i in range(directions):
        biases = [None] * 2 if bias is None else [bias[i, :width], bias[i, width:]]
        parts = (w_x[i], w_h[i], *biases)
        weights = _Weights(*(None if part is None else _reordered(part, gates, hidden) for part in parts))
        state, reverse = [each[i] for each in first], i == 1 or direction == "reverse"
        if can_fuse:
            results.append(_fused(x, state, weights, reverse))
        else:
            cell = _Cell(node, weights, functions[i * count :], None if peepholes is None else peepholes[i])
            results.append(_by_steps(cell, x, state, lengths, reverse))
    y, *last = (_joined(parts) for parts in zip(*results, strict=True))
    if layout:
        return [y.swapaxes(0, 2), *(part.swapaxes(0, 1) for part in last)]
    return [y.swapaxes(0, 1), *last]


def _joined(parts: Sequence[Any]) -> Any:
    """With the directions on a new first axis."""
    sizes = (len(parts), *parts[0].shape)
    return reshaped(parts[0], sizes) if len(parts) == 1 else sized(movement.stack(parts, 0), sizes)
