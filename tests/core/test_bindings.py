"""The core checks its own arguments, since its drivers trust them."""

import numpy as np
import pytest

from samebits import _core
from samebits._ops import primitives
from samebits._ops.arrays import DType


def ones(*shape, dtype="f4"):
    return np.ones(shape, dtype)


def repeated(count):
    """Writable, unlike a broadcast array."""
    return np.lib.stride_tricks.as_strided(ones(1), [count], [0])


def attention(**changes):
    return primitives.attention(
        **{"q": ones(1, 4, 3, 2), "k": ones(1, 2, 5, 2), "v": ones(1, 2, 5, 6), **changes}
    )


def recurrent(**changes):
    arguments = {"x": ones(3, 2, 5), "y": ones(3, 2, 4), "h": ones(2, 4), "c": ones(2, 4)}
    return primitives.recurrent(**{**arguments, "w_x": ones(16, 5), "w_h": ones(16, 4), **changes})


def packed(batch_sizes):
    return recurrent(x=ones(4, 5), y=ones(4, 4), batch_sizes=batch_sizes)


def convolution(**changes):
    arguments = {"x": ones(1, 2, 5), "weights": ones(4, 6), "bias": None, "out": ones(1, 4, 3)}
    return primitives.convolution(**{**arguments, "geometry": [(3, 1, 1, 0, 1)], "groups": 1, **changes})


