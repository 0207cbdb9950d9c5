"""Softmax and the norms. Each works in the compute type and rounds to a half type once."""

import numpy as np

from . import reduce
from .elementary.formulas import evaluate
from .rounding import round_to, widen


def _shifted(x, axis):
    wide = widen(x)
    return wide - (wide.max(axis, keepdims=True, initial=-np.inf) + 0)


def _exp(x):
    distinct, places = np.unique(x, return_inverse=True)  # spares long rows most of the work
    return evaluate("exp", distinct)[places].reshape(x.shape)


def softmax(x, axis):
    e = _exp(_shifted(x, axis))
    return round_to(e / reduce.total(e, [axis]), x.dtype)


def safe_softmax(x, axis):
    """A row of -inf gives +0."""
    return np.where((x == -np.inf).all(axis, keepdims=True), np.zeros_like(x), softmax(x, axis))


def log_softmax(x, axis):
    shifted = _shifted(x, axis)
    return round_to(shifted - evaluate("log", reduce.total(_exp(shifted), [axis])), x.dtype)


def _affine(y, weight, bias, dtype):
    if weight is not None:
        y = y * widen(weight)
    if bias is not None:
        y = y + widen(bias)
    return round_to(y, dtype)


def layer_norm_with_statistics(x, weight, bias, eps):
    wide = widen(x)
    centre = reduce.mean(wide, [-1])
    scale = round_to(1 / np.sqrt(reduce.wide_var(wide, [-1]) + eps), wide.dtype)
    return _affine((wide - centre) * scale, weight, bias, x.dtype), centre, scale


def layer_norm(x, weight, bias, eps):
    return layer_norm_with_statistics(x, weight, bias, eps)[0]


def rms_norm(x, weight, bias, eps):
    wide = widen(x)
    scale = 1 / np.sqrt(reduce.mean(wide * wide, [-1]) + round_to(eps, wide.dtype))
    return _affine(wide * scale, weight, bias, x.dtype)
