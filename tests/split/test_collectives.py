"""Collectives inside a block, on two real processes."""

import warnings

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from split import ranks
from torch.nn.parallel import DistributedDataParallel

import samebits as sb
import samebits.torch as sbt


def _exact_collectives():
    rank, world = dist.get_rank(), dist.group.WORLD
    x, whole = torch.tensor([0.1, 0.7]) * (rank + 1), torch.tensor([3, 4]) * (rank + 1)
    found = {}

    def into(name, value):
        found[name] = value
        return value

    def pair():
        return [torch.zeros(2), torch.zeros(2)]

    dist.barrier()
    dist.monitored_barrier()
    dist.broadcast(into("broadcast", x.clone()), 1)
    dist.broadcast(into("async", x.clone()), 0, async_op=True).wait()
    dist.all_gather(into("all_gather", pair()), x)
    dist.all_gather_into_tensor(into("into_tensor", torch.zeros(4)), x)
    dist.gather(x, None if rank else into("gather", pair()))
    dist.scatter(into("scatter", torch.zeros(2)), None if rank else [x, -x])
    dist.all_to_all_single(into("all_to_all", torch.zeros(2)), x)
    dist.recv(into("recv", torch.zeros(2)), 0) if rank else dist.send(x, 1)
    dist.send(x, 0) if rank else dist.recv(into("recv", torch.zeros(2)))
    dist.broadcast_object_list(into("object", [{"rank": rank}]), 1)
    dist.all_gather_object(into("objects", [None, None]), 0.5 + rank)
    dist.gather_object(rank, None if rank else into("gathered objects", [None, None]))
    dist.scatter_object_list(into("scattered object", [None]), None if rank else ["a", "b"])
    dist.all_reduce(into("sum", whole.clone()))
    dist.reduce(into("max", whole.clone()), 1, dist.ReduceOp.MAX)
    dist.reduce_scatter_tensor(into("reduce_scatter", torch.zeros(1, dtype=torch.int64)), whole)
    into("functional sum", functional.all_reduce(whole, "sum", world) + 0)
    into("functional gather", functional.all_gather_tensor(x, 0, world) * 2)
    into("functional broadcast", functional.broadcast(x, 1, world) * 2)
    into("functional all_to_all", functional.all_to_all_single(x, None, None, world) * 2)
    return repr(torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.tolist, found))


def _job():
    with sbt.invariant() as block:
        ours = _exact_collectives()
    assert ours == _exact_collectives() and "'sum': [9, 12]" in ours and not block.stock_ops

    x = torch.ones(2)
    for call in (
        lambda: dist.all_reduce(x),
        lambda: dist.all_reduce(x, dist.ReduceOp.MAX),
        lambda: dist.reduce(x, 0),
        lambda: dist.reduce_scatter(x, [x, x]),
        lambda: functional.all_reduce(x, "sum", dist.group.WORLD),
    ):
        with sbt.invariant(), pytest.raises(sb.UnsupportedError, match=r"combines floats.*all_gather"):
            call()

    with sbt.invariant(allow=["c10d.allreduce_", "c10d.broadcast_"]) as block:
        dist.all_reduce(x)
        dist.broadcast(x, 0)
    assert x.tolist() == [2, 2] and block.stock_ops == {"c10d.allreduce_": 1, "c10d.broadcast_": 1}

    def refused():
        return pytest.raises(sb.UnsupportedError, match="DistributedDataParallel")

    with refused(), sbt.invariant():
        DistributedDataParallel(torch.nn.Linear(2, 2))
    with refused():  # the block sees no gradient here
        model = sbt.invariant()(DistributedDataParallel(torch.nn.Linear(2, 2)).forward)
        for _ in range(2):
            model(x).sum().backward()
    model = DistributedDataParallel(torch.nn.Linear(2, 2))
    with refused(), sbt.invariant():
        model(x).sum().backward()


def test_moves_and_integers_pass_and_float_reductions_are_refused():
    assert ranks.succeed(2, _job) == [None, None]


def _data_parallel_job():
    """With this option and no buffers, no forward pass makes a collective."""
    model, x = DistributedDataParallel(torch.nn.Linear(2, 1), find_unused_parameters=True), torch.ones(2)
    with pytest.warns(UserWarning, match="DistributedDataParallel adds"), sbt.invariant():
        y = model(x)
    y.backward()
    model.zero_grad()
    warnings.filterwarnings("error", "DistributedDataParallel adds")
    with sbt.invariant(), torch.no_grad():
        assert model(x).equal(model.module(x))
    with sbt.invariant(allow=["c10d.allreduce_"]) as block:
        model(x * dist.get_rank()).sum().backward()
    assert model.module.weight.grad.tolist() == [[0.5, 0.5]] and block.stock_ops["c10d.allreduce_"]


def test_data_parallel_warns_if_its_backward_pass_may_follow_the_block():
    ranks.succeed(2, _data_parallel_job)


def _gradient_job():
    x = torch.ones(2, requires_grad=True)
    with sbt.invariant():
        loss = functional.all_gather_tensor(x, 0, dist.group.WORLD).sum()
    with pytest.raises(sb.UnsupportedError, match="detach what you send"):
        loss.backward()


def test_the_gradient_of_a_gather_is_refused_with_a_way_out():
    ranks.succeed(2, _gradient_job)


def _resharding_job():
    import torch.distributed.tensor  # registers the op

    row = torch.tensor([[0.5, 1.5]]) + 2 * dist.get_rank()
    with sbt.invariant():  # DTensor calls this on GPUs
        return torch.ops._dtensor.shard_dim_alltoall(row, 0, 1, dist.group.WORLD.group_name).tolist()


def test_rows_can_be_exchanged_for_columns():
    assert ranks.succeed(2, _resharding_job) == [[[0.5], [2.5]], [[1.5], [3.5]]]
