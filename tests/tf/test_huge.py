"""The checks of tests/huge, through `function`."""

from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from huge import checks

import samebits.tensorflow as sbtf


def shared(x):
    return tf.experimental.dlpack.from_dlpack(x.__dlpack__()) if x.ctypes.data % 64 == 0 else tf.constant(x)


def through_function(op):
    def call(*arguments):
        tensors = [shared(x) for x in arguments if isinstance(x, np.ndarray)]
        result = sbtf.function(lambda *inputs: op(*inputs, *arguments[len(tensors) :]))(*tensors)
        return np.asarray(memoryview(result))  # .numpy() would copy it

    return call


TENSORFLOW = SimpleNamespace(
    in_place=False,
    multiply=through_function(tf.multiply),
    sum=through_function(tf.reduce_sum),
    mean=through_function(tf.reduce_mean),
    norm=through_function(tf.norm),
    matmul=through_function(tf.matmul),
)


@pytest.mark.parametrize("check", checks.CHECKS)
def test_sizes(check):
    check(TENSORFLOW)


@pytest.mark.slow
@pytest.mark.parametrize("u", [7, 8, 9])
def test_scaling_the_rows_of_a_huge_tensor(u):
    checks.scaled_rows(TENSORFLOW, u)
