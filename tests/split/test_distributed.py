"""`backward` and `predict`, alone and in real processes."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from split import jobs, ranks
from torch import nn
from torch.utils.checkpoint import checkpoint

import samebits as sb
import samebits.torch as sbt
from samebits.torch.distributed import _tree

backward, predict = sbt.distributed.backward, sbt.distributed.predict


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(1, 300), st.integers(1, 70))
def test_every_world_size_builds_one_tree(count, world_size):
    def join(a, b):
        return f"({a} {b})"

    def leaf(node):
        return str(node.start) if len(node) == 1 else None

    root = range(count)
    own = [_tree.subtrees_of_rank(root, rank, world_size) for rank in range(world_size)]
    assert [index for nodes in own for node in nodes for index in node] == list(root)
    assert max(map(len, own)) <= 2 * (-(-count // world_size)).bit_length()
    known = {node: _tree.fold(node, leaf, join) for nodes in own for node in nodes}
    assert _tree.fold(root, known.get, join) == _tree.fold(root, leaf, join)


@pytest.mark.parametrize(("rows", "micro_batch"), jobs.SPLITS)
def test_the_gradient_is_the_trees_sum_over_the_count(rows, micro_batch):
    model = jobs.Branching()
    weight, parts = model.body[0].weight, []
    for start in range(0, rows, micro_batch):
        with sbt.invariant():
            loss, _ = jobs.loss_of(model)(list(range(rows)[start : start + micro_batch]))
            parts.append(torch.autograd.grad(loss, weight)[0].numpy())
    weight.grad = torch.ones_like(weight)  # replaced, not added to
    backward(model, jobs.loss_of(model), range(rows), micro_batch)
    assert sb.digest(weight.grad) == sb.digest(jobs.tree_sum(parts) / np.float32(rows))
    if len(parts) > 6:
        assert sb.digest(weight.grad) != sb.digest(sum(parts) / np.float32(rows)), "the order shows"
    assert model.unused.grad is None and model.frozen.grad is None
    assert (model.rare.grad is None) == (rows <= 7)


def test_uneven_token_counts_give_the_token_weighted_mean():
    torch.manual_seed(0)
    model, lengths = nn.Linear(3, 1).double(), torch.tensor([1, 40, 2, 0, 0, 0, 25])
    x = torch.randn(7, 40, 3, dtype=torch.float64) * (40 / (lengths[:, None, None] + 1)).sqrt()
    mask = torch.arange(40) < lengths[:, None]

    def loss_fn(ids):
        return (model(x[ids])[..., 0].square() * mask[ids]).sum(), mask[ids].sum()

    expected = model(x)[..., 0].square()[mask].mean()
    (gradient,) = torch.autograd.grad(expected, model.weight)
    loss = backward(model, loss_fn, torch.arange(7), micro_batch=1)
    torch.testing.assert_close((loss, model.weight.grad), (expected, gradient), rtol=1e-12, atol=0)
    means = [total / count for total, count in map(loss_fn, range(7)) if count]
    assert abs(sum(means) / len(means) / expected - 1) > 0.2, "a mean of means is far off"


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_no_gradient(reentrant):
    model = jobs.Branching()
    x = torch.rand(9, 6, requires_grad=True)

    def gradients(call):
        def loss_fn(ids):
            with sbt.seeded(model, 0, step=0, rows=ids):
                return call(x[ids]).sum(), len(ids)

        backward(model, loss_fn, np.arange(9))
        return jobs.gradients(model)

    assert gradients(lambda x: checkpoint(model.body, x, use_reentrant=reentrant)) == gradients(model.body)


@pytest.mark.parametrize("world_size", [1, 2, 3, 4])
def test_every_world_size_gives_one_gradient(world_size):
    assert ranks.succeed(world_size, jobs.every_split) == [jobs.every_split()] * world_size


def test_ten_rows_on_three_ranks_are_each_predicted_once():
    results = ranks.succeed(3, jobs.predictions)
    assert sorted(row for _, seen, _ in results for row in seen) == list(range(10))
    order = [9, 3, 1, 7, 0, 2, 8, 6, 5, 4]
    y = sbt.wrap(jobs.Branching().eval())(order).detach()
    expected = {"y": y, "more": (torch.tensor(order), y.bfloat16()[:, None], y > 0, None, torch.ones(10, 0))}
    for many, _, one in [*results, jobs.predictions()]:
        torch.testing.assert_close((many, one), (expected, y[-1:]), rtol=0, atol=0)
    stock = [list(torch.utils.data.DistributedSampler(order, 3, rank)) for rank in range(3)]
    assert sum(map(len, stock)) == 12, "torch's sampler repeats two"


def test_the_bytes_sent_are_those_documented():
    subtrees = [len(list(_tree.subtrees(range(13), _tree.share(13, rank, 3)))) for rank in range(3)]
    assert ranks.succeed(3, jobs.bytes_sent, 13) == [(k + 1) * 120_000 * 2 // 3 + 2 * 1024 for k in subtrees]


def test_a_gradient_has_its_parameters_strides_and_grad_dtype():
    """torch's fused optimisers walk a parameter and its gradient in memory order."""
    weight = (torch.arange(48.0).view(4, 3, 2, 2).sum(0) / 6).bfloat16().tolist()
    expected = True, [weight] * 2, [np.float32(4 / 6)] * 2
    assert [jobs.gradient_forms(), *ranks.succeed(2, jobs.gradient_forms)] == [expected] * 3


