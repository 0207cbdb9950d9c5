"""Attention's gradients, on [batch, heads, positions, depth]."""

from functools import partial

from samebits._ops import primitives
from samebits._ops.arrays import A, Array, cast, dtype_of, widen


def gradients(
    grad: A,
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    causal: bool = False,
    scale: float | None = None,
    cutoff: float | None = None,
) -> tuple[A, A, A]:
    """Of q, k and v. Keys and values may have fewer heads, each shared by a group.

    With a `cutoff`, they are those of `masked_attention`.
    """
    masked = partial(primitives.masked_attention_backward, cutoff=cutoff)
    backward = primitives.attention_backward if cutoff is None else masked
    heads, shared = q.shape[1], k.shape[1]
    if heads == shared:
        return backward(grad, q, k, v, mask, causal, scale)
    # The unfused spelling sums a group of heads in the compute type, and only then rounds.
    dq, dk, dv = backward(grad, widen(q), widen(k), widen(v), mask, causal, scale)
    dk, dv = (
        primitives.sum(d.reshape(d.shape[0], shared, heads // shared, *d.shape[2:]), [2]) for d in (dk, dv)
    )
    dtype = dtype_of(q)
    return cast(dq, dtype), cast(dk, dtype), cast(dv, dtype)
