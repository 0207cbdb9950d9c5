"""Sizes, indexing, lists and cells in a recording, against Python and NumPy."""

import operator

import numpy as np
import pytest
from core.exact_arrays import assert_identical
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices
from plans.support import integer, plan_for, repeat

from samebits._ops import movement
from samebits._ops import primitives as p
from samebits._ops.arrays import DType, larger, smaller
from samebits._ops.graph import Size, Type, branch, containers, record

UNKNOWN, ZERO = np.array(-1), np.array(0.0)
NAMES = ["add", "sub", "mul", "floordiv", "mod", "lt", "le", "gt", "ge", "eq", "ne"]
OPERATORS = [*(getattr(operator, name) for name in NAMES), larger, smaller, lambda a, b: -a + b]


@given(*[st.integers(-(2**31), 2**31).filter(bool) | st.sampled_from([-2, 3])] * 2)
def test_sizes_compute_as_pythons_integers(a, b):
    def sums(x, y):
        pairs = [(Size.of(x), Size.of(y)), (Size.of(x), b), (a, Size.of(y)), (np.int64(a), Size.of(y))]
        return [p.vector(x, [function(*pair) for function in OPERATORS]) for pair in pairs]

    inputs = np.array(a), np.array(b)
    for result in plan_for(sums, *inputs)(*inputs):
        assert result.tolist() == [function(a, b) for function in OPERATORS]


@given(array_shapes(min_dims=0, min_side=0), st.booleans(), st.data())
def test_an_index_and_the_shape_it_gives_are_numpys(shape, fixed, data):
    x = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    index = data.draw(basic_indices(shape, allow_newaxis=True))
    kind = Type(DType.int64, shape if fixed else (None,) * x.ndim)
    view, sizes = record(lambda a: [a[index], p.vector(a, a[index].shape)], [kind])(x)
    assert_identical(view, x[index])
    assert tuple(sizes) == x[index].shape


def test_composites_follow_the_sizes_of_each_run():
    def moved(x, indices):
        rows = x.shape[0]
        return [
            movement.tile(x, [2, rows]),
            movement.pad(x, [(rows, 0), (1, 2)], ZERO),
            movement.take(x, indices, 1, batch=1),
            movement.stack([x, x], -1),
            *movement.split(x, 0, [rows // 2, rows - rows // 2]),
        ]

    plan = plan_for(moved, np.zeros((1, 1)), np.zeros((1, 1), int))
    for rows in (3, 0, 1, 8):
        inputs = np.arange(rows * 4.0).reshape(rows, 4), np.arange(rows * 3).reshape(rows, 3) % 4
        for got, expected in zip(plan(*inputs), moved(*inputs), strict=True):
            assert_identical(got, expected)


def test_the_sizes_of_a_loops_state_are_read_at_each_step():
    def grown(x):
        def body(_, y):
            return [p.concatenate([y, p.vector(y, [y.shape[0]])], 0)]

        (y,) = repeat(integer(3), body, x)
        return [y, p.vector(y, y.shape)]

    assert [y.tolist() for y in record(grown, [Type(DType.int64, (1,))])(np.array([9]))] == [
        [9, 1, 2, 3],
        [4],
    ]


def test_a_list_is_a_stack_that_never_changes():
    def lists(x):
        rows = containers.unstack(x)
        longer = containers.push(rows, x[0])
        shorter, last = containers.pop(rows, UNKNOWN, None)
        changed = containers.put(rows, integer(0), last)
        grown = containers.put(rows, integer(4), x[0], grow=True)
        stacks = [containers.stack(items, UNKNOWN, ZERO) for items in (rows, longer, shorter, changed, grown)]
        return [*stacks, containers.length(grown), containers.item_shape(rows)]

    x = np.array([[1.0], [2.0]])
    got = [y.ravel().tolist() for y in plan_for(lists, x)(x)]
    assert got == [[1, 2], [1, 2, 1], [1], [2, 2], [1, 2, 0, 0, 1], [5], [1]]


def test_a_list_that_python_holds_is_not_changed():
    items = containers.List([np.ones(2), None], (-1,))
    plan = record(lambda given: [containers.put(given, integer(1), np.zeros(3))], [Type()])
    (changed,) = plan(items)
    assert [len(item) for item in changed.items] == [2, 3] and items.items[1] is None
    assert changed.item_shape == (-1,)


@pytest.mark.parametrize(
    ("item_shape", "hint", "written", "shape"),
    [
        ([2, 3], -1, False, (2, 3)),
        ([2, -1], [-1, 3], False, (2, 3)),
        (-1, -1, True, (4,)),
        ([], -1, False, ()),
    ],
)
def test_an_unwritten_item_is_zeros_in_the_shape_that_is_known(item_shape, hint, written, shape):
    def blank():
        items = containers.new_list(integer(2), np.array(item_shape, int))
        items = containers.put(items, integer(1), np.ones(4)) if written else items
        return [containers.get(items, integer(0), np.array(hint), ZERO)]

    assert_identical(record(blank, [])()[0], np.zeros(shape))


def two(shape=-1):
    return containers.new_list(integer(2), np.array(shape))


LIST_FAULTS = {
    "get: index 2 is outside a list of 2": (
        IndexError,
        lambda: containers.get(two(), integer(2), UNKNOWN, ZERO),
    ),
    "set: index -1 is outside": (IndexError, lambda: containers.put(two(), integer(-1), ZERO)),
    "pop: index -1": (IndexError, lambda: containers.pop(containers.unstack(np.ones(0)), UNKNOWN, ZERO)[1]),
    "new_list: a list cannot have -1": (ValueError, lambda: containers.new_list(integer(-1), UNKNOWN)),
    "new_list: .* must have 1 dimensions": (ValueError, lambda: two([[1]])),
    "new_list: .* at most 63 dimensions": (ValueError, lambda: two([1] * 99)),
    "stack: .* unknown shape": (ValueError, lambda: containers.stack(two(), UNKNOWN, ZERO)),
    "stack: each item must have shape": (
        ValueError,
        lambda: containers.stack(containers.push(two([2]), np.ones(3)), UNKNOWN, ZERO),
    ),
    "cannot allocate": (MemoryError, lambda: containers.get(two([2**32] * 2), integer(0), UNKNOWN, ZERO)),
    "unstack: a 0-d array": (ValueError, lambda: containers.unstack(ZERO)),
    "length: expected a list": (TypeError, lambda: containers.length(ZERO)),
    "read: expected a variable": (TypeError, lambda: containers.read(two())),
}


@pytest.mark.parametrize("message", LIST_FAULTS)
def test_a_bad_use_of_a_list_is_named(message):
    error, function = LIST_FAULTS[message]
    with pytest.raises(error, match=f"^{message}"):
        record(lambda: [function()], [])()


def test_a_cell_changes_in_loops_and_branches_and_starts_anew_in_each_run():
    def counted(x):
        cell = containers.new_cell(p.copy(x))
        before = containers.read(cell)

        def double():
            containers.write(cell, p.multiply(containers.read(cell).assuming(x.type), 2))
            return []

        repeat(integer(5), lambda step: branch(Size.of(step) % 2, [double, list]))
        return [before, containers.read(cell)]

    plan = plan_for(counted, ZERO)
    assert plan(np.array(1.0)) == plan(np.array(1.0)) == [1, 8]
