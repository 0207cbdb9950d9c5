"""What `function` cannot make invariant is refused by name, and bad values raise TensorFlow's error."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tf.invariance import assert_like_stock
from tf.models import normal

import samebits as sb
import samebits.tensorflow as sbtf
from samebits.tensorflow import _table

raw = tf.raw_ops
X, FILTERS = normal(6, 5), normal(1, 1, 5, 2)


class Whiten(keras.Layer):
    def call(self, x):
        return tf.linalg.sqrtm(x[:, :5])


def test_an_unknown_op_is_named_with_its_layer_and_line():
    model = keras.Sequential([Whiten(name="whiten")], name="encoder")
    for fn in (sbtf.function(model), tf.function(lambda x: sbtf.function(model)(x))):
        with pytest.raises(
            sb.UnsupportedError, match=r"MatrixSquareRoot .* \(in encoder.*/whiten, test_refusals.py:\d+\)"
        ):
            fn(X[None])


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: tf.nn.dropout(x, 0.5), "RandomUniform draws values"),
        (lambda x: tf.numpy_function(np.exp, [x], x.dtype), "PyFunc runs Python code"),
        (lambda x: tf.py_function(tf.exp, [x], x.dtype), "PyFunc runs Python code"),
        (lambda x: tf.cond(x[0, 0] > 9, lambda: tf.linalg.sqrtm(x[:5]), lambda: x), "MatrixSquareRoot"),
        (lambda x: tf.constant([1j]) * tf.cast(x, tf.complex128), "complex128"),
        (lambda x: tf.gather_nd(x, [[9]], bad_indices_policy="IGNORE"), "bad_indices_policy='IGNORE'"),
        (lambda x: raw.Cast(x=x, DstT=tf.bfloat16, Truncate=True), "Truncate=True"),
        (lambda x: tf.nn.conv2d(x[None, None], FILTERS, [2, 1, 1, 1], "SAME"), "strides across rows"),
        (lambda x: tf.nn.max_pool2d(x[None, None], [1, 1, 1, 5], 1, "VALID"), "ksize across rows"),
    ],
)
def test_refusals(fn, message):
    with pytest.raises(sb.UnsupportedError, match=message):
        sbtf.function(fn)(X)


def test_an_attribute_that_nothing_reads_is_refused_in_a_fused_op_too(monkeypatch):
    """As one would be that a new TensorFlow adds."""

    def dense(x):
        return tf.nn.bias_add(raw.MatMul(a=x, b=X.T, grad_a=True), X[:, 0])

    assert_like_stock(dense, X)
    monkeypatch.setattr(_table, "_WITHOUT_EFFECT", frozenset())
    with pytest.raises(sb.UnsupportedError, match=r"MatMul .* grad_a=True"):
        sbtf.function(dense)(X)


def rows(x):
    """Hidden from the checks that TensorFlow makes while it traces."""
    return tf.shape(x)[0]


def listed(x):
    items = raw.TensorListFromTensor(tensor=x, element_shape=-1)
    return {"input_handle": items, "element_shape": -1, "element_dtype": x.dtype}


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: tf.gather(x, [6]), r"GatherV2.*index 6 is not in \[0, 6\)"),
        (lambda x: tf.gather(x, [-1]), "index -1"),
        (lambda x: x + tf.ones((4, 5)), "AddV2.*broadcast"),
        (lambda x: tf.debugging.check_numerics(x / 0, "prices"), "prices"),
        (lambda x: tf.add_n([x, tf.ones((1, 5))]), "one shape"),
        (lambda x: tf.reshape(x, [-rows(x), 5]), "below -1"),
        (lambda x: tf.tile(x, tf.range(rows(x) - 5)), "one count an axis"),
        (lambda x: raw.Select(condition=x > 0, x=x, y=x[: rows(x) - 5]), "cannot pick"),
        (lambda x: tf.math.segment_sum(x, -tf.range(rows(x))), "sorted"),
        (
            lambda x: tf.nn.depthwise_conv2d(x[None, None, :, 5 - rows(x) :], FILTERS, [1] * 4, "SAME"),
            "channels",
        ),
        (lambda x: raw.TensorListStack(**listed(x), num_elements=2), "2 items, not 6"),
        (lambda x: tf.TensorArray(x.dtype, 2).split(x, [1, 1]).concat(), "6 rows"),
    ],
)
def test_bad_values_raise_tensorflows_error(fn, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        sbtf.function(fn)(X)


def test_the_error_keeps_its_type_inside_a_graph():
    ours = sbtf.function(lambda x: tf.gather(x, [6]))
    with pytest.raises(tf.errors.InvalidArgumentError, match="index 6"):
        tf.function(ours)(X)
