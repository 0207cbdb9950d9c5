"""Compares a computation on CUDA with the same one on the CPU."""

import copy
from contextlib import contextmanager, nullcontext

import pytest
import torch
from bits import assert_same_bits
from cuda.front_end import stand_in
from torch.utils._pytree import tree_leaves

import samebits.torch as sbt

needs_stand_in = pytest.mark.skipif(stand_in.state.native is None, reason="asks the stand-in what happened")
needs_two_devices = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")


def values(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape) + len(shape))).to(dtype)


def awkward(*shape, dtype=torch.float32):
    """Many ties, with zeros and NaNs of both signs."""
    choices = torch.tensor(
        [0.0, -0.0, torch.nan, -torch.nan, 1, 1, -1, 2, torch.inf, -torch.inf], dtype=dtype
    )
    return choices[torch.randint(10, shape, generator=torch.Generator().manual_seed(1))]


def indices(count, *shape):
    return torch.randint(count, shape, generator=torch.Generator().manual_seed(2))


@contextmanager
def without_synchronisation():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def _moved(value, device, gradients):
    if isinstance(value, torch.nn.Module):
        return copy.deepcopy(value).to(device)
    return value.detach().to(device, copy=True).requires_grad_(gradients and value.is_floating_point())


def _results(function, arguments, gradients):
    torch.manual_seed(0)
    results = [x for x in tree_leaves(function(*arguments)) if isinstance(x, torch.Tensor)]
    if not gradients:
        return results
    leaves = [x for x in arguments if isinstance(x, torch.Tensor) and x.requires_grad]
    leaves += [x for module in arguments if isinstance(module, torch.nn.Module) for x in module.parameters()]
    outputs = [x for x in results if x.requires_grad]
    return [*results, *torch.autograd.grad(outputs, leaves, [x.detach() for x in outputs])]


def assert_as_on_cpu(function, *arguments, gradients=False, waits=False, device="cuda"):
    """Under one seed. The arguments are CPU tensors and modules. Unless it `waits`, the host never may."""
    on_cpu, on_gpu = ([_moved(x, where, gradients) for x in arguments] for where in ("cpu", device))
    with sbt.invariant():
        expected = _results(function, on_cpu, gradients)
        with nullcontext() if waits else without_synchronisation():
            found = _results(function, on_gpu, gradients)
    assert len(found) == len(expected) > 0
    for number, (got, wanted) in enumerate(zip(found, expected, strict=True)):
        assert got.is_cuda, f"result {number} is on {got.device}"
        got, wanted = (torch.view_as_real(x) if x.is_complex() else x for x in (got.cpu(), wanted))
        assert_same_bits(got, wanted, f"in result {number}")
