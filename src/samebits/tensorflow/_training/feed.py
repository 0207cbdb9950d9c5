"""The batches of one `fit`, in an order that the seed and the step decide."""

import itertools
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from samebits._support.errors import UnsupportedError
from samebits.random import Stream
from samebits.tensorflow import _internals
from samebits.tensorflow._training import pipelines


class Source(NamedTuple):
    # The batches of a pass, from the step at which it starts and the number to leave out.
    read: Callable[[int, int], Iterable[Any]]
    # The specs that every batch fits. None if the batches have one shape, but for the last.
    specs: Any = None


def is_batched(x: Any) -> bool:
    return isinstance(x, tf.data.Dataset | keras.utils.PyDataset | types.GeneratorType)


def check_input(x: Any) -> None:
    if isinstance(x, tf.data.Dataset):
        pipelines.check(x)
    elif _internals.is_foreign_loader(x):
        raise UnsupportedError(
            f"samebits cannot see how a {type(x).__name__} orders its batches. Pass arrays, a dataset "
            "or a PyDataset, or a generator over it if you vouch for the order."
        )


def _source_of(x: Any, adapter: Any, shuffle: bool | str, stream: Stream) -> Source:
    if isinstance(x, tf.data.Dataset):
        for_pass = pipelines.by_step(dataset := adapter.get_tf_dataset(), stream)
        specs = None if pipelines.has_even_batches(dataset) else dataset.element_spec
        return Source(lambda step, done: for_pass(step).skip(done) if done else for_pass(step), specs)
    if isinstance(x, types.GeneratorType):  # it has one pass
        batches = adapter.get_numpy_iterator()
        return Source(lambda step, done: batches, adapter.get_tf_dataset().element_spec)
    if isinstance(x, keras.utils.PyDataset):
        return Source(_items(x, adapter, bool(shuffle), stream), adapter.get_tf_dataset().element_spec)
    return Source(_rows(adapter, shuffle, stream))


def _items(dataset: Any, adapter: Any, shuffle: bool, stream: Stream) -> Callable[[int, int], Iterator[Any]]:
    """On this thread, since workers would race for whatever the dataset draws from or counts."""

    def read(step: int, done: int) -> Iterator[Any]:
        count = dataset.num_batches
        order: Iterable[int] = itertools.count() if count is None else range(count)
        if shuffle and count is not None:
            order = stream.permutation("shuffle", count, step=step).tolist()
        return (_internals.standard_batch(adapter, dataset[i]) for i in itertools.islice(order, done, None))

    return read


def _rows(adapter: Any, shuffle: bool | str, stream: Stream) -> Callable[[int, int], Iterator[Any]]:
    count, take = _internals.rows_of(adapter)
    size = adapter.batch_size

    def read(step: int, done: int) -> Iterator[Any]:
        order = stream.permutation("shuffle", count, step=step) if shuffle else np.arange(count)
        if shuffle == "batch":  # only within each batch
            order = order[np.argsort(order // size, kind="stable")]
        return (take(order[start : start + size]) for start in range(done * size, count, size))

    return read


def seed_generators(stream: Stream, name: str, step: int) -> None:
    """A PyDataset, a generator or a callback may draw from them."""
    words = stream.bits(name, 4, step=step)
    random.seed(words[:2].tobytes())
    np.random.seed(words[2:])


class Feed(_internals.DataAdapter):  # type: ignore[misc]
    """To Keras's loop, it is the data adapter, its dataset and each of that's iterators.

    With `steps`, an epoch ends after that many batches, and the next goes on with the same pass. Then
    `first_epoch` says where in a pass to start.
    """

    def __init__(
        self,
        name: str,
        inputs: Mapping[str, Any],
        stream: Stream,
        step: Callable[[], int],
        steps: int | None = None,
        first_epoch: Callable[[], int] = lambda: 0,
    ) -> None:
        self._name = name
        self._x = inputs["x"]
        self._adapter = _internals.data_adapter(**inputs)
        self._source = _source_of(self._x, self._adapter, inputs.get("shuffle", False), stream)
        self._stream = stream
        self._step = step
        self._steps = steps
        self._first_epoch = first_epoch
        self._batches: Iterator[Any] | None = None
        self._has_begun = False
        self._is_over = False
        self._taken = 0  # of this pass
        self.specs = self._source.specs

    @property
    def num_batches(self) -> int | None:
        """With `steps`, Keras would count the batches of a pass itself, from zero even when it resumes."""
        return sys.maxsize if self._steps else self._adapter.num_batches

    def get_tf_dataset(self) -> "Feed":
        return self

    def on_epoch_begin(self) -> None:
        seed_generators(self._stream, self._name, self._step())
        if isinstance(self._x, keras.utils.PyDataset):
            self._x.on_epoch_begin()
        if not self._steps or self._is_over or self._taken == self._adapter.num_batches:
            self._batches = None

    def on_epoch_end(self) -> None:
        if isinstance(self._x, keras.utils.PyDataset):
            self._x.on_epoch_end()

    def __iter__(self) -> "Feed":
        return self

    def __next__(self) -> Any:
        if self._batches is None:
            self._taken = 0 if self._has_begun else self._done_before()
            self._batches = self._resumed() if self._taken else iter(self._source.read(self._step(), 0))
            self._has_begun = True
        self._is_over = True
        batch = next(self._batches)
        self._is_over = False
        self._taken += 1
        return batch

    def _resumed(self) -> Iterator[Any]:
        """The pass began one step earlier for each batch that it has given."""
        now = self._step()
        for step, batch in enumerate(self._source.read(max(now - self._taken, 0), self._taken), now):
            if self._step() != step:
                raise UnsupportedError(
                    "train_step does not apply the optimizer once for each batch, so samebits cannot tell "
                    "how this pass was shuffled. Resume at the start of a pass, or leave out steps_per_epoch."
                )
            yield batch

    def _done_before(self) -> int:
        """The batches of the current pass that the epochs before `initial_epoch` took."""
        epochs, steps, count = self._first_epoch(), self._steps, self._adapter.num_batches
        if not steps or not epochs or isinstance(self._x, types.GeneratorType):
            return 0
        if count:
            return int(epochs % -(-count // steps) * steps)
        if isinstance(self._x, tf.data.Dataset) and self._x.cardinality() == tf.data.UNKNOWN_CARDINALITY:
            # Such a pass ends only in the epoch that misses a batch.
            count = sum(1 for _ in itertools.islice(self._source.read(0, 0), epochs * steps))
            epochs %= count // steps + 1
        return epochs * steps
