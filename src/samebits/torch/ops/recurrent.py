"""Whole LSTM and GRU calls. torch would pick oneDNN or cell ops by dtype, CPU and packing."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import dropout, linear

from samebits import _core
from samebits.torch import _internals
from samebits.torch._table import Family, replaces

family = Family("recurrent")

family.refuse(
    "mkldnn_rnn_layer", "is oneDNN's LSTM, which only TorchScript reaches; call the module unscripted"
)


class Weights(NamedTuple):
    """Of one direction of one layer."""

    x: Tensor
    h: Tensor
    bias_x: Tensor | None
    bias_h: Tensor | None
    projection: Tensor | None


State = tuple[Tensor, Tensor | None]  # h, and c for an LSTM


def _cell(from_x: Tensor, state: State, weights: Weights) -> State:
    h, c = state
    from_h = linear(h, weights.h, weights.bias_h)
    if c is None:
        (reset_x, update_x, fresh_x), (reset_h, update_h, fresh_h) = from_x.chunk(3, 1), from_h.chunk(3, 1)
        fresh = (fresh_x + fresh_h * (reset_h + reset_x).sigmoid()).tanh()
        return (h - fresh) * (update_h + update_x).sigmoid() + fresh, None
    write, forget, candidate, output = (from_h + from_x).chunk(4, 1)
    c = forget.sigmoid() * c + write.sigmoid() * candidate.tanh()
    h = output.sigmoid() * c.tanh()
    return h if weights.projection is None else linear(h, weights.projection), c


def _by_cells(
    x: Tensor, sizes: list[int] | None, state: State, weights: Weights, reverse: bool
) -> tuple[Tensor, State]:
    """One direction in ordinary ops, which autograd and autocast can see."""
    from_x = linear(x, weights.x, weights.bias_x)
    steps = from_x.unbind() if sizes is None else from_x.split(sizes)
    outputs = []
    for step in steps[::-1] if reverse else steps:
        h, c = state
        rows = len(step)
        # Every step takes a fresh view, so that a row's gradients add in one order whatever the other lengths.
        new_h, new_c = _cell(step, (h[:rows], None if c is None else c[:rows]), weights)
        outputs.append(new_h[:])
        state = (
            torch.cat([new_h, h[rows:]]),
            None if c is None or new_c is None else torch.cat([new_c, c[rows:]]),
        )
    if reverse:
        outputs.reverse()
    return torch.stack(outputs) if sizes is None else torch.cat(outputs), state


def _can_fuse(tensors: Sequence[Tensor]) -> bool:
    if torch.is_autocast_enabled("cpu") or (
        torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    ):
        return False
    return _internals.are_plain(tensors) and all(x.dtype is tensors[0].dtype for x in tensors)


def _layer(
    x: Tensor, sizes: list[int] | None, states: list[State], weights: list[Weights], fuse: bool
) -> tuple[Tensor, list[State]]:
    directions = list(zip(states, weights, (False, True), strict=False))
    if not fuse:
        outputs, finals = zip(*(_by_cells(x, sizes, *direction) for direction in directions), strict=True)
        return torch.cat(outputs, -1), list(finals)
    hidden = weights[0].h.shape[1]
    with _internals.no_modes():
        y = x.new_empty((*x.shape[:-1], hidden * len(weights)))
        return y, [
            _core.recurrent(x, part, *state, w.x, w.h, w.bias_x, w.bias_h, reverse, sizes)
            for part, (state, w, reverse) in zip(y.chunk(len(weights), -1), directions, strict=True)
        ]


def _run(is_lstm: bool, x: Tensor, *args: object, **kwargs: object) -> tuple[Tensor, ...]:
    if kwargs:
        return NotImplemented
    is_packed = isinstance(args[2], list | tuple)
    return _stack(is_lstm, x, *args, False) if is_packed else _stack(is_lstm, x, None, *args)  # type: ignore[arg-type, call-arg]


def _stack(
    is_lstm: bool,
    x: Tensor,
    batch_sizes: Tensor | None,
    initial: Sequence[Tensor],
    parameters: Sequence[Tensor],
    has_bias: bool,
    layers: int,
    dropout_p: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    sizes = None if batch_sizes is None else batch_sizes.tolist()
    if batch_first:
        x = x.transpose(0, 1)
    if len(x) == 0:
        raise RuntimeError("Expected sequence length to be larger than 0 in RNN")
    directions = 2 if bidirectional else 1
    each = len(parameters) // (layers * directions)
    weights = [
        Weights(
            p[0], p[1], p[2] if has_bias else None, p[3] if has_bias else None, p[-1] if each % 2 else None
        )
        for p in (parameters[i : i + each] for i in range(0, len(parameters), each))
    ]
    starts: list[State] = list(zip(*initial, strict=True)) if is_lstm else [(h, None) for h in initial]
    fuse = each % 2 == 0 and _can_fuse(
        [x, *parameters, *(part for s in starts for part in s if part is not None)]
    )
    finals: list[State] = []
    for layer in range(layers):
        if layer > 0 and training and dropout_p > 0:
            x = dropout(x, dropout_p)
        chosen = slice(layer * directions, (layer + 1) * directions)
        x, states = _layer(x, sizes, starts[chosen], weights[chosen], fuse)
        finals += states
    stacked = [torch.stack(parts) for parts in zip(*finals, strict=True) if parts[0] is not None]
    return x.transpose(0, 1) if batch_first else x, *stacked


replaces(torch.lstm)(partial(_run, True))
replaces(torch.gru)(partial(_run, False))
