"""Short ways to record."""

import numpy as np

from samebits._ops import primitives
from samebits._ops.arrays import dtype_of
from samebits._ops.graph import Type, loop, record, recorded


def plan_for(function, *examples):
    """For arrays of these dtypes and ranks, and of any sizes."""
    return record(function, [Type(dtype_of(x), (None,) * x.ndim) for x in examples])


def integer(number):
    return recorded(np.array(number, np.int64))


def repeat(count, body, *state):
    """`state = body(step, *state)` for each step below a 0-d `count`."""

    def step(number, *parts):
        return [primitives.integer_add(number, integer(1)), *body(number, *parts)]

    return loop(lambda number, *_: primitives.less(number, count), step, [integer(0), *state])[1:]
