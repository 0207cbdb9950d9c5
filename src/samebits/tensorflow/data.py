"""The step for named noise, counted by the input pipeline."""

import tensorflow as tf

from samebits.random._arguments import integer

__all__ = ["with_offset"]


def with_offset(dataset: tf.data.Dataset, *, start: int = 0) -> tf.data.Dataset:
    """Pairs of (offset, element), with int64 offsets 0, 1, 2, ... To resume, `start` skips that many.

    After `batch`, the offset is a step. Before it, the offset is a row's id. Put `shard` after this call, so
    that offsets are global, and `repeat` before it, so that no two epochs share their noise.
    """
    if not isinstance(dataset, tf.data.Dataset):
        raise TypeError(f"with_offset takes a tf.data.Dataset, not {type(dataset).__name__}")
    # Without a fixed order, an element would get another offset in each run.
    if dataset.options().deterministic is False:
        raise ValueError("with_offset needs a fixed order, but this dataset has options.deterministic=False")
    return dataset.enumerate().skip(integer("start", start, 0))
