"""The exact primitives give a tensor what they give an array."""

import numpy as np
import pytest
import torch
from bits import BFLOAT16, as_numpy, assert_same_bits
from core.exact_arrays import DISCRETE, EVERY_DTYPE, plain, values

import samebits.torch  # noqa: F401 (makes tensors known to the core)
from samebits._ops import movement
from samebits._ops import primitives as p
from samebits._ops.arrays import DType, flip, full

ANY_DTYPE = {
    "reshape": lambda x: p.reshape(x, [-1, 2, 3]),
    "reshape by a copy": lambda x: p.reshape(x, [-1]),
    "permute": lambda x: p.permute(x, [1, 0]),
    "slice": lambda x: p.slice_axis(x, 1, 1, 99, 2),
    "empty slice": lambda x: p.slice_axis(x, 1, 9, 2, 1),
    "flip": lambda x: flip(x, [0, 1]),
    "pick": lambda x: p.pick(p.pick(x, 1, -2), 0, 3),
    "broadcast": lambda x: p.broadcast_to(x[:, 2:3], [2, 5, 3]),
    "full": lambda x: full(x, [2, 3], 1),
    "arange": lambda x: p.arange(x, 3),
    "size": lambda x: p.size(x, 1),
    "vector": lambda x: p.vector(x, [4, -1]),
    "copy": p.copy,
    "concatenate": lambda x: p.concatenate([x, x[:0], x[1:]], 0),
    "gather": lambda x: p.gather(x, 1, p.argsort(x, 1, True)),
    "where": lambda x: p.where(p.less(x, x[0]), x, x[1]),
    "convert": lambda x: p.convert(x, DType.int16),
    "extremes": lambda x: p.amax(x, [0]),
    "positions": lambda x: p.argmin(x, 0),
    "tile": lambda x: movement.tile(x, [2, 3]),
    "stack": lambda x: movement.stack([x, x], -1),
}
INTEGER = {
    "multiply": lambda x: p.integer_multiply(x, x[0]),
    "sum": lambda x: p.integer_sum(x, [0, 1]),
    "cumsum": lambda x: p.integer_cumsum(x, 1),
}


def as_tensor(x):
    if x.dtype == BFLOAT16:
        return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(plain(x) if x.dtype == bool else x)


@pytest.mark.parametrize("dtype", EVERY_DTYPE, ids=str)
def test_a_tensor_gives_a_tensor_with_the_same_bits(rng, dtype):
    x = as_tensor(values(rng, (13, 7), dtype))[1::2, 2:].T
    for name, function in (ANY_DTYPE | INTEGER if dtype in DISCRETE else ANY_DTYPE).items():
        result = function(x)
        assert type(result) is torch.Tensor, name
        assert_same_bits(result, function(as_numpy(x)), name)


def test_a_view_of_a_tensor_shows_its_memory():
    x = torch.zeros(4, 5)
    p.copy(torch.tensor(1.0), p.pick(x[1:], 1, -1))
    assert x.nonzero().tolist() == [[1, 4], [2, 4], [3, 4]]


def test_an_expanded_tensor_is_not_written_to():
    with pytest.raises(ValueError, match="share one memory location"):
        p.copy(torch.ones(3), torch.zeros(1).expand(3))
