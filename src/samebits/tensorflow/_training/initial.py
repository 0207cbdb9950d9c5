"""Initial weights that are the same on every CPU.

Stock's uniform draws are, but its normal draws use the C library, and its QR uses Eigen. So a weight that
still holds its initializer's value is computed again, from the same Philox words, on our kernels. That moves
it only within rounding.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from samebits._ops import primitives, random
from samebits._ops.table import Entry, Family
from samebits._support.errors import UnsupportedError
from samebits.tensorflow import _internals
from samebits.tensorflow._function import function
from samebits.tensorflow._graph import Node
from samebits.tensorflow._table import OnHost, extended
from samebits.tensorflow._training.stock import generators_kept, hearing_stock

_ENTRIES: dict[str, Entry] = {}
_family = Family(_ENTRIES, "random")
_family.stock(
    """StatelessRandomGetKeyCounter StatelessRandomUniformV2 StatelessRandomUniformIntV2
    StatelessRandomUniformFullIntV2 StatelessShuffle"""
)

_EXACT_DRAWS = ("RandomUniform", "RandomUniformInt", "RandomShuffle")
_WORDS_RESERVED = 256  # for each value of a truncated normal, since rejection takes an open number


def _normal_pairs(key: Any, counter: Any, starts: NDArray[np.uint64], dtype: np.dtype[Any]) -> NDArray[Any]:
    """TensorFlow's two values from the words at each of these places in its Philox sequence."""
    places = (starts[:, None] + np.arange(dtype.itemsize // 2, dtype=np.uint64)).ravel()
    # A counter that was made from a seed starts with 64 zero bits, so the stream's xor is TensorFlow's sum.
    words = primitives.draw(
        np.empty(places.size, np.uint32), False, int(key[0]), int(counter[0]), int(counter[1]), [places]
    )
    if dtype == np.float64:
        u = (words[::2].astype(np.uint64) % 2**20 * 2**32 + words[1::2]) * 2.0**-52
    else:
        u = (words % 2**23).astype(np.float32) * np.float32(2**-23)
    return random.box_muller_sine_first(u[::2], u[1::2])


def _normal(key: Any, counter: Any, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    starts = np.arange(-(-count // 2), dtype=np.uint64) * (dtype.itemsize // 2)
    return _normal_pairs(key, counter, starts, dtype)


def _truncated_normal(key: Any, counter: Any, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Each group of 16 bytes takes the first values within 2 of zero from its own run of words."""
    size = 16 // dtype.itemsize
    groups = np.empty((-(-count // size), size), dtype)
    filled, waiting, offset = np.zeros(len(groups), np.int64), np.arange(len(groups)), 0
    while waiting.size:
        starts = (waiting * size * _WORDS_RESERVED + offset).astype(np.uint64)
        for values in _normal_pairs(key, counter, starts, dtype).T:
            taken = (abs(values) < 2) & (filled[waiting] < size)
            groups[waiting[taken], filled[waiting[taken]]] = values[taken]
            filled[waiting[taken]] += 1
        waiting, offset = waiting[filled[waiting] < size], offset + dtype.itemsize // 2
    return groups


@_family.kernel("StatelessRandomNormalV2 StatelessTruncatedNormalV2")
def normal(node: Node) -> OnHost:
    draw = _truncated_normal if "Truncated" in node.type else _normal
    wide = np.dtype(np.float64 if node["dtype"] == tf.float64 else np.float32)

    def run(shape: Any, key: Any, counter: Any, algorithm: Any) -> Any:
        count = math.prod(shape.tolist())
        return draw(key, counter, count, wide).ravel()[:count].reshape(shape)

    return OnHost(run)


def make_portable(model: Any, search: bool) -> None:
    """With `search`, weights from before samebits was imported are tried on their layers' initializers."""
    weights = list(_internals.own_weights(model))
    to_compute, moved = [], set()
    with generators_kept():
        for layer, weight in weights:
            guesses = [x for x in vars(layer).values() if search and isinstance(x, keras.Initializer)]
            with _naming(weight):
                calls = [_call(x, weight) for x in _internals.initializers_of(weight, guesses)]
            source = next((call for call in calls if call and call.gives_the_weight), None)
            if source and source.inexact:
                to_compute.append((weight, source))
            elif calls and not source:
                moved.add(id(weight))
        # Stock's training leaves a frozen weight at its start, and fits the others to just those bits.
        trained = {
            id(weight)
            for inner in (_internals.models_that_stepped(model) if moved else ())
            if not moved.isdisjoint(map(id, inner.weights))
            for weight in inner.weights
        }
        for weight, source in to_compute:
            if id(weight) not in trained:
                with _naming(weight), extended(_ENTRIES):
                    weight.assign(function(source.initialize, autograph=False)())
    for _, weight in weights:
        _internals.forget_initializer(weight)


@contextlib.contextmanager
def _naming(weight: Any) -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise UnsupportedError(
            f"the initializer of {weight.path} cannot give the same values on every CPU: {error} Or "
            "load the weight, or accept it with weight.assign(weight)."
        ) from None


class _Call(NamedTuple):
    """An initializer's, on stock TensorFlow."""

    initialize: Callable[[], Any]
    gives_the_weight: bool
    inexact: list[str]


def _call(initializer: Any, weight: Any) -> _Call | None:
    """None for a guess that is meant for a weight of another shape."""
    is_guess = not _internals.initializers_of(weight, ())
    initialize = partial(initializer, tuple(weight.shape), dtype=weight.dtype)
    try:
        with hearing_stock() as heard:
            result = np.asarray(initialize()).tobytes()
    except (ValueError, tf.errors.InvalidArgumentError):
        if is_guess:
            return None
        raise
    inexact = [op for op in heard.inexact if op not in _EXACT_DRAWS]
    gives_the_weight = result == np.asarray(weight.numpy()).tobytes()
    if inexact and not (gives_the_weight or is_guess) and result != np.asarray(initialize()).tobytes():
        raise UnsupportedError(
            f"it runs {inexact[0]} with new values at each call. Use one of keras.initializers, whose seed "
            "is an integer or None."
        )
    return _Call(initialize, gives_the_weight, inexact)
