"""Corners of single ops that the standard's node tests do not reach."""

import numpy as np
import pytest
from bits import assert_same_bits
from hypothesis import given
from hypothesis import strategies as st
from onnx_models.models import assert_as_peer, assert_close, floats, model_of, ours


@given(st.integers(0, 1100), st.sampled_from([0, 255, None]), st.sampled_from(["terms", "K"]))
def test_a_product_of_bytes_is_exact_at_any_length(terms, value, declared):
    rng = np.random.default_rng(terms)
    a, b = (rng.integers(0, 256, shape, np.uint8) for shape in ((2, 3, terms), (terms, 9)))
    if value is not None:  # the largest sums
        a[0], b[:, 0] = value, 255
    zero = np.uint8(255 - (value or 0))
    text = f"(uint8[N, 3, {declared}] a) => (int32[N, 3, 9] y) {{ y = MatMulInteger(a, b, zero) }}"
    [got] = ours(model_of(text.replace("terms", str(terms)), b=b, zero=zero)).run(None, {"a": a})
    assert_close(got, (a.astype(np.int32) - zero) @ b.astype(np.int32))


def test_gathering_tuples_checks_each_axis_and_needs_no_python():
    session = ours(model_of("(float[A, B, 2] x, int64[N, 2] at) => (float[N, 2] y) { y = GatherND(x, at) }"))
    x = floats(3, 4, 2)
    assert_close(session.run(None, {"x": x, "at": [[2, -4], [-1, 3]]})[0], x[[2, -1], [-4, 3]])
    assert session._runner.plan.host_calls == 0
    for index in (4, -5):  # each would land in another row
        with pytest.raises(IndexError, match=f"GatherND node 'y': index {index}"):
            session.run(None, {"x": x, "at": [[1, index]]})


def pairs(low, high):
    return st.lists(st.integers(low, high), min_size=2, max_size=2)


def assert_rows_stand_alone(session, feed, axis=0):
    """Of the first output, which has its rows on the last axis but one if they are not first."""
    together = session.run(None, feed)[0]
    last = {name: x.take([-1], axis if x.ndim > 1 else 0) for name, x in feed.items()}
    assert_same_bits(session.run(None, last)[0], together.take([-1], -2 if axis else 0))


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "AveragePool", "MaxPool"])
@given(st.data(), pairs(5, 9), pairs(1, 3), pairs(1, 3), pairs(1, 2), st.booleans(), st.booleans())
def test_windows_lie_where_onnx_runtime_puts_them(op, data, sizes, taps, strides, dilations, flag, is_open):
    settings = {"kernel_shape": taps, "strides": strides}
    if auto_pad := data.draw(st.sampled_from(["", "", "VALID", "SAME_UPPER", "SAME_LOWER"])):
        settings = {"kernel_shape": taps, "strides": [*map(min, strides, taps)], "auto_pad": f'"{auto_pad}"'}
    else:
        settings |= {"dilations": dilations, "pads": [data.draw(st.integers(0, n - 1)) for n in taps * 2]}
        settings |= {"ceil_mode": int(flag)} if "Pool" in op else {}
    settings |= {"count_include_pad": data.draw(st.integers(0, 1))} if op == "AveragePool" else {}
    settings |= {"group": 1 + flag} if "Conv" in op else {}
    weight = floats(8, 8 // (1 + flag), *taps)
    attributes = ", ".join(f"{name} = {value}" for name, value in settings.items())
    shape = "N, 8, H, W" if is_open else "N, 8, {}, {}".format(*sizes)
    text = f"(float[{shape}] x) => (float[] y) {{ y = {op}<{attributes}>(x{', w, b' * ('Conv' in op)}) }}"
    feed = {"x": floats(3, 8, *sizes)}
    assert_rows_stand_alone(assert_as_peer(model_of(text, 19, w=weight, b=floats(8)), feed), feed)


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
@given(
    st.sampled_from(["forward", "reverse", "bidirectional"]),
    st.none() | st.lists(st.integers(1, 4), min_size=3, max_size=3),
    st.integers(0, 1),
)
def test_recurrent_layers_in_each_direction_and_with_lengths(op, gates, direction, lengths, flag):
    ways = 1 + (direction == "bidirectional")
    extra = {"LSTM": f"input_forget = {flag}", "GRU": f"linear_before_reset = {flag}", "RNN": "clip = 0.5"}[
        op
    ]
    declared, given = (", int32[N] lengths", ", lengths") if lengths else ("", "")
    text = f"""(float[T, N, 5] x{declared}) => (float[] y, float[] h) {{
        y, h = {op}<hidden_size = 8, direction = "{direction}", {extra}>(x, w, r, b{given}) }}"""
    weights = {"w": (ways, gates * 8, 5), "r": (ways, gates * 8, 8), "b": (ways, gates * 16)}
    model = model_of(text, **{name: floats(*shape) / 2 for name, shape in weights.items()})
    feed = {"x": floats(4, 3, 5)} | ({"lengths": np.array(lengths, np.int32)} if lengths else {})
    assert_rows_stand_alone(assert_as_peer(model, feed), feed, axis=1)


@given(
    pairs(1, 7),
    pairs(1, 11),
    st.sampled_from(["linear", "cubic"]),
    st.sampled_from(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]),
)
def test_resizing_to_any_size(old, new, mode, places):
    text = f"""(float[N, 2, H, W] x) => (float[] y) {{
        lead = Shape<end = 2>(x)  sizes = Concat<axis = 0>(lead, new)
        y = Resize<mode = "{mode}", coordinate_transformation_mode = "{places}">(x, , , sizes) }}"""
    feed = {"x": floats(3, 2, *old)}
    assert_rows_stand_alone(assert_as_peer(model_of(text, new=new), feed), feed)
