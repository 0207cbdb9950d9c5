"""examples/train_anywhere.py, in real processes."""

from functools import cache

import pytest
import torch
from split import jobs, ranks

pytestmark = pytest.mark.parametrize("model", ["lstm", "transformer"])


def arguments(model, *more):
    return "--model", model, "--steps", "4", *more


@cache
def digest(model, world_size, *more):
    (only,) = set(ranks.succeed(world_size, jobs.example, *arguments(model, *more)))
    return only


@pytest.mark.parametrize("world_size", [2, 3, 4])
def test_every_world_size_ends_with_one_digest(model, world_size):
    assert digest(model, world_size) == digest(model, 1)


def test_a_run_killed_on_two_ranks_resumes_on_three(model, tmp_path):
    path = tmp_path / "run.pt"
    saving = ("--checkpoint", str(path), "--save-every", "2")
    killed, survivor = ranks.run(2, jobs.example, *arguments(model, *saving, "--kill-at", "3"))
    assert killed == ranks.DIED and "lost rank 0" in survivor.text
    assert torch.load(path)["sampler"]["next_step"] == 2
    path.with_name("run.pt.partial").write_bytes(b"what a kill during a save would leave")
    assert digest(model, 3, *saving) == digest(model, 1)


def test_stock_training_depends_on_the_world_size(model):
    assert digest(model, 1, "--stock") != digest(model, 2, "--stock")
