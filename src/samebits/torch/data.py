"""An input pipeline that tells each example its id and its step, and resumes at any world size."""

import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import default_collate

from samebits.random import Stream
from samebits.random._arguments import checked_step, integer
from samebits.torch._block import invariant
from samebits.torch._generators import epoch_order, generators_kept, seed_generators

__all__ = ["Batch", "Dataset", "Example", "Sampler", "collate"]

_STATE_VERSION = 1
_NEEDS_STEP = (
    "an example needs its step: index with [id, step], or give the loader "
    "batch_sampler=samebits.torch.data.Sampler(...)"
)


class Example(NamedTuple):
    """One example; or, once collated, a tensor of ids, one step and the batched data."""

    id: Any
    step: int
    data: Any


class Batch(list[int]):
    """What a `Sampler` yields: a list of ids, which knows its `step`."""

    def __init__(self, ids: Iterable[int], step: int) -> None:
        super().__init__(ids)
        self.step = step

    @property
    def ids(self) -> list[int]:
        return list(self)


class _Examples(list[Example]):
    """Carries the step to `collate`, even where a rank's share is empty."""

    step: int


class Sampler(torch.utils.data.Sampler[Batch]):
    """Cuts the ids 0 to `size` - 1 into global batches, for `epochs` passes. Steps count across epochs.

    Each epoch holds every id once, so its last batch may be short. By default the sampler yields whole
    batches, as `distributed.backward` wants them. With `rank` and `world_size` it yields that rank's share of
    each, which may be empty: no row is repeated to fill a rank.

    Iterating again repeats the same steps, so loop once. `len` counts the steps of the whole run, also after
    `load_state_dict`, so that a schedule which is sized by it does not change on resuming.
    """

    def __init__(
        self,
        size: int,
        batch_size: int,
        *,
        seed: int,
        epochs: int,
        shuffle: bool = True,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self._size, self._batch_size = integer("size", size, 1), integer("batch_size", batch_size, 1)
        self._stream, self._shuffle = Stream(seed), bool(shuffle)
        self._rank, self._world_size = integer("rank", rank, 0), integer("world_size", world_size, 1)
        if self._rank >= self._world_size:
            raise ValueError(f"rank must be below world_size, but they are {rank} and {world_size}")
        self._steps_in_epoch = -(-self._size // self._batch_size)
        self._start, self._stop = 0, integer("epochs", epochs, 0) * self._steps_in_epoch

    def __len__(self) -> int:
        return self._stop

    def __iter__(self) -> Iterator[Batch]:
        order = None
        for step in range(self._start, self._stop):
            epoch, index = divmod(step, self._steps_in_epoch)
            if order is None or index == 0:
                order = self._order(epoch)
            ids = order[index * self._batch_size :][: self._batch_size]
            yield Batch(np.array_split(ids, self._world_size)[self._rank].tolist(), step)

    def _order(self, epoch: int) -> NDArray[np.int64]:
        if self._shuffle:
            return epoch_order(self._stream, self._size, epoch)
        return np.arange(self._size)

    def _identity(self) -> dict[str, int]:
        return {
            "size": self._size,
            "batch_size": self._batch_size,
            "seed": self._stream.seed,
            "shuffle": self._shuffle,
        }

    def state_dict(self, *, after: int) -> dict[str, int]:
        """A few integers to go on from after this step. A loader reads ahead, so only you know the step."""
        return {"version": _STATE_VERSION, **self._identity(), "next_step": integer("after", after, 0) + 1}

    def load_state_dict(self, saved: Mapping[str, int]) -> None:
        """The world size and the number of epochs may have changed; nothing else may."""
        if not isinstance(saved, Mapping) or "version" not in saved:
            raise ValueError(f"this is not a sampler's state: {reprlib.repr(saved)}")
        if saved["version"] != _STATE_VERSION:
            raise ValueError(
                f"the saved sampler has format {saved['version']!r}, and this release reads format "
                f"{_STATE_VERSION}; upgrade samebits"
            )
        for key, own in self._identity().items():
            if saved.get(key) != own:
                raise ValueError(f"the saved sampler has {key}={saved.get(key)!r}, but this one has {own!r}")
        self._start = integer("next_step", saved.get("next_step"), 0)


class Dataset(torch.utils.data.Dataset[Example]):
    """Wraps a map-style dataset for a `Sampler`. `dataset[id, step]` gives an `Example`.

    While an example loads, the global generators of torch, NumPy and `random` are seeded from (seed, id,
    step) inside `invariant(allow)`, so unchanged augmentation code gives the same values in any worker.
    `transform(data, id, step)` runs last.
    """

    def __init__(
        self,
        dataset: Any,
        *,
        seed: int,
        transform: Callable[[Any, int, int], Any] | None = None,
        allow: Iterable[str] = (),
    ) -> None:
        if isinstance(dataset, torch.utils.data.IterableDataset) or not hasattr(dataset, "__getitem__"):
            raise TypeError(
                f"rows need ids, so the dataset must be indexable; {type(dataset).__name__} is not"
            )
        self._dataset, self._stream, self._transform = dataset, Stream(seed), transform
        self._block = invariant(allow)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, key: tuple[int, int]) -> Example:
        if not isinstance(key, tuple) or len(key) != 2:
            raise TypeError(_NEEDS_STEP)
        return self.__getitems__(Batch([integer("id", key[0])], checked_step(key[1])))[0]

    def __getitems__(self, batch: Batch) -> list[Example]:
        """A loader calls this with what its batch sampler yields."""
        if not isinstance(batch, Batch):
            raise TypeError(_NEEDS_STEP)
        with generators_kept(), self._block:
            examples = _Examples(self._load(row, batch.step) for row in batch)
        examples.step = batch.step
        return examples

    def _load(self, row: int, step: int) -> Example:
        seed_generators(self._stream, "samebits.dataset", step, row)
        data = self._dataset[row]
        return Example(row, step, data if self._transform is None else self._transform(data, row, step))


def collate(examples: list[Example], collate_fn: Callable[[list[Any]], Any] = default_collate) -> Example:
    """A loader's `collate_fn`. An empty share has no ids, and None for its data."""
    if not all(isinstance(example, Example) for example in examples):
        raise TypeError("collate needs ids and steps, so wrap the dataset in samebits.torch.data.Dataset")
    if not examples and not isinstance(examples, _Examples):
        raise ValueError("there are no examples, and so no step; an empty share must come from a Sampler")
    step = examples.step if isinstance(examples, _Examples) else examples[0].step
    ids = torch.tensor([example.id for example in examples], dtype=torch.int64, device="cpu")
    return Example(ids, step, collate_fn([example.data for example in examples]) if examples else None)
