"""A frozen plan packs its weights and runs what follows a product tile by tile, with the same bits."""

import gc
import sys
import weakref

import numpy as np
import pytest
from bits import BFLOAT16, assert_same_bits
from core.support import DTYPES, arrays, everywhere, normal, optional
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import matmul as reference

from samebits._ops import convolution, graph, norm, pooling, primitives
from samebits._ops.arrays import dtype_of
from samebits._ops.graph import Frozen, Type, record, recorded

# Around the rows of a strip and a block, the columns of a panel and a tile, and the terms that are copied.
ROWS = st.sampled_from([0, 1, 2, 3, 5, 6, 7, 11, 13, 16, 49, 200])
COLUMNS = st.sampled_from([8, 9, 16, 31, 33, 48, 64, 65, 130])
DEPTHS = st.sampled_from([*range(1, 10), 13, 63, 64, 65, 130, 579, 1001])


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def frozen_plan(function, *examples, shared=None):
    types = [Type(dtype_of(x), (None,) * x.ndim) for x in examples]
    return record(lambda *inputs: [function(*inputs)], types, shared or Frozen())


def check(function, *inputs):
    plan = frozen_plan(function, *inputs)
    assert_same_bits(everywhere(lambda: plan(*inputs)[0]), function(*inputs))
    return plan.op_names()


def followers(data, y, other, vectors):
    """Draws some ops to follow a product. `vectors` broadcast along its columns."""
    steps = {
        "bias": lambda y: primitives.add(y, vectors[0]),
        "standardise": lambda y: primitives.standardise(y, *vectors),
        "residual": lambda y: primitives.add(other, y),
        "twice": lambda y: primitives.add(y, y),
        "relu": primitives.relu,
        "gelu": primitives.gelu,
        "gate": lambda y: primitives.multiply(primitives.silu(y), other),
        "norm": lambda y: primitives.layer_norm(y, None, None, 1e-5),
        "turn": lambda y: y.swapaxes(0, -1),
        "flat": lambda y: y.reshape(-1, y.shape[-1]).reshape(y.shape),
    }
    for name in data:
        y = steps[name](y)
        y = y.swapaxes(0, -1) if name == "turn" else y
    return y


NAMES = ["bias", "standardise", "residual", "twice", "relu", "gelu", "gate", "norm", "turn", "flat"]
FOLLOWERS = st.lists(st.sampled_from(NAMES), max_size=4)


