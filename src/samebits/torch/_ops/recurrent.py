"""Whole LSTM and GRU calls. torch would pick oneDNN or cell ops by dtype, CPU and packing."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import dropout

from samebits.torch import _internals
from samebits.torch._ops.recurrent_layer import State, Weights, can_fuse, run_layer
from samebits.torch._table import Family, replaces

family = Family("recurrent")

family.refuse(
    "mkldnn_rnn_layer", "is oneDNN's LSTM, which only TorchScript reaches; call the module unscripted"
)


def _stack(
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
            x = dropout(x, dropout_p)
        outputs = []
        for i in range(layer * directions, (layer + 1) * directions):
            y, state = run_layer(x, sizes, starts[i], weights[i], reverse=i % directions == 1)
            outputs.append(y)
            finals.append(state)
        x = torch.cat(outputs, -1) if bidirectional else outputs[0]
    stacked = [torch.stack(parts) for parts in zip(*finals, strict=True) if parts[0] is not None]
    return x.transpose(0, 1) if batch_first else x, *stacked


@replaces(torch.lstm, torch.gru)
def layers(x: Tensor, *args: Any) -> tuple[Tensor, ...]:
    if not isinstance(args[2], list | tuple):  # the packed form has batch sizes after the data
        args = (None, *args)
    _, state, parameters, _, count, dropout_p, training, *_ = args
    tensors = [x, *parameters, *([state] if isinstance(state, Tensor) else state)]
    projected = parameters[1].shape[1] != tensors[-1].shape[-1]
    draws = count > 1 and training and dropout_p > 0
    if not draws and not projected and can_fuse(tensors) and _internals.may_bypass_dispatcher():
        with _internals.no_dispatch_modes():  # what is left outside the kernel only moves data
            return _stack(x, *args)
    return _stack(x, *args)


@replaces(torch.lstm_cell, torch.gru_cell)
def cell(
    x: Tensor,
    state: Tensor | Sequence[Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Any:
    start = (state, None) if isinstance(state, Tensor) else (state[0], state[1])
    _, (h, c) = run_layer(x[None], None, start, Weights(w_ih, w_hh, b_ih, b_hh, None), reverse=False)
    return h if c is None else (h, c)
