"""What differs on CUDA: where torch takes another route there, or its kernel has another result.

Every other op has the CPU's handler, whose primitives run on the device of their arguments.
"""

import torch

from samebits.torch._cuda import cudnn, draws, functions, optimiser, ordering, pooling, recurrent, renorm  # noqa: F401
from samebits.torch._cuda.stock import route_for

__all__ = ["route_for"]

if torch.backends.cuda.is_built():  # or else no call has to pay for a look at its device
    functions.install()
    optimiser.install()
