"""The public functions follow NumPy 2, take any array, and refuse bad input clearly."""

import numpy as np
import pytest
from bits import BFLOAT16, assert_same_bits
from core.support import normal
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, mutually_broadcastable_shapes, valid_tuple_axes
from numpy.exceptions import AxisError
from numpy.lib.stride_tricks import as_strided
from scipy import special

import samebits as sb

NUMPY_DTYPES = [np.dtype(code) for code in "?bBhHiIlLefd"]
REDUCTIONS = {
    sb.sum: np.sum,
    sb.mean: np.mean,
    sb.var: np.var,
    sb.std: np.std,
    sb.norm: np.linalg.vector_norm,
}
ELEMENTARY = {
    sb.exp: np.exp,
    sb.expm1: np.expm1,
    sb.log1p: np.log1p,
    sb.log: np.log,
    sb.tanh: np.tanh,
    sb.sin: np.sin,
    sb.cos: np.cos,
    sb.erf: special.erf,
    sb.sigmoid: special.expit,
}
ON_ONE_ARRAY = {
    **{function.__name__: function for function in (*REDUCTIONS, *ELEMENTARY, sb.cumsum, sb.softmax)},
    "matmul": lambda x: sb.matmul(x, x),
    "multiply": lambda x: sb.multiply(x, x),
}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on empty input
every_function = pytest.mark.parametrize("function", ON_ONE_ARRAY.values(), ids=ON_ONE_ARRAY)
dtypes = st.sampled_from(NUMPY_DTYPES)
shapes = array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3)


def counting(shape, dtype):
    """Small positive integers, whose sums and products are exact in any order."""
    return np.asarray(np.random.default_rng(0).integers(1, 4, shape)).astype(dtype)


def assert_like_numpy(got, expected):
    assert (type(got), got.dtype, got.shape) == (type(expected), expected.dtype, expected.shape)
    tolerance = 8 * np.finfo(got.dtype).eps if got.dtype.kind == "f" else 0
    np.testing.assert_allclose(got.astype(float), expected.astype(float), rtol=tolerance)


def unaligned(x):
    view = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), offset=1)
    view[...] = x
    return view


def record_field(x):
    records = np.zeros(x.shape, [("value", x.dtype), ("flag", "u1")])
    records["value"] = x
    return records["value"]


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


ODD_COPIES = {
    "negative strides": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "column-major": np.asfortranarray,
    "unaligned": unaligned,
    "odd strides": record_field,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "with its byte order named": lambda x: x.astype(x.dtype.newbyteorder("<")),
    "byte-swapped and unaligned": lambda x: unaligned(x.astype(x.dtype.newbyteorder())),
}


@given(mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=3), dtypes, dtypes)
def test_matmul_has_numpys_shapes_and_dtypes(shapes, left, right):
    a, b = counting(shapes.input_shapes[0], left), counting(shapes.input_shapes[1], right)
    assert_like_numpy(sb.matmul(a, b), np.matmul(a, b))


@given(mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=3), dtypes, dtypes)
def test_multiply_has_numpys_shapes_and_dtypes(shapes, left, right):
    a, b = counting(shapes.input_shapes[0], left), counting(shapes.input_shapes[1], right)
    assert_like_numpy(sb.multiply(a, b), np.multiply(a, b))


@pytest.mark.parametrize(
    "number", [True, 3, 0.1, 1e300, np.float32(0.1), np.float64(0.1), np.int64(3)], ids=repr
)
def test_multiply_by_a_number_has_numpys_bits(number, rng):
    for other in [2, 0.3, *(rng.uniform(0, 40, 50).astype(dtype) for dtype in NUMPY_DTYPES)]:
        assert_same_bits(sb.multiply(other, number), np.multiply(other, number))
        assert_same_bits(sb.multiply(number, other), np.multiply(number, other))


@pytest.mark.parametrize("function", REDUCTIONS)
@given(shape=shapes, dtype=dtypes, keepdims=st.booleans(), data=st.data())
def test_reductions_have_numpys_axes_and_dtypes(function, shape, dtype, keepdims, data):
    single = st.integers(-len(shape), len(shape) - 1) if shape else st.nothing()
    axis = data.draw(st.none() | single | valid_tuple_axes(len(shape)))
    x = counting(shape, dtype)
    if function is sb.norm:  # np.linalg.vector_norm cannot reshape empty arrays
        expected = np.sqrt(
            np.sum(np.square(x, dtype=x.dtype if dtype.kind == "f" else float), axis, keepdims=keepdims)
        )
    else:
        expected = REDUCTIONS[function](x, axis=axis, keepdims=keepdims)
    assert_like_numpy(function(x, axis, keepdims=keepdims), expected)


