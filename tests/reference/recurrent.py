"""LSTM and GRU, one sequence at a time. A step runs in the compute type, and rounds only its new state."""

from functools import partial

import numpy as np

from .elementary.formulas import evaluate
from .matmul import matmul
from .rounding import round_to, widen

sigmoid, tanh = partial(evaluate, "sigmoid"), partial(evaluate, "tanh")


def _project(x, weight, bias):
    return matmul(widen(x)[None], widen(weight).T, None if bias is None else widen(bias))[0]


def _lstm_cell(gates, c):
    i, f, g, o = np.split(gates, 4)
    c = round_to(sigmoid(f) * widen(c) + sigmoid(i) * tanh(g), c.dtype)
    return round_to(sigmoid(o) * tanh(widen(c)), c.dtype), c


def _gru_cell(from_x, from_h, h):
    (xr, xz, xn), (hr, hz, hn) = np.split(from_x, 3), np.split(from_h, 3)
    n = tanh(xn + hn * sigmoid(hr + xr))
    return round_to((widen(h) - n) * sigmoid(hz + xz) + n, h.dtype)


def _blending_gru_cell(from_x, from_h, h):
    (xz, xr, xn), (hz, hr, hn) = np.split(from_x, 3), np.split(from_h, 3)
    z, n = sigmoid(xz + hz), tanh(xn + sigmoid(xr + hr) * hn)
    return round_to(z * widen(h) + (1 - z) * n, h.dtype)


def sequence(x, h, c, w_x, w_h, bias_x=None, bias_h=None, reverse=False, bias=None, blends=False):
    """An LSTM, or a GRU if c is None, on x [steps, inputs]. Returns every h, and the last h and c.

    `bias` is Keras's one LSTM bias, and `blends` picks its GRU.
    """
    y = np.empty((len(x), len(h)), x.dtype)
    for t in reversed(range(len(x))) if reverse else range(len(x)):
        from_x, from_h = _project(x[t], w_x, bias_x), _project(h, w_h, bias_h)
        if c is None:
            h = (_blending_gru_cell if blends else _gru_cell)(from_x, from_h, h)
        else:
            h, c = _lstm_cell(from_h + from_x if bias is None else (from_x + from_h) + widen(bias), c)
        y[t] = h
    return y, h, c
