"""A plan reuses memory, copies for no view, and fuses; and no value changes while something can see it."""

import gc
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
from bits import assert_same_bits
from core.support import DTYPES, normal
from plans.support import integer, plan_for, repeat

from samebits._ops import primitives as p
from samebits._ops.arrays import DType, dtype_of, full
from samebits._ops.graph import Type, branch, containers, on_host, record

X = np.random.default_rng(0).standard_normal((512, 512), np.float32)
UNKNOWN = np.array(-1)


def peak_of(function, *inputs):
    """In arrays of X's size. The results must be those of eager calls."""
    plan = plan_for(function, *inputs)
    tracemalloc.start()
    try:
        results = plan(*inputs)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    for got, expected in zip(results, function(*inputs), strict=True):
        assert_same_bits(got, expected)
    return round(peak / X.nbytes)


def softmaxes(x):
    return [x := p.softmax(x, step % 2) for step in range(12)]


def test_a_chain_needs_two_arrays_unless_all_are_kept():
    assert peak_of(lambda x: softmaxes(x)[-1:], X) == 2
    assert peak_of(softmaxes, X) == 12


def test_an_elementwise_op_overwrites_a_spent_input():
    assert peak_of(lambda x: [p.tanh(p.where(p.less(x[0], x[1]), p.softmax(x, 0), x))], X) == 1


def test_a_loop_needs_no_more_memory_for_more_steps():
    def steps(x, count):
        return repeat(count, lambda _, y: [p.softmax(p.add(y, x), 1)], x)

    assert peak_of(steps, X, np.array(2)) == peak_of(steps, X, np.array(30)) == 2


def test_a_loop_writes_to_its_state_in_place():
    def steps(x):
        def add_row(step, total):
            return [p.scatter_add(total, 0, step.reshape(1, 1), x[:1])]

        return repeat(integer(5), add_row, p.copy(x))

    assert peak_of(steps, X) == 1


def test_a_second_run_takes_the_memory_that_the_first_gave_back():
    plan = plan_for(lambda x: [p.softmax(x, 0)], X)
    (kept,) = plan(X)
    address = plan(X)[0].ctypes.data
    other = np.ones_like(X)  # which would get that memory from the system
    assert plan(X)[0].ctypes.data == address not in (kept.ctypes.data, other.ctypes.data)


def test_nothing_is_left_after_a_run_or_a_failure():
    def steps(x, count):
        return repeat(count, lambda step, y: [p.add(p.softmax(y, 0), p.pick(x[:3], 0, step))], x)

    plan = plan_for(steps, X, UNKNOWN)
    tracemalloc.start()
    try:
        plan(X, np.array(3))
        with pytest.raises(IndexError):
            plan(X, np.array(4))
        left, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert left < X.nbytes / 4 < peak


def test_views_copy_nothing():
    def views(x):
        y = x.swapaxes(0, 1)[::-2, None, 3:][1:]
        return [p.broadcast_to(y, [2, *y.shape]), x.reshape(-1, 4, 2)[5]]

    assert peak_of(views, X) == 0
    for view in plan_for(views, X)(X):
        assert np.shares_memory(view, X) and not view.flags.writeable
    assert peak_of(lambda x: [x.swapaxes(0, 1).reshape(-1)], X) == 1


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("depth", [0, 37, 65_541])
def test_a_product_takes_its_bias_and_still_rounds_before_it(dtype, depth):
    def dense(x, weights, bias):
        return [p.add(bias, p.matmul(x, weights), dtype=dtype_of(x))]

    rng = np.random.default_rng(0)
    x, weights = normal(rng, (3, depth), dtype), normal(rng, (depth, 19), dtype)
    for bias_type in DTYPES:
        plan = plan_for(dense, x, weights, np.empty(19, bias_type))
        assert plan.op_names() == ["matmul"]
        for bias in (normal(rng, 19, bias_type), -np.zeros(19, bias_type), normal(rng, 1, bias_type)):
            assert_same_bits(plan(x, weights, bias)[0], dense(x, weights, bias)[0])
        with pytest.raises(ValueError, match="broadcast"):
            plan(x, weights, np.ones(18, bias_type))


