"""The sampler and the dataset wrapper."""

import io
import json
import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from split.jobs import Noisy
from torch.utils.data import DataLoader, TensorDataset

import samebits as sb
import samebits.torch as sbt
from samebits.torch.data import Dataset, Sampler, collate


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(1, 40), st.integers(1, 12), st.integers(1, 5), st.integers(0, 20))
def test_shares_make_up_each_batch_once_and_resume_anywhere(size, batch_size, world_size, after):
    whole = Sampler(size, batch_size, seed=1, epochs=2)
    batches = list(whole)
    assert [batch.step for batch in batches] == list(range(len(whole)))
    ids = [row for batch in batches for row in batch.ids]
    assert sorted(ids[:size]) == sorted(ids[size:]) == list(range(size))
    saved = json.loads(json.dumps(whole.state_dict(after=after)))
    samplers = [
        Sampler(size, batch_size, seed=1, epochs=2, rank=r, world_size=world_size) for r in range(world_size)
    ]
    for sampler in samplers:
        sampler.load_state_dict(saved)
    joined = [[row for share in shares for row in share] for shares in zip(*samplers, strict=True)]
    assert joined == batches[after + 1 :]
    assert [share.step for share in samplers[-1]] == list(range(after + 1, len(batches)))
    assert len(samplers[0]) == len(batches), "a schedule that is sized by it must not change"


def test_the_order_is_the_streams_permutation():
    for epoch, batch in enumerate(Sampler(30, 30, seed=5, epochs=2)):
        assert batch.ids == sb.random.Stream(5).permutation("samebits.sampler", 30, step=epoch).tolist()
    assert [batch.ids for batch in Sampler(5, 3, seed=5, epochs=1, shuffle=False)] == [[0, 1, 2], [3, 4]]


def examples(sampler, workers=0):
    loader = DataLoader(
        Dataset(Noisy(), seed=2), batch_sampler=sampler, collate_fn=collate, num_workers=workers
    )
    return {
        (step, int(row)): sb.digest(x)
        for ids, step, data in loader
        for row, x in zip(ids, () if data is None else data, strict=True)
    }


def test_augmentation_ignores_workers_shards_and_resumes():
    def sampler(**options):
        return Sampler(10, 4, seed=0, epochs=2, **options)

    expected = examples(sampler())
    assert len(set(expected.values())) == 20
    assert examples(sampler(), 1) == examples(sampler(), 2) == expected
    shards = [examples(sampler(rank=rank, world_size=3), rank // 2) for rank in range(3)]
    assert shards[0] | shards[1] | shards[2] == expected and sum(map(len, shards)) == 20
    resumed = sampler()
    resumed.load_state_dict(sampler().state_dict(after=3))
    assert examples(resumed, 2) == {key: value for key, value in expected.items() if key[0] > 3}

    def stock(workers):
        torch.manual_seed(0)
        return sb.digest(next(iter(DataLoader(Noisy(), 4, num_workers=workers)))[:, :20])

    assert stock(0) != stock(1)


def test_loading_leaves_the_generators_and_an_open_block_alone():
    dataset = Dataset(Noisy(), seed=2, transform=lambda data, row, step: (data, row + step))

    def next_draws(load):
        torch.manual_seed(0), random.seed(0), np.random.seed(0)
        load()
        return torch.rand(()).item(), random.random(), np.random.rand()

    assert next_draws(lambda: dataset[1, 2]) == next_draws(lambda: None)
    with sbt.seeded(torch.nn.Identity(), 0, step=0, rows=[1, 2]):
        inside = dataset[1, 2]
    assert torch.equal(inside.data[0], dataset[1, 2].data[0]) and inside.data[1] == 3


def test_a_dataset_that_is_not_wrapped_gets_plain_ids():
    x, sampler = torch.arange(30).view(10, 3), Sampler(10, 4, seed=0, epochs=1)
    for batch, (rows,) in zip(sampler, DataLoader(TensorDataset(x), batch_sampler=sampler), strict=True):
        assert rows.tolist() == x[batch].tolist() == [x[row].tolist() for row in batch.ids]


def test_the_default_collation_feeds_seeded():
    model = torch.nn.Dropout()
    ids, steps, x = next(
        iter(DataLoader(Dataset(Noisy(), seed=2), batch_sampler=Sampler(10, 4, seed=0, epochs=1)))
    )
    with sbt.seeded(model, 0, step=steps, rows=ids):
        kept = model(x) != 0
    assert np.array_equal(kept, sb.random.Stream(0).bernoulli("", x.shape, step=0, rows=ids))


def test_a_newer_state_is_refused_whatever_it_holds():
    with pytest.raises(ValueError, match=r"format 2.*upgrade"):
        Sampler(10, 4, seed=0, epochs=1).load_state_dict({"version": 2})


def test_the_state_is_plain_even_if_the_arguments_are_not():
    state = Sampler(
        np.int64(10), torch.tensor(4), seed=np.uint64(2**63), epochs=1, shuffle=np.True_
    ).state_dict(after=torch.tensor(1))
    assert set(map(type, state.values())) == {int, bool}
    torch.save(state, file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue())) == state


def test_a_loaders_batches_feed_backward():
    dataset, model = Dataset(Noisy(), seed=2), torch.nn.Linear(22, 1)
    loader = DataLoader(dataset, batch_sampler=Sampler(10, 7, seed=0, epochs=1), collate_fn=collate)
    ids, step, x = next(iter(loader))

    def gradient(load):
        sbt.distributed.backward(model, lambda part: (model(load(part)).square().sum(), len(part)), ids, 2)
        return sb.digest(model.weight.grad)

    own_rows_only = gradient(lambda part: collate([dataset[row, step] for row in part]).data)
    assert gradient(lambda part: x[torch.isin(ids, part)]) == own_rows_only


@pytest.mark.parametrize("change", [{"size": 11}, {"batch_size": 5}, {"seed": 1}, {"shuffle": False}])
def test_a_state_from_another_sampler_is_refused(change):
    sampler = Sampler(10, 4, seed=0, epochs=1)
    assert sampler.state_dict(after=0)["version"] == 1
    with pytest.raises(ValueError, match=next(iter(change))):
        sampler.load_state_dict(sampler.state_dict(after=0) | change)


def test_bad_input_is_named():
    with pytest.raises(TypeError, match="needs its step"):
        next(iter(DataLoader(Dataset(Noisy(), seed=0), batch_size=2)))
    with pytest.raises(TypeError, match="needs its step"):
        Dataset(Noisy(), seed=0)[3]
    with pytest.raises(TypeError, match="wrap the dataset"):
        collate([Noisy()[3]])
    with pytest.raises(ValueError, match="no examples"):
        collate([])
    with pytest.raises(TypeError, match="indexable"):
        Dataset(iter([]), seed=0)
    with pytest.raises(ValueError, match="rank must be below"):
        Sampler(10, 4, seed=0, epochs=1, rank=2, world_size=2)
    with pytest.raises(ValueError, match="not a sampler's state"):
        Sampler(10, 4, seed=0, epochs=1).load_state_dict({})
