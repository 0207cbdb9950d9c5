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


def _seen_keys(q, k, mask, causal, cutoff):
    """For each query, its index, the positions of the keys that it sees, and the numbers to add to them."""
    shape = (*q.shape[:3], k.shape[2])
    mask = np.broadcast_to(np.ones(shape, bool) if mask is None else mask, shape)
    added = (np.where(mask, 0, -np.inf) if mask.dtype == bool else mask).astype(widen(q).dtype)
    seen = ~(added <= cutoff) & (np.tri(*shape[2:], dtype=bool) if causal else True)
    for query in np.ndindex(shape[:3]):
        if seen[query].any():
            yield query, np.flatnonzero(seen[query]), added[query][seen[query]]


def masked_attention(q, k, v, mask=None, causal=False, scale=None, cutoff=-np.inf):
    """Each query alone, over the keys that it sees."""
    out = np.zeros((*q.shape[:3], v.shape[3]), q.dtype)
    for (b, h, i), keys, added in _seen_keys(q, k, mask, causal, cutoff):
        shared = h // (q.shape[1] // k.shape[1])
        own = (x[None, None] for x in (q[b, h, i : i + 1], k[b, shared, keys], v[b, shared, keys]))
        out[b, h, i] = attention(*own, added, scale=scale)[0, 0, 0]
    return out


def masked_attention_backward(grad, q, k, v, mask=None, causal=False, scale=None, cutoff=-np.inf):
    """As `attention_backward`. The weights and their gradients are 0 for the keys that are left out."""
    of_q, of_k = _factors(q, scale)
    scaled_q, scaled_k, values = widen(q) * of_q, _for_each_head(k, q) * of_k, _for_each_head(v, q)
    p, ds = np.zeros((2, *q.shape[:3], k.shape[2]), scaled_q.dtype)
    dq = np.zeros_like(scaled_q)
    for query, keys, added in _seen_keys(q, k, mask, causal, cutoff):
        own_keys = scaled_k[query[:2]][keys]
        own_p = _weights(scaled_q[query][None], own_keys, added, False)
        dp = matmul(widen(grad)[query][None], values[query[:2]][keys].T)
        own_ds = own_p * (dp - reduce.total(dp * own_p, [-1]))
        p[query][keys], ds[query][keys], dq[query] = own_p[0], own_ds[0], matmul(own_ds, own_keys)[0]
    gradients = dq * of_q, matmul(ds.mT, scaled_q) * of_k, matmul(p.mT, widen(grad))
    return tuple(round_to(gradient, q.dtype) for gradient in gradients)
