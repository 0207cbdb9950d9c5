"""Convolution without patches: across filters, depthwise and transposed, and the gradient of the weights.

The reference is too slow for every output at these sizes. So it gives some of them, and all must equal a
matmul of patches that NumPy gathers.
"""

import numpy as np
import pytest
from bits import assert_same_bits, same_bits
from core.support import arrays, everywhere, normal, optional, sampled_indices, stored
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import matmul as reference
from reference.convolution import convolve_transposed as reference_transposed
from reference.rounding import round_to, rounded

from samebits._ops import primitives
from samebits._ops.convolution import Geometry, convolve_transposed

# (input, filters, groups, output sizes, and for each axis its taps, stride, dilation, padding and spread)
ROUTES = {
    "several panels": ((2, 5, 9, 8), 83, 1, (9, 8), [(3, 1, 1, 1, 1)] * 2),
    "boxes of lines": ((1, 3, 77, 70), 17, 1, (39, 35), [(3, 2, 1, 1, 1)] * 2),
    "boxes of images": ((90, 2, 5, 5), 16, 1, (5, 5), [(3, 1, 1, 1, 1)] * 2),
    "boxes in a line": ((1, 3, 2500), 18, 1, (2490,), [(5, 1, 2, -1, 1)]),
    "several slabs": ((1, 470, 5, 5), 70, 1, (5, 5), [(3, 1, 1, 1, 1)] * 2),
    "groups": ((2, 6, 3, 4, 5), 40, 2, (3, 4, 5), [(2, 1, 1, 1, 1)] * 3),
    "spread": ((2, 7, 6, 5), 35, 1, (12, 10), [(4, 1, 1, 2, 2)] * 2),
    "spread, boxes of lines": ((1, 2, 17, 15), 3, 1, (53, 45), [(3, 1, 1, 1, 3), (5, 1, 1, 2, 3)]),
    "spread, phases with no term": ((1, 3, 700), 5, 1, (2800,), [(2, 1, 2, 1, 4)]),
    "depthwise": ((2, 37, 9, 10), 37, 37, (9, 10), [(7, 1, 1, 3, 1)] * 2),
    "depthwise, large kernel": ((1, 18, 12, 7), 18, 18, (12, 7), [(15, 1, 1, 7, 1)] * 2),
    "depthwise, several boxes": ((1, 20, 140, 130), 20, 20, (70, 65), [(3, 2, 1, 1, 1)] * 2),
    "depthwise, 3 x 3 in place": ((2, 32, 9, 12), 32, 32, (9, 12), [(3, 1, 1, 1, 1)] * 2),
    "depthwise, 3 x 3 with gaps": ((1, 16, 11, 14), 16, 16, (6, 8), [(3, 2, 2, 2, 1), (3, 2, 1, 1, 1)]),
    "depthwise, long strides": ((2, 19, 9, 16), 19, 19, (3, 6), [(3, 3, 1, 1, 1)] * 2),
    "depthwise, spread": ((2, 19, 6, 7), 19, 19, (12, 14), [(3, 1, 1, 1, 2)] * 2),
}
GRADIENTS = {
    **{name: route for name, route in ROUTES.items() if "spread" not in name},
    "past one block": ((3, 1, 22003), 3, 1, (22003,), [(2, 1, 1, 1, 1)]),
    "depthwise, past two blocks": ((1, 2, 367, 359), 2, 2, (367, 359), [(1, 1, 1, 0, 1), (2, 1, 1, 1, 1)]),
}


def last(x):
    return stored(x, (0, *range(2, x.ndim), 1))


