"""Complex matrix products, each from the four real products of the parts."""

from functools import partial

import torch
from torch import Tensor

from samebits._ops import primitives
from samebits._ops.table import NO_KERNEL, Handler, Unsupported
from samebits.torch import _internals
from samebits.torch._ops.matmul import merged_batch, misfit
from samebits.torch._table import COMPLEX, once_refused


def _of_matrices(a: Tensor, b: Tensor) -> Tensor:
    """The four run as one: a's imaginary rows go below its real ones, and b's parts alternate as columns."""
    a, b = a.resolve_conj().contiguous(), b.resolve_conj().contiguous()
    products = primitives.matmul(torch.cat([a.real, a.imag], -2), torch.view_as_real(b).flatten(-2))
    of_real, of_imaginary = products.tensor_split(2, -2)
    return torch.complex(
        primitives.subtract(of_real[..., ::2], of_imaginary[..., 1::2]),
        primitives.add(of_real[..., 1::2], of_imaginary[..., ::2]),
    )


def _product(ranks: tuple[int, int], a: Tensor, b: Tensor) -> Tensor:
    if a.dtype is not b.dtype:
        raise TypeError(f"the tensors must have one dtype, not {a.dtype} and {b.dtype}")
    if a.dtype not in (torch.complex64, torch.complex128):
        raise Unsupported(f"{NO_KERNEL} for {a.dtype}")
    if any(x.layout is not torch.strided or x.is_nested for x in (a, b)):
        raise Unsupported(f"{NO_KERNEL} for sparse, nested or mkldnn tensors")
    if (a.ndim, b.ndim) != ranks or (*a.shape[:-2], a.shape[-1]) != b.shape[: max(b.ndim - 1, 1)]:
        raise misfit(a, b, ranks)
    with _internals.no_dispatch_modes():
        if b.ndim > 1:
            return _of_matrices(a, b)
        return _of_matrices(torch.atleast_2d(a), b[:, None]).view(a.shape[:-1])


def _add_product(
    ranks: tuple[int, int], x: Tensor, a: Tensor, b: Tensor, beta: complex = 1, alpha: complex = 1
) -> Tensor:
    """As for real numbers, a factor of 0 drops its term, even a NaN."""
    if x.dtype is not a.dtype:
        raise TypeError(f"the tensors must have one dtype, not {x.dtype} and {a.dtype}")
    result = _product(ranks, a, b)
    x = x.expand(result.shape)
    if alpha == 0 or a.shape[-1] == 0:
        result.zero_()
    elif alpha != 1:
        result = result * alpha
    return result if beta == 0 else result.add(x, alpha=beta).contiguous()


_HANDLERS: dict[str, Handler] = {
    "mm": partial(_product, (2, 2)),
    "bmm": partial(_product, (3, 3)),
    "mv": partial(_product, (2, 1)),
    "dot": partial(_product, (1, 1)),
    "vdot": lambda a, b: _product((1, 1), a.conj(), b),
    "addmm": partial(_add_product, (2, 2)),
    "baddbmm": partial(_add_product, (3, 3)),
    "addmv": partial(_add_product, (2, 1)),
    "addbmm": lambda x, a, b, **factors: _add_product((2, 2), x, *merged_batch(a, b), **factors),
}
COMPLEX.update(_HANDLERS)
once_refused(" ".join(_HANDLERS), on_complex=True)
