"""A `tf.data` pipeline as input: what in it would not repeat is refused, and its shuffles follow the step."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from samebits._support.errors import UnsupportedError
from samebits.random import Stream
from samebits.tensorflow import _internals
from samebits.tensorflow._training.stock import is_draw, is_portable

# The place of each op's two seeds among its inputs. A seed generator follows them.
_SEEDS = {"ShuffleDatasetV3": 2, "GlobalShuffleDataset": 1, "RandomDatasetV2": 0}
_LARGEST_COPY = 2_000_000_000  # bytes; a protocol buffer ends at 2^31

_CACHES = ("CacheDataset", "CacheDatasetV2", "SnapshotDatasetV2")

_UNSEEDED = (
    "shuffles or samples without a seed, where samebits cannot supply one: before a cache, inside a "
    "function, or in an order that is kept for every pass. Pass it one, as in shuffle(size, seed=0)."
)
_UNORDERED = "has deterministic=False, so its order depends on timing. Leave that out."


def _refuse(problem: str) -> NoReturn:
    raise UnsupportedError(f"the tf.data pipeline {problem}")


def check(dataset: tf.data.Dataset) -> None:
    if dataset.options().deterministic is False:
        _refuse(_UNORDERED)
    for stage in _internals.stages(dataset):
        if stage.is_opaque:
            _refuse(
                "holds a dataset that samebits cannot see into: as a variant, as an element, or in a "
                "function's closure. Join it with concatenate or zip, or build it inside the function."
            )
        # An order that lasts may be in use elsewhere, as for a split, so our seed cannot replace it.
        lasts = stage.is_cached or not stage.reshuffles
        if lasts and len(stage.seeds) == 2 and _internals.is_automatic(*stage.seeds):
            _refuse(_UNSEEDED)
        if not stage.is_ordered:
            _refuse(_UNORDERED)
        for graph in stage.graphs:
            for op in _ops_in(graph):
                _check_op(op)


def _ops_in(graph: Any) -> Iterator[tf.Operation]:
    for op in graph.get_operations():
        yield op
        for value in op.node_def.attr.values():
            for name in filter(None, (f.name for f in (value.func, *value.list.func))):
                yield from _ops_in(_internals.called_graph(op, name))


def _check_op(op: tf.Operation) -> None:
    attributes = op.node_def.attr
    if op.type in _SEEDS and not any(
        tf.get_static_value(op.inputs[_SEEDS[op.type] + i]) != 0 for i in (0, 1)
    ):
        _refuse(_UNSEEDED)
    if "deterministic" in attributes and attributes["deterministic"].s == b"false":
        _refuse(_UNORDERED)
    if is_draw(op.type):
        _refuse(
            f"draws with {op.type}. Draw in the model with keras.random, or from samebits.tensorflow.random."
        )
    # Python code is the user's own, as a generator is.
    if "PyFunc" not in op.type and not is_portable(op.type, (x.dtype for x in op.inputs)):
        _refuse(
            f"runs {op.type} on stock TensorFlow, whose result can depend on the CPU. "
            "Map samebits.tensorflow.function(fn) instead of fn."
        )


def has_even_batches(dataset: tf.data.Dataset) -> bool:
    """Whether they should have one shape, but for the last."""
    specs = tf.nest.flatten(dataset.element_spec)
    return any(stage.has_batch_size for stage in _internals.stages(dataset)) and all(
        isinstance(spec, tf.TensorSpec) and spec.shape.rank and spec.shape[1:].is_fully_defined()
        for spec in specs
    )


def _before_caches(nodes: Mapping[str, Any]) -> set[str]:
    found: set[str] = set()
    waiting = [node for node in nodes.values() if node.op in _CACHES]
    while waiting:
        names = {name.lstrip("^").partition(":")[0] for name in waiting.pop().input} - found
        found |= names
        waiting += [nodes[name] for name in names]
    return found


def by_step(dataset: tf.data.Dataset, stream: Stream) -> Callable[[int], tf.data.Dataset]:
    """The dataset for a pass that starts at a given step.

    A stock shuffle counts the passes that its dataset object has made, which no checkpoint holds, and which
    prefetching can run ahead of. So each pass gets a copy of the pipeline with seeds of its own.
    """
    stages = list(_internals.stages(dataset))
    if not any(stage.reshuffles for stage in stages):
        return lambda step: dataset
    tensors = [x for stage in stages for x in stage.tensors if x.dtype.is_numpy_compatible]
    if sum(x.shape.num_elements() * x.dtype.size for x in tensors) > _LARGEST_COPY:
        _refuse("shuffles over 2 GB of tensors, which samebits cannot copy. Pass the arrays to fit instead.")
    graph = _internals.graph_of(dataset)
    nodes = {node.name: node for node in graph.node}
    fresh = graph.node.add(name="samebits_generator", op="DummySeedGenerator")
    seeds = []
    uses: Counter[bytes] = Counter()
    unseeded: dict[Any, int] = {}
    cached = _before_caches(nodes)
    for node in nodes.values():
        flags = [node.attr[name].b for name in node.attr if name.endswith("_each_iteration")]
        if node.op in _SEEDS and all(flags):
            first = _SEEDS[node.op]
            *pair, handle = (nodes[name].attr["value"] for name in node.input[first : first + 3])
            global_seed, given = (int(tf.make_ndarray(value.tensor)) for value in pair)
            # One dataset that is read twice, as when zipped with itself, is shuffled twice.
            uses[generator := handle.SerializeToString()] += 1
            # Equal seeds must stay equal, as for two zipped shuffles. Zeros stand for none at all.
            owner = f"seed {given}"
            if _internals.is_automatic(global_seed, given):
                key = (global_seed, given) if global_seed or given else generator
                owner = f"shuffle {unseeded.setdefault(key, len(unseeded))}"
            words = [graph.node.add(name=f"{node.name}/seed_{i}", op="Const") for i in range(2)]
            node.input[first : first + 3] = [added.name for added in (*words, fresh)]
            seeds.append((f"dataset {owner} use {uses[generator]}", words, node.name in cached))

    def for_pass(step: int) -> tf.data.Dataset:
        for name, words, is_cached in seeds:
            # A cache keeps the order of the pass that fills it, which in a resumed run is a later one.
            values = stream.integers(name, 2, step=0 if is_cached else step, low=1, high=2**31)
            for word, value in zip(words, values, strict=True):
                word.attr["dtype"].type = tf.int64.as_datatype_enum
                word.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(np.int64(value)))
        variant = tf.raw_ops.DatasetFromGraph(graph_def=graph.SerializeToString())
        return tf.data.experimental.from_variant(variant, dataset.element_spec)

    return for_pass
