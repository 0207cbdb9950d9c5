"""The two casts that torch leaves to the CPU: a float to an integer, and float64 to float16.

Each is spelled here in steps that have one result everywhere. docs/contract.md defines them.
"""

import torch
from torch import Tensor

from samebits.torch import _internals
from samebits.torch._bridge import INTEGERS

_THROUGH_INT32 = frozenset({torch.int8, torch.int16, torch.uint16, torch.int32})
_DOUBLES = frozenset({torch.float64, torch.complex128})
_FLOAT16S = frozenset({torch.float16, torch.complex32})


def depends_on_cpu(source: torch.dtype, target: torch.dtype) -> bool:
    if target in INTEGERS:
        return target is not torch.bool and (source.is_floating_point or source.is_complex)
    return target in _FLOAT16S and source in _DOUBLES


def depends_on_gpu(source: torch.dtype, target: torch.dtype) -> bool:
    """A GPU may round to 8 bits with instructions of its own."""
    return target is not source and target.is_floating_point and target.itemsize == 1


def cast(x: Tensor, target: torch.dtype) -> Tensor:
    """`x.to(target)` for a kernel, which runs with the mode off."""
    return prepared(x, target).to(target)


def prepared(x: Tensor, target: torch.dtype) -> Tensor:
    """What to hand torch in place of x, so that its cast to `target` gives the contract's values."""
    if not depends_on_cpu(x.dtype, target):
        return x
    x = x.resolve_conj().resolve_neg()  # `copy_` gets these bits unresolved, and ops below a mode ignore them
    if target in _FLOAT16S:
        return x.to(torch.complex64 if x.is_complex() else torch.float32)
    if x.layout is not torch.strided or x.is_nested:
        result = x.to(target)
        _internals.stored_values(result).copy_(prepared(_internals.stored_values(x), target))
        return result
    x = x.real if x.is_complex() else x
    x = x if x.dtype is torch.float64 else x.float()
    if target is torch.uint64:  # its upper half has the bits of the negative int64 values
        x = torch.where(x >= 2.0**63, torch.where(x < 2.0**64, x - 2.0**64, 0.0), x)
    wide = torch.int32 if target in _THROUGH_INT32 else torch.int64
    lowest = float(torch.iinfo(wide).min)
    return torch.where(x.abs() < -lowest, x, lowest).to(wide)
