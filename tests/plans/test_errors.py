"""A plan raises what eager calls would, with the op's name in front. It refuses what it would get wrong."""

import numpy as np
import pytest
from plans.support import integer, plan_for, repeat

from samebits._ops import movement
from samebits._ops import primitives as p
from samebits._ops.arrays import DType, require_shape
from samebits._ops.graph import NotRecordable, Size, Type, branch, labelled, loop, on_host, record

VECTOR = Type(DType.float64, (None,))


def ones(*shape, dtype=float):
    return np.ones(shape, dtype)


def fused(a, b):
    return p.tanh(p.multiply(p.exp(p.add(a, 1)), p.subtract(b, a[..., :1])))


# The op that fails, a function, good inputs and bad ones.
FAULTS = {
    "gather": (
        "gather",
        lambda x, i: p.gather(x, 0, i),
        (ones(3), ones(2, dtype=int)),
        (ones(1), ones(2, dtype=int)),
    ),
    "pick": ("pick", lambda x: p.pick(x, 0, 2), (ones(3),), (ones(2),)),
    "pick by a size": ("pick", lambda x, y: p.pick(x, 0, y.shape[0]), (ones(3), ones(2)), (ones(3), ones(3))),
    "reshape": ("reshape", lambda x: p.reshape(x, [-1, 2]), (ones(4),), (ones(5),)),
    "matmul": ("matmul", p.matmul, (ones(2, 3), ones(3)), (ones(2, 3), ones(4))),
    "concatenate": (
        "concatenate",
        lambda *xs: p.concatenate(xs, 0),
        (ones(1, 2),) * 2,
        (ones(1, 2), ones(1, 3)),
    ),
    "argmax": ("argmax", lambda x: p.argmax(x, 0), (ones(1),), (ones(0),)),
    "division": ("integer_remainder", p.integer_remainder, (np.array(1),) * 2, (np.array(0),) * 2),
    "out": ("exp", lambda x, y: p.exp(x, out=p.copy(y)), (ones(2), ones(2)), (ones(3), ones(2))),
    "scatter": (
        "scatter_add",
        lambda x, i: p.scatter_add(p.copy(x), 0, i, x),
        (ones(2), ones(2, dtype=int)),
        (ones(1), ones(1, dtype=int)),
    ),
    "add": ("add", p.add, (ones(2), ones(1)), (ones(2), ones(3))),
    "inside a fused op": ("multiply", fused, (ones(2, 3), ones(2, 3)), (ones(2, 3), ones(2, 4))),
    "first in a fused op": ("subtract", fused, (ones(2, 3), ones(2, 3)), (ones(9000, 3), ones(2, 3))),
}


def in_a_loop(function):
    def step(number, total, inputs):
        return branch(
            number,
            [lambda: [total], lambda: [p.sum(p.reshape(function(*inputs), [-1]), [0], dtype=DType.float64)]],
        )

    return lambda *inputs: repeat(integer(3), lambda number, total: step(number, total, inputs), ones())


@pytest.mark.parametrize(
    "place", [lambda f: lambda *inputs: [f(*inputs)], in_a_loop], ids=["alone", "in a loop"]
)
@pytest.mark.parametrize("fault", FAULTS)
def test_the_error_is_that_of_an_eager_call(fault, place):
    name, function, good, bad = FAULTS[fault]
    function = place(function)
    plan = plan_for(function, *good)
    assert ("formula" in plan.op_names()) == ("fused" in fault)
    with pytest.raises((ValueError, IndexError)) as eager:
        function(*bad)
    with pytest.raises(eager.type) as planned:
        plan(*bad)
    assert (planned.type, str(planned.value)) == (eager.type, f"{name}: {eager.value}")
    assert np.array_equal(plan(*good)[0], function(*good)[0])


def test_a_label_takes_the_place_of_the_name():
    def layers(a, b):
        with labelled("first"):
            c = p.add(a, b)
        with labelled("second"):
            return [p.multiply(c, ones(2))]

    plan = plan_for(layers, ones(2), ones(2))
    for label, size in (("first", 2), ("second", 3)):
        with pytest.raises(ValueError, match=f"^{label}: shapes"):
            plan(ones(3), ones(size))


def test_a_check_of_sizes_calls_python_only_to_fail():
    def checked(x, y):
        require_shape("the weight", y, x.shape)
        return movement.split(x, 0, [1, 2])

    plan = plan_for(checked, ones(3), ones(3))
    assert [len(part) for part in plan(ones(3), ones(3))] == [1, 2] and plan.host_calls == 0
    for bad in [(ones(3), ones(4)), (ones(4), ones(4))]:
        with pytest.raises(ValueError) as eager:
            checked(*bad)
        with pytest.raises(ValueError) as planned:
            plan(*bad)
        assert str(planned.value).endswith(f": {eager.value}")


