"""`backward` keeps an embedding's gradient as its few rows, and has the bits of adding whole tables."""

import weakref
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from split import jobs, ranks
from torch import nn
from torch.utils.checkpoint import checkpoint

import samebits as sb
import samebits.torch as sbt
from samebits.torch.distributed import _gradients

HEIGHT, WIDTH = 4096, 64


def bits(x):
    return x.view(torch.uint8).numpy().tobytes()


def by_whole_tables(weight, loss_fn, count):
    """NumPy adds what each micro-batch of one row leaves in `.grad`."""
    parts = []
    for row in range(count):
        weight.grad = None
        with sbt.invariant():
            loss_fn([row])[0].backward()
        parts.append(weight.grad.to(torch.promote_types(weight.dtype, torch.float32)).numpy())
    return torch.from_numpy(jobs.tree_sum(parts) / count).to(weight.dtype)


def with_rows(weight, loss_fn, count):
    """The gradient, and how many micro-batches gave theirs as rows."""
    taken, take = [], _gradients.Gradients.take
    with mock.patch.object(_gradients.Gradients, "take", lambda *a: taken.extend(take(*a)) or taken[-1:]):
        sbt.distributed.backward(nn.ParameterList([weight]), loss_fn, range(count), 1)
    return weight.grad, sum(isinstance(x, _gradients.Rows) for x in taken)


def table(dtype=torch.float32):
    return nn.Parameter(torch.randn(HEIGHT, WIDTH, generator=torch.manual_seed(0)).to(dtype))


def tokens_of(ids, count=9, spread=40):
    return torch.randint(spread, (count,), generator=torch.Generator().manual_seed(ids[0]))


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    st.sampled_from([torch.float32, torch.float64, torch.bfloat16, torch.float16]),
    st.lists(st.sampled_from([0, 1, 30, 400, 1000]), min_size=1, max_size=7),
    st.sampled_from([5, HEIGHT]),
    st.sampled_from([None, 3]),
    st.booleans(),
    st.sampled_from([1.0, -1e-45, float("inf")]),
)
def test_rows_add_as_whole_tables_do(dtype, lengths, spread, padding, by_frequency, factor):
    weight = table(dtype)

    def loss_fn(ids):
        tokens = tokens_of(ids, lengths[ids[0]], spread)
        return F.embedding(tokens, weight, padding, scale_grad_by_freq=by_frequency).sin().sum() * factor, 1

    expected = by_whole_tables(weight, loss_fn, len(lengths))
    found, as_rows = with_rows(weight, loss_fn, len(lengths))
    assert sb.digest(found) == sb.digest(expected)
    assert as_rows == sum(0 < length <= 400 or (length > 0 and spread == 5) for length in lengths)


def test_a_row_that_underflows_keeps_its_sign_only_if_every_micro_batch_has_it():
    weight = table()

    def loss_fn(ids):
        looked_up = F.embedding(torch.tensor([0] * 3 + [1 + ids[0]] * 3), weight, scale_grad_by_freq=True)
        return looked_up[::3].sum() * -1e-45, 1

    found, as_rows = with_rows(weight, loss_fn, 2)
    assert as_rows == 2 and not found.any()
    assert found[:, 0].signbit().nonzero().tolist() == [[0]]


def _writes_elsewhere(weight, ids, value):
    looked_up = F.embedding(tokens_of(ids), weight)
    if ids[0] == 2:
        looked_up.grad_fn.register_hook(lambda grads, _: grads[0].detach().numpy()[-1].fill(value))
    return looked_up


def _recomputed(weight, ids):
    def look_up(offset):
        return F.embedding(tokens_of(ids) + int(offset), weight)

    offsets = torch.tensor([0.0, 100.0], requires_grad=True)
    return sum(checkpoint(look_up, offset, use_reentrant=True) for offset in offsets)


USES = {
    "alone": (lambda w, ids: F.embedding(tokens_of(ids), w), 5),
    "in a bag": (lambda w, ids: F.embedding_bag(tokens_of(ids).view(3, 3), w), 5),
    "by int32": (lambda w, ids: F.embedding(tokens_of(ids).int().view(3, 3), w), 5),
    "tied to a head": (lambda w, ids: F.linear(F.embedding(tokens_of(ids), w), w) / 64, 0),
    "twice": (lambda w, ids: F.embedding(tokens_of(ids), w) * F.embedding(tokens_of(ids) + 50, w), 0),
    "through a view": (lambda w, ids: F.embedding(tokens_of(ids) * 200, w.view(2 * HEIGHT, -1)), 0),
    "in two backward passes": (_recomputed, 0),
    "with a hook that writes another row": (lambda w, ids: _writes_elsewhere(w, ids, 3.0), 4),
    "with a hook that writes a negative zero": (lambda w, ids: _writes_elsewhere(w, ids, -0.0), 4),
}


@pytest.mark.parametrize("use", USES)
def test_whatever_else_reaches_the_gradient_is_kept(use):
    weight, (output, expected_as_rows) = table(), USES[use]

    def loss_fn(ids):
        return output(weight, ids).sin().sum(), 1

    expected = by_whole_tables(weight, loss_fn, 5)
    found, as_rows = with_rows(weight, loss_fn, 5)
    assert bits(found) == bits(expected) and found.any()
    assert as_rows == expected_as_rows


@pytest.mark.parametrize("register", ["register_hook", "register_post_accumulate_grad_hook"])
def test_a_hook_sees_each_whole_gradient_and_may_keep_it(register):
    weight, kept = table(), []
    getattr(weight, register)(lambda x: kept.append(x.grad if x is weight else x))
    with_rows(weight, lambda ids: (F.embedding(torch.tensor(ids), weight).sum(), 1), 4)
    assert [(x.nonzero()[:, 0].unique().tolist(), x.sum().item()) for x in kept] == [
        ([row], WIDTH) for row in range(4)
    ]


@pytest.mark.parametrize(
    "looked_up",
    [lambda w: w, lambda w: torch.cat([w, torch.zeros(8, WIDTH)]), lambda w: w.view(2 * HEIGHT, -1)],
    ids=["itself", "extended", "reshaped"],
)
def test_no_table_is_left_behind_by_each_micro_batch(looked_up):
    weight, storages, alive = table(), [], []
    weight.register_hook(lambda x: storages.append(weakref.ref(x.untyped_storage())))

    def loss_fn(ids):
        alive.append(len({id(storage()) for storage in storages if storage() is not None}))
        return F.embedding(torch.arange(4), looked_up(weight)).sum(), 1

    sbt.distributed.backward(nn.ParameterList([weight]), loss_fn, range(16), 1)
    assert 1 <= max(alive) <= 5  # one for each level of the tree, and the top of the heap


@pytest.mark.parametrize("world_size", [2, 3, 4])
def test_every_world_size_has_the_bits_of_whole_tables(world_size):
    with mock.patch.object(_gradients, "_LARGEST_SHARE", 0):
        expected = jobs.table_gradients()
    assert expected[0]["rare.weight"] is None and len({found["words.weight"] for found in expected}) == 3
    assert jobs.table_gradients() == expected
    assert ranks.succeed(world_size, jobs.table_gradients) == [expected] * world_size


@pytest.mark.parametrize(("tokens", "size"), [(10, 10 * (8 + 4 * WIDTH)), (1000, 4 * HEIGHT * WIDTH)])
def test_only_the_rows_are_sent(tokens, size):
    assert ranks.succeed(2, jobs.bytes_sent_for_a_table, tokens) == [size + 1024] * 2