REFUSALS = {
    "differ": (TypeError, lambda: primitives.matmul(ones(2), ones(2, dtype="f8"))),
    "floating dtype": (TypeError, lambda: primitives.softmax(ones(2, dtype="i4"), 0)),
    "expected an array": (TypeError, lambda: primitives.exp([1.0])),
    "unsupported dtype": (TypeError, lambda: primitives.exp(ones(2, dtype="c8"))),
    "the bias must have shape": (ValueError, lambda: primitives.matmul(ones(2, 2), ones(2, 2), ones(3))),
    "the weight must have 2": (ValueError, lambda: primitives.linear(ones(2), ones(2))),
    "out of range": (IndexError, lambda: primitives.cumsum(ones(2), 1)),
    "given twice": (ValueError, lambda: primitives.sum(ones(2), [0, -1])),
    "the centre must be": (TypeError, lambda: primitives.sum(ones(2), [0], centre=ones(1))),
    "cannot be broadcast to": (ValueError, lambda: primitives.add(ones(3), ones(3), ones(2))),
    "writable": (ValueError, lambda: primitives.exp(ones(2), np.broadcast_to(ones(2), 2))),
    "the weight must have shape": (ValueError, lambda: primitives.layer_norm(ones(2, 3), ones(2), None, 0.0)),
    "at least one dimension": (ValueError, lambda: primitives.layer_norm(ones(), None, None, 0.0)),
    "the key must have shape": (ValueError, lambda: attention(k=ones(1, 2, 5, 3))),
    "the value must have shape": (ValueError, lambda: attention(v=ones(1, 2, 4, 6))),
    "not a multiple": (ValueError, lambda: attention(q=ones(1, 3, 3, 2))),
    "one dtype": (TypeError, lambda: attention(q=ones(1, 4, 3, 2, dtype="f2"))),
    "broadcast to": (ValueError, lambda: attention(mask=ones(3, 4))),
    "not boolean": (TypeError, lambda: attention(mask=ones(3, 5, dtype="i8"))),
    "the output must have shape": (ValueError, lambda: recurrent(y=ones(2, 2, 4))),
    "the input weight": (ValueError, lambda: recurrent(c=None)),
    "the cell state": (ValueError, lambda: recurrent(c=ones(1, 4))),
    "a weight or state is": (TypeError, lambda: recurrent(h=ones(2, 4, dtype="f8"))),
    "only a GRU blends": (ValueError, lambda: recurrent(blends=True)),
    "must not grow": (ValueError, lambda: packed([1, 2, 1])),
    "add up to": (ValueError, lambda: packed([2, 2, 1])),
    "do not divide": (ValueError, lambda: convolution(groups=3)),
    "flattened weight": (ValueError, lambda: convolution(weights=ones(4, 5))),
    "must be positive": (ValueError, lambda: convolution(geometry=[(3, 0, 1, 0, 1)])),
    "batch size": (ValueError, lambda: convolution(out=ones(2, 4, 3))),
    "cannot be reshaped": (ValueError, lambda: primitives.reshape(ones(6), [-1, 4])),
    "reshaped to .-1, -1": (ValueError, lambda: primitives.reshape(ones(6), [-1, -1])),
    "reshaped to .0, -1": (ValueError, lambda: primitives.reshape(ones(0), [0, -1])),
    "reshaped to .4294967296": (ValueError, lambda: primitives.reshape(ones(0), [2**32, 2**32])),
    "below -1": (ValueError, lambda: primitives.reshape(ones(6), [-2, -3])),
    "at most 63 dimensions": (ValueError, lambda: primitives.reshape(ones(1), [1] * 200)),
    "an order of 1 axes": (ValueError, lambda: primitives.permute(ones(2, 2), [0])),
    "axis -2 is given twice": (ValueError, lambda: primitives.permute(ones(2, 2), [0, -2])),
    "step cannot be zero": (ValueError, lambda: primitives.slice_axis(ones(2), 0, 0, 1, 0)),
    "axis 4294967296 is out": (IndexError, lambda: primitives.slice_axis(ones(2), 2**32, 0, 1, 1)),
    "cannot be indexed": (IndexError, lambda: primitives.pick(ones(), 0, 0)),
    "index must be an integer": (TypeError, lambda: primitives.pick(ones(2), 0, 0.0)),
    "of 64 bits": (TypeError, lambda: primitives.pick(ones(2), 0, 2**64)),
    "cannot be broadcast to ..$": (ValueError, lambda: primitives.broadcast_to(ones(1), [])),
    "cannot be negative": (ValueError, lambda: primitives.arange(ones(), -1)),
    "cannot allocate": (MemoryError, lambda: primitives.empty(ones(), [2**31] * 2, DType.float32)),
    "must be a DType": (TypeError, lambda: primitives.convert(ones(), np.float32)),
    "must be a sequence": (TypeError, lambda: primitives.amax(ones(2), 0)),
    "must be True or False": (TypeError, lambda: primitives.argsort(ones(2), 0, "no")),
    "takes at most 2": (TypeError, lambda: primitives.size(ones(2), 0, 0)),
    "unknown or repeated argument 'x'": (TypeError, lambda: primitives.size(ones(2), x=0)),
    "axis must be an integer": (TypeError, lambda: primitives.size(ones(2))),
    "the two dtypes differ": (TypeError, lambda: primitives.copy(ones(2), ones(2, dtype="i4"))),
    "shares memory": (ValueError, lambda: primitives.copy(x := ones(2), x[::-1])),
    "output shares memory": (ValueError, lambda: primitives.matmul(x := ones(2, 2), ones(2, 2), out=x)),
    "share one memory": (ValueError, lambda: primitives.matmul(ones(2, 2), ones(2), out=repeated(2))),
    "arrays to concatenate": (ValueError, lambda: primitives.concatenate([], 0)),
    "must be arrays": (ValueError, lambda: primitives.concatenate([ones(2), None], 0)),
    "each part must have 1": (ValueError, lambda: primitives.concatenate([ones(2), ones(2, 1)], 0)),
    "cannot be joined": (ValueError, lambda: primitives.concatenate([ones(2, 2), ones(2, 1)], 0)),
    "joined along axis 0": (ValueError, lambda: primitives.concatenate([repeated(2**60)] * 8, 0)),
    "must be integers": (TypeError, lambda: primitives.gather(ones(2), 0, ones(2, dtype="?"))),
    "the indices must have 2": (ValueError, lambda: primitives.gather(ones(2, 2), 0, ones(2, dtype="i8"))),
    "index 1 is not in": (IndexError, lambda: primitives.gather(ones(0), 0, ones(2, dtype="i8"))),
    "integer or boolean": (TypeError, lambda: primitives.integer_add(ones(2), ones(2))),
    "the input must have an integer": (TypeError, lambda: primitives.integer_sum(ones(2), [0])),
    "operands' dtypes differ": (TypeError, lambda: primitives.less(ones(2), ones(2, dtype="f8"))),
    "broadcast together": (ValueError, lambda: primitives.equal(ones(2), ones(3))),
    "must be boolean": (TypeError, lambda: primitives.where(ones(2), ones(2), ones(2))),
    "no axis to search": (IndexError, lambda: primitives.argmax(ones(), 0)),
    "not available": (ValueError, lambda: _core.select_isa("mmx")),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_arguments_are_named(message):
    error, call = REFUSALS[message]
    with pytest.raises(error, match=message):
        call()


def test_the_unchanged_arguments_are_accepted():
    assert attention().shape == (1, 4, 3, 6)
    assert recurrent()[1].shape == packed([2, 1, 1])[1].shape == (2, 4)
    assert convolution().shape == (1, 4, 3)
