"""The casts that torch leaves to the CPU have the contract's result, wherever the value lies."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch.support import DTYPES

import samebits.torch as sbt

INTEGERS = [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
EDGES = [math.nan, math.inf, 0.9, 1.5, 300, 70000]
EDGES += [2.0**bits * factor for bits in (31, 32, 63, 64) for factor in (1 - 2**-24, 1, 1 + 2**-23, 1.5)]
EDGES += [-value for value in EDGES]


def reference(value, dtype):
    limits = torch.iinfo(dtype)
    if dtype is torch.uint64 and value >= 2**63:
        return int(value) if value < 2**64 else 0
    bound = 2**31 if dtype in (torch.int8, torch.int16, torch.uint16, torch.int32) else 2**63
    whole = int(value) if abs(value) < bound else -bound
    return (whole - limits.min) % 2**limits.bits + limits.min


def assigned(x, dtype):
    target = torch.empty(x.shape, dtype=dtype)
    target[:] = x
    return target


ROUTES = {
    "to": lambda x, dtype: x.to(dtype),
    "type_as": lambda x, dtype: x.type_as(torch.empty(0, dtype=dtype)),
    "assignment": assigned,
    "slice_scatter": lambda x, dtype: torch.empty(x.shape, dtype=dtype).slice_scatter(x),
    "complex": lambda x, dtype: torch.complex(x.double(), x.double()).to(dtype),
    "one at a time": lambda x, dtype: torch.stack([value.to(dtype) for value in x]),
}


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("route", ROUTES)
def test_floats_become_the_defined_integers(route, grad_mode):
    for source in DTYPES:
        x = torch.tensor(EDGES, dtype=torch.float64).to(source)
        for dtype in INTEGERS:
            with sbt.invariant(), grad_mode():
                result = ROUTES[route](x, dtype)
            assert result.tolist() == [reference(value, dtype) for value in x.tolist()], (source, dtype)


@given(st.lists(st.floats() | st.floats(-(2.0**65), 2.0**65), max_size=40), st.sampled_from(INTEGERS))
def test_any_float_becomes_the_defined_integer(values, dtype):
    with sbt.invariant():
        result = torch.tensor(values, dtype=torch.float64).to(dtype)
    assert result.tolist() == [reference(value, dtype) for value in values]


def test_a_sum_and_a_sparse_tensor_cast_in_the_same_way():
    x = torch.tensor(EDGES)
    sparse, expected = x.to_sparse(), [reference(value, torch.int32) for value in x.tolist()]
    with sbt.invariant():
        assert x[:, None].sum(1, dtype=torch.int32).tolist() == expected
        sparse = sparse.int()
    assert sparse.to_dense().tolist() == expected


@pytest.mark.parametrize("dtype", [torch.int32, torch.float16])
def test_a_lazily_negated_source_is_cast_by_value(dtype):
    negated = torch.tensor([2j, -3j], dtype=torch.complex128).conj().imag
    with sbt.invariant():
        assert torch.empty(2, dtype=dtype).copy_(negated).tolist() == [-2, 3]
        assert torch.empty((), dtype=dtype).copy_(negated[0]).item() == -2


def test_a_cast_keeps_the_layout():
    x = torch.zeros(2, 3, 4, 5, dtype=torch.float64).contiguous(memory_format=torch.channels_last)
    with sbt.invariant():
        assert x.long().stride() == x.half().stride() == x.stride()


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize("route", ROUTES)
def test_float64_reaches_float16_by_way_of_float32(route):
    past_a_tie = np.full(33, 1 + 2**-11 + 2**-30)
    assert past_a_tie.astype(np.float16)[0] == 1 + 2**-10  # what one rounding gives
    with sbt.invariant(), torch.no_grad():
        assert ROUTES[route](torch.from_numpy(past_a_tie), torch.float16).tolist() == [1] * 33


def test_ops_that_round_to_float16_go_the_same_way():
    value = 1 + 2**-11 + 2**-30
    x, half = torch.tensor([value], dtype=torch.float64), torch.float16
    with sbt.invariant():
        results = [
            torch.cat([x], out=torch.empty(1, dtype=half)),
            torch.mul(x, 1, out=torch.empty(1, dtype=half)),
            x.sum(0, True, dtype=half),
            torch.arange(value, 2, dtype=half),
            torch.linspace(value, value, 2, dtype=half)[:1],
        ]
    assert torch.cat(results).tolist() == [1] * 5
