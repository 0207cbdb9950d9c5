"""The core checks its own arguments, since its drivers trust them."""

import numpy as np
import pytest

from samebits import _core


def ones(*shape, dtype="f4"):
    return np.ones(shape, dtype)


def attention(**changes):
    return _core.attention(**{"q": ones(1, 4, 3, 2), "k": ones(1, 2, 5, 2), "v": ones(1, 2, 5, 6), **changes})


def recurrent(**changes):
    arguments = {"x": ones(3, 2, 5), "y": ones(3, 2, 4), "h": ones(2, 4), "c": ones(2, 4)}
    return _core.recurrent(**{**arguments, "w_x": ones(16, 5), "w_h": ones(16, 4), **changes})


def packed(batch_sizes):
    return recurrent(x=ones(4, 5), y=ones(4, 4), batch_sizes=batch_sizes)


def convolution(**changes):
    arguments = {"x": ones(1, 2, 5), "weights": ones(4, 6), "bias": None, "out": ones(1, 4, 3)}
    return _core.convolution(**{**arguments, "geometry": [(3, 1, 1, 0, 1)], "groups": 1, **changes})


REFUSALS = {
    "differ": (TypeError, lambda: _core.matmul(ones(2), ones(2, dtype="f8"))),
    "floating dtype": (TypeError, lambda: _core.softmax(ones(2, dtype="i4"), 0)),
    "expected an array": (TypeError, lambda: _core.exp([1.0])),
    "unsupported dtype": (TypeError, lambda: _core.exp(ones(2, dtype="c8"))),
    "the bias must have shape": (ValueError, lambda: _core.matmul(ones(2, 2), ones(2, 2), ones(3))),
    "the weight must have 2": (ValueError, lambda: _core.linear(ones(2), ones(2))),
    "out of range": (IndexError, lambda: _core.cumsum(ones(2), 1)),
    "given twice": (ValueError, lambda: _core.sum(ones(2), [0, -1])),
    "the centre must be": (TypeError, lambda: _core.sum(ones(2), [0], centre=ones(1))),
    "cannot be broadcast to": (ValueError, lambda: _core.add(ones(3), ones(3), ones(2))),
    "writable": (ValueError, lambda: _core.exp(ones(2), np.broadcast_to(ones(2), 2))),
    "the weight must have shape": (ValueError, lambda: _core.layer_norm(ones(2, 3), ones(2), None, 0.0)),
    "at least one dimension": (ValueError, lambda: _core.rms_norm(ones(), None, None, 0.0)),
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
    "must not grow": (ValueError, lambda: packed([1, 2, 1])),
    "add up to": (ValueError, lambda: packed([2, 2, 1])),
    "do not divide": (ValueError, lambda: convolution(groups=3)),
    "flattened weight": (ValueError, lambda: convolution(weights=ones(4, 5))),
    "must be positive": (ValueError, lambda: convolution(geometry=[(3, 0, 1, 0, 1)])),
    "batch size": (ValueError, lambda: convolution(out=ones(2, 4, 3))),
    "not available": (ValueError, lambda: _core.select_isa("mmx")),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_arguments_are_named(message):
    error, call = REFUSALS[message]
    with pytest.raises(error, match=message):
        call()


def test_the_unchanged_arguments_are_accepted():
    assert attention().shape == (1, 4, 3, 6)
    assert recurrent()[0].shape == packed([2, 1, 1])[0].shape == (2, 4)
    assert convolution() is None
