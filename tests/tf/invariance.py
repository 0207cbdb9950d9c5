"""What every TensorFlow test checks: stock's values, and bits that depend on nothing but the row."""

import numpy as np
import tensorflow as tf
from variation import ISAS, using

import samebits.tensorflow as sbtf
from samebits.tensorflow._trace import observing


def arrays(result):
    return [np.asarray(tf.convert_to_tensor(leaf)) for leaf in tf.nest.flatten(result)]


def unfused(fn, *args):
    """A plan that shows every op to an observer can fuse none."""
    with observing(lambda *_: None):
        return fn(*args)


def plan_of(fn):
    (trace,) = fn._traces.values()
    return trace.plan


def assert_same_bits(got, expected):
    for a, b in zip(arrays(got), arrays(expected), strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        assert a.tobytes() == b.tobytes(), f"{np.sum(a != b)} of {a.size} values differ"


def assert_close(got, expected, tolerance=1e-5):
    """Relative to the largest finite value or 1, since sums cancel."""
    for a, b in zip(arrays(got), arrays(expected), strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if a.dtype.kind not in "fV":
            np.testing.assert_array_equal(a, b)
            continue
        a, b = a.astype(np.float64), b.astype(np.float64)
        np.testing.assert_allclose(a, b, 0, tolerance * np.abs(b[np.isfinite(b)]).max(initial=1))


def assert_like_stock(fn, *args, tolerance=1e-5):
    ours = sbtf.function(fn)
    assert_close(ours(*args), fn(*tf.nest.map_structure(tf.convert_to_tensor, args)), tolerance)
    return ours


def assert_invariant(fn, x):
    """To batch size, position, threads and instruction set."""
    whole = arrays(fn(x))
    order = np.random.default_rng(0).permutation(len(x))
    for rows in (order[:1], order[1:3], order[3:8], order, np.tile(order, 15)):
        assert_same_bits(fn(x[rows]), [part[rows] for part in whole])
    for isa in ISAS:
        with using(isa=isa):
            assert_same_bits(fn(x), whole)
    for threads in (1, 3):
        with using(threads=threads):
            assert_same_bits(fn(np.concatenate([x] * 15)), [np.concatenate([part] * 15) for part in whole])