def test_a_long_report_gets_through():
    assert ranks.succeed(2, jobs.many_parameters) == [(3.0, None)] * 2


def test_ranks_that_disagree_all_say_why_and_can_go_on():
    model = jobs.Branching()
    backward(model, jobs.loss_of(model), range(12))
    for rank, (messages, gradients) in enumerate(ranks.succeed(3, jobs.disagreements)):
        expected = {
            "rows": "disagree about the rows",
            "fewer": "rank 1 has 11 ids",
            "none": "rows is empty",
            "micro_batch": "disagree about micro_batch",
            "weights": "disagree about the weights",
            "model": "disagree about the model",
            "buffers": "disagree about the buffers",
            "mode": "disagree about the training mode",
            "torch": "rank 0 has 2.98, and rank 1 has 2.99",
            "raises": "ZeroDivisionError" if rank == 1 else "rank 1 failed with ZeroDivisionError",
            "function": "disagree about the function",
            "shapes": "Pad to one length",
        }
        for name, text in expected.items():
            assert text in messages[name]
        assert gradients == jobs.gradients(model)


def test_a_rank_that_dies_is_named():
    first, second, third = ranks.run(3, jobs.rank_1_dies)
    assert second == ranks.DIED
    assert "rank 0 lost rank 1" in first.text and "rank 2 lost rank 1" in third.text


def test_a_rank_that_never_calls_is_named_at_the_timeout(tmp_path):
    assert "rank 0 lost rank 1" in ranks.run(2, jobs.rank_1_stays_away, tmp_path / "flag", timeout=3)[0].text


def summed(model):
    return lambda ids: (model(torch.ones(len(ids), 3)).sum(), len(ids))


def test_batch_norm_in_training_mode_is_refused_by_name():
    model = nn.Sequential(nn.Linear(3, 3), nn.Sequential(nn.BatchNorm1d(3)))
    for call in (backward, predict):
        with pytest.raises(sb.UnsupportedError, match=r"1\.0 \(BatchNorm1d\)"):
            call(model, summed(model), range(8))
    backward(model.eval(), summed(model), range(8))
    assert model[0].weight.grad.any()


def test_state_that_would_follow_the_rank_is_refused():
    model = nn.Sequential(nn.Linear(3, 3), nn.Dropout())
    with pytest.raises(sb.UnsupportedError, match="global generator"):
        backward(model, summed(model), range(8))

    def reseeding(ids):
        torch.manual_seed(ids[0])
        return summed(model)(ids)

    before = torch.get_rng_state()
    backward(model, reseeding, range(8))
    assert torch.equal(before, torch.get_rng_state())
    model.eval().register_buffer("calls", torch.zeros(()))
    with pytest.raises(sb.UnsupportedError, match="buffer calls changed"):
        backward(model, lambda ids: (model.calls.add_(1), summed(model)(ids))[1], range(8))


