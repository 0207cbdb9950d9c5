import tensorflow as tf
from frozen.front_end import assert_frozen

import samebits as sb


def test_the_front_end_has_the_frozen_bits_and_a_case_for_every_op():
    assert_frozen("tensorflow")


def test_a_tensor_has_the_digest_of_its_array():
    for value in (tf.constant(1.5, tf.bfloat16), tf.Variable([1.5, 2])):
        assert sb.digest(value) == sb.digest(value.numpy()) != sb.digest((value + 1).numpy())
