"""Attention never holds the whole score matrix, which at this length takes 1 GiB for each head."""

from pathlib import Path

import pytest
import torch
from huge.checks import kibibytes
from torch.nn.functional import scaled_dot_product_attention

import samebits.torch as sbt

TOKENS, LIMIT = 16384, 256 * 2**20
ROWS = [0, 97, TOKENS // 2, TOKENS - 1]


def with_peak(function):
    """The result, and how far the resident memory rose above its level at the start."""
    before = kibibytes("/proc/self/status", "VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    result = function()
    return result, (kibibytes("/proc/self/status", "VmHWM") - before) * 1024


def inputs(*leading, depth=64):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(*leading, TOKENS, depth, generator=generator) for _ in range(3)]


def expected_rows(q, k, v, keep):
    scores = q[..., ROWS, :].double() @ k.double().mT / q.shape[-1] ** 0.5
    return scores.masked_fill(~keep, -torch.inf).softmax(-1) @ v.double()


@pytest.mark.parametrize(
    ("leading", "mask"),
    [
        ((1, 1), "causal"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [((1, 4), "none"), ((1, 2), "padding"), ((1, 2), "square"), ((2,), "none")]
        ),
    ],
)
def test_forward(leading, mask, record_property):
    q, k, v = inputs(*leading)
    position = torch.arange(TOKENS)
    keep = position <= (
        position[ROWS, None] if mask in ("causal", "square") else TOKENS - 1 - 99 * (mask == "padding")
    )
    given = position <= position[:, None] if mask == "square" else keep[None] if mask == "padding" else None
    with sbt.invariant():
        out, peak = with_peak(
            lambda: scaled_dot_product_attention(q, k, v, given, is_causal=mask == "causal")
        )
    record_property("extra MiB", (peak - out.nbytes) / 2**20)
    assert peak - out.nbytes < LIMIT
    torch.testing.assert_close(out[..., ROWS, :].double(), expected_rows(q, k, v, keep), rtol=0, atol=1e-5)


@pytest.mark.slow
def test_backward(record_property):
    q, k, v = (x.requires_grad_() for x in inputs(1, 2))
    with sbt.invariant():
        _, peak = with_peak(lambda: scaled_dot_product_attention(q, k, v).sum().backward())
    record_property("extra MiB", (peak - 4 * q.nbytes) / 2**20)
    assert peak - 4 * q.nbytes < LIMIT  # the output and three gradients
    # Each query's weights add up to one.
    torch.testing.assert_close(v.grad.double().mean(2), torch.ones(1, 2, 64).double(), rtol=1e-5, atol=0)


def test_the_measure_sees_a_score_matrix_that_is_already_freed():
    q, k, _ = inputs(depth=2)
    assert with_peak(lambda: (q[: TOKENS // 3] @ k.T).max())[1] > LIMIT
