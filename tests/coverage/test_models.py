"""Pretrained vision, translation and speech models give each row the same bits in any company."""

import pytest
import torch
import torch.nn.functional as F
from bits import assert_same_bits, same_bits
from pytorch.support import own_threads, torch_threads
from workloads import models

import samebits.torch as sbt


@pytest.mark.parametrize("name", models.MODELS)
def test_a_row_keeps_its_bits(name):
    stock, batch = models.load(name)
    ours = sbt.wrap(stock)
    with torch_threads(2):
        together = ours(batch)
    with torch_threads(1):
        assert_same_bits(ours(batch[1:2]), together[1:2], "alone")
    if batch.ndim == 4:
        with own_threads(3):
            assert_same_bits(
                ours(batch.contiguous(memory_format=torch.channels_last)), together, "channels last"
            )
    if name == "t5-small":
        for padding in ((0, 7), (3, 0)):
            assert_same_bits(ours(F.pad(batch, padding)), together, f"padded by {padding}")
    expected = stock(batch[1:2])
    assert not same_bits(expected, together[1:2])
    assert (together[1:2] - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.slow
def test_a_cpu_without_vectors_gives_the_same_bits(script):
    expected = {name: models.digest(name) for name in models.MODELS}
    assert script("workloads/models.py", *expected, plain_cpu=True) == expected
