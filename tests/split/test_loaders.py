"""A DataLoader that is iterated inside `seeded`."""

import pytest
import torch
from torch import nn
from torch.utils import data

import samebits.torch as sbt

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

IDS = [5, 9, 2]
SIZE = 12
ORDERS = {
    "shuffle": lambda: {"shuffle": True},
    "replacement": lambda: {"sampler": data.RandomSampler(range(SIZE), replacement=True)},
    "subset": lambda: {"sampler": data.SubsetRandomSampler(range(SIZE))},
    "weighted": lambda: {"sampler": data.WeightedRandomSampler([1.0] * SIZE, SIZE, replacement=False)},
}


class Noise(nn.Module):
    def forward(self):
        return torch.rand(3, 2) + torch.rand(()) + torch.randn(3, 2) + torch.empty(3, 2).exponential_()


class Augmented(data.Dataset):
    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        return torch.cat([torch.tensor([index]), torch.rand(1), torch.randn(2), torch.rand(())[None]])


def epochs(dataset=range(SIZE), seed=1, step=7, rows=IDS, count=2, **options):
    if options.get("num_workers"):
        options |= {"multiprocessing_context": "fork", "timeout": 120}
    loader = data.DataLoader(dataset, 4, **options)
    with sbt.seeded(Noise(), seed, step=step, rows=rows):
        return [torch.cat(list(loader)).tolist() for _ in range(count)]


@pytest.mark.parametrize("name", ORDERS)
def test_the_order_follows_the_seed_and_the_step(name):
    before = torch.manual_seed(0).get_state()
    first = epochs(**ORDERS[name]())
    assert torch.equal(torch.get_rng_state(), before)
    assert first[0] != first[1]
    assert name == "replacement" or sorted(first[0]) == list(range(SIZE)) != first[0]
    torch.manual_seed(1)
    assert epochs(rows=[8], **ORDERS[name]()) == first
    assert epochs(seed=2, **ORDERS[name]()) != first != epochs(step=8, **ORDERS[name]())


def test_workers_change_no_order():
    assert epochs() == [list(range(SIZE))] * 2
    for persistent in (False, True):
        assert epochs(shuffle=True, num_workers=2, persistent_workers=persistent) == epochs(shuffle=True)


def test_a_generator_gives_the_order_that_it_gives_outside():
    loader = data.DataLoader(range(SIZE), SIZE, shuffle=True, generator=torch.Generator().manual_seed(4))
    outside = [next(iter(loader)).tolist()]
    assert epochs(shuffle=True, generator=torch.Generator().manual_seed(4), count=1) == outside


@pytest.mark.parametrize("name", ORDERS)
def test_a_loader_moves_no_rows_noise(name):
    model = Noise()
    with sbt.seeded(model, 1, step=7, rows=IDS):
        expected = [model() for _ in range(3)]
    with sbt.seeded(model, 1, step=7, rows=IDS):
        found = [model() for _ in data.DataLoader(Augmented(), 4, **ORDERS[name]())]
    assert torch.equal(torch.stack(found), torch.stack(expected))
    assert not torch.equal(found[0], found[1])


def test_transforms_follow_the_generator_or_their_workers_seed():
    def noise(manual_seed, **options):
        torch.manual_seed(manual_seed)
        rows = epochs(Augmented(), count=1, **options)[0]
        assert len({row[1] for row in rows}) == len({row[-1] for row in rows}) == SIZE
        return rows

    assert noise(0) == noise(0) != noise(1)
    assert noise(0, num_workers=2) == noise(1, num_workers=2) != noise(0, num_workers=2, seed=2)


def test_a_block_or_the_model_inside_a_loader_still_draws_by_row():
    model = Noise()

    def own_block(_):
        with sbt.seeded(model, 1, step=7, rows=IDS):
            return torch.rand(3, 2)

    assert torch.equal(next(iter(data.DataLoader([0], collate_fn=own_block))), own_block(None))
    with sbt.seeded(model, 1, step=7, rows=IDS):
        expected = model()
    with sbt.seeded(model, 1, step=7, rows=IDS):
        assert torch.equal(next(iter(data.DataLoader([0], collate_fn=lambda _: model()))), expected)


class Picks:
    def __iter__(self):
        return (int(torch.randint(SIZE, ())) for _ in range(6))


def add_noise(examples):
    return torch.tensor(examples) + torch.randn(3) + torch.rand(())


@pytest.mark.parametrize("way", ["generator", "made outside", "allowed"])
def test_a_loader_that_takes_no_seed_from_the_block_draws_as_other_code_does(way):
    def run(batches):
        with sbt.invariant(allow=["random"] * (way == "allowed")), sbt.seeded(Noise(), 1, step=7, rows=IDS):
            return torch.stack([*batches, torch.randn(3)])

    picks = iter(Picks())
    expected = run(add_noise([next(picks) for _ in range(3)]) for _ in range(2))
    generator = torch.Generator() if way == "generator" else None
    loader = data.DataLoader(range(SIZE), 3, sampler=Picks(), collate_fn=add_noise, generator=generator)
    assert torch.equal(run(iter(loader) if way == "made outside" else loader), expected)
    if way == "made outside":
        assert not torch.equal(run(loader), expected)


def test_an_iterator_keeps_its_rule_in_later_blocks():
    def block():
        return sbt.seeded(Noise(), 1, step=7, rows=IDS)

    loader = data.DataLoader(range(SIZE), 3, shuffle=True, collate_fn=lambda _: torch.rand(3))
    made_outside = iter(loader)
    with block():
        made_inside, by_row = iter(loader), torch.rand(3)
    for _ in range(2):
        with block():
            assert not torch.equal(next(made_inside), by_row)
            assert torch.equal(next(made_outside), by_row)


def test_a_program_that_allowed_the_loaders_seed_keeps_stocks_order():
    torch.manual_seed(3)
    stock = torch.cat(list(data.DataLoader(range(SIZE), 4, shuffle=True))).tolist()
    torch.manual_seed(3)
    with sbt.invariant(allow=["random"]) as block:
        assert epochs(shuffle=True, count=1) == [stock]
    assert block.stock_ops == {"random": 2}
