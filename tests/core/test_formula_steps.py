"""The steps of a formula that do not run one by one: conditions, and chains like a norm's."""

import operator

import numpy as np
import pytest
from bits import assert_same_bits, same_bits
from core.support import arrays, everywhere, normal, special_values
from hypothesis import example, given, settings
from hypothesis import strategies as st

from samebits._ops.formula import formula, stepwise, where

SUBTRACT, MULTIPLY, ADD = operator.sub, operator.mul, operator.add
# Each step names its operands by how far back they lie.
back = st.sampled_from([1, 1, 1, 2, 3, 4])
steps = st.tuples(st.sampled_from([SUBTRACT, MULTIPLY, MULTIPLY, ADD]), back, back)
shapes = st.sampled_from([(3, 277), (3, 277), (3, 1), (277,), ()])


@pytest.mark.parametrize("trace", [formula, stepwise])
@settings(max_examples=25)
@given(
    program=st.lists(steps, min_size=2, max_size=7), shapes=st.tuples(*[shapes] * 4), seed=st.integers(0, 99)
)
@example([(SUBTRACT, 4, 3), (MULTIPLY, 1, 3), (MULTIPLY, 3, 1), (MULTIPLY, 1, 4)], [(3, 277), (3, 1)] * 2, 0)
@example([(SUBTRACT, 4, 3), (MULTIPLY, 1, 3), (ADD, 1, 2)], [(3, 277)] * 4, 0)
def test_any_chain_of_arithmetic_rounds_as_its_steps_do(trace, dtype, program, shapes, seed):
    def run(a, b, c, d):
        values = [a, b, c, d]
        for op, left, right in program:
            values.append(op(values[-left], values[-right]))
        return values[-1]

    rng = np.random.default_rng(seed)
    inputs = [normal(rng, shape, dtype) for shape in shapes]
    for x in inputs:
        if x.size > 3:
            x.flat[:100] = rng.choice(special_values(dtype), 100)
    each_step = dtype if trace is stepwise else np.promote_types(dtype, np.float32)
    expected = run(*(x.astype(each_step) for x in np.broadcast_arrays(*inputs))).astype(dtype)
    assert_same_bits(everywhere(trace(run), *inputs), expected)


def test_the_order_of_a_chain_shows_in_these_inputs(rng):
    a, b, c, d = normal(rng, (4, 277), np.float32)
    assert not same_bits(formula(lambda a, b, c, d: (a - b) * c * d)(a, b, c, d), (a - b) * (c * d))


@pytest.mark.parametrize("compare", [operator.lt, operator.le, operator.eq])
@settings(max_examples=10)
@given(shapes=st.tuples(*[shapes] * 4), data=st.data())
def test_conditions_on_special_values_in_any_layout(compare, dtype, shapes, data):
    def special(rng, shape, dtype):
        return np.asarray(rng.choice(special_values(dtype), shape), dtype)

    def choose(a, b, yes, no):
        return where(a.equal(b) if compare is operator.eq else compare(a, b), yes, no)

    a, b, yes, no = inputs = [data.draw(arrays(shape, dtype, special)) for shape in shapes]
    assert_same_bits(everywhere(formula(choose), *inputs), np.where(compare(a, b), yes, no))
    assert_same_bits(everywhere(formula(where), a, yes, no), np.where(a != 0, yes, no))
