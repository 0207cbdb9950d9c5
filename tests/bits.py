"""Compares arrays and tensors bit for bit, without the help of samebits. All NaNs count as one value."""

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def as_numpy(x):
    if not hasattr(x, "detach"):
        return np.asarray(x)
    import torch

    x = x.detach()
    return x.view(torch.int16).numpy().view(BFLOAT16) if x.dtype == torch.bfloat16 else x.numpy()


def differing(a, b):
    """Where the bits of two arrays of one dtype and shape differ."""
    a, b = as_numpy(a), as_numpy(b)
    assert (a.dtype, a.shape) == (b.dtype, b.shape), f"{a.dtype}{a.shape} is not {b.dtype}{b.shape}"
    with np.errstate(invalid="ignore"):
        return (a.view(f"u{a.itemsize}") != b.view(f"u{b.itemsize}")) & ((a == a) | (b == b))


def same_bits(a, b):
    return not differing(a, b).any()


def assert_same_bits(got, expected, context=""):
    wrong = differing(got, expected)
    if wrong.any():
        first = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} values differ; at {first}, "
            f"{as_numpy(got)[first].item()!r} is not {as_numpy(expected)[first].item()!r} {context}"
        )