def test_a_run_of_elementwise_ops_is_one_pass():
    def run(x, bias):
        y = p.add(x, bias)
        return [p.multiply(p.tanh(p.multiply(y, y)), p.subtract(1, p.sigmoid(x)))]

    assert plan_for(run, X, X[0]).op_names() == ["formula"]
    assert peak_of(run, X, X[0]) == 1
    inside = plan_for(lambda x, bias: repeat(integer(2), lambda _, y: run(y, bias), x), X, X[0])
    assert inside.op_names().count("formula") == 1 and "tanh" not in inside.op_names()


def test_a_value_that_is_read_twice_or_has_another_dtype_is_not_fused_away():
    assert plan_for(lambda x: [y := p.exp(x), p.tanh(y)], X).op_names() == ["exp", "tanh"]
    assert plan_for(lambda x: [p.tanh(p.exp(x), dtype=DType.float64)], X).op_names() == ["exp", "tanh"]


@pytest.mark.parametrize("columns", [1, 4095, 4096, 5000])
def test_a_run_too_long_for_one_formula_keeps_its_bits(columns):
    def run(*inputs):
        total = inputs[0]
        for x in inputs * 3:
            total = p.add(p.multiply(total, 0.9), p.sin(x))
        return [total]

    shapes = [(1,), (2, 1), (columns,), (), (2, columns), (3, 1, 1)] * 2
    inputs = [np.random.default_rng(i).standard_normal(s).astype(np.float16) for i, s in enumerate(shapes)]
    plan = plan_for(run, *inputs)
    assert 1 < len(plan.op_names()) < 20
    assert_same_bits(plan(*inputs)[0], run(*inputs)[0])


def test_a_write_reaches_no_input_constant_or_earlier_copy():
    constant, x = np.ones(100), np.full(100, 2.0)

    def writes(x):
        own = p.add(x, 1)
        items = containers.push(containers.new_list(integer(0), UNKNOWN), own)
        cell = containers.new_cell(own)
        targets = [x, on_host(lambda: [constant], [], [x.type])[0], own]
        written = [p.multiply(target, 5, out=target) for target in targets]
        return [*written, containers.get(items, integer(0), UNKNOWN, None), containers.read(cell)]

    plan = plan_for(writes, x)
    for _ in range(2):
        assert [set(y.tolist()) for y in plan(x)] == [{10}, {5}, {15}, {3}, {3}]
    assert (set(x.tolist()), set(constant.tolist())) == ({2}, {1})


def test_what_python_was_shown_never_changes():
    seen = []

    def step(_, y):
        on_host(lambda shown: seen.append(shown) or [], [y], [])
        return [p.add(y, 1)]

    plan_for(lambda x: repeat(integer(3), step, full(x, [100], 0)), X)(X)
    assert [set(y.tolist()) for y in seen] == [{0}, {1}, {2}]


def test_a_value_outlives_the_branch_that_does_not_read_it():
    def either(x, choice):
        y = p.exp(x)
        return [*branch(choice, [lambda: [p.add(y, 1)], lambda: [y], lambda: [x]]), p.add(y, 2)]

    plan = plan_for(either, X, UNKNOWN)
    for choice in map(np.array, (0, 1, 2, 9, -1)):
        for got, expected in zip(plan(X, choice), either(X, choice), strict=True):
            assert_same_bits(got, expected)


def test_a_plan_and_its_results_hold_what_they_need_and_no_more():
    constant, x, thing = np.arange(9.0), np.arange(9.0), {"not an array"}
    alive = [weakref.ref(each) for each in (constant, x, thing)]
    plan = record(
        lambda a, b, constant=constant: [a[2:4], p.add(a, constant), b], [Type(DType.float64, (9,)), Type()]
    )
    counts = sys.getrefcount(x), sys.getrefcount(thing)
    for _ in range(5):
        assert plan(x, thing)[2] is thing
        with pytest.raises(ValueError):
            plan(x[1:], thing)
    assert (sys.getrefcount(x), sys.getrefcount(thing)) == counts
    view = plan(x, thing)[0]
    del constant, x, thing
    gc.collect()
    assert [each() is not None for each in alive] == [True, True, False]
    del plan
    gc.collect()
    assert [each() is not None for each in alive] == [False, True, False] and view.tolist() == [2, 3]
