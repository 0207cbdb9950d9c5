"""Which code `skip_masked` binds: inner blocks, copies, backward passes, recomputations and plans."""

import copy
import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from pytorch.compiling import PLAN, assert_alike, logged
from pytorch.support import normal
from torch import nn
from torch.utils.checkpoint import checkpoint

import samebits.torch as sbt

skipping = partial(sbt.invariant, skip_masked=True)


class Attends(nn.Module):
    """Over keys with a gap."""

    def __init__(self, dropout=0.0):
        super().__init__()
        self.project, self.dropout = nn.Linear(16, 16), dropout

    def forward(self, x):
        seen = torch.arange(x.shape[1]) % 7 != 3
        x = self.project(F.dropout(x, self.dropout)).unsqueeze(1)
        return F.scaled_dot_product_attention(x, x.cos(), x.sin(), seen[None], self.dropout)[:, 0]


def gradient(model, y):
    model.zero_grad()
    y.backward(torch.ones_like(y))
    return model.project.weight.grad


@pytest.fixture
def skips():
    """A model, and a test of whether a form of it skips. It fails if the bits are of neither kind."""
    model, x = Attends(), normal(2, 19, 16)
    results = [sbt.wrap(model, skip_masked=on)(x) for on in (False, True)]
    assert not torch.equal(*results)
    return model, lambda form: bool([torch.equal(form(x), each) for each in results].index(True))


def test_any_open_block_turns_it_on(skips):
    model, skips = skips
    with sbt.invariant():
        with skipping(), sbt.invariant(skip_masked=False):
            assert skips(model) and skips(sbt.wrap(model))
        assert not skips(model)


def test_copies_and_threads_keep_it(skips):
    model, skips = skips
    for cover in (sbt.wrap, sbt.compile):
        wrapped = cover(model, skip_masked=True)
        copies = pickle.loads(pickle.dumps(wrapped)), copy.deepcopy(wrapped), wrapped
        assert all(skips(sbt.wrap(each)) for each in copies)
    assert skips(pickle.loads(pickle.dumps(sbt.wrap(model, skip_masked=True))))
    assert not skips(pickle.loads(pickle.dumps(sbt.wrap(model))))
    with ThreadPoolExecutor(1) as pool:
        assert skips(sbt.wrap(lambda x: pool.submit(model, x).result(), skip_masked=True))


@pytest.mark.parametrize("cover", [skipping, partial(sbt.wrap, abs), partial(sbt.compile, abs)])
def test_it_must_be_a_boolean(cover):
    with pytest.raises(TypeError, match="skip_masked must be True or False"):
        cover(skip_masked="no")


@pytest.mark.parametrize("dropout", [0.0, 0.3])
@pytest.mark.parametrize("reentrant", [None, False, True])
def test_backward_and_recomputation_do_as_the_forward_pass_did(reentrant, dropout):
    model, x = Attends(dropout), normal(2, 19, 16).requires_grad_()

    def forward(block, run):
        with block(), sbt.seeded(model, 1, step=0, rows=[4, 9]) if dropout else nullcontext():
            return run(x)

    def twice(x):
        return model(model(x))

    saving = twice if reentrant is None else partial(checkpoint, twice, use_reentrant=reentrant)
    expected = []
    for block in (sbt.invariant, skipping):
        with block():
            expected.append(gradient(model, forward(block, twice)))
        for later in (nullcontext, sbt.invariant, skipping):
            y = forward(block, saving)
            with later():
                assert torch.equal(gradient(model, y), expected[-1])
    assert not torch.equal(*expected)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_around_the_block_does_not_spread_it(reentrant):
    model, x = Attends(), normal(2, 19, 16).requires_grad_()

    def both(x):
        return model(sbt.wrap(model, skip_masked=True)(x))

    with sbt.invariant():
        expected = gradient(model, both(x))
        assert torch.equal(gradient(model, checkpoint(both, x, use_reentrant=reentrant)), expected)


def test_distributed_backward_follows_the_block_around_it():
    model, x = Attends(), normal(2, 19, 16)
    found = []
    for block in (sbt.invariant, skipping):
        with block():
            expected = gradient(model, model(x).sum())
            model.zero_grad()
            sbt.distributed.backward(model, lambda ids: (model(x[ids]).sum(), 1), [0, 1], micro_batch=2)
        assert torch.equal(model.project.weight.grad, expected)
        found.append(expected)
    assert not torch.equal(*found)


def test_plans_skip_when_asked_and_only_then(skips):
    model, skips = skips
    plain, fast = sbt.compile(model), sbt.compile(model, skip_masked=True)
    with logged() as log, torch.no_grad():
        assert skips(fast) and not skips(plain)
        with skipping():
            assert skips(plain)
        x = normal(3, 12, 16)
        x[:, 3] = math.nan
        assert_alike(fast(x), sbt.wrap(model, skip_masked=True)(x))
    x = normal(2, 19, 16)
    with logged() as training_log:
        assert torch.equal(gradient(model, fast(x)), gradient(model, sbt.wrap(model, skip_masked=True)(x)))
    assert log + training_log == [PLAN] * 4