@pytest.mark.parametrize(
    ("change", "error", "text"),
    [
        (lambda loss, count: loss, TypeError, "summed loss, count"),
        (lambda loss, count: (loss.expand(2), count), ValueError, "one float"),
        (lambda loss, count: (loss.detach(), count), ValueError, "detached"),
        (lambda loss, count: (loss, 1.5), ValueError, "whole number"),
        (lambda loss, count: (loss, -1), ValueError, "whole number"),
        (lambda loss, count: (loss, 0), ValueError, "add up to 0"),
    ],
)
def test_a_bad_loss_is_named_and_the_old_gradients_stay(change, error, text):
    model = nn.Linear(3, 1)
    model.bias.grad = old = torch.ones(1)
    with pytest.raises(error, match=text):
        backward(model, lambda ids: change(*summed(model)(ids)), range(8))
    assert model.bias.grad is old and model.weight.grad is None


def test_bad_arguments_are_named():
    model = nn.Linear(3, 1)
    with pytest.raises(ValueError, match="micro_batch"):
        backward(model, summed(model), range(8), 0)
    with pytest.raises(TypeError, match="rows must be integers"):
        backward(model, summed(model), torch.ones(8))
    with pytest.raises(ValueError, match="lazy parameters"):
        backward(nn.LazyLinear(1), summed(model), range(8))
    with pytest.raises(ValueError, match="one row for each"):
        predict(model, lambda ids: torch.ones(()), range(8))


def test_parameters_whose_gradients_share_memory_each_get_the_mean():
    model = nn.ParameterList([torch.ones(4), torch.ones(4)])
    x = torch.arange(48.0).view(12, 2, 2)
    backward(model, lambda ids: (((model[0].view(2, 2) + model[1].view(2, 2)) * x[ids]).sum(), 4), range(12))
    assert [parameter.grad.tolist() for parameter in model] == [[22, 23, 24, 25]] * 2


@pytest.mark.parametrize(
    ("change", "what"),
    [
        (lambda model: setattr(model, "level", model.level + 1), "buffer level"),
        (lambda model: model.level.data.add_(1), "buffer level"),
        (lambda model: model.register_buffer("cache", torch.ones(1)), "buffer cache"),
        (lambda model: model.bias.detach().clamp_(0, 0), "parameter bias"),
    ],
)
def test_every_way_of_changing_the_model_is_refused(change, what):
    model = nn.Linear(3, 1)
    model.register_buffer("level", torch.zeros(()))
    with pytest.raises(sb.UnsupportedError, match=f"{what} changed"):
        backward(model, lambda ids: (change(model), summed(model)(ids))[1], range(8))
    assert model.weight.grad is None


def test_a_seeded_block_around_the_call_would_give_each_micro_batch_the_same_ids():
    model = nn.Sequential(nn.Linear(3, 1), nn.Dropout())
    with sbt.seeded(model, 0, step=0, rows=range(4)), pytest.raises(sb.UnsupportedError, match="inside the"):
        backward(model, summed(model), range(8))


def test_predict_fn_may_reuse_its_output():
    x, out = torch.arange(12.0), torch.empty(4)
    assert torch.equal(predict(nn.Identity(), lambda ids: out.copy_(x[ids]), range(12), 4), x)


@pytest.mark.parametrize(
    "buffer",
    [torch.ones(2, dtype=torch.cfloat).conj(), torch.ones(3, 2)[:1, 0], torch.ones(0), torch.ones(3) > 0],
)
def test_any_kind_of_buffer_may_stay_as_it_is(buffer):
    model = nn.Identity()
    model.register_buffer("fixed", buffer)
    assert predict(model, torch.tensor, range(3)).tolist() == [0, 1, 2]
