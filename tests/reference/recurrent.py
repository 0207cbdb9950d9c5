"""LSTM and GRU, one sequence and one rounded operation at a time."""

from functools import partial

import numpy as np

from .elementary.formulas import evaluate
from .matmul import matmul
from .rounding import rounded

add, subtract, multiply = (partial(rounded, operation) for operation in (np.add, np.subtract, np.multiply))
sigmoid, tanh = (partial(rounded, partial(evaluate, name)) for name in ("sigmoid", "tanh"))


def _lstm_cell(from_x, from_h, c):
    i, f, g, o = np.split(add(from_h, from_x), 4)
    c = add(multiply(sigmoid(f), c), multiply(sigmoid(i), tanh(g)))
    return multiply(sigmoid(o), tanh(c)), c


def _gru_cell(from_x, from_h, h):
    (xr, xz, xn), (hr, hz, hn) = np.split(from_x, 3), np.split(from_h, 3)
    r, z = sigmoid(add(hr, xr)), sigmoid(add(hz, xz))
    n = tanh(add(xn, multiply(hn, r)))
    return add(multiply(subtract(h, n), z), n)


def sequence(x, h, c, w_x, w_h, bias_x=None, bias_h=None, reverse=False):
    """An LSTM, or a GRU if c is None, on x [steps, inputs]. Returns every h, and the last h and c."""
    y = np.empty((len(x), len(h)), x.dtype)
    for t in reversed(range(len(x))) if reverse else range(len(x)):
        from_x, from_h = matmul(x[t][None], w_x.T, bias_x)[0], matmul(h[None], w_h.T, bias_h)[0]
        h, c = (_gru_cell(from_x, from_h, h), None) if c is None else _lstm_cell(from_x, from_h, c)
        y[t] = h
    return y, h, c
