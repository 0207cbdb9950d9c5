"""Each primitive on an emulated GPU against the CPU, whose own tests hold it to the reference."""

import numpy as np
import pytest
from bits import assert_same_bits
from core.exact_arrays import (
    DISCRETE,
    EVERY_DTYPE,
    FLOATS,
    any_arrays,
    arrays,
    axes_of,
    laid_out,
    operands,
    shapes,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from samebits import UnsupportedError
from samebits._cuda import devices
from samebits._ops import convolution, pooling, primitives
from samebits._ops.arrays import DType
from samebits._selftest.case import flattened

pytestmark = [pytest.mark.usefixtures("emulator"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

GPUS, FLOAT, SEEDS = st.sampled_from([0, 1]), st.sampled_from(FLOATS), st.integers(0, 2**32)
few = settings(max_examples=40)


def assert_as_on_cpu(compute, gpu=0):
    expected = list(flattened(compute()))
    with devices.offloading(gpu):
        found = list(flattened(compute()))
    for got, wanted in zip(found, expected, strict=True):
        assert got.strides == wanted.strides
        assert_same_bits(got, wanted)


def maker(seed, dtype):
    """Ordinary values, in any layout. Their sizes differ enough for the order of a sum to show."""
    rng = np.random.default_rng(seed)
    return lambda *shape: laid_out(
        rng, np.asarray(rng.normal(size=shape) * 2.0 ** rng.integers(-4, 3, shape), dtype)
    )


def sizes(*choices):
    return st.sampled_from(choices)


@few
@given(st.data(), FLOAT)
def test_elementwise_ops_take_any_dtype_and_layout(data, dtype):
    a, b = data.draw(operands(*data.draw(st.tuples(*[st.sampled_from(EVERY_DTYPE)] * 2))))
    code = DType[dtype.name]
    assert_as_on_cpu(lambda: [primitives.multiply(a, b, dtype=code), primitives.add(a, 0.1, dtype=code)])


@few
@given(st.data(), st.sampled_from(EVERY_DTYPE), st.sampled_from(list(DType)))
def test_exact_ops(data, dtype, to):
    test, a, b = data.draw(operands(np.dtype(bool), dtype, dtype))
    assert_as_on_cpu(lambda: [primitives.where(test, a, b), primitives.less(a, b), primitives.convert(a, to)])
    if dtype in DISCRETE and b.view(f"u{b.itemsize}").all():
        assert_as_on_cpu(lambda: [primitives.integer_floor_divide(a, b), primitives.integer_remainder(a, b)])


def test_a_result_may_overlap_its_input():
    def shifted():
        x = np.arange(3000.0)
        return primitives.add(x[:-1], x[1:], out=x[1:]), x

    assert_as_on_cpu(shifted)


@few
@given(st.data(), any_arrays(), GPUS)
def test_sums_and_extremes(data, x, gpu):
    axes = data.draw(st.lists(st.integers(0, x.ndim - 1), unique=True)) if x.ndim else []
    assert_as_on_cpu(lambda: [fold(x, axes) for fold in (primitives.amax, primitives.amin)], gpu)
    assert_as_on_cpu(lambda: primitives.sum(x, axes, dtype=DType.float64), gpu)
    wide = maker(x.size, np.float64)(*x.shape)
    assert_as_on_cpu(
        lambda: [primitives.sum(wide, axes, True, DType.float64, 3.0, c) for c in (None, 0.3)], gpu
    )


@pytest.mark.parametrize(("shape", "axes"), [((2, 131_089), [1]), ((65_537, 3), [0]), ((65_540, 2), [0, 1])])
def test_long_sums_and_extremes(shape, axes):
    x = np.ascontiguousarray(maker(0, np.float64)(*shape))
    assert_as_on_cpu(lambda: [primitives.sum(x, axes, divisor=7.0), primitives.amin(x, axes)])
    assert_as_on_cpu(lambda: primitives.integer_product(x.view(np.int64) | 1, axes))


@few
@given(st.data(), st.sampled_from(EVERY_DTYPE), st.booleans())
def test_order_and_running_totals(data, dtype, descending):
    x = data.draw(arrays(data.draw(shapes(1, budget=3000)), dtype))
    axis = data.draw(axes_of(x))
    assert_as_on_cpu(
        lambda: [primitives.argsort(x, axis, descending), primitives.cumsum(x, axis, DType.float32)]
    )
    if x.shape[axis]:
        assert_as_on_cpu(lambda: [primitives.argmax(x, axis), primitives.argmin(x, axis)])


@few
@given(st.data(), shapes(1, budget=3000), FLOAT, SEEDS, sizes(1, 3, 40))
def test_gather_and_scatter(data, shape, dtype, seed, size):
    make, rng, axis = (
        maker(seed, dtype),
        np.random.default_rng(seed),
        data.draw(st.integers(0, len(shape) - 1)),
    )
    index = rng.integers(size, size=[data.draw(sizes(n, 1)) for n in shape])
    table, source = make(*shape[:axis], size, *shape[axis + 1 :]), make(*shape)
    assert_as_on_cpu(lambda: primitives.gather(table, axis, index))
    for scatter in (primitives.scatter_add, primitives.scatter_maximum):
        assert_as_on_cpu(lambda scatter=scatter: scatter(table.copy(), axis, index, source))


@few
@given(st.data(), shapes(1, budget=3000), FLOAT, SEEDS, GPUS)
def test_rows(data, shape, dtype, seed, gpu):
    make = maker(seed, dtype)
    x = data.draw(st.one_of(st.just(make(*shape)), arrays(shape, dtype)))
    axis, weight = data.draw(axes_of(x)), make(shape[-1])
    assert_as_on_cpu(lambda: [primitives.safe_softmax(x, axis), primitives.log_softmax(x, axis)], gpu)
    assert_as_on_cpu(lambda: primitives.layer_norm_with_statistics(x, weight, None, 1e-5), gpu)


_SIDES = sizes(0, 1, 2, 5, 9, 16, 17, 33, 70, 130)


@settings(max_examples=80)
@given(
    _SIDES, sizes(0, 3, 9, 33, 65, 259), _SIDES, sizes((), (2,), (3, 1)), sizes((), (2,)), FLOAT, SEEDS, GPUS
)
def test_products(m, k, n, left, right, dtype, seed, gpu):
    make = maker(seed, dtype)
    a, b, bias = make(*left, m, k), make(*right, k, n), make(n) if seed % 2 else None
    assert_as_on_cpu(lambda: primitives.matmul(a, b, bias, wide=seed % 5 == 0), gpu)


def convolved(make, shape, outs, taps, groups, steps, channels_last):
    geometry = convolution.Geometry(*zip(*steps, strict=True))
    x, weight, bias = make(*shape), make(outs, shape[1] // groups, *taps), make(outs)
    grad = make(*convolution.convolve(x, weight, None, geometry, groups, False).shape)
    assert_as_on_cpu(
        lambda: [
            convolution.convolve(x, weight, bias, geometry, groups, channels_last),
            convolution.convolve_transposed(grad, weight, None, geometry, shape[2:], groups),
            convolution.weight_gradient(x, grad, geometry, taps, groups),
        ]
    )


_AXES = st.tuples(
    sizes(5, 6, 9), sizes(1, 2, 3), st.tuples(sizes(1, 2, 3), sizes(1, 2), sizes(0, 2), sizes(0, 1))
)


@few
@given(
    st.lists(_AXES, min_size=1, max_size=3),
    sizes(0, 1, 2),
    sizes(1, 3),
    sizes(1, 4),
    sizes(1, 9),
    FLOAT,
    SEEDS,
)
def test_convolutions(axes, images, groups, channels, outs, dtype, seed):
    spatial, taps, steps = zip(*axes, strict=True)
    convolved(
        maker(seed, dtype),
        (images, groups * channels, *spatial),
        groups * outs,
        taps,
        groups,
        steps,
        seed % 2,
    )


@few
@given(st.lists(st.tuples(sizes(1, 7, 19), sizes(1, 2, 5)), min_size=1, max_size=3), FLOAT, SEEDS)
def test_pools(axes, dtype, seed):
    x = maker(seed, dtype)(2, 2, *(size for size, _ in axes))
    windows = [pooling.adaptive(*axis) for axis in axes]
    assert_as_on_cpu(lambda: [pooling.average(x, windows, False), pooling.maximum_with_indices(x, windows)])


def attended(make, batch, key_heads, group, queries, keys, gpu=0, **options):
    q, grad = (make(batch, key_heads * group, queries, depth) for depth in (9, 5))
    k, v = (make(batch, key_heads, keys, depth) for depth in (9, 5))
    assert_as_on_cpu(lambda: primitives.attention_with_log_sums(q, k, v, **options), gpu)
    assert_as_on_cpu(lambda: primitives.attention_backward(grad, q, k, v, **options), gpu)


@few
@given(sizes(0, 1, 2), sizes(1, 2), sizes(1, 3), sizes(0, 1, 5, 19), sizes(0, 1, 7, 70), FLOAT, SEEDS, GPUS)
def test_attention(batch, key_heads, group, queries, keys, dtype, seed, gpu):
    make = maker(seed, dtype)
    mask = [None, make(batch, 1, 1, keys), make(queries, keys).astype(float) > 0][seed % 3]
    options = {"mask": mask, "causal": seed % 2 == 0, "scale": [None, -0.3][seed % 7 == 0]}
    attended(make, batch, key_heads, group, queries, keys, gpu, **options)


@pytest.mark.parametrize(
    ("heads", "queries", "keys", "causal"),
    [((3, 1, 1), 90, 290, False), ((1, 2, 3), 100, 290, False), ((1, 1, 2), 301, 333, True)],
    ids=["by batch", "by head", "by query"],
)
def test_attention_in_chunks(heads, queries, keys, causal):
    attended(maker(0, np.float32), *heads, queries, keys, causal=causal)


@few
@given(st.lists(sizes(0, 1, 3, 18), max_size=4), sizes(3, 4), sizes(1, 19), st.booleans(), FLOAT, SEEDS)
def test_recurrent_layers(steps, gates, hidden, reverse, dtype, seed):
    make, steps = maker(seed, dtype), sorted(steps, reverse=True)
    rows, width = max([1, *steps]), gates * hidden
    x, h, c, dy = make(sum(steps), 3), make(rows, hidden), make(rows, hidden), make(sum(steps), hidden)
    weights, c = (make(width, 3), make(width, hidden), make(width), None), c if gates == 4 else None

    def both_passes():
        *results, saved = primitives.recurrent(
            x, np.empty_like(dy), h, c, *weights, reverse, steps, save=True
        )
        return results, primitives.recurrent_backward(saved, dy, h, c, weights[1], reverse, steps)

    assert_as_on_cpu(both_passes)


@few
@given(st.data(), shapes(1, budget=3000), sizes("float32", "float64", "uint32"), SEEDS)
def test_draws(data, shape, dtype, seed):
    rng = np.random.default_rng(seed)
    forms = [data.draw(sizes(None, (n,), (shape[0], n) if axis else None)) for axis, n in enumerate(shape)]
    coordinates = [form and rng.integers(2**64, size=form, dtype=np.uint64) for form in forms]
    normal = dtype != "uint32" and seed % 2 == 0
    assert_as_on_cpu(lambda: primitives.draw(np.empty(shape, dtype), normal, seed, 2**63 + 5, 7, coordinates))


_BAD_DATA = {
    "gather": (lambda: primitives.gather(np.ones(3), 0, np.array([3])), "an index is out of range"),
    "scatter": (
        lambda: primitives.scatter_add(np.ones(3), 0, np.array([-1]), np.ones(1)),
        "an index is out of",
    ),
    "division": (lambda: primitives.integer_remainder(np.ones(3, int), np.arange(3)), "division by zero"),
}


@pytest.mark.parametrize("op", _BAD_DATA)
def test_bad_data_stops_the_kernel(op):
    compute, message = _BAD_DATA[op]
    with devices.offloading(0), pytest.raises(RuntimeError, match=message):
        compute()


def test_what_has_no_kernel_is_refused():
    q = np.ones((1, 1, 2, 3), np.float32)
    with devices.offloading(0):
        with pytest.raises(UnsupportedError, match="at most 16 axes that do not merge, not 17"):
            primitives.copy(np.zeros([2] * 17, np.int8).T)
        with pytest.raises(UnsupportedError, match="needs a finite scale"):
            primitives.attention(q, q, q, scale=1e200)


@few
@given(
    SEEDS, sizes((), (0,), (2, 3)), sizes(0, 1, 5, 9, 35), sizes(0, 1, 6, 34), st.booleans(), st.booleans()
)
def test_linear_systems(seed, stack, n, cols, upper, unit):
    make = maker(seed, np.float64)
    a, b = make(n, n), make(*stack, n, cols)
    assert_as_on_cpu(lambda: [primitives.solve_triangular(a, b, upper, unit), primitives.cholesky(a)])
    assert_as_on_cpu(lambda: primitives.lu_factor(b))
    assert_as_on_cpu(lambda: primitives.row_order(primitives.lu_factor(b)[1], n, upper))


@few
@given(
    SEEDS, sizes((), (0,), (2, 2)), sizes(0, 1, 5, 18, 35), sizes(0, 1, 6, 34), st.booleans(), st.booleans()
)
def test_orthogonal_factorisations(seed, stack, m, n, full, vectors):
    make = maker(seed, np.float64)
    a, square, tau = make(*stack, m, n), make(m, m), make(*stack, min(m, n) // 2)
    assert_as_on_cpu(lambda: [primitives.qr(a, full, vectors), primitives.householder_product(a, tau, m)])
    assert_as_on_cpu(lambda: [primitives.svd(a, full, vectors), primitives.eigh(square, vectors)])


def test_a_long_stack_takes_turns_with_the_working_memory(emulator):
    a = maker(0, np.float64)(1500, 2, 2)
    before = len(emulator.launched)
    assert_as_on_cpu(lambda: primitives.svd(np.ascontiguousarray(a)))
    assert len(emulator.launched) - before > 1
