"""Seeded draws and initialisers: stock's values within rounding, and the same bits on every CPU."""

import json
import sys

import pytest
import torch
from torch import nn

import samebits as sb
import samebits.torch as sbt

DRAWS = {
    "uniform": lambda x: x.uniform_(-0.3, 1.1),
    "normal": lambda x: x.normal_(0.2, 1.7),
    "few normal": lambda x: x[0, :6].normal_(),
    "exponential": lambda x: x.exponential_(2.5),
    "cauchy": lambda x: x.cauchy_(1, 3),
    "geometric": lambda x: x.geometric_(0.2),
    "log normal": lambda x: x.log_normal_(0, 0.5),
    "integers": lambda x: torch.randint_like(x, 3, 50),
    "bernoulli": lambda x: torch.bernoulli(torch.rand_like(x)),
    "multinomial": lambda x: torch.multinomial(torch.rand_like(x), 3),
    "with replacement": lambda x: torch.multinomial(torch.rand_like(x), 9, replacement=True),
    "xavier": nn.init.xavier_uniform_,
    "kaiming": nn.init.kaiming_normal_,
    "truncated": nn.init.trunc_normal_,
    "orthogonal": nn.init.orthogonal_,
    "sparse": lambda x: nn.init.sparse_(x, 0.3),
}


def draw(name, x):
    torch.manual_seed(5)
    return DRAWS[name](x)


@sbt.invariant()
def digests():
    dtypes = (torch.float32, torch.float64, torch.bfloat16)
    return {name: [sb.digest(draw(name, torch.empty(50, 37, dtype=t))) for t in dtypes] for name in DRAWS}


@pytest.mark.parametrize("name", DRAWS)
def test_a_seed_gives_stock_values_in_any_layout(name):
    with sbt.invariant():
        ours = draw(name, torch.empty(50, 37))
        if name != "orthogonal":  # which needs a view
            assert torch.equal(draw(name, torch.empty(37, 50).T), ours)
    torch.testing.assert_close(ours, draw(name, torch.empty(50, 37)), rtol=1e-4, atol=1e-5)


def test_a_cpu_without_vectors_draws_the_same_bits(script):
    assert script("coverage/test_random.py", plain_cpu=True) == digests()


def test_uniform_never_reaches_its_upper_end():
    with sbt.invariant():
        assert torch.empty(10_000, dtype=torch.bfloat16).uniform_(1, 2).max() < 2


if __name__ == "__main__":
    json.dump(digests(), sys.stdout)
