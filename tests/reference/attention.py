"""Attention on [batch, heads, positions, depth], with the whole score matrix in hand."""

import math

import numpy as np

from . import reduce
from .matmul import matmul
from .rounding import round_to, widen
from .rowwise import safe_softmax


def _factors(q, scale):
    """What q and k are multiplied by. A negative scale gives its sign to q."""
    scale = 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    root = round_to(math.sqrt(abs(scale)), widen(q).dtype)
    return -root if scale < 0 else root, root


def _for_each_head(x, q):
    return np.repeat(widen(x), q.shape[1] // x.shape[1], axis=1)


def _weights(scaled_q, scaled_k, mask, causal):
    scores = matmul(scaled_q, scaled_k.mT)
    for part in (mask, np.tri(*scores.shape[-2:], dtype=bool) if causal else None):
        if part is not None:
            scores = scores + (np.where(part, 0, -np.inf) if part.dtype == bool else part).astype(
                scores.dtype
            )
    return safe_softmax(scores, -1)


def attention(q, k, v, mask=None, causal=False, scale=None):
    of_q, of_k = _factors(q, scale)
    p = _weights(widen(q) * of_q, _for_each_head(k, q) * of_k, mask, causal)
    return round_to(matmul(p, _for_each_head(v, q)), q.dtype)


def attention_backward(grad, q, k, v, mask=None, causal=False, scale=None):
    """The gradients of q, k and v, each with as many heads as q."""
    of_q, of_k = _factors(q, scale)
    scaled_q, scaled_k = widen(q) * of_q, _for_each_head(k, q) * of_k
    p = _weights(scaled_q, scaled_k, mask, causal)
    dp = matmul(widen(grad), _for_each_head(v, q).mT)
    ds = p * (dp - reduce.total(dp * p, [-1]))
    gradients = matmul(ds, scaled_k) * of_q, matmul(ds.mT, scaled_q) * of_k, matmul(p.mT, widen(grad))
    return tuple(round_to(gradient, q.dtype) for gradient in gradients)