def patches_of(x, groups, sizes, axes):
    """[groups, positions, terms], with a zero for each term that is padding or lies between two values."""
    for size, (taps, stride, dilation, padding, spread) in zip(sizes, axes, strict=True):
        at = np.arange(size)[:, None] * stride + np.arange(taps) * dilation - padding
        length = x.shape[2]
        index = np.where((at >= 0) & (at % spread == 0) & (at // spread < length), at // spread, length)
        x = np.moveaxis(np.concatenate([x, np.zeros_like(x[:, :, :1])], 2), 2, -1)[..., index]
    x = x.transpose(0, *range(2, x.ndim, 2), 1, *range(3, x.ndim, 2))
    return x.reshape(len(x) * np.prod(sizes), groups, -1).swapaxes(0, 1)


def by_group(y, groups):
    """[images, filters, *space] as [groups, positions, filters]."""
    return np.moveaxis(y, 1, -1).reshape(-1, groups, y.shape[1] // groups).swapaxes(0, 1)


def assert_is_product(got, a, b, bias=None):
    product = primitives.matmul(a, b)
    assert_same_bits(got, product if bias is None else primitives.add(product, bias))
    for group, row, col in sampled_indices(np.random.default_rng(0), got.shape, min(4, 4000 // b.shape[1])):
        value = round_to(reference.dot(a[group, row], b[group, :, col]), a.dtype)
        expected = value if bias is None else rounded(np.add, value, bias[group, 0, col])
        assert_same_bits(got[group, row, col], expected)


def check_convolution(x, weights, bias, groups, sizes, axes, channels_last):
    def convolve():
        out = np.zeros((len(x), len(weights), *sizes), x.dtype)
        return primitives.convolution(x, weights, bias, last(out) if channels_last else out, axes, groups)

    filters = weights.reshape(groups, -1, weights.shape[1]).swapaxes(1, 2)
    biases = None if bias is None else bias.reshape(groups, 1, -1)
    got = by_group(everywhere(convolve), groups)
    assert_is_product(got, patches_of(x, groups, sizes, axes), filters, biases)


def check_gradient(x, grad, groups, axes):
    patches = patches_of(x, groups, grad.shape[2:], axes)

    def gradient():
        out = np.zeros((grad.shape[1], patches.shape[2]), x.dtype)
        return primitives.convolution_weight_gradient(x, out, grad, axes, groups)

    got = everywhere(gradient).reshape(groups, -1, patches.shape[2])
    assert_is_product(got, by_group(grad, groups).swapaxes(1, 2), patches)


def terms_of(channels, groups, axes):
    return channels // groups * int(np.prod([axis[0] for axis in axes]))


# Each dtype takes one of the layouts, and float32 both.
def layouts(dtype):
    return {"float32": [False, True], "float16": [True]}.get(dtype.name, [False])


@pytest.mark.parametrize("route", ROUTES)
def test_each_route_matches_the_reference(route, dtype, rng):
    shape, filters, groups, sizes, axes = ROUTES[route]
    weights = normal(rng, (filters, terms_of(shape[1], groups, axes)), dtype)
    x, bias = normal(rng, shape, dtype), normal(rng, filters, dtype)
    for channels_last in layouts(dtype):
        check_convolution(last(x) if channels_last else x, weights, bias, groups, sizes, axes, channels_last)


@pytest.mark.parametrize("route", GRADIENTS)
def test_each_route_of_the_gradient_matches_the_reference(route, dtype, rng):
    shape, filters, groups, sizes, axes = GRADIENTS[route]
    x, grad = normal(rng, shape, dtype), normal(rng, (shape[0], filters, *sizes), dtype)
    for channels_last in layouts(dtype):
        check_gradient(*((last(x), last(grad)) if channels_last else (x, grad)), groups, axes)


@st.composite
def problems(draw, spreads):
    rank, images = draw(st.integers(1, 3)), draw(st.integers(1, 3))
    ranges = [(1, 4), (1, 3), (1, 2), (-1, 4), (1, spreads)]
    axes = [tuple(draw(st.integers(*bounds)) for bounds in ranges) for _ in range(rank)]
    space, sizes = ([draw(st.integers(1, (60, 9, 4)[rank - 1])) for _ in axes] for _ in range(2))
    if draw(st.booleans()):
        channels = filters = groups = draw(st.integers(2, 40) | st.sampled_from([16, 32]))
    else:
        groups = draw(st.integers(1, 2))
        channels, filters = groups * draw(st.integers(1, 5)), groups * draw(st.integers(1, 40))
    return (images, channels, *space), filters, groups, sizes, axes


@settings(max_examples=25)
@given(problem=problems(spreads=3), channels_last=st.booleans(), data=st.data())
def test_any_geometry_and_layout_matches_the_reference(dtype, problem, channels_last, data):
    shape, filters, groups, sizes, axes = problem
    x, bias = data.draw(arrays(shape, dtype)), data.draw(optional(arrays((filters,), dtype)))
    weights = data.draw(arrays((filters, terms_of(shape[1], groups, axes)), dtype))
    check_convolution(x, weights, bias, groups, sizes, axes, channels_last)


@settings(max_examples=20)
@given(problem=problems(spreads=1), data=st.data())
def test_the_gradient_of_any_geometry_and_layout_matches_the_reference(dtype, problem, data):
    shape, filters, groups, sizes, axes = problem
    x, grad = data.draw(arrays(shape, dtype)), data.draw(arrays((shape[0], filters, *sizes), dtype))
    check_gradient(x, grad, groups, axes)


@pytest.mark.parametrize("groups", [1, 17])
@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan])
def test_spread_zeros_meet_a_weight_that_is_not_finite(special, groups, dtype, rng):
    x, weight = normal(rng, (1, 17, 3), dtype), normal(rng, (17, 17 // groups, 3), dtype)
    weight[-1, -1, 1] = special
    geometry = Geometry([2], [1], [1], [1])
    got = everywhere(convolve_transposed, x, weight, None, geometry, [5], groups)
    assert_same_bits(got, reference_transposed(x, weight, None, *geometry[:3], [5], groups))
    assert np.isnan(got[0, -1, 1::2].astype(float)).all()
    assert np.isfinite(got[0, :-1].astype(float)).all()


@pytest.mark.parametrize(
    "route", ["several panels", "spread", *(name for name in ROUTES if "depthwise" in name)]
)
@pytest.mark.parametrize("channels_last", [False, True])
def test_special_values_beside_the_padding(route, channels_last, rng):
    """Most products are zeros of either sign, or underflow to them."""
    shape, filters, groups, sizes, axes = ROUTES[route]

    def faint(shape):
        return rng.choice([0.0, -0.0, 1e-30, -1e-30], shape).astype(np.float32)

    x, grad = faint(shape), faint((shape[0], filters, *sizes))
    x[0, 0, 0, 0], x[0, 1, -1, -1], x[-1, -1, 0, -1] = np.inf, np.nan, -np.inf
    grad[0, 0, 0, 0], grad[-1, -1, -1, -1] = np.inf, np.nan
    x, grad = (last(x), last(grad)) if channels_last else (x, grad)
    weights = faint((filters, terms_of(shape[1], groups, axes)))
    check_convolution(x, weights, np.full(filters, -0.0, np.float32), groups, sizes, axes, channels_last)
    weights[0, 0], weights[-1, -1] = np.inf, np.nan
    check_convolution(x, weights, None, groups, sizes, axes, channels_last)
    if route in GRADIENTS:
        check_gradient(x, grad, groups, axes)


@pytest.mark.parametrize("groups", [1, 16])
@pytest.mark.parametrize(("images", "size", "outputs"), [(0, 5, 5), (2, 0, 5), (2, 5, 0)])
def test_with_no_values_each_product_is_zero(groups, images, size, outputs):
    x, grad = np.ones((images, 16, 5, size), np.float32), np.ones((images, 16, 5, outputs), np.float32)
    weights, axes = np.ones((16, 9 * 16 // groups), np.float32), [(3, 1, 1, 1, 1)] * 2
    out = primitives.convolution(x, weights, None, grad.copy(), axes, groups)
    assert_same_bits(out, np.zeros_like(grad))
    assert_same_bits(
        primitives.convolution_weight_gradient(x, weights, grad, axes, groups), np.zeros_like(weights)
    )


def test_spread_zeros_decide_the_chains(rng):
    """The control: with those terms taken out, and the others closed up, the bits are different."""
    shape, filters, groups, sizes, axes = ROUTES["spread"]
    x, weights = normal(rng, shape, np.float32), normal(rng, (filters, 7 * 16), np.float32)
    got = primitives.convolution(x, weights, None, np.zeros((2, filters, *sizes), np.float32), axes, groups)
    terms = patches_of(x, groups, sizes, axes)[0, 5 * sizes[1] + 5]
    assert_same_bits(got[0, :, 5, 5], np.array([reference.dot(row, terms) for row in weights]))
    closed_up = np.array([reference.dot(row[terms != 0], terms[terms != 0]) for row in weights])
    assert not same_bits(got[0, :, 5, 5], closed_up)
