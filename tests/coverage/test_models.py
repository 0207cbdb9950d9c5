"""Pretrained vision, translation and speech models give each row the same bits in any company."""

import pytest
import torch
import torch.nn.functional as F
from bits import assert_same_bits, same_bits
from pytorch.support import own_threads, torch_threads
from transformers import MixtralConfig, MixtralModel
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


def test_a_mixture_of_experts_keeps_a_row_and_its_gradient():
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 50}
    config = MixtralConfig(
        **sizes, num_attention_heads=4, num_key_value_heads=2, experts_implementation="grouped_mm"
    )
    model, x = MixtralModel(config), torch.randn(9, 5, 32)

    def run(x):
        x = x.clone().requires_grad_()
        y = model(inputs_embeds=x).last_hidden_state
        return y, *torch.autograd.grad(y[..., 0].sum(), [x, model.layers[0].mlp.experts.down_proj])

    with sbt.invariant():
        together, alone = run(x), run(x[4:5])
    assert_same_bits(alone[0], together[0][4:5])
    assert_same_bits(alone[1], together[1][4:5])
    torch.testing.assert_close(together, run(x))


def test_grouped_products_in_every_arrangement():
    ends = torch.tensor([4, 4, 12], dtype=torch.int32)
    for shapes in [((12, 8), (3, 8, 4)), ((3, 4, 8), (8, 12)), ((4, 12), (12, 8))]:
        a, b = (torch.randn(shape) for shape in shapes)
        with sbt.invariant():
            ours = F.grouped_mm(a, b, offs=ends)
            with pytest.raises(RuntimeError, match="offsets must rise to at most 12"):
                F.grouped_mm(a, b, offs=ends + 1)
        torch.testing.assert_close(ours, F.grouped_mm(a, b, offs=ends))
