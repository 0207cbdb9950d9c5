"""Spelled-out layer norm, GELU, SiLU and attention run as the primitives, and near misses do not."""

import math

import numpy as np
import pytest
from bits import assert_same_bits
from hypothesis import given
from hypothesis import strategies as st
from onnx_models.models import assert_as_peer, assert_close, floats, model_of, op_names, ours, peer

from samebits._ops import primitives

F = np.float32
NORM = """(float[N, 6, 6] x) => (float[N, 6, 6] y, float[N, 6, 6] d) {
    m = ReduceMean<axes = [-1]>(x)  d = Sub(x, m)  s = Pow(d, two)  v = ReduceMean<axes = [2]>(s)
    e = Add(v, eps)  r = Sqrt(e)  n = Div(d, r)  p = Mul(n, w)  y = Add(p, b)
}"""
GELU = """(float[N, 6, 6] x) => (float[N, 6, 6] y) {
    d = Div(x, root)  e = Erf(d)  a = Add(e, one)  m = Mul(x, a)  y = Mul(m, half)
}"""
ATTENTION = """(float[A, B, Q, 8] q, float[C, D, 8, K] k, float[E, F, L, 3] v, float[G, H, R, M] mask)
        => (float[?, ?, ?, 3] y) {
    p = MatMul(q, k)  s = Div(p, root8)  m = Add(s, mask)  w = Softmax<axis = -1>(m)  y = MatMul(w, v)
}"""
CONSTANTS = {"two": F(2), "eps": F(1e-5), "root": F(2**0.5), "one": F(1), "half": F(0.5), "root8": F(8**0.5)}
X, WEIGHT, BIAS = floats(5, 6, 6), floats(6), floats(6, seed=1)
HEADS = {
    "q": floats(2, 3, 5, 8),
    "k": floats(2, 3, 8, 5),
    "v": floats(2, 3, 5, 3),
    "mask": floats(2, 1, 1, 5),
}


def session_for(text, old="", new=""):
    assert old in text
    weights = {"w": WEIGHT, "b": BIAS, "table": floats(6, 6)} if text is NORM else {}
    model = model_of(text.replace(old, new), 13, **CONSTANTS, **weights, back=F(0.5**0.5), back8=F(8**-0.5))
    return assert_as_peer(model, HEADS if text is ATTENTION else {"x": X})


@pytest.mark.parametrize(
    "change", [(), ("Pow(d, two)", "Mul(d, d)"), ("Add(v, eps)", "Add(eps, v)"), ("Mul(n, w)", "Mul(w, n)")]
)
def test_layer_norm(change):
    y, centred = session_for(NORM, *change).run(None, {"x": X})
    assert_same_bits(y, primitives.layer_norm(X, WEIGHT, BIAS, 1e-5))
    assert_close(centred, X - X.mean(-1, keepdims=True))


def test_a_weight_that_is_not_a_vector_leaves_the_norms_bits():
    y, _ = session_for(NORM, "Mul(n, w)", "Mul(n, table)").run(None, {"x": X})
    assert_same_bits(y, primitives.layer_norm(X, None, None, 1e-5) * floats(6, 6) + BIAS)
    assert_same_bits(
        primitives.layer_norm(X, None, None, 1e-5) * WEIGHT + BIAS,
        primitives.layer_norm(X, WEIGHT, BIAS, 1e-5),
    )


@pytest.mark.parametrize(
    "change",
    [
        (),
        ("Div(x, root)", "Mul(back, x)"),
        ("Mul(x, a)  y = Mul(m, half)", "Mul(x, half)  y = Mul(m, a)"),
        ("Mul(x, a)  y = Mul(m, half)", "Mul(half, a)  y = Mul(x, m)"),
    ],
)
def test_gelu(change):
    assert_same_bits(session_for(GELU, *change).run(None, {"x": X})[0], primitives.gelu(X))


@pytest.mark.parametrize("shape", ["[N, 6, 6]", "[]"])
def test_silu(shape):
    text = "(float[N, 6, 6] x) => (float[] y, float[] z) { s = Sigmoid(x)  y = Mul(s, x)  z = Mul(s, y) }"
    y, z = session_for(text, "[N, 6, 6]", shape).run(None, {"x": X})
    assert_same_bits(y, primitives.silu(X))
    assert_same_bits(z, primitives.sigmoid(X) * y)


@pytest.mark.parametrize(
    ("change", "has_mask", "scale"),
    [
        ((), True, None),
        (("Div(p, root8)", "Mul(back8, p)"), True, None),
        (("Div(p, root8)", "Mul(p, two)"), True, 2),
        (("Add(s, mask)", "Add(mask, p)"), True, 1),
        (("(m)", "(s)"), False, None),
    ],
)
def test_attention(change, has_mask, scale):
    q, k, v, mask = HEADS.values()
    expected = primitives.attention(q, k.swapaxes(2, 3), v, mask if has_mask else None, scale=scale)
    assert_same_bits(session_for(ATTENTION, *change).run(None, HEADS)[0], expected)


def test_a_row_that_is_all_masked_gives_zeros_where_the_nodes_give_nan():
    model, feed = model_of(ATTENTION, **CONSTANTS), HEADS | {"mask": HEADS["mask"].copy()}
    feed["mask"][0] = -np.inf
    [got], [theirs] = ours(model).run(None, feed), peer(model).run(None, feed)
    assert np.isnan(theirs[0]).all()
    assert_same_bits(got[0], np.zeros_like(got[0]))
    assert_close(got[1], theirs[1])


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        (NORM, "[-1]", "[1]"),
        (NORM, "[2]", "[1, 2]"),
        (NORM, "Pow(d, two)", "Pow(x, two)"),
        (NORM, "Sub(x, m)", "Sub(m, x)"),
        (NORM, "Div(d, r)", "Div(x, r)"),
        (NORM, "Add(v, eps)", "Add(v, v)"),
        (GELU, "Div(x, root)", "Div(x, two)"),
        (GELU, "Div(x, root)", "Div(root, x)"),
        (GELU, "Mul(x, a)", "Mul(d, a)"),
        (GELU, "Add(e, one)", "Add(e, half)"),
        (ATTENTION, "-1", "2"),
        (ATTENTION, "Softmax", "LogSoftmax"),
        (ATTENTION, "Div(p, root8)", "Div(root8, p)"),
    ],
)
def test_a_near_miss_runs_as_written(text, old, new):
    assert not {"layer_norm", "gelu", "attention"} & set(op_names(session_for(text, old, new)))


@given(st.lists(st.booleans(), min_size=11, max_size=11))
def test_attention_broadcasts_as_its_products_would(ones):
    session = ours(model_of(ATTENTION, **CONSTANTS))
    sizes = iter(np.where(ones, 1, [2, 3, 4, 2, 3, 5, 2, 3, 2, 3, 4]).tolist())
    q = floats(next(sizes), next(sizes), next(sizes), 8)
    k, v = floats(next(sizes), next(sizes), 8, next(sizes)), floats(next(sizes), next(sizes), 5, 3)
    mask = floats(*sizes, 5)
    weights = np.exp(q @ k / math.sqrt(8) + mask)
    expected = weights / weights.sum(-1, keepdims=True) @ v
    assert_close(session.run(None, {"q": q, "k": k, "v": v, "mask": mask})[0], expected)
    assert "attention" in op_names(session)
