"""What `backward` does so that its micro-batches reuse their pages."""

import gc
import resource
import sys
import weakref

import pytest
import torch
from torch import nn

import samebits.torch as sbt
from samebits.torch.distributed import _memory


def page_faults_of_calls_at_every_depth():
    def descend(depth):
        for _ in range(200 if depth else 0):
            descend(0)
        return depth and descend(depth - 1)

    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    descend(500)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before


@pytest.mark.skipif(sys.platform != "linux" or sys.version_info >= (3, 14), reason="the control is not known")
def test_no_depth_of_a_micro_batchs_calls_maps_memory_again_and_again():
    model, faults = nn.Linear(1, 1), []

    def loss_fn(ids):
        faults.append(page_faults_of_calls_at_every_depth())
        return model.weight.sum(), 1

    sbt.distributed.backward(model, loss_fn, [0])
    assert faults[0] < 100
    assert page_faults_of_calls_at_every_depth() > 200


def test_one_small_gradient_is_held_for_as_long_as_the_model_lives():
    model = nn.ParameterList([torch.ones(5), torch.ones(1 << 20)])
    for _ in range(2):
        sbt.distributed.backward(model, lambda ids, m=model: (m[0].sum() + m[1].sum(), 1), range(4), 1)
    held = weakref.ref(_memory._heap_tops[model])
    assert held().shape == (5,) and held().data_ptr() != model[0].grad.data_ptr()
    del model
    gc.collect()
    assert held() is None


def test_a_small_part_of_a_large_gradient_is_not_held():
    model, frozen = nn.ParameterList([torch.ones(5)]), torch.ones(1 << 20)
    sbt.distributed.backward(
        model, lambda ids: (torch.cat([frozen, model[0]]).square().sum(), 1), range(2), 1
    )
    assert model not in _memory._heap_tops
