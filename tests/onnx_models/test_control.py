"""Branches, loops, functions and shape arithmetic on open sizes, against ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx_models.models import assert_as_peer, assert_close, floats, model_of, op_names, ours

import samebits as sb


def rows(*sizes):
    return [{"x": floats(n, 4)} for n in sizes]


def test_a_branch_may_change_the_rank_and_only_the_chosen_one_can_fail():
    text = """(float[N, 4] x) => (float[] y) {
        n = Shape<end = 1>(x)  alone = Equal(n, one)
        y = If(alone)<then_branch = t () => (float[] z) { z = Squeeze(x, zero) },
                      else_branch = f () => (float[] z) { second = Gather(x, one)  z = Add(x, second) }>
    }"""
    model = model_of(text, one=[1], zero=[0])
    model.graph.output[0].type.tensor_type.ClearField("shape")
    assert_as_peer(model, *rows(1, 2, 5))


def test_a_loop_whose_state_grows_and_whose_body_decides_when_to_stop():
    text = """(float[N, 4] x, int64 most) => (float[N, ?] grown, float[?, N, 4] steps) {
        grown, steps = Loop(most, yes, x)<body = b (int64 i, bool go, float[N, ?] h)
                => (bool on, float[N, ?] more, float[N, 4] step) {
            count = Cast<to = 1>(i)  step = Mul(x, count)  more = Concat<axis = 1>(h, step)
            on = Less(i, three)
        }>
    }"""
    feeds = [{"x": floats(n, 4), "most": np.array(most)} for n, most in ((1, 1), (3, 2), (2, 9))]
    session = assert_as_peer(model_of(text, yes=True, three=3), *feeds)
    grown, steps = session.run(None, {"x": floats(2, 4), "most": 0})
    assert (grown.shape, len(steps), session._runner.plan.host_calls) == ((2, 4), 0, 0)


def test_a_loop_may_fill_a_sequence():
    text = """(float[N, 4] x) => (float[4, N] y) {
        none = SequenceEmpty()  n = Shape(x)  count = Gather(n, zero)
        all = Loop(count, yes, none)<body = b (int64 i, bool go, seq(float[4]) s)
                => (bool on, seq(float[4]) t) {
            on = Identity(go)  row = Gather(x, i)  t = SequenceInsert(s, row)
        }>
        y = ConcatFromSequence<axis = 1, new_axis = 1>(all)
    }"""
    assert_as_peer(model_of(text, yes=True, zero=0), *rows(1, 3))


def test_a_scan_with_a_nested_branch_is_invariant():
    text = """(float[N, T, 8] x, float[N, 8] first) => (float[N, 8] last, float[N, T, 8] y) {
        last, y = Scan(first, x)<num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
                                 scan_input_directions = [1], scan_output_directions = [1],
            body = b (float[N, 8] h, float[N, 8] step) => (float[N, 8] new, float[N, 8] out) {
                p = MatMul(h, w)  s = Add(p, step)
                new = If(yes)<then_branch = t () => (float[N, 8] z) { z = Tanh(s) },
                              else_branch = f () => (float[N, 8] z) { z = Relu(s) }>
                out = Identity(new)
            }>
    }"""
    feeds = [{"x": floats(n, steps, 8), "first": floats(n, 8)} for n, steps in ((1, 1), (5, 7))]
    session = assert_as_peer(model_of(text, w=floats(8, 8) / 3, yes=True), *feeds)
    assert sb.check(session, feeds[1]).ok
    assert session._runner.plan.host_calls == 0


def test_functions_take_attributes_and_call_each_other():
    text = """(float[N, 4] x) => (float[N, 4] y) { h = own.Twice<slope = 0.3>(x)  y = own.Leak(h) }
    <domain: "own", opset_import: ["": 18, "own": 1]>
    Twice <slope> (x) => (y) { h = own.Leak<a: float = @slope>(x)  y = own.Leak<a: float = @slope>(h) }
    <domain: "own", opset_import: ["": 18]>
    Leak <a: float = 0.5> (x) => (y) { y = LeakyRelu<alpha: float = @a>(x) }"""
    x = floats(3, 4)
    assert_close(ours(model_of(text)).run(None, {"x": x})[0], np.where(x < 0, x * 0.045, x))


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [7, 11, 13])
def test_softmax_flattened_its_input_before_opset_13(op, opset):
    text = f"(float[N, T, 4] x) => (float[] y, float[] z) {{ y = {op}(x)  z = {op}<axis = 1>(x) }}"
    assert_as_peer(model_of(text, opset), {"x": floats(2, 3, 4)})


def test_nodes_may_be_out_of_order():
    session = ours(model_of("(float[N, 4] x) => (float[N, 4] y) { y = Neg(h)  h = Abs(x) }"))
    assert_close(session.run(None, {"x": floats(3, 4)})[0], -abs(floats(3, 4)))


SHAPES = model_of(
    """(float[A, B] x, float[C, D] other, int64[2] shape, int64[1] start, int64[1] stop, int64[1] step)
        => (int64[2] sizes, float[?, ?] cut, float[?, ?] again) {
        sum = Add(x, other)  sizes = Shape(sum)  wide = Expand(x, shape)
        cut = Slice(wide, start, stop, one, step)
        swapped = Gather(sizes, swap)  again = Reshape<allowzero = 1>(sum, swapped)
    }""",
    one=[1],
    swap=[1, 0],
)


@given(
    st.tuples(st.integers(0, 4), st.integers(0, 4)),
    st.lists(st.booleans(), min_size=6, max_size=6),
    st.integers(-4, 6),
    st.integers(-6, 6),
    st.sampled_from([1, 2, -1, -3]),
)
def test_sizes_worked_out_at_load_hold_for_any_feed(shape, ones, start, stop, step):
    a, b, c = (np.where(ones[i : i + 2], 1, shape) for i in (0, 2, 4))
    x, other = floats(*a), floats(*b)
    feed = {"x": x, "other": other, "shape": c, "start": [start], "stop": [stop], "step": [step]}
    wide, total = x * np.ones(c, np.float32), x + other
    cut = wide[:, max(start, -wide.shape[1]) : stop : step]
    assert_close(ours(SHAPES).run(None, feed), [np.array(total.shape), cut, total.reshape(total.shape[::-1])])


def test_open_sizes_keep_no_op_out_of_a_products_epilogue():
    text = """(float[N, 8, H, W] x, float[M, 8, I, J] other) => (float[?, 8, ?, ?] y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, w)  sum = Add(c, other)  r = Relu(sum)  y = Conv(r, w)
    }"""
    feeds = [{"x": floats(n, 8, 5, 6), "other": floats(m, 8, 5, 1)} for n, m in ((2, 2), (1, 3), (3, 1))]
    assert "packed convolution +1" in op_names(
        assert_as_peer(model_of(text, w=floats(8, 8, 3, 3) / 9), *feeds)
    )