@pytest.mark.parametrize("ddof", [1, 1.5, 4, 9])
def test_ddof_is_numpys(ddof, rng):
    x = normal(rng, (3, 4), np.float64)
    assert_like_numpy(sb.var(x, 1, ddof), np.var(x, 1, ddof=ddof))
    assert_like_numpy(sb.std(x, 1, ddof), np.std(x, 1, ddof=ddof))


@given(shape=shapes, dtype=dtypes, data=st.data())
def test_cumsum_has_numpys_axes_and_dtypes(shape, dtype, data):
    x, rank = counting(shape, dtype), max(len(shape), 1)
    axis = data.draw(st.none() | st.integers(-rank, rank - 1))
    assert_like_numpy(sb.cumsum(x, axis), np.cumsum(x, axis))


@pytest.mark.parametrize("function", ELEMENTARY)
def test_elementary_functions_have_the_dtypes_of_numpys_exp(function):
    for dtype in NUMPY_DTYPES:
        for x in (counting((2, 5), dtype), counting((), dtype), counting((0, 2), dtype)):
            assert_like_numpy(function(x), ELEMENTARY[function](x.astype(float)).astype(np.exp(x).dtype))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("dtype", ["i8", "f4", "f8"])
def test_softmax_is_scipys(axis, dtype):
    x = counting((2, 3, 4), dtype)
    assert_like_numpy(sb.softmax(x, axis), special.softmax(x, axis))


def test_sum_of_a_zero_dimensional_array_takes_axis_0_as_numpys_does():
    assert_like_numpy(sb.sum(np.array(2.0), 0), np.sum(np.array(2.0), 0))


def test_integers_are_not_squeezed_through_float32():
    assert sb.mean(np.array([2**24 + 1] * 3, np.int32)) == 2**24 + 1
    assert sb.sum(np.array([2**62, 1])) == 2**62 + 1


def test_accumulate_keeps_the_dtype_and_what_float32_loses():
    a, b = np.array([2.0**25, 1, 1, -(2.0**25), 1], np.float32), np.ones(5, np.float32)
    assert_same_bits(sb.matmul(a, b, accumulate="float64"), np.float32(3))
    assert sb.matmul(a, b) != 3


@every_function
@pytest.mark.parametrize("copy", [*ODD_COPIES.values(), read_only], ids=[*ODD_COPIES, "read-only"])
def test_odd_arrays_give_the_bits_of_plain_ones(function, copy, rng):
    for dtype in ("f2", "f4", "f8", "i4"):
        x = rng.uniform(1, 3, (19, 19)).astype(dtype)
        assert_same_bits(function(copy(x)), function(x), dtype)


@every_function
def test_broadcast_arrays_lists_and_bfloat16_work(function, rng):
    x = np.broadcast_to(rng.uniform(1, 3, 19), (19, 19))
    assert_same_bits(function(x), function(x.copy()))
    assert_same_bits(function(x.tolist()), function(x))
    half = x.astype(BFLOAT16)
    assert function(half).dtype == BFLOAT16
    assert_same_bits(function(unaligned(half)), function(half))
    swapped = half.view("u2").byteswap().view(BFLOAT16.newbyteorder())
    assert_same_bits(function(swapped), function(half))


@every_function
def test_any_byte_but_zero_is_true(function):
    flags = np.array([[255, 0], [2, 1]], np.uint8)
    assert_same_bits(function(flags.view(bool)), function(flags != 0))


def test_a_number_keeps_bfloat16():
    assert_same_bits(sb.multiply(np.array([3], BFLOAT16), 0.5), np.array([1.5], BFLOAT16))


def test_a_flag_is_no_axis_and_text_is_no_ddof():
    with pytest.raises(TypeError, match="axis must be"):
        sb.sum(np.ones((2, 2)), True)
    with pytest.raises(TypeError, match="ddof must be"):
        sb.var(np.ones(2), ddof="1")


@every_function
def test_inputs_are_left_alone(function, rng):
    x = rng.uniform(1, 3, (1, 1))
    before = x.copy()
    assert not np.shares_memory(function(x), x)
    assert_same_bits(x, before)


def test_empty_and_zero_dimensional_softmax():
    assert sb.softmax(np.zeros((3, 0))).shape == (3, 0)
    assert_same_bits(sb.softmax(np.float32(7)), np.float32(1))


@pytest.mark.parametrize("copy", ODD_COPIES.values(), ids=ODD_COPIES)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_out_may_be_any_writable_array(copy, dtype, rng):
    a, b = normal(rng, (5, 19), np.float32), normal(rng, 19, np.float32)
    out = copy(np.zeros((5, 19), dtype))
    assert sb.multiply(a, b, out=out) is out
    assert_same_bits(out.astype(dtype), (a * b).astype(dtype))


def test_out_may_be_an_input_or_lie_between_its_elements(rng):
    x = normal(rng, 4000, np.float32)
    expected = x * x
    assert_same_bits(sb.multiply(x, x, out=x), expected)
    assert_same_bits(sb.multiply(x[::2], 2, out=x[1::2]), expected[::2] * 2)


