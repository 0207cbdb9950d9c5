"""Large results reuse memory, and pass to TensorFlow without a copy."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from tf.invariance import assert_same_bits
from tf.models import normal

import samebits as sb
import samebits.tensorflow as sbtf


def measured(fn, *args):
    """On a new thread, which has kept no larger block of memory that it could reuse."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(fn, *args).result()
        tracemalloc.start()
        try:
            return thread.submit(fn, *args).result(), *tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()


def test_a_broadcast_chain_allocates_only_its_result():
    x, scale = normal(512, 16, 8, 32), normal(512, 1, 1, 1)
    fn = sbtf.function(lambda x, scale: tf.abs(scale) * x * scale + 1)
    result, held, peak = measured(fn, x, scale)
    assert x.nbytes <= held <= peak < 1.1 * x.nbytes  # the tensor took the array over
    assert_same_bits(result + 0, abs(scale) * x * scale + 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("fn", "batch"),
    [
        (tf.matmul, ()),
        (tf.matmul, (2,)),
        (lambda a, b: tf.einsum("ik,kj->ij", a, b), ()),
        (lambda a, b: tf.nn.bias_add(a @ b, tf.zeros(512, a.dtype)), ()),
    ],
)
def test_a_large_product_is_not_copied(fn, batch, dtype):
    a, b = normal(*batch, 512, 3, dtype=dtype), normal(3, 512, dtype=dtype)
    result, held, peak = measured(sbtf.function(fn), a, b)
    expected = sb.matmul(a, b)
    assert expected.nbytes <= held <= peak < 1.2 * expected.nbytes
    assert np.array_equal(result, expected)


def test_reusing_memory_spares_values_that_are_still_needed():
    def fn(x):
        y = x * 2
        view, z = y[::-1], tf.exp(tf.reshape(y, tf.shape(y)))
        return view, tf.abs(z) * (z + 1), z - y

    x = normal(300, 300)
    z = sb.exp(x * 2)
    assert_same_bits(sbtf.function(fn)(x), [x[::-1] * 2, z * (z + 1), z - x * 2])


def test_a_large_batch_has_the_bits_of_a_small_one():
    x, bias = normal(300, 30, 8), normal(1, 1, 8)
    fn = sbtf.function(lambda x: tf.nn.relu(x + bias) * bias[0, 0])
    assert_same_bits([fn(x), fn(x)[:1]], [np.maximum(x + bias, 0) * bias, fn(x[:1])])
