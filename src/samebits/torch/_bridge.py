"""Lets the native core read and allocate tensors, and run on torch's threads."""

from functools import partial

import torch

import samebits._cuda  # noqa: F401 (lets the core compile and admit a GPU)
from samebits._ops import runtime
from samebits._ops.arrays import DType
from samebits.torch import _internals

FLOATS = {
    torch.float32: DType.float32,
    torch.float64: DType.float64,
    torch.float16: DType.float16,
    torch.bfloat16: DType.bfloat16,
}
WIDE = frozenset({torch.float32, torch.float64})
HALVES = frozenset({torch.float16, torch.bfloat16})
INTEGERS = {
    torch.bool: DType.boolean,
    torch.int8: DType.int8,
    torch.int16: DType.int16,
    torch.int32: DType.int32,
    torch.int64: DType.int64,
    torch.uint8: DType.uint8,
    torch.uint16: DType.uint16,
    torch.uint32: DType.uint32,
    torch.uint64: DType.uint64,
}
CPU = torch.device("cpu")

# Results come from torch's own allocator, so that they are ordinary, resizable tensors.
runtime.register_tensors(
    torch.Tensor,
    torch.Tensor.__dlpack_c_exchange_api__,
    {
        code: partial(torch.empty_strided, dtype=dtype, device=CPU)
        for dtype, code in (FLOATS | INTEGERS).items()
    },
    {
        code: partial(torch.Tensor.new_empty_strided, dtype=dtype)
        for dtype, code in (FLOATS | INTEGERS).items()
    },
)
runtime.attach_openmp(_internals.library_path)
