"""Attention's gradients, on [batch, heads, positions, depth]."""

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
) -> tuple[A, A, A]:
    """Of q, k and v. Keys and values may have fewer heads, each shared by a group."""
    heads, shared = q.shape[1], k.shape[1]
    if heads == shared:
        return primitives.attention_backward(grad, q, k, v, mask, causal, scale)
    # The unfused spelling sums a group of heads in the compute type, and only then rounds.
    dq, dk, dv = primitives.attention_backward(grad, widen(q), widen(k), widen(v), mask, causal, scale)
    dk, dv = (
        primitives.sum(d.reshape(d.shape[0], shared, heads // shared, *d.shape[2:]), [2]) for d in (dk, dv)
    )
    dtype = dtype_of(q)
    return cast(dq, dtype), cast(dk, dtype), cast(dv, dtype)
