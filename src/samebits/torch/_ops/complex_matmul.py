"""Complex matrix products, each from the four real products of the parts."""

from functools import partial

import torch
from torch import Tensor

from samebits._ops import primitives
from samebits._ops.table import NO_KERNEL, Handler, Unsupported
from samebits.torch import _internals
from samebits.torch._ops import matmul
from samebits.torch._table import COMPLEX, once_refused


def _parts(z: Tensor) -> Tensor:
    """The real part, then the imaginary one. Each is read twice, so it pays to make it dense."""
    return torch.view_as_real(z.resolve_conj()).movedim(-1, 0).contiguous()


def _product(real_product: Handler, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype is not b.dtype:
        raise TypeError(f"the tensors must have one dtype, not {a.dtype} and {b.dtype}")
    if a.dtype not in (torch.complex64, torch.complex128):
        raise Unsupported(f"{NO_KERNEL} for {a.dtype}")
    if any(x.layout is not torch.strided or x.is_nested for x in (a, b)):
        raise Unsupported(f"{NO_KERNEL} for sparse, nested or mkldnn tensors")
    with _internals.no_dispatch_modes():
        (p, q), (r, s) = _parts(a), _parts(b)
        real, imaginary = real_product(p, r), real_product(p, s)
        primitives.subtract(real, real_product(q, s), out=real)
        primitives.add(imaginary, real_product(q, r), out=imaginary)
        return torch.complex(real, imaginary)


def _add_product(
    real_product: Handler, x: Tensor, a: Tensor, b: Tensor, beta: complex = 1, alpha: complex = 1
) -> Tensor:
    """As for real numbers, a factor of 0 drops its term, even a NaN."""
    if x.dtype is not a.dtype:
        raise TypeError(f"the tensors must have one dtype, not {x.dtype} and {a.dtype}")
    result = _product(real_product, a, b)
    x = x.expand(result.shape)
    if alpha == 0 or a.shape[-1] == 0:
        result.zero_()
    elif alpha != 1:
        result = result * alpha
    return result if beta == 0 else result.add(x, alpha=beta).contiguous()


def _summed_over_batch(a: Tensor, b: Tensor) -> Tensor:
    return matmul.addbmm(a.new_zeros(()), a, b, beta=0)


_HANDLERS: dict[str, Handler] = {
    "mm": partial(_product, matmul.mm),
    "bmm": partial(_product, matmul.bmm),
    "mv": partial(_product, matmul.mv),
    "dot": partial(_product, matmul.dot),
    "vdot": lambda a, b: _product(matmul.dot, a.conj(), b),
    "addmm": partial(_add_product, matmul.mm),
    "baddbmm": partial(_add_product, matmul.bmm),
    "addmv": partial(_add_product, matmul.mv),
    "addbmm": partial(_add_product, _summed_over_batch),
}
COMPLEX.update(_HANDLERS)
once_refused(" ".join(_HANDLERS), on_complex=True)
