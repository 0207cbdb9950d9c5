"""Whole LSTM and GRU calls. torch would pick oneDNN or cell ops by dtype, CPU and packing."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits._ops import primitives
from samebits._ops.arrays import dtype_of
from samebits._ops.table import Handler
from samebits.torch._ops.random import plain_dropout
from samebits.torch._ops.recurrent_layer import State, Weights, can_fuse, run_layer
from samebits.torch._table import ORDINARY_ROUTE, Family, replaces

family = Family("recurrent")

family.refuse(
    "mkldnn_rnn_layer", "is oneDNN's LSTM, which only TorchScript reaches; call the module unscripted"
)


_SETTINGS = ("hx", "params", "has_biases", "num_layers", "dropout", "train", "bidirectional")
_DENSE, _PACKED = ("input", *_SETTINGS, "batch_first"), ("data", "batch_sizes", *_SETTINGS)


def _stack(
    run: Handler,
    x: Tensor,
    batch_sizes: Tensor | None,
    initial: Tensor | Sequence[Tensor],
    parameters: Sequence[Tensor],
    has_bias: bool,
    layers: int,
    dropout_p: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool = False,
) -> tuple[Tensor, ...]:
    sizes = None if batch_sizes is None else batch_sizes.tolist()
    if batch_first:
        x = x.transpose(0, 1)
    if x.shape[0] == 0:
        raise RuntimeError("Expected sequence length to be larger than 0 in RNN")
    directions = 2 if bidirectional else 1
    each = len(parameters) // (layers * directions)
    weights = [
        Weights(
            p[0], p[1], p[2] if has_bias else None, p[3] if has_bias else None, p[-1] if each % 2 else None
        )
        for p in (parameters[i : i + each] for i in range(0, len(parameters), each))
    ]
    starts: list[State] = [
        (initial[i], None) if isinstance(initial, Tensor) else (initial[0][i], initial[1][i])
        for i in range(len(weights))
    ]
    finals: list[State] = []
    for layer in range(layers):
        if layer > 0 and training and dropout_p > 0:
            x = plain_dropout(x, dropout_p)
        outputs = []
        for i in range(layer * directions, (layer + 1) * directions):
            y, state = run(x, sizes, starts[i], weights[i], reverse=i % directions == 1)
            outputs.append(y)
            finals.append(state)
        x = torch.cat(outputs, -1) if bidirectional else outputs[0]
    stacked = [torch.stack(parts) for parts in zip(*finals, strict=True) if parts[0] is not None]
    return x.transpose(0, 1) if batch_first else x, *stacked


@replaces(torch.lstm, torch.gru)
def layers(*args: Any, run: Handler = run_layer, **kwargs: Any) -> tuple[Tensor, ...]:
    packed = "batch_sizes" in kwargs or (
        len(args) > 1 and isinstance(args[1], Tensor) and args[1].dtype is torch.int64
    )
    x, *rest = *args, *(kwargs[name] for name in (_PACKED if packed else _DENSE)[len(args) :])
    return _stack(run, x, *rest) if packed else _stack(run, x, None, *rest)


def fused_layers(x: Tensor, state: Any, parameters: Any, /, *options: Any) -> Any:
    """A shortcut for dense input, where all that is left outside the kernel only moves data."""
    if not isinstance(parameters, list) or len(options) != 6:
        return ORDINARY_ROUTE
    has_bias, count, dropout_p, training, bidirectional, batch_first = options
    each = 4 if has_bias else 2
    if len(parameters) != each * count * (2 if bidirectional else 1):  # there are projections
        return ORDINARY_ROUTE
    h, c = (state, None) if isinstance(state, Tensor) else state
    if has_bias and len(parameters) == 4 and x.numel() > 0:
        # With one row, the general route would take as long as the kernel.
        x = x.transpose(0, 1) if batch_first else x
        y = primitives.empty(x, (*x.shape[:-1], h.shape[-1]), dtype_of(x))
        y, h, c = primitives.recurrent(x, y, h[0], None if c is None else c[0], *parameters)
        y = y.transpose(0, 1) if batch_first else y
        # In place, since a view would refuse the `detach_` that users call on states.
        return (y, h.unsqueeze_(0)) if c is None else (y, h.unsqueeze_(0), c.unsqueeze_(0))
    # A later layer's input is as wide as its first weight.
    if count > 1 and ((training and dropout_p > 0) or not can_fuse([parameters[-each]])):
        return ORDINARY_ROUTE
    if not can_fuse([x, *parameters, h, h if c is None else c]):
        return ORDINARY_ROUTE
    return _stack(run_layer, x, None, state, parameters, *options)


@replaces(torch.lstm_cell, torch.gru_cell)
def cell(
    input: Tensor,
    hx: Tensor | Sequence[Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
    *,
    run: Handler = run_layer,
) -> Any:
    start = (hx, None) if isinstance(hx, Tensor) else (hx[0], hx[1])
    _, (h, c) = run(input[None], None, start, Weights(w_ih, w_hh, b_ih, b_hh, None), reverse=False)
    return h if c is None else (h, c)
