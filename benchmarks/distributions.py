"""torch.distributions' draws that reject, and their gradients, against stock."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

import samebits.torch as sbt
from benchmarks.timing import print_table, race, threads

COUNTS = (3200, 1 << 18)  # one step of 32 series with 100 paths each, and a large draw


def _calls(count: int) -> dict[str, Callable[[], Any]]:
    torch.manual_seed(0)
    a = torch.empty(count).log_normal_(1, 1)
    pairs = a.view(-1, 2)
    draws, shares, totals = torch._standard_gamma(a), torch._sample_dirichlet(pairs), pairs.sum(1, True)
    return {
        "gamma": partial(torch._standard_gamma, a),
        "beta": partial(torch._sample_dirichlet, pairs),
        "Poisson, rates near 3": partial(torch.poisson, a),
        "Poisson, rates near 300": partial(torch.poisson, a * 100),
        "binomial": partial(torch.binomial, (a * 20).ceil(), torch.rand(count)),
        "Student-t": torch.distributions.StudentT(a + 2).sample,
        "negative binomial": torch.distributions.NegativeBinomial(a, 0.7).sample,
        "gamma's gradient": partial(torch._standard_gamma_grad, a, draws),
        "beta's gradient": partial(torch._dirichlet_grad, shares, pairs, totals.expand_as(pairs)),
    }


def _rows(rounds: int) -> Iterator[list[str]]:
    for count in COUNTS:
        for name, call in _calls(count).items():
            seconds = race({"samebits": call, "stock": call}, rounds, {"samebits": sbt.invariant()})
            each = (f"{1e9 * time / count:.0f}" for time in seconds.values())
            yield [name, str(count), *each, f"{seconds['samebits'] / seconds['stock']:.2f}"]


def run(rounds: int) -> None:
    header = ["Draw", "Values", "samebits, ns", "Stock, ns", "Time over stock's"]
    with threads(1):
        print_table("Distributions: time for one value, one thread", header, _rows(rounds))
