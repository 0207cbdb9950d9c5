"""What the PyTorch tests share."""

from contextlib import contextmanager

import pytest
import torch
from variation import using

DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]

every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: str(dtype).removeprefix("torch."))

needs_scripting = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch cannot script")


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=torch.float64).to(dtype)


def is_on():
    """Whether the mode is on, judged by a result. Only a float64 sum sees that these are past a tie."""
    return torch.tensor([2.0**24, 1.0, 2.0**-26]).sum().item() == 2.0**24 + 2


@contextmanager
def torch_threads(count):
    """Sets torch's thread count, which samebits follows unless it has been given its own."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def own_threads(count):
    """Runs on samebits' pool, and not on torch's team."""
    with torch_threads(1), using(threads=count):
        yield


def error(got, exact):
    """The root mean square."""
    return (got.double() - exact).square().mean().sqrt().item()
