"""Cuts a dataset into global batches, and loads this rank's micro-batches of each."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, Dataset
from transformers import TrainingArguments

from samebits.random import Stream
from samebits.torch._generators import repeatable
from samebits.torch._trainers import cut, fingerprint, own_micro_batches

_PROBED_ROWS = 32


class Share(NamedTuple):
    """One rank's part of a global batch."""

    step: int
    ids: list[int]  # of the whole global batch
    inputs: dict[int, Any]  # this rank's collated micro-batches, each under its first id


class Batches:
    """Stands where stock has a `DataLoader`. Iterating it shows this rank's micro-batches of one epoch."""

    def __init__(
        self,
        dataset: Any,
        collate: Callable[[list[Any]], Any],
        args: TrainingArguments,
        *,
        size: int,
        micro_batch: int,
        order: Callable[[int], Sequence[int]] | None = None,
    ) -> None:
        """`order(epoch)` gives the ids to train on. Without it, this is one pass for evaluation."""
        self.dataset, self.collate_fn, self.batch_size = dataset, collate, size
        self._args, self._micro_batch, self._order = args, micro_batch, order
        self._stream = Stream(data_seed(args))
        drops = order is not None and args.dataloader_drop_last
        self.steps = len(dataset) // size if drops else -(-len(dataset) // size)

    def __len__(self) -> int:
        """Stock divides this by the accumulation to get the steps of an epoch."""
        return self.steps * (self._args.gradient_accumulation_steps if self._order else 1)

    def __iter__(self) -> Iterator[Any]:
        for share in self.shares():
            yield from share.inputs.values()

    def shares(self, epoch: int = 0, skip: int = 0) -> Iterator[Share]:
        size = self.batch_size
        order = self._order(epoch) if self._order else range(len(self.dataset))
        # Evaluation groups its rows by the world size, so its draws must not follow the group's number.
        batches = (
            (epoch * self.steps + index if self._order else 0, list(order[index * size : (index + 1) * size]))
            for index in range(skip, self.steps)
        )
        return self._loaded(_Shares, batches)

    def fingerprints(self) -> list[str]:
        """Of a few rows, loaded twice. A worker does it, since a dataset may open its files on first use."""
        rows = range(len(self.dataset))
        ids = list(rows[:: max(len(rows) // _PROBED_ROWS, 1)][:_PROBED_ROWS])
        (found,) = self._loaded(_Probe, [(0, ids)])
        return found

    def _loaded(self, kind: type["_Shares"], keys: Iterable[tuple[int, list[int]]]) -> Iterator[Any]:
        args = self._args
        loader = DataLoader(
            kind(self.dataset, self.collate_fn, self._stream, self._micro_batch, args),
            batch_size=None,
            sampler=keys,
            collate_fn=_as_is,
            num_workers=args.dataloader_num_workers,
            pin_memory=args.dataloader_pin_memory and args.device.type == "cuda",
            prefetch_factor=args.dataloader_prefetch_factor,
            multiprocessing_context=args.dataloader_multiprocessing_context,
            generator=torch.Generator(),  # or else each start would move the global one
        )
        return iter(loader)


def data_seed(args: TrainingArguments) -> int:
    return args.seed if args.data_seed is None else args.data_seed


class _Shares(Dataset[Any]):
    def __init__(
        self, rows: Any, collate: Callable[..., Any], stream: Stream, size: int, args: TrainingArguments
    ) -> None:
        self._rows, self._collate, self._stream, self._size = rows, collate, stream, size
        self._rank, self._world_size = args.process_index, args.world_size

    def __getitem__(self, key: tuple[int, list[int]]) -> Any:
        step, ids = key
        own = own_micro_batches(ids, self._size, self._rank, self._world_size)
        return Share(step, ids, {part[0]: self._load(step, part) for part in own})

    def _load(self, step: int, ids: list[int]) -> Any:
        """The collator sees one micro-batch, so its padding and its draws follow no rank."""
        with repeatable(self._stream, "samebits.trainer.data", step, ids[0]):
            fetch = getattr(self._rows, "__getitems__", None)
            return self._collate(fetch(ids) if fetch else [self._rows[row] for row in ids])


class _Probe(_Shares):
    def __getitem__(self, key: tuple[int, list[int]]) -> list[str]:
        step, ids = key
        parts = cut(ids, self._size)
        return [", ".join(fingerprint(self._load(step, part)) for part in parts) for _ in range(2)]


def _as_is(share: Any) -> Any:
    return share
