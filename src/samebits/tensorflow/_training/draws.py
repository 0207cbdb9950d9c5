"""The draws of a training step, from our streams.

Keras draws with TensorFlow's stateless ops, whose seeds come from its seed generators. In a step, those seeds
come from `Seeds`, and the ops take their values from a stream, at coordinates that are the seed's words.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from samebits._ops import primitives, shapes
from samebits._ops.arrays import Array, DType, cast
from samebits._ops.formula import formula
from samebits._ops.graph import Extent, Value, recorded
from samebits._ops.table import Entry, Family
from samebits.random import Stream
from samebits.random._draw import Draw
from samebits.tensorflow import _internals
from samebits.tensorflow._graph import Node
from samebits.tensorflow._table import Kernel, OnHost
from samebits.tensorflow._tensors import DTYPES

_SEED_RANGE = 2**31 - 2  # Keras takes each word of a seed modulo this
_LOOP_STRIDE = 1_000_003  # keeps the draws in loops apart from those of other validation batches


class Seeds:
    """Stands in for every seed generator during one trace.

    Generators that were given the same seed stay in step with each other, as in stock Keras. The others go by
    the order of their first draws, since their names depend on what else the process has built.
    """

    def __init__(self, stream: Stream, purpose: str, step: tf.Tensor, batch: tf.Tensor) -> None:
        self._stream = stream
        self._purpose = purpose
        self._place = (step, batch)
        self._uses: Counter[Any] = Counter()
        self._in_loops: tf.Variable | None = None

    def __call__(self, generator: Any, ordered: bool = True) -> tf.Tensor:
        if _internals.in_symbolic_scope():  # Keras is building a layer, which a resumed run does not
            return tf.zeros(2, tf.int64)
        use = self._uses[generator]
        self._uses[generator] += 1
        given = generator.get_config()["seed"]
        owner = f"generator {list(self._uses).index(generator)}" if given is None else f"seed {given}"
        words = self._stream.integers(f"{self._purpose} {owner}", 2, step=use, high=_SEED_RANGE)
        step, batch = self._place
        if not _internals.is_in_function_itself():
            batch += _LOOP_STRIDE * self._count_in_loop()
        return (tf.stack([step, batch]) + words) % _SEED_RANGE

    def finish(self) -> None:
        if self._in_loops is not None:
            self._in_loops.assign(0)

    def _count_in_loop(self) -> tf.Tensor:
        """A loop's body is traced once, and has to draw anew each time it runs."""
        if self._in_loops is None:
            self._in_loops = _internals.untraced_variable(np.int64(0))
        return tf.convert_to_tensor(self._in_loops.assign_add(1))


ENTRIES: dict[str, Entry] = {}
_family = Family(ENTRIES, "random")

_family.refuse(
    """RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal RandomShuffle Multinomial
    RandomGamma RandomPoissonV2 RngReadAndSkip""",
    "draws from a generator of TensorFlow's, which `seed` does not decide. Draw with keras.random instead.",
)

_floored = formula(lambda u, steps: (u * steps).floor() / steps)
_FRACTION_BITS = {DType.float16: 10, DType.bfloat16: 7}


def _draw(sizes: Sequence[Extent], key: Any, counter: Any) -> Draw:
    """The values lie in one line, so a shape can be of any rank."""
    words = tuple(primitives.copy(word) for word in (key, counter[:1], counter[-1:]))
    known = (key, counter, *sizes)
    like = None if all(isinstance(x, np.ndarray | int) for x in known) else recorded(np.empty(0))
    return Draw(0, "stateless", 0, 0, (1, 1, 1, math.prod(sizes)), words, like)  # type: ignore[arg-type]


def _key_and_counter(seed: Any) -> tuple[Any, Any]:
    words = cast(seed, DType.uint64)
    return words[:1], primitives.concatenate([words[1:], np.zeros(1, np.uint64)], 0)


@_family.exact("StatelessRandomGetKeyCounter")
def split_seed(node: Node) -> Kernel:
    return _key_and_counter


@_family.kernel("StatelessRandomUniformV2 StatelessRandomNormalV2 StatelessTruncatedNormalV2")
def floats(node: Node) -> Kernel | OnHost:
    dtype = DTYPES[node["dtype"]]
    wide = np.float64 if dtype is DType.float64 else np.float32

    def run(shape: Any, key: Any, counter: Any, algorithm: Any) -> Array:
        draw = _draw(sizes := shapes.listed(shape), key, counter)
        values: Array | Value
        if "Truncated" in node.type:
            values = draw.truncated_normal(wide, 0, 1, -2, 2)
        elif "Normal" in node.type:
            values = draw.normal(wide)
        elif dtype in _FRACTION_BITS:  # rounding could reach 1
            values = _floored(draw.uniform(wide), 2 ** _FRACTION_BITS[dtype])
        else:
            values = draw.uniform(wide)
        return cast(values, dtype).reshape(sizes)

    return OnHost(run) if "Truncated" in node.type else run


@_family.exact("StatelessRandomUniformIntV2")
def integers(node: Node) -> OnHost:
    def run(shape: Any, key: Any, counter: Any, algorithm: Any, low: Any, high: Any) -> Any:
        return _draw(shape.tolist(), key, counter).integers(int(low), int(high)).reshape(shape)

    return OnHost(run)


@_family.exact("StatelessRandomUniformFullIntV2")
def words(node: Node) -> OnHost:
    def run(shape: Any, key: Any, counter: Any, algorithm: Any) -> Any:
        bits = _draw(shape.tolist(), key, counter).bits(f"u{node.dtype.itemsize}")
        return bits.view(node.dtype).reshape(shape)

    return OnHost(run)


@_family.exact("StatelessShuffle")
def shuffle(node: Node) -> OnHost:
    return OnHost(lambda x, key, counter, algorithm: x[_draw([len(x)], key, counter).permutation().ravel()])


@_family.kernel("StatelessMultinomial")
def categorical(node: Node) -> OnHost:
    def run(logits: Any, count: Any, seed: Any) -> Any:
        weights = primitives.softmax(cast(logits, DType.float64), -1)
        draw = _draw([len(logits), int(count)], *_key_and_counter(seed))
        return draw.categorical(weights).reshape(len(logits), count)

    return OnHost(run)