@settings(max_examples=150)
@given(st.data(), st.sampled_from(DTYPES), ROWS, DEPTHS, COLUMNS, FOLLOWERS)
def test_products_and_their_followers(data, dtype, rows, depth, columns, names):
    leading = data.draw(st.sampled_from([(rows,), (2, rows // 4), ()]))
    x, other = (data.draw(arrays((*leading, n), dtype)) for n in (depth, columns))
    weight, bias = data.draw(arrays((depth, columns), dtype)), data.draw(optional(arrays((columns,), dtype)))
    vectors = list(normal(np.random.default_rng(rows), (4, columns), dtype))
    as_linear = data.draw(st.booleans())

    def function(x, other):
        y = primitives.linear(x, weight.T, bias) if as_linear else primitives.matmul(x, weight, bias)
        return followers(names, y, other, vectors)

    assert any(name.startswith("packed") for name in check(function, x, other)) == (dtype != np.float16)


@settings(max_examples=80)
@given(st.data(), st.sampled_from(DTYPES[:2]), st.integers(1, 3), COLUMNS, FOLLOWERS)
def test_convolutions_and_their_followers(data, dtype, rank, filters, names):
    def each_axis(low, high):
        return [data.draw(st.integers(low, high)) for _ in range(rank)]

    taps, channels = each_axis(1, 3), data.draw(st.sampled_from([1, 3, 16, 33, 66]))
    geometry = convolution.Geometry(each_axis(1, 3), each_axis(1, 2), each_axis(-1, 3), each_axis(0, 3))
    x = data.draw(arrays((data.draw(st.integers(0, 2)), channels, *each_axis(6, 24 // rank)), dtype))
    weight, bias = (
        data.draw(arrays((filters, channels, *taps), dtype)),
        data.draw(optional(arrays((filters,), dtype))),
    )
    other = np.empty_like(convolution.convolve(x, weight, bias, geometry, 1, data.draw(st.booleans())))
    other[...] = normal(np.random.default_rng(0), other.shape, dtype)
    vectors = list(normal(np.random.default_rng(1), (4, filters, *[1] * rank), dtype))

    def function(x, other):
        return followers(names, convolution.convolve(x, weight, bias, geometry), other, vectors)

    assert any(name.startswith("packed convolution") for name in check(function, x, other))


@pytest.mark.parametrize("last", [1.0, 1 + 2.0**-23, np.inf, np.nan, 2.0**-133])
@pytest.mark.parametrize("rows", [1, 13])
def test_float32_weights_that_bfloat16_holds_and_some_that_it_nearly_does(rows, last):
    rng = np.random.default_rng(0)
    x, weight = normal(rng, (rows, 333), np.float32), normal(rng, (200, 333), BFLOAT16).astype(np.float32)
    weight[-1] = 0
    weight[-1, -1] = last
    assert check(lambda x: primitives.relu(primitives.linear(x, weight)), x) == ["packed linear +1", "relu"]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("gates", [4, 3])
def test_recurrent_layers(dtype, gates):
    rng = np.random.default_rng(0)
    x, h = normal(rng, (2, 15, 5), dtype), normal(rng, (15, 21), dtype)
    w_x, w_h, bias = (normal(rng, (gates * 21, *rest), dtype) for rest in ([5], [21], []))

    def last_state(x, h):
        return primitives.recurrent(x, None, h, h if gates == 4 else None, w_x, w_h, bias, bias)[1]

    assert check(last_state, x, h) == ["recurrent" if dtype == np.float16 else "packed recurrent"]


@pytest.mark.parametrize("dtype", [np.dtype("float32"), np.dtype("float64"), BFLOAT16], ids=str)
def test_a_packed_product_is_the_contracts(dtype):
    rng = np.random.default_rng(0)
    x, weight = normal(rng, (7, 37), dtype), normal(rng, (37, 9), dtype)
    (got,) = frozen_plan(lambda x: primitives.matmul(x, weight), x)(x)
    assert_same_bits(got, reference.matmul(x, weight))


def test_another_order_of_terms_would_be_caught():
    rng = np.random.default_rng(0)
    x, weight = normal(rng, (7, 37), np.float64), normal(rng, (37, 9), np.float64)
    order = np.argsort(np.arange(37) % 4, kind="stable")
    (got,) = frozen_plan(lambda x: primitives.matmul(x, weight[order]), x)(x[:, order])
    with pytest.raises(AssertionError, match="values differ"):
        assert_same_bits(got, primitives.matmul(x, weight))


def test_a_residual_block_is_one_product_with_its_followers():
    rng = np.random.default_rng(0)
    x, weight = normal(rng, (2, 16, 9, 9), np.float32), normal(rng, (16, 16, 3, 3), np.float32)
    mean, variance, scale, shift = np.abs(normal(rng, (4, 16, 1, 1), np.float32))
    windows = [pooling.sliding(9, 3, 2)] * 2

    def block(x):
        y = convolution.convolve(x, recorded(weight), None, convolution.Geometry(*[[1, 1]] * 4))
        y = norm.batch_norm(y, recorded(mean), recorded(variance), scale, shift, 1e-5)
        return pooling.maximum(primitives.relu(primitives.add(y, x)), windows)

    plan = record(lambda x: [block(x)], [Type(dtype_of(x), (None, 16, 9, 9))], Frozen())
    assert_same_bits(plan(x)[0], block(x))
    names = plan.op_names()
    first = names.index("packed convolution +2")
    assert names[first + 1 : first + 3] == ["standardise", "formula"]
    assert "rsqrt" not in names


def test_a_follower_that_fails_raises_under_its_own_label():
    weight = np.ones((4, 8), np.float32)

    def function(x, other):
        y = primitives.matmul(x, weight)
        with graph.labelled("the residual"):
            return primitives.add(y, other)

    x = np.ones((3, 4), np.float32)
    plan = frozen_plan(function, x, x)
    with pytest.raises(ValueError, match=r"^the residual: "):
        plan(x, x)
    with pytest.raises(ValueError, match=r"^matmul: .*5 is not 4"):
        plan(np.ones((3, 5), np.float32), x)


def test_an_op_on_constants_fails_only_when_a_run_reaches_it():
    def function(choice):
        table = recorded(np.arange(3.0))
        return graph.branch(choice, [lambda: [table[1]], lambda: [primitives.pick(table, 0, 7)]])[0]

    plan = frozen_plan(function, np.array(0))
    assert plan(np.array(0))[0] == 1
    with pytest.raises(IndexError, match="7"):
        plan(np.array(1))


@pytest.mark.parametrize("is_shared", [False, True])
def test_an_original_goes_while_the_plan_is_made_unless_another_plan_may_ask_for_it(is_shared):
    box, x, frozen = [np.ones((4, 8), np.float32)], np.ones((1, 4), np.float32), Frozen(is_shared)
    callers = []
    watch = weakref.ref(box[0], lambda _: callers.append(sys._getframe(1).f_code.co_name))
    plan = frozen_plan(lambda x: primitives.matmul(x, box.pop()), x, shared=frozen)
    assert (callers, watch() is None) == (([], False) if is_shared else (["finish"], True))
    assert plan(x)[0].tolist() == [[4] * 8]


def test_plans_share_one_packed_copy_and_let_the_original_go():
    weight, x, shared = np.ones((4, 8), np.float32), np.ones((1, 4), np.float32), Frozen()
    box, alive = [weight], weakref.ref(weight)
    first = frozen_plan(lambda x: primitives.matmul(x, box[0]), x, shared=shared)
    weight[...] = 2  # so that a second packing would show
    second = frozen_plan(lambda x: primitives.linear(x, recorded(box[0]).swapaxes(0, 1)), x, shared=shared)
    del weight, shared, box[0]
    gc.collect()
    assert alive() is None
    assert first(x)[0].tolist() == second(x)[0].tolist() == [[4] * 8]
