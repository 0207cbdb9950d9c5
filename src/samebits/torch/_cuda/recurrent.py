"""Plain recurrent layers, by the steps that torch takes on the CPU. On CUDA it would call cuDNN."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import linear

from samebits.torch import _internals
from samebits.torch._cuda.functions import HANDLERS
from samebits.torch._ops.recurrent import layers
from samebits.torch._ops.recurrent_layer import State, Weights
from samebits.torch._packing import before_the_mode


def _run_layer(
    activation: Callable[[Tensor], Tensor],
    x: Tensor,
    sizes: list[int] | None,
    state: State,
    weights: Weights,
    reverse: bool,
) -> tuple[Tensor, State]:
    from_x = linear(x, weights.x, weights.bias_x)
    steps = from_x.unbind() if sizes is None else from_x.split(sizes)
    h, outputs = state[0], []
    for step in steps[::-1] if reverse else steps:
        rows = len(step)
        outputs.append(
            activation(linear(h if rows == len(h) else h[:rows], weights.h, weights.bias_h) + step)
        )
        h = outputs[-1] if rows == len(h) else torch.cat([outputs[-1], h[rows:]])
    if reverse:
        outputs.reverse()
    return torch.stack(outputs) if sizes is None else torch.cat(outputs), (h, None)


for _name, _activation in (("rnn_tanh", torch.tanh), ("rnn_relu", torch.relu)):
    _handler = partial(before_the_mode, partial(layers, run=partial(_run_layer, _activation)))
    HANDLERS.update(dict.fromkeys(_internals.spellings(_name), _handler))
