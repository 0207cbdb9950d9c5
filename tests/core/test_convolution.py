"""Convolution, plain and transposed, and the gradient of its weights."""

import numpy as np
import pytest
from bits import assert_same_bits
from core.support import arrays, assert_close, everywhere, normal, optional, sampled_indices, stored, wide
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from reference import convolution as reference

from samebits._ops.convolution import Geometry, convolve, convolve_transposed, weight_gradient

# (input, weight, stride, padding, groups)
LARGE = {
    "many images": ((12, 3, 19, 18), (10, 3, 3, 3), 1, 1, 1),
    "one large image": ((1, 5, 70, 61), (20, 5, 3, 2), 2, 1, 1),
    "few positions": ((7, 20, 5, 5), (30, 20, 3, 3), 1, 1, 1),
    "pointwise": ((3, 40, 17, 17), (50, 40, 1, 1), 1, 0, 1),
    "depthwise": ((2, 24, 20, 20), (24, 1, 5, 5), 1, 2, 24),
    "several depth blocks": ((1, 930, 9, 9), (5, 930, 3, 3), 1, 1, 1),
    "past one block": ((1, 7300, 3, 4), (2, 7300, 3, 3), 1, 0, 1),
}


@st.composite
def problems(draw):
    """The shapes of an input, a weight and the output, the geometry, and the groups."""
    rank = draw(st.integers(1, 3))

    def per_axis(low, high):
        return [draw(st.integers(low, high)) for _ in range(rank)]

    taps, out = per_axis(1, 3), per_axis(1, (20, 4, 2)[rank - 1])
    geometry = Geometry(per_axis(1, 3), per_axis(1, 2), per_axis(0, 2), per_axis(0, 2))
    space = [
        (size - 1) * stride + dilation * (n - 1) + 1 - before - after + draw(st.integers(0, stride - 1))
        for size, n, stride, dilation, before, after in zip(out, taps, *geometry, strict=True)
    ]
    assume(min(space) > 0 and np.prod(space) < 60)
    images, groups, ins, outs = (draw(st.integers(1, 2)) for _ in range(4))
    shapes = (images, groups * ins, *space), (groups * outs, ins, *taps), (images, groups * outs, *out)
    return *shapes, geometry, groups


@settings(max_examples=30)
@given(problem=problems(), channels_last=st.booleans(), data=st.data())
def test_convolution_matches_the_reference(dtype, problem, channels_last, data):
    x_shape, weight_shape, out_shape, geometry, groups = problem
    x, weight = data.draw(arrays(x_shape, dtype)), data.draw(arrays(weight_shape, dtype))
    bias = data.draw(optional(arrays(out_shape[1:2], dtype)))
    got = everywhere(convolve, x, weight, bias, geometry, groups, channels_last)
    assert_same_bits(got, reference.convolve(x, weight, bias, *geometry[:3], out_shape[2:], groups))


@settings(max_examples=20)
@given(problem=problems(), channels_last=st.booleans(), data=st.data())
def test_transposed_convolution_matches_the_reference(dtype, problem, channels_last, data):
    x_shape, weight_shape, out_shape, geometry, groups = problem
    y, weight = data.draw(arrays(out_shape, dtype)), data.draw(arrays(weight_shape, dtype))
    bias, sizes = data.draw(optional(arrays(x_shape[1:2], dtype))), x_shape[2:]
    got = everywhere(convolve_transposed, y, weight, bias, geometry, sizes, groups, channels_last)
    assert_same_bits(got, reference.convolve_transposed(y, weight, bias, *geometry[:3], sizes, groups))


@settings(max_examples=40)
@given(problem=problems())
def test_the_gradients_are_the_adjoints(problem):
    """Small integers make every product exact, so <conv(x, w), g> = <x, dx> = <w, dw> holds exactly."""
    *shapes, geometry, groups = problem
    rng = np.random.default_rng(0)
    x, weight, grad = (rng.integers(-9, 10, shape).astype(np.float32) for shape in shapes)
    dx = convolve_transposed(grad, weight, None, geometry, x.shape[2:], groups)
    dw = everywhere(weight_gradient, x, grad, geometry, weight.shape[2:], groups)
    assert (convolve(x, weight, None, geometry, groups) * grad).sum() == (x * dx).sum() == (weight * dw).sum()


@pytest.mark.parametrize("case", LARGE)
def test_large_convolutions_match_the_reference_in_both_layouts(case, dtype, rng):
    x_shape, weight_shape, stride, padding, groups = LARGE[case]
    x, weight, bias = (normal(rng, shape, dtype) for shape in (x_shape, weight_shape, weight_shape[0]))
    geometry = Geometry([stride] * 2, [1, 1], [padding] * 2, [padding] * 2)
    got = everywhere(convolve, x, weight, bias, geometry, groups)
    assert_same_bits(everywhere(convolve, stored(x, (0, 2, 3, 1)), weight, bias, geometry, groups, True), got)
    for index in sampled_indices(rng, got.shape, min(10, 40000 // weight[0].size)):
        assert_same_bits(got[index], reference.output_at(index, x, weight, bias, *geometry[:3], groups))

    padded = np.pad(wide(x), [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    windows = sliding_window_view(padded, weight_shape[2:], (2, 3))[:, :, ::stride, ::stride]
    parts = zip(np.split(windows, groups, 1), np.split(wide(weight), groups), strict=True)
    exact = np.concatenate([np.einsum("nchwij,ocij->nohw", *part) for part in parts], 1)
    assert_close(got, exact + wide(bias)[:, None, None], 2 if dtype.itemsize == 2 else 200)
