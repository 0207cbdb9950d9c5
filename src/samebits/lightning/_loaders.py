"""Stands in for the user's `DataLoader`: the same dataset and workers, with batches that follow no rank."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Trainer
from torch.utils import data

from samebits._support.errors import UnsupportedError
from samebits.lightning import _internals
from samebits.random import Stream
from samebits.torch import invariant
from samebits.torch._generators import epoch_order, repeatable
from samebits.torch._trainers import cut, fingerprint, own_micro_batches
from samebits.torch.data import Batch, Dataset

_DRAWING = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)
_WORKER_OPTIONS = (
    *("num_workers", "pin_memory", "timeout", "worker_init_fn", "multiprocessing_context"),
    *("prefetch_factor", "persistent_workers"),
)


class Share(NamedTuple):
    """One rank's part of a batch. Noise is keyed by the rows' places in the epoch, since ids may repeat."""

    step: int
    places: range
    micro_batches: dict[int, Any]  # collated, by the place of their first row
    fingerprints: tuple[str, ...] = ()  # of each load of the first micro-batch


class Run(NamedTuple):
    """What the loaders of one run have in common."""

    trainer: Trainer
    seed: int
    micro_batch: int
    options: dict[str, Any]  # those of the trainer that the strategy has replaced, as the user gave them
    announce: Callable[[Share], None]  # gets each batch's share, just before Lightning gets the batch


class Loader:
    def __init__(self, original: Any, run: Run) -> None:
        self._run, self._trainer, self._seed = run, run.trainer, run.seed
        self._batches = _checked_batch_sampler(original, run.options["use_distributed_sampler"])
        self.dataset, self.collate_fn = original.dataset, original.collate_fn
        sampler = self._batches.sampler
        self.rows = len(self.dataset if type(sampler) is data.DistributedSampler else sampler)
        self.batch_size: int = self._batches.batch_size
        self._orders: list[list[Batch]] = []
        self._loader = data.DataLoader(
            _Collated(self.dataset, self.collate_fn, run.seed),
            batch_size=None,
            sampler=self._orders,
            collate_fn=list,
            generator=torch.Generator(),
            **{name: getattr(original, name) for name in _WORKER_OPTIONS},
        )

    def _ids(self, epoch: int) -> list[int]:
        sampler, stream = self._batches.sampler, Stream(self._seed)
        kind = type(sampler)
        if kind is data.SequentialSampler or (kind is data.DistributedSampler and not sampler.shuffle):
            return list(range(self.rows))
        if kind is data.DistributedSampler or (
            kind is data.RandomSampler and not sampler.replacement and len(sampler) == len(self.dataset)
        ):
            return epoch_order(stream, len(self.dataset), epoch).tolist()
        sampler = copy.copy(sampler)
        word = stream.bits("samebits.sampler", (1,), step=epoch, dtype="uint64")[0]
        sampler.generator = torch.Generator().manual_seed(int(word))
        with invariant():
            return [int(row) for row in sampler]

    def _load(self, ids: list[int], plan: list[tuple[int, list[range]]]) -> Iterator[list[Any]]:
        """For each step of the plan, one collated batch for each range of places."""
        self._orders[:] = [[Batch((ids[i] for i in part), step) for part in parts] for step, parts in plan]
        return iter(self._loader)


class TrainingLoader(Loader):
    """One step is a global batch. Lightning and its hooks get the first micro-batch, on every rank."""

    def __init__(self, original: Any, run: Run) -> None:
        super().__init__(original, run)
        per_pass = self.batch_size * run.trainer.world_size
        self.global_batch: int = per_pass * run.options["accumulate_grad_batches"]
        limit = run.options.get("limit_train_batches")
        if limit is not None:
            self.rows = min(self.rows, limit * per_pass)
        if self._batches.drop_last:
            self.rows -= self.rows % self.global_batch

    def __len__(self) -> int:
        return -(-self.rows // self.global_batch)

    def __iter__(self) -> Iterator[Any]:
        # A generator, so this runs at the first fetch: only then has Lightning restored its counts.
        trainer, size = self._trainer, self._run.micro_batch
        batches = cut(range(self.rows), self.global_batch)[_internals.steps_begun_in_epoch(trainer) :]
        plan = []
        for step, places in enumerate(batches, trainer.global_step):
            own = own_micro_batches(places, size, trainer.global_rank, trainer.world_size)
            plan.append((step, [places[:size], *own]))
        loaded = self._load(self._ids(trainer.current_epoch), plan)
        for places, (step, parts), (first, *rest) in zip(batches, plan, loaded, strict=True):
            own_batches = {part.start: x for part, x in zip(parts[1:], rest, strict=True)}
            loads = [first, own_batches[places.start]] if places.start in own_batches else [first]
            self._run.announce(Share(step, places, own_batches, tuple(map(fingerprint, loads))))
            yield first

    # Lightning warns on resuming a loader that lacks these two. Its own counts are all the state we need.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        pass


class EvaluationLoader(Loader):
    """Validation and testing give every rank every micro-batch. Prediction deals rows out, as on stock."""

    def __init__(self, original: Any, run: Run) -> None:
        super().__init__(original, run)
        rank, size, stage = run.trainer.global_rank, run.trainer.world_size, run.trainer.state.stage
        assert stage is not None
        limit = run.options.get(f"limit_{stage.dataloader_prefix}_batches")
        if limit is not None:
            self.rows = min(self.rows, limit * self.batch_size * size)
        if self._trainer.predicting:
            self._parts = cut(range(rank, self.rows, size), self.batch_size)
            ids = self._ids(0)
            self.batch_sampler = _internals.prediction_indices([[ids[i] for i in x] for x in self._parts])
        else:
            self._parts = cut(range(self.rows), run.micro_batch)

    def __len__(self) -> int:
        return len(self._parts)

    def __iter__(self) -> Iterator[Any]:
        loaded = self._load(self._ids(0), [(0, [part]) for part in self._parts])
        for places, (batch,) in zip(self._parts, loaded, strict=True):
            self._run.announce(Share(0, places, {}))
            yield batch


class _Collated(data.Dataset[list[Any]]):
    """Runs in the workers. Each batch is collated, and so padded, by its own rows."""

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any], seed: int) -> None:
        self._examples, self._collate, self._stream = Dataset(dataset, seed=seed), collate, Stream(seed)

    def __getitem__(self, batches: list[Batch]) -> list[Any]:
        return [self._collated(batch) for batch in batches]

    def _collated(self, batch: Batch) -> Any:
        examples = [example.data for example in self._examples.__getitems__(batch)]
        with repeatable(self._stream, "samebits.collate", batch.step, batch[0]):
            return self._collate(examples)


def _checked_batch_sampler(loader: Any, split_by_lightning: bool) -> Any:
    def refused(what: str, way_out: str) -> UnsupportedError:
        return UnsupportedError(
            f"samebits cannot cut {what} into the same batches at any world size.\n{way_out}"
        )

    if not isinstance(loader, data.DataLoader) or type(loader).__iter__ is not data.DataLoader.__iter__:
        raise refused(f"a {type(loader).__name__}", "Use a plain torch DataLoader.")
    if isinstance(loader.dataset, data.IterableDataset):
        raise refused(f"an IterableDataset ({type(loader.dataset).__name__})", "Use an indexable dataset.")
    batches = _internals.batch_sampler_of(loader)
    if type(batches) is not data.BatchSampler:
        what = "a loader with batch_size=None" if batches is None else f"a {type(batches).__name__}'s rows"
        raise refused(what, "Give the DataLoader a batch_size, and no batch_sampler.")
    kind: type = type(batches.sampler)
    if kind not in (data.SequentialSampler, data.DistributedSampler, *_DRAWING):
        raise refused(f"a {kind.__name__}'s rows", "Use shuffle=, a Subset, or one of torch's own samplers.")
    if not split_by_lightning and kind is not data.DistributedSampler:
        raise refused(
            "data that use_distributed_sampler=False leaves each rank to choose",
            "Give every rank the whole dataset, and drop that option.",
        )
    return batches
