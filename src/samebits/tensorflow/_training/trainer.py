"""What a wrapped model does differently in `fit` and `train_on_batch`."""

import inspect
import itertools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import keras
import tensorflow as tf

from samebits._support.errors import UnsupportedError
from samebits.random import Stream
from samebits.tensorflow import _internals
from samebits.tensorflow._training import callbacks, feed, initial, stock
from samebits.tensorflow._training.step import Step

_FIT = inspect.signature(keras.Model.fit)
_FOR_THE_ADAPTER = ("x", "y", "sample_weight", "batch_size", "steps_per_epoch", "shuffle", "class_weight")


class Trainer:
    """`model` is the stock handle. A step is traced inside `tracing()`."""

    def __init__(self, model: Any, seed: int, tracing: Callable[[], AbstractContextManager[Any]]) -> None:
        self._model = model
        self._stream = Stream(seed)
        self._tracing = tracing
        self._steps: dict[bool, Step] = {}
        self._validated = 0  # batches, in this round
        self.is_fitting = False
        self._check_strategy()
        initial.make_portable(model, search=True)

    def fit(self, stock_fit: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        model = self._model
        if not model.compiled:
            return stock_fit(*args, **kwargs)  # which says so
        self._check()
        bound = _FIT.bind(model, *args, **kwargs)
        bound.apply_defaults()
        _, *pairs = bound.arguments.items()
        options = dict(pairs)
        if options["validation_split"] and options["validation_data"] is None:
            names = "x", "y", "sample_weight"
            kept, options["validation_data"] = _internals.split_for_validation(
                tuple(options[name] for name in names), options["validation_split"]
            )
            options.update(zip(names, kept, strict=True))
        was_fitting, self.is_fitting = self.is_fitting, True
        try:
            with stock.generators_kept():
                feed.seed_generators(self._stream, "fit", self._step())
                fed = {
                    "x": self._training_feed(options),
                    "y": None,
                    "sample_weight": None,
                    "validation_data": self._validation_feed(options["validation_data"]),
                    "callbacks": callbacks.watched(options["callbacks"], model),
                }
                return stock_fit(**options | fed)
        finally:
            self.is_fitting = was_fitting

    def _training_feed(self, options: dict[str, Any]) -> feed.Feed:
        feed.check_input(options["x"])
        steps, together = options["steps_per_epoch"], self._model.steps_per_execution
        return feed.Feed(
            "training",
            {name: options[name] for name in _FOR_THE_ADAPTER},
            self._stream,
            self._step,
            steps and -(-steps // together) * together,
            lambda: _internals.restored_epoch(self._model) or options["initial_epoch"],
        )

    def _validation_feed(self, data: Any) -> Any:
        """Keras reads arrays in order, so they need no feed."""
        x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
        feed.check_input(x)
        inputs = {"x": x, "y": y, "sample_weight": weights}
        return feed.Feed("validation", inputs, self._stream, self._step) if feed.is_batched(x) else data

    def prepare(self, in_training: bool, is_outdated: bool) -> None:
        """Keras calls for this before each `fit`, `train_on_batch` and round of validation."""
        model = self._model
        self._check()
        self._validated = 0
        if is_outdated or in_training not in self._steps:
            self._steps[in_training] = Step(model, self._stream, in_training, self._tracing)

    def train_function(self, batches: Iterator[Any]) -> Any:
        if isinstance(batches, tf.data.Iterator):
            raise UnsupportedError(
                "these batches went past the wrapped model's `fit`, which orders and checks them. "
                "Call model.fit, or super().fit in a subclass."
            )
        step = self._steps[True]
        if isinstance(batches, feed.Feed):
            return self._execute(lambda batch: step(batch, batches.specs), batches)
        return self._execute(lambda batch: step(*_alone(batch)), batches)

    def train_step(self, data: Any) -> Any:
        if not tf.executing_eagerly():
            raise UnsupportedError(
                "a wrapped model's train_step is traced already. Call it outside tf.function."
            )
        return self._steps[True](*_alone(data))

    def test_function(self, batches: Iterator[Any]) -> Any:
        def run(batch: Any) -> Any:
            self._validated += 1
            if isinstance(batches, feed.Feed):
                specs = batches.specs or _alone(batch)[1]
            elif isinstance(batches, tf.data.Iterator):
                batch, specs = keras.tree.map_structure(_unless_absent, batch), batches.element_spec
            else:
                batch, specs = _alone(batch)
            return self._steps[False](batch, specs, self._validated)

        return self._execute(run, batches)

    def _execute(self, run: Callable[[Any], Any], batches: Iterator[Any]) -> Any:
        logs = run(next(batches))
        for batch in itertools.islice(batches, self._model.steps_per_execution - 1):
            logs = run(batch)
        return logs

    def _step(self) -> int:
        return int(_internals.step_count(self._model.optimizer).numpy())

    def _check(self) -> None:
        model = self._model
        self._check_strategy()
        if not isinstance(model.optimizer, keras.Optimizer):
            raise UnsupportedError(
                f"draws follow a Keras optimizer's count of steps, but the model has {model.optimizer!r}. "
                "Compile it with one, even if train_step does not use it."
            )
        if model.run_eagerly:
            raise UnsupportedError("run_eagerly=True would run the step on stock TensorFlow. Leave it out.")
        if type(model).make_train_function is not keras.Model.make_train_function:
            raise UnsupportedError(
                f"{type(model).__name__} has a make_train_function of its own. Override train_step instead."
            )

    def _check_strategy(self) -> None:
        strategy = self._model.distribute_strategy
        if tf.distribute.has_strategy() or strategy is not tf.distribute.get_strategy():
            raise UnsupportedError(
                f"{type(strategy).__name__} would split each batch among replicas. "
                "Build and train the model outside a distribution strategy."
            )


def _unless_absent(leaf: Any) -> Any:
    """Keras's pipelines spell None as an empty optional."""
    return None if isinstance(leaf, tf.experimental.Optional) else leaf


def _alone(batch: Any) -> tuple[Any, Any]:
    """A batch that came without a dataset, as tensors, and its specs."""
    batch = keras.tree.map_structure(
        lambda x: x if x is None or tf.is_tensor(x) else tf.convert_to_tensor(x), batch
    )
    return batch, [tf.type_spec_from_value(x) for x in tf.nest.flatten(batch) if x is not None]
