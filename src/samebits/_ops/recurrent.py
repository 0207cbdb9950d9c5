"""LSTM and GRU: one step, as the fused layer's unfused spelling, and a layer's gradients.

A step's gates come from x and from h. It uses only what a formula's terms share with torch's tensors, so
that autograd can go through the same spelling.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from samebits._ops import primitives
from samebits._ops.arrays import Array, cast, dtype_of
from samebits._ops.formula import Term


def lstm_memory(write: Term, forget: Term, candidate: Term, c: Term) -> Term:
    return forget.sigmoid() * c + write.sigmoid() * candidate.tanh()


def lstm_output(output: Term, c: Term) -> Term:
    return output.sigmoid() * c.tanh()


def gru_output(from_x: Sequence[Term], from_h: Sequence[Term], h: Term) -> Term:
    (reset_x, update_x, fresh_x), (reset_h, update_h, fresh_h) = from_x, from_h
    fresh = (fresh_x + fresh_h * (reset_h + reset_x).sigmoid()).tanh()
    return (h - fresh) * (update_h + update_x).sigmoid() + fresh


class Inputs(NamedTuple):
    """One thing for each input of `primitives.recurrent`."""

    x: Any
    h: Any
    c: Any
    w_x: Any
    w_h: Any
    bias_x: Any
    bias_h: Any


def gradients(
    inputs: Inputs,
    saved: Array,
    dy: Array,
    dh: Array,
    dc: Array | None,
    *,
    wanted: Inputs,
    reverse: bool = False,
    batch_sizes: Sequence[int] | None = None,
) -> Inputs:
    """Of one direction of a layer, from what it saved. One that is not wanted is None."""
    x, wide = inputs.x, dtype_of(saved)
    rows, hidden = math.prod(x.shape[:-1]), inputs.h.shape[1]
    sizes = batch_sizes or [x.shape[1]] * x.shape[0]
    of_x, of_h, dh, dc = primitives.recurrent_backward(
        saved, dy.reshape(rows, hidden), dh, dc, inputs.w_h, reverse=reverse, batch_sizes=sizes
    )
    dx = dw_x = dw_h = dbias_h = None
    dbias_x = primitives.sum(of_x, [0]) if wanted.bias_x else None
    if wanted.bias_h and of_h is None and dbias_x is not None:  # an LSTM's two biases have one gradient
        dbias_h = primitives.copy(dbias_x)
    elif wanted.bias_h:
        dbias_h = primitives.sum(of_x if of_h is None else of_h, [0])
    dtype = dtype_of(x)
    if wanted.x:
        dx = cast(primitives.matmul(of_x, cast(inputs.w_x, wide)).reshape(x.shape), dtype)
    if wanted.w_x:
        dw_x = cast(primitives.matmul(of_x.swapaxes(0, 1), cast(x.reshape(rows, x.shape[-1]), wide)), dtype)
    if wanted.w_h:
        dw_h = primitives.matmul((of_x if of_h is None else of_h).swapaxes(0, 1), saved[:, :hidden])
    found = (dx, dh if wanted.h else None, dc if wanted.c else None, dw_x, dw_h, dbias_x, dbias_h)
    return Inputs(*(None if grad is None else cast(grad, dtype) for grad in found))