BAD_OUTS = {
    "shifted": (lambda x: x[1:5], ValueError, "overlaps an input"),
    "reversed": (lambda x: x[3::-1], ValueError, "overlaps an input"),
    "overlapping itself": (lambda x: as_strided(np.zeros(1), (4,), (0,)), ValueError, "overlap each other"),
    "read-only": (lambda x: read_only(np.zeros(4)), ValueError, "read-only"),
    "too short": (lambda x: np.zeros(3), ValueError, r"shape \(3,\).*shape \(4,\)"),
    "zero-dimensional": (lambda x: np.zeros(()), ValueError, r"shape \(\)"),
    "integer": (lambda x: np.zeros(4, int), TypeError, "float64.*int64"),
    "a list": (lambda x: [0.0] * 4, TypeError, "list"),
}


@pytest.mark.parametrize(("make", "error", "message"), BAD_OUTS.values(), ids=BAD_OUTS)
def test_a_bad_out_is_refused_before_anything_is_written(make, error, message):
    x = np.arange(8.0)
    out = make(x)
    before = np.array(out)
    with pytest.raises(error, match=message):
        sb.multiply(x[:4], 3, out=out)
    assert_same_bits(out, before)


@every_function
@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (np.ones(2, complex), sb.UnsupportedError, "complex128"),
        (np.array(["a"]), TypeError, "U1"),
        (np.ones(2, object), TypeError, "object"),
        (np.ones(2, "M8[D]"), TypeError, "datetime64"),
        (None, TypeError, "numbers"),
        (np.ma.masked_array([1.0, 2.0], [True, False]), TypeError, "mask"),
        ([[1.0], [1.0, 2.0]], ValueError, "inhomogeneous"),
    ],
    ids=["complex", "text", "objects", "dates", "None", "masked", "ragged"],
)
def test_what_is_not_real_numbers_is_refused(function, x, error, message):
    with pytest.raises(error, match=message):
        function(x)


@pytest.mark.skipif(np.dtype("g").itemsize == 8, reason="long double is float64 here")
def test_long_double_is_refused():
    with pytest.raises(sb.UnsupportedError, match=np.dtype("g").name):
        sb.sum(np.ones(2, "g"))


@pytest.mark.parametrize("function", [*REDUCTIONS, sb.cumsum, sb.softmax])
def test_bad_axes_are_refused(function):
    for axis, error in [(2, AxisError), (-3, AxisError), (0.5, TypeError), ("0", TypeError)]:
        with pytest.raises(error):
            function(np.ones((2, 2)), axis)
    with pytest.raises(ValueError if function in REDUCTIONS else TypeError):
        function(np.ones((2, 2)), (0, -2))


@pytest.mark.parametrize(
    ("function", "left", "right", "message"),
    [
        (sb.matmul, (2, 3), (4, 5), r"\(2, 3\) and \(4, 5\)"),
        (sb.matmul, (3,), (4,), r"\(3,\) and \(4,\)"),
        (sb.matmul, (), (4,), "at least one dimension"),
        (sb.matmul, (2, 1, 1), (3, 1, 1), "broadcast"),
        (sb.multiply, (2, 3), (4,), r"\(2, 3\) and \(4,\)"),
    ],
)
def test_shapes_that_do_not_fit_are_named(function, left, right, message):
    with pytest.raises(ValueError, match=message):
        function(np.ones(left), np.ones(right))


def test_an_unknown_accumulator_is_refused():
    with pytest.raises(ValueError, match="float16"):
        sb.matmul(np.ones(2), np.ones(2), accumulate="float16")


@every_function
def test_the_most_dimensions_work_or_are_refused(function):
    assert function(np.ones((1,) * 12)).size == 1
    try:
        assert function(np.ones((1,) * 64)).size == 1
    except ValueError as error:
        assert "dimensions" in str(error)


@pytest.mark.parametrize("function", [sb.matmul, sb.multiply])
@pytest.mark.parametrize("size", [2**28, 2**40])
def test_a_result_too_large_for_memory_is_refused(function, size):
    column = np.broadcast_to(1.0, (size, 1))
    with pytest.raises(MemoryError):
        function(column, column.T)


def test_power_is_numpys_with_one_result_for_a_number_and_an_array(rng):
    for dtype in (np.float16, np.float32, np.float64):
        x = rng.uniform(0.1, 3, 100).astype(dtype)
        for exponent in (2, 0.3, -1):
            assert_like_numpy(sb.power(x, exponent), np.power(x, exponent))
            assert_same_bits(sb.power(x, exponent), sb.power(x, np.full_like(x, exponent)))
    assert_like_numpy(sb.power(0.5, np.arange(5)), np.power(0.5, np.arange(5)))
    assert_same_bits(sb.power(np.arange(5), 3), np.arange(5) ** 3)
    assert np.isnan(sb.power(-8.0, 0.5))
