"""A formula has the bits of its steps taken one at a time."""

import numpy as np
import pytest
from bits import BFLOAT16, assert_same_bits, same_bits
from hypothesis import given
from hypothesis import strategies as st
from variation import ISAS, using

from samebits import _core
from samebits._ops import primitives
from samebits._ops.formula import formula, stepwise, where


def mixed(a, b, c):
    return where(a < b, (a * c).tanh(), 3 - b / c) + a.abs()


def one_at_a_time(a, b, c):
    return np.where(a < b, primitives.tanh(a * c), 3 - b / c) + np.abs(a)


@given(
    shape=st.sampled_from([(), (0, 3), (5,), (40, 3), (2, 2500), (300, 700)]),
    dtype=st.sampled_from([np.float32, np.float64, np.float16, BFLOAT16]),
    broadcast=st.tuples(*[st.booleans()] * 2),
    isa=st.sampled_from(ISAS),
    threads=st.integers(1, 3),
)
def test_one_pass_equals_separate_steps(shape, dtype, broadcast, isa, threads):
    random = np.random.default_rng(0)
    shape = shape or (1,)
    a = random.normal(size=shape[::-1]).astype(dtype).T
    b, c = (random.normal(size=(*shape[:-1], 1) if short else shape).astype(dtype) for short in broadcast)
    wide = [x.astype(np.float64 if dtype == np.float64 else np.float32) for x in (a, b, c)]
    with using(isa, threads), np.errstate(all="ignore"):
        assert_same_bits(formula(mixed)(a, b, c), one_at_a_time(*wide).astype(dtype))
        if dtype != BFLOAT16:
            assert_same_bits(stepwise(mixed)(a, b, c), one_at_a_time(a, b, c))


def test_the_two_ways_of_rounding_differ():
    a, b, c = np.random.default_rng(0).normal(size=(3, 100)).astype(np.float16)
    assert not same_bits(formula(mixed)(a, b, c), stepwise(mixed)(a, b, c))


def test_the_result_may_overlap_an_input():
    x = np.arange(3000.0)
    formula(lambda a, b: a * 2 + b)(x[:-1], 1, out=x[1:])
    assert x[1:].tolist() == [2 * i + 1 for i in range(2999)]


def test_a_result_that_is_one_value_fills_the_output():
    assert formula(lambda a, b: b)(np.zeros(3), 2).tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.nonsense(), "no function called nonsense"),
        (lambda x: x.exp(x), "takes 1 operands"),
        (lambda x: x if x > 0 else -x, "cannot branch"),
    ],
)
def test_a_bad_formula_is_refused(function, message):
    with pytest.raises((ValueError, TypeError), match=message):
        formula(function)


def test_a_step_cannot_read_ahead():
    with pytest.raises(ValueError, match="not there"):
        _core.formula(1, [("add", [0, 1])], False)
