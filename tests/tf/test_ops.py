"""Each family of ops against stock TensorFlow, with gradients where it has them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from tf.invariance import assert_close, assert_like_stock, assert_same_bits
from tf.models import normal

import samebits.tensorflow as sbtf

quick = settings(max_examples=30)
m, nn, raw = tf.math, tf.nn, tf.raw_ops
X = normal(4, 6, 5)
IDS = np.int32([2, 0, 2, 1])


def array_round_trip(x):
    items = tf.TensorArray(x.dtype, 0, dynamic_size=True).unstack(x).write(4, x[0] * 2)
    return items.stack(), items.gather([4, 1]), items.read(2)


def unwritten(dtype, shape, size=2):
    items = raw.TensorListReserve(element_shape=shape, num_elements=size, element_dtype=dtype)
    return {"input_handle": items, "element_shape": shape, "element_dtype": dtype}


DIFFERENTIABLE = {
    "resizing": lambda x: [
        resize(x[None], size, **options)
        for resize in (tf.compat.v1.image.resize_bilinear, tf.compat.v1.image.resize_nearest_neighbor)
        for size in ((9, 4), (1, 11))
        for options in ({}, {"align_corners": True}, {"half_pixel_centers": True})
    ],
    "mirrors": lambda x: [
        tf.pad(x, [[3, 3], [0, 0], [1, 4]], "REFLECT"),
        tf.pad(x, [[0, 0], [6, 2], [0, 5]], "SYMMETRIC"),
    ],
    "fused batch norm": lambda x: [
        tf.compat.v1.nn.fused_batch_norm(x[None], x[0, 0], x[0, 1], *abs(X[0, :2]), is_training=training)[0]
        for training in (False, True)
    ],
    "sparse segments": lambda x: [
        f(x, IDS, [0, 0, 2, 2])
        for f in (tf.sparse.segment_sum, tf.sparse.segment_mean, tf.sparse.segment_sqrt_n)
    ],
    "unary": lambda x: [
        f(tf.sigmoid(x) * 0.8)
        for f in (
            *(m.sqrt, m.rsqrt, m.reciprocal, m.square, m.exp, m.expm1, m.log, m.log1p, m.sin, m.cos, m.tan),
            *(m.asin, m.acos, m.atan, m.sinh, m.cosh, m.tanh, m.asinh, m.atanh, m.erf, m.erfc, m.lgamma),
        )
    ],
    "activations": lambda x: [
        f(3 * x)
        for f in (
            nn.relu,
            nn.relu6,
            nn.elu,
            nn.selu,
            nn.softplus,
            nn.softsign,
            nn.leaky_relu,
            nn.silu,
            nn.gelu,
        )
    ],
    "binary": lambda x: [
        f(tf.abs(x) + 1, tf.exp(x[:, :1] / 4))
        for f in (
            *(m.add, m.subtract, m.multiply, m.divide, m.maximum, m.minimum, m.pow, m.atan2, m.floormod),
            *(m.squared_difference, m.divide_no_nan, m.multiply_no_nan, m.xlogy, m.xlog1py, m.xdivy),
        )
    ],
    "reductions": lambda x: [
        f(x, axis, keepdims=axis == 1)
        for f in (m.reduce_sum, m.reduce_mean, m.reduce_max, m.reduce_min, m.reduce_prod)
        for axis in (1, (0, -1), ())
    ],
    "statistics": lambda x: [
        m.reduce_std(x),
        m.reduce_logsumexp(x, 1),
        m.reduce_euclidean_norm(x, 2),
        nn.l2_loss(x),
    ],
    "running": lambda x: [tf.cumsum(x, 1), tf.cumsum(x, -1, True, True), m.cumprod(x, 0, exclusive=True)],
    "softmax": lambda x: [
        nn.softmax(x, 1),
        nn.log_softmax(x),
        nn.softmax_cross_entropy_with_logits(nn.softmax(X[::-1]), x),
        nn.sparse_softmax_cross_entropy_with_logits(IDS, x[:, 0]),
    ],
    "products": lambda x: [
        tf.matmul(x, x, transpose_a=True),
        tf.matmul(x[0], x[1], transpose_b=True),
        tf.tensordot(x, x, [[1, 2], [1, 2]]),
        tf.linalg.matvec(x, x[0, 0]),
        tf.einsum("bii->b", x[:, :5]),
        tf.einsum("...ij,...kj,k->...i", x, x[:1], x[0, :, 0]),
    ],
    "slices": lambda x: [
        x[1:, ::-2, None, -1],
        x[..., 2],
        x[tf.size(x) // 60],
        tf.slice(x, [1, 0, 2], [2, -1, 1]),
    ],
    "joins": lambda x: [
        tf.concat(tf.split(x, [1, -1, 2], 1)[::-1], 1),
        tf.stack(tf.unstack(x, axis=2), 1),
        tf.tile(x, [1, 2, 1]),
        tf.repeat(x, 2, 1),
        tf.broadcast_to(x[:, :1], [2, 4, 3, 5]),
    ],
    "copies": lambda x: [
        tf.pad(x, [[0, 1], [2, 0], [0, 0]], constant_values=3),
        tf.roll(tf.reverse(x, [1]), 2, 2),
        tf.linalg.band_part(x, 1, 0),
        tf.batch_to_space(2 * tf.space_to_batch(x, [4], [[1, 1]]), [2], [[0, 1]]),
    ],
    "gathers": lambda x: [
        tf.gather(x, IDS),
        tf.gather(x, [[0, 4]] * 4, axis=2, batch_dims=1),
        tf.gather_nd(x, [[0, 1], [3, 5], [0, 1]]),
        tf.boolean_mask(x, x[:, :, 0] > 0),
    ],
    "scatters": lambda x: [
        tf.scatter_nd(IDS[:, None], x, [3, 6, 5]),
        tf.tensor_scatter_nd_add(x, IDS[:, None], x),
        tf.tensor_scatter_nd_update(x, [[1, 2]], x[:1, 0]),
        m.unsorted_segment_sum(x, IDS - 1, 3),
        m.segment_sum(x, np.sort(IDS)),
    ],
    "selection": lambda x: [
        tf.where(x > 0, x, x * x),
        tf.clip_by_value(x, -1, 0.5),
        m.top_k(x, 2)[0],
        tf.sort(x, 1),
    ],
    "arrays": array_round_trip,
    "windows": lambda x: [
        nn.conv2d(x[None], normal(2, 3, 5, 2), [1, 2, 1, 1], [[0, 0], [1, 0], [2, 1], [0, 0]]),
        nn.conv3d(x[None, ..., None], normal(2, 3, 2, 1, 2), [1, 1, 2, 1, 1], "SAME"),
        nn.avg_pool3d(x[None, ..., None], 3, 2, "SAME"),
        nn.max_pool3d(x[None, ..., None], 2, 1, "VALID"),
    ],
}

OTHERS = {
    "rounding": lambda x: (
        [f(3 * x) for f in (m.floor, m.ceil, m.round, m.sign)] + [x // 0.3, tf.cast(3 * x, tf.int8)]
    ),
    "positions": lambda x: [tf.argmax(x, 1), tf.argmin(x, -1), tf.argsort(x), tf.searchsorted(tf.sort(x), x)],
    "integers": lambda x: [
        tf.shape(x) // -4,
        tf.shape(x) % 4,
        tf.one_hot(IDS, 3),
        tf.reduce_mean(tf.shape(x)),
    ],
    "ranges": lambda x: [
        tf.range(0.5, 3, 0.3),
        tf.range(5, 1, -2),
        tf.linspace(x[0, 0, 0], 2.0, 5),
        tf.eye(3),
    ],
    "empty": lambda x: [tf.reduce_max(x[:0], 0), tf.reduce_prod(x[:0], 0), x[:0] @ X[0].T, nn.softmax(x[:0])],
    "slice updates": lambda x: [
        keras.ops.slice_update(x, start, -x[:2, :1]) for start in ([1, 2, 0], [3, -1, 9])
    ],
    "in the top": lambda x: [
        m.in_top_k([1, 0, 4, 2, 5, -1], scores, k)
        for scores in (tf.round(x[0]), 1 / tf.round(x[1]))
        for k in (1, 3)
    ],
    "empty batch": lambda x: [tf.reshape(x[:0], [0, -1]), tf.reshape(x[:0], [-1, 0, 2])],
    "no slope without a gradient": lambda x: [
        op(y=y, dy=0 * x)
        for op, y in ((raw.SqrtGrad, 0 * x), (raw.RsqrtGrad, x / 0), (raw.ReciprocalGrad, x / 0))
    ],
    "integers in float ops": lambda x: [
        nn.relu6(tf.cast(9 * x, tf.int32)),
        nn.conv2d(tf.cast(x[None], tf.int32), tf.ones((1, 2, 5, 1), tf.int32), 1, "SAME"),
        tf.scatter_nd(IDS[:, None], x > 0, [3, 6, 5]),
        raw.Bucketize(input=[2**24 + 2, 2**24 + 3], boundaries=[2.0**24 + 4]),
    ],
    "strings": lambda x: [
        tf.pad(tf.constant(["a"]), [[1, 0]]),
        tf.map_fn(lambda word: word[None], tf.constant(["a", "bc"])),
        raw.TensorListStack(**unwritten(tf.string, [2])),
    ],
    "unwritten items": lambda x: [
        raw.TensorListConcatV2(**unwritten(x.dtype, [-1, 2], size), leading_dims=np.arange(size))
        for size in (0, 3)
    ],
    "rare attributes": lambda x: [
        tf.gather_nd(x, [[1]], bad_indices_policy="ERROR"),
        nn.max_pool2d(x[None], 3, 2, [[0, 0], [1, 2], [0, 1], [0, 0]]),
        raw.Conv2DBackpropInput(
            input_sizes=[4, 6], filter=X[None, :2], out_backprop=x[None], strides=[1] * 4, padding="SAME"
        ),
    ],
    "branches": lambda x: [tf.switch_case(tf.size(x) - i, [lambda: x, lambda: -x]) for i in (0, 120)],
    "resizing": lambda x: [
        tf.image.resize(x[None], (9, 4)),
        tf.compat.v1.image.resize_bilinear(x[None], (3, 11), align_corners=True),
        tf.image.resize(x[None], (9, 4), "nearest"),
    ],
    "counts": lambda x: [
        m.bincount(IDS, x[:, 0, 0]),
        m.bincount(np.stack([IDS, IDS // 2]), maxlength=2, dtype=tf.float32, axis=-1, binary_output=True),
        *(f(x, IDS, [0, 0, 2, 2]) for f in (tf.sparse.segment_mean, tf.sparse.segment_sqrt_n)),
    ],
    "batch norm": lambda x: [
        tf.compat.v1.nn.fused_batch_norm(x[None], *abs(X[0, :4]), is_training=training)[
            : 3 if training else 1
        ]
        for training in (False, True)
    ],
}


def with_gradient(fn):
    def run(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            results = fn(x)
            loss = tf.add_n([tf.reduce_sum(tf.tanh(y)) for y in results])
        return results, tf.convert_to_tensor(tape.gradient(loss, x))

    return run


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_with_gradient(name):
    assert_like_stock(with_gradient(DIFFERENTIABLE[name]), X)


@pytest.mark.parametrize("name", OTHERS)
def test_without_gradient(name):
    assert_like_stock(OTHERS[name], X)


_BOUNDS = st.none() | st.integers(-7, 7)
_PARTS = st.integers(-4, 3) | st.none() | st.builds(slice, _BOUNDS, _BOUNDS, st.sampled_from([1, 1, 2, -1]))


@settings(max_examples=20)
@given(st.lists(_PARTS, min_size=1, max_size=3), st.booleans())
def test_the_gradient_of_a_slice(parts, from_the_end):
    index = (..., *parts) if from_the_end else tuple(parts)
    fn = with_gradient(lambda x: [x[index]])
    ours = sbtf.function(fn, autograph=False, input_signature=[tf.TensorSpec(X.shape)])
    assert_close(ours(X), fn(tf.constant(X)))


@quick
@given(st.lists(st.text("abcd", max_size=4), min_size=1, max_size=2), st.randoms(use_true_random=False))
def test_einsum(terms, random):
    labels = sorted(set("".join(terms)))
    equation = ",".join(terms) + "->" + "".join(random.sample(labels, random.randint(0, len(labels))))
    operands = [normal(*("abcd".index(c) + 2 for c in term), seed=i) for i, term in enumerate(terms)]
    ours = sbtf.function(lambda *xs: tf.einsum(equation, *xs), autograph=False)(*operands)
    assert_close(ours, np.einsum(equation, *operands))


@quick
@given(st.integers(1, 4), st.integers(1, 3), st.integers(1, 3), st.sampled_from(["SAME", "VALID"]))
def test_convolution_and_pooling_geometry(taps, stride, dilation, padding):
    def fn(x):
        return [
            nn.convolution(x, normal(taps, 3, 2), stride, padding),
            nn.convolution(x, normal(taps, 3, 2), 1, padding, dilations=dilation),
            nn.avg_pool1d(x, taps, stride, padding),
            nn.max_pool1d(x, taps, stride, padding),
        ]

    x = normal(2, 11, 3)
    assert_close(sbtf.function(fn, autograph=False)(x), fn(x))


@quick
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 3), st.sampled_from(["push", "pop", "set"]))))
def test_a_change_to_a_list_leaves_its_older_versions_alone(changes):
    models = [[]]

    def versions(x):
        kind = {"element_shape": tf.constant([], tf.int32), "element_dtype": tf.int32}
        lists = [raw.EmptyTensorList(max_num_elements=-1, **kind)]
        for step, (which, place, change) in enumerate(changes):
            tensors, model = lists[which % len(lists)], list(models[which % len(lists)])
            if change == "push" or not model:
                lists.append(raw.TensorListPushBack(input_handle=tensors, tensor=x + step))
                model.append(step)
            elif change == "pop":
                lists.append(raw.TensorListPopBack(input_handle=tensors, **kind)[0])
                model.pop()
            else:
                lists.append(
                    raw.TensorListSetItem(input_handle=tensors, index=place % len(model), item=x + step)
                )
                model[place % len(model)] = step
            models.append(model)
        return [raw.TensorListStack(input_handle=tensors, **kind) for tensors in lists]

    results = sbtf.function(versions, autograph=False)(tf.constant(0))
    assert [items.numpy().tolist() for items in results] == models


def test_results_that_processors_disagree_on():
    zeros = np.float32([[0.0, -0.0] * 20, [-0.0, 0.0] * 20, [-0.0] * 40])
    largest, smallest = sbtf.function(lambda x: (m.reduce_max(x, 1), m.reduce_min(x, 1)))(zeros)
    assert_same_bits([largest, smallest], [np.float32([0, 0, -0.0]), np.float32([-0.0] * 3)])
    integers = sbtf.function(lambda x: tf.cast(x, tf.int32))(np.float32([np.nan, 1e20, -np.inf, -2.7]))
    assert integers.numpy().tolist() == [0, 2**31 - 1, -(2**31), -2]
