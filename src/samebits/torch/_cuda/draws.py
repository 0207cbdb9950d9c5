"""Draws for CUDA tensors come from the CPU's generator, since those of a GPU's follow its launch shape."""

from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor

from samebits._ops.table import Handler
from samebits.torch import _internals
from samebits.torch._bridge import CPU
from samebits.torch._devices import upload
from samebits.torch._ops import random
from samebits.torch._table import CUDA_ENTRIES, ENTRIES, Family

family = Family("random", CUDA_ENTRIES)


def _fill(on_host: Handler, x: Tensor, *args: Any, generator: Generator | None = None) -> Tensor:
    values = torch.empty(x.shape, dtype=x.dtype, device=CPU)
    on_host(values, *args, generator=random.on_host(generator))
    return x.copy_(upload(values, x.device))


for _name in ("uniform_", "normal_", "exponential_", "cauchy_", "geometric_", "log_normal_"):
    _entry = ENTRIES[_name]
    assert _entry.handler is not None
    family.kernel(_name, integers=_entry.integers)(partial(_fill, _entry.handler))

family.kernel("random_", integers=True)(partial(_fill, Tensor.random_))


@family.kernel("bernoulli_", integers=True)
def bernoulli_(x: Tensor, p: Tensor | float = 0.5, generator: Generator | None = None) -> Tensor:
    if (isinstance(p, Tensor) and p.is_cuda) or random.is_keyed(p, generator):
        return random.bernoulli_(x, p, generator)
    kept = random.bernoulli_(torch.empty(x.shape, dtype=torch.bool, device=CPU), p, generator)
    return x.copy_(upload(kept, x.device))


def _make(name: str, *args: Any, out: Tensor | None = None, **options: Any) -> Tensor:
    """For a factory. Its `out=` form takes the dtype and the device from `out`."""
    options["generator"] = random.on_host(options.get("generator"))
    device = options.pop("device") if out is None else out.device
    if out is not None:
        options["dtype"] = out.dtype
    values = upload(getattr(torch, name)(*args, device=CPU, **options), device)
    if out is None:
        return values
    return (out if out.shape == values.shape else out.resize_(values.shape)).copy_(values)


for _name in ("rand", "randint", "randperm"):
    family.kernel(" ".join(_internals.overload_names(_name)), integers=True)(partial(_make, _name))
