"""Huge arrays through NumPy and torch. tests/tf/test_huge.py runs the same checks through TensorFlow."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from huge import checks

import samebits as sb
import samebits.torch as sbt


def through_torch(function):
    @sbt.invariant()
    def call(*arguments):
        return function(*(torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in arguments)).numpy()

    return call


NUMPY = SimpleNamespace(
    in_place=True,
    multiply=lambda x, y: sb.multiply(x, y, out=x),
    sum=sb.sum,
    mean=sb.mean,
    norm=sb.norm,
    matmul=sb.matmul,
)
TORCH = SimpleNamespace(
    in_place=True,
    multiply=through_torch(torch.Tensor.mul_),
    sum=through_torch(torch.sum),
    mean=through_torch(torch.mean),
    norm=through_torch(torch.linalg.vector_norm),
    matmul=through_torch(torch.matmul),
)
each_front = pytest.mark.parametrize("front", [NUMPY, TORCH], ids=["numpy", "torch"])


@each_front
@pytest.mark.parametrize("check", checks.CHECKS)
def test_sizes(front, check):
    check(front)


@pytest.mark.slow
@each_front
@pytest.mark.parametrize("u", [7, 8, 9])
def test_scaling_the_rows_of_a_huge_tensor(front, u):
    checks.scaled_rows(front, u)


def test_one_cheap_case_past_2_to_the_31():
    checks.sum_and_norm_of_two_values_among_zeros(NUMPY)


def test_the_check_of_scaled_rows_sees_one_wrong_element():
    def faulty(x, y):
        result = sb.multiply(x, y)
        result[-1, -1, -1, -1] = 0
        return result

    checks.scaled_rows(NUMPY, 9, rows=1500)
    with pytest.raises(AssertionError):
        checks.scaled_rows(SimpleNamespace(in_place=False, multiply=faulty), 9, rows=1500)