def test_another_kind_of_error_from_a_call_back_comes_out_as_it_is():
    error = KeyError("missing")

    def fail():
        raise error

    with pytest.raises(KeyError) as raised:
        record(lambda: on_host(fail, [], []), [])()
    assert raised.value is error
    with pytest.raises(ValueError, match="expected 1 results, not 0"):
        record(lambda: on_host(list, [], [VECTOR]), [])()


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ([], TypeError, "the plan takes 1 inputs, not 0"),
        ([ones(2, 3, dtype="f4")], TypeError, "input 0 must be float64, not float32"),
        ([ones(2, 4)], ValueError, r"input 0 has shape \(2, 4\)"),
        ([ones(3)], ValueError, r"input 0 has shape \(3,\)"),
        ([ones(2, 3, dtype=complex)], TypeError, "expected an array of numbers"),
        ([None], TypeError, "expected an array of numbers"),
    ],
)
def test_inputs_are_checked(inputs, error, message):
    with pytest.raises(error, match=f"^{message}"):
        record(lambda x: [p.exp(x)], [Type(DType.float64, (None, 3))])(*inputs)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("branch", lambda n: branch(n, [lambda: [n], lambda: [n]])),
        ("loop", lambda n: loop(lambda m: m, lambda m: [m], [n])),
        ("pick", lambda n: [p.pick(n, 0, n)]),
    ],
)
@pytest.mark.parametrize("size", [0, 2])
def test_several_integers_do_not_pass_for_their_first(name, function, size):
    zeros = np.zeros(size, int)
    with pytest.raises(ValueError, match=rf"^{name}: expected an integer, not shape \({size},\)"):
        plan_for(function, zeros)(zeros)


def test_a_choice_may_be_a_python_number():
    def function(x):
        return [*branch(True, [lambda: [x], lambda: [p.exp(x)]]), *loop(lambda _: False, lambda y: [y], [x])]

    assert [y.tolist() for y in record(function, [VECTOR])(np.zeros(1))] == [[1], [0]]


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (lambda _, y: [p.convert(y, DType.float32)], TypeError, "cannot change from DType.float64"),
        (lambda _, y: [y[None]], ValueError, "cannot change from 1 dimensions to 2"),
        (lambda _, y: [y, y], ValueError, "must give its 2 values of state, not 3"),
    ],
)
def test_a_loops_state_keeps_its_type(body, error, message):
    with pytest.raises(error, match=message):
        record(lambda x: repeat(integer(2), body, x), [VECTOR])


@pytest.mark.parametrize(
    "use",
    [
        lambda x, other: [p.add(x, other)],
        lambda x, other: [p.add(other, x)],
        lambda x, other: [other],
        lambda x, other: [p.multiply(x, other.shape[0])],
        lambda x, other: repeat(integer(1), lambda _, y: [y], other),
    ],
)
def test_a_value_of_another_recording_is_refused(use):
    def outer(other):
        other.shape  # noqa: B018 (records its size)
        with pytest.raises(ValueError, match="outside the recording that made it"):
            record(lambda x: use(p.exp(x), other), [VECTOR])
        return []

    record(outer, [VECTOR])


def test_a_value_cannot_leave_its_branch():
    def leaky(x):
        inner = []
        branch(integer(0), [lambda: inner.append(p.exp(x)) or []])
        return inner

    with pytest.raises(ValueError, match="outside the loop or branch that made it"):
        record(leaky, [VECTOR])


@pytest.mark.parametrize("part", [lambda x: x, lambda x: x[:1]], ids=["whole", "through a view"])
def test_a_write_that_the_next_step_of_a_loop_would_miss_is_refused(part):
    def steps(x):
        outer = p.copy(x)

        def step(_, total):
            total = p.add(total, p.sum(outer, [0]))
            p.identity(total, out=part(outer))
            return [total]

        return repeat(integer(3), step, ones())

    with pytest.raises(NotRecordable, match="in the block that made them"):
        record(steps, [VECTOR])


@pytest.mark.parametrize("read", [p.copy, lambda x: x.tolist(), Size.of, lambda x: x.assuming(Type())])
def test_a_view_that_missed_a_write_is_refused(read):
    def stale(x):
        whole = p.copy(x)
        first = whole[0]
        first.elements = [1]
        p.copy(np.array(7), whole)
        read(first)
        return []

    with pytest.raises(NotRecordable, match="a write to another"):
        plan_for(stale, ones(2, dtype=int))


@pytest.mark.parametrize(
    "look", [bool, len, list, np.asarray, lambda x: range(x.shape[0]), lambda x: x.shape[0] / 2]
)
def test_code_cannot_look_at_what_is_not_known_yet(look):
    with pytest.raises(NotRecordable):
        record(lambda x: [look(x)], [VECTOR])


@pytest.mark.parametrize("index", [True, (..., 0, ...), (0, 0, 0)], ids=str)
def test_an_index_that_numpy_reads_otherwise_is_refused(index):
    with pytest.raises(IndexError):
        plan_for(lambda x: [x[index]], ones(2, 2))
