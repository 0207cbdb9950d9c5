"""The fused LSTM and GRU layers."""

import numpy as np
import pytest
from bits import assert_same_bits
from core.support import arrays, assert_close, everywhere, normal, optional, wide
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import recurrent as reference

from samebits._ops import primitives

both_cells = pytest.mark.parametrize("gates", [4, 3], ids=["lstm", "gru"])


def layer(x, h, c, weights, reverse=False, batch_sizes=None):
    y = np.full((*x.shape[:-1], h.shape[1]), np.nan).astype(x.dtype)
    return primitives.recurrent(x, y, h, c, *weights, reverse, batch_sizes)


def assert_row_matches(row, got, x, h, c, weights, reverse):
    """x and got[0] hold the steps of that row alone."""
    expected = reference.sequence(x, h[row], None if c is None else c[row], *weights, reverse)
    assert_same_bits(got[0], expected[0])
    assert_same_bits(got[1][row], expected[1])
    if c is not None:
        assert_same_bits(got[2][row], expected[2])


def in_float64(x, h, c, w_x, w_h, bias_x, bias_h):
    for step in x:
        from_x, from_h = step @ w_x.T + bias_x, h @ w_h.T + bias_h
        gates = np.split(1 / (1 + np.exp(-from_x - from_h)), 3 if c is None else 4, 1)
        third = np.s_[:, 2 * h.shape[1] : 3 * h.shape[1]]
        if c is None:
            h = (1 - gates[1]) * np.tanh(from_x[third] + gates[0] * from_h[third]) + gates[1] * h
        else:
            c = gates[1] * c + gates[0] * np.tanh(from_x[third] + from_h[third])
            h = gates[3] * np.tanh(c)
    return h


@both_cells
@settings(max_examples=15)
@given(reverse=st.booleans(), packed=st.booleans(), data=st.data())
def test_dense_and_packed_layers_match_the_reference(gates, dtype, reverse, packed, data):
    steps, rows, inputs, hidden = (data.draw(st.integers(1, most)) for most in (4, 3, 18, 18))
    x, h = data.draw(arrays((steps, rows, inputs), dtype)), data.draw(arrays((rows, hidden), dtype))
    c = data.draw(arrays(h.shape, dtype)) if gates == 4 else None
    weights = [data.draw(arrays((gates * hidden, n), dtype)) for n in (inputs, hidden)]
    weights += [data.draw(optional(arrays((gates * hidden,), dtype))) for _ in range(2)]
    lengths = sorted(
        (data.draw(st.integers(0, steps)) if packed else steps for _ in range(rows)), reverse=True
    )
    present = np.arange(steps)[:, None] < lengths
    sizes = present.sum(1).tolist() if packed else None
    y, *last = everywhere(layer, x[present] if packed else x, h, c, weights, reverse, sizes)
    row_of_output = np.nonzero(present)[1]
    for row, length in enumerate(lengths):
        own = y.reshape(-1, hidden)[row_of_output == row]
        assert_row_matches(row, (own, *last), x[:length, row], h, c, weights, reverse)


@both_cells
@pytest.mark.parametrize(
    "sizes",
    [(5, 101, 21, 35), (1, 50, 9, 20), (2, 7, 300, 70), (3, 2, 700, 70)],
    ids=["several row blocks", "packed for its rows", "unpacked weights", "several packed blocks"],
)
def test_large_layers_match_the_reference_and_float64(gates, sizes, dtype, rng):
    steps, rows, inputs, hidden = sizes
    x, h = normal(rng, (steps, rows, inputs), dtype), normal(rng, (rows, hidden), dtype)
    c = normal(rng, h.shape, dtype) if gates == 4 else None
    weights = [rng.normal(0, 0.1, (gates * hidden, *n)).astype(dtype) for n in ([inputs], [hidden], [], [])]
    y, *last = everywhere(layer, x, h, c, weights)
    if inputs < 100 or dtype == np.float32:  # the reference is slow
        assert_row_matches(-1, (y[:, -1], *last), x[:, -1], h, c, weights, False)
    assert_close(last[0], in_float64(*map(wide, (x, h, c, *weights))), 8 if dtype.itemsize == 2 else 40)


def test_keras_bias_is_added_after_both_products(dtype, rng):
    x, h, c, w_x, w_h, bias = (
        normal(rng, n, dtype) for n in [(4, 1, 5), (1, 19), (1, 19), (76, 5), (76, 19), 76]
    )
    _, last_h, last_c = everywhere(
        primitives.recurrent, x, np.empty((4, 1, 19), dtype), h, c, w_x, w_h, bias=bias
    )
    _, *expected = reference.sequence(x[:, 0], h[0], c[0], w_x, w_h, bias=bias)
    assert_same_bits(np.concatenate([last_h, last_c]), np.stack(expected))


def test_keras_gru_blends_and_may_keep_only_the_last_step(dtype, rng):
    x, h, *weights = (normal(rng, n, dtype) for n in [(4, 1, 5), (1, 19), (57, 5), (57, 19), 57, 57])
    expected, last, _ = reference.sequence(x[:, 0], h[0], None, *weights, blends=True)
    for y in (np.empty((4, 1, 19), dtype), None):
        got = everywhere(primitives.recurrent, x, y, h, None, *weights, blends=True)
        assert_same_bits(got[1][0], last)
        assert got[0] is None if y is None else got[0].tobytes() == expected.tobytes()
