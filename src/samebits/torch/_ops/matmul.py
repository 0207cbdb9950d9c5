"""Matrix products. Every spelling of one product gives the same bits."""

import functools
import itertools
import math
import string
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits._ops import matmul, primitives
from samebits._ops.table import Unsupported
from samebits.torch import _internals
from samebits.torch._ops.common import Number, axes_of, promoted
from samebits.torch._table import ORDINARY_ROUTE, Family, replaces

family = Family("matmul")


def misfit(a: Tensor, b: Tensor, ranks: tuple[int, int]) -> ValueError:
    return ValueError(
        f"expected a {ranks[0]}-d and a {ranks[1]}-d tensor that match, "
        f"not {list(a.shape)} and {list(b.shape)}"
    )


def _product(a: Tensor, b: Tensor, ranks: tuple[int, int]) -> Tensor:
    if (a.ndim, b.ndim) != ranks or (a.ndim == 3 and a.shape[0] != b.shape[0]):
        raise misfit(a, b, ranks)
    return primitives.matmul(a, b)


def _add_product(
    x: Tensor, a: Tensor, b: Tensor, ranks: tuple[int, int], beta: Number, alpha: Number
) -> Tensor:
    if x.dtype is not a.dtype:
        raise TypeError(f"the tensors must have one dtype, not {x.dtype} and {a.dtype}")
    if (a.ndim, b.ndim) != ranks or (a.ndim == 3 and a.shape[0] != b.shape[0]):
        raise misfit(a, b, ranks)
    if alpha == 1 and beta == 1 and b.ndim > 1 and x.shape == b.shape[-1:]:
        return primitives.matmul(a, b, bias=x)
    result = matmul.add_product(x, a, b, beta, alpha)
    if beta == 0:
        x.expand(result.shape)  # torch then ignores x's values, even NaN, but still checks its shape
    return result


@family.kernel("mm.default")
def mm(a: Tensor, b: Tensor) -> Tensor:
    return _product(a, b, (2, 2))


@family.kernel("bmm.default")
def bmm(a: Tensor, b: Tensor) -> Tensor:
    return _product(a, b, (3, 3))


@family.kernel("mv")
def mv(a: Tensor, b: Tensor) -> Tensor:
    return _product(a, b, (2, 1))


@family.kernel("dot vdot")
def dot(a: Tensor, b: Tensor) -> Tensor:
    return _product(a, b, (1, 1))


@family.kernel("addmm.default")
def addmm(x: Tensor, a: Tensor, b: Tensor, beta: Number = 1, alpha: Number = 1) -> Tensor:
    return _add_product(x, a, b, (2, 2), beta, alpha)


@family.kernel("baddbmm.default")
def baddbmm(x: Tensor, a: Tensor, b: Tensor, beta: Number = 1, alpha: Number = 1) -> Tensor:
    return _add_product(x, a, b, (3, 3), beta, alpha)


@family.kernel("addmv")
def addmv(x: Tensor, a: Tensor, b: Tensor, beta: Number = 1, alpha: Number = 1) -> Tensor:
    return _add_product(x, a, b, (2, 1), beta, alpha)


def merged_batch(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Two matrices for one product over (batch, inner)."""
    if a.ndim != 3 or b.ndim != 3 or (a.shape[0], a.shape[2]) != b.shape[:2]:
        raise ValueError(f"expected two 3-d tensors that match, not {list(a.shape)} and {list(b.shape)}")
    return a.transpose(0, 1).flatten(1), b.flatten(0, 1)


@family.kernel("addbmm")
def addbmm(x: Tensor, a: Tensor, b: Tensor, beta: Number = 1, alpha: Number = 1) -> Tensor:
    return addmm(x, *merged_batch(a, b), beta, alpha)


@family.kernel("_grouped_mm")
def grouped_mm(
    a: Tensor,
    b: Tensor,
    ends: Tensor | None = None,
    bias: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """One `mm` for each expert. `ends` cut a 2-d a by rows, a 2-d b by columns, or their shared axis."""
    if bias is not None or dtype not in (None, a.dtype):
        raise Unsupported("has no invariant kernel with a bias or another output dtype")
    if ends is None:
        return bmm(a, b)
    bounds = [0, *ends.reshape(-1).tolist()]
    groups = [slice(*pair) for pair in itertools.pairwise(bounds)]
    counts = [len(x) for x in (a, b) if x.ndim != 2]
    if {a.ndim, b.ndim} - {2, 3} or counts not in ([], [len(groups)]) or a.shape[-1] != b.shape[-2]:
        raise ValueError(f"cannot multiply {list(a.shape)} and {list(b.shape)} in {len(groups)} groups")
    size = a.shape[0] if b.ndim == 3 else b.shape[1] if a.ndim == 3 else a.shape[1]
    if bounds != sorted(bounds) or bounds[-1] > size:
        raise ValueError(f"offsets must rise to at most {size}, unlike {bounds[1:]}")
    result = a.new_zeros(*([] if counts else [len(groups)]), a.shape[-2], b.shape[-1])
    for i, group in enumerate(groups):
        if group.start == group.stop:
            continue
        if b.ndim == 3:
            result[group] = mm(a[group], b[i])
        elif a.ndim == 3:
            result[:, group] = mm(a[i], b[:, group])
        else:
            result[i] = mm(a[:, group], b[group])
    return result


@family.decomposition("addr")
def addr(x: Tensor, a: Tensor, b: Tensor, beta: Number = 1, alpha: Number = 1) -> Tensor:
    dtype = promoted(torch.atleast_1d(x), a, b)
    outer = torch.outer(a.to(dtype), b.to(dtype)) * alpha
    x = x.to(dtype).expand(outer.shape)
    return outer if beta == 0 else outer + x * beta


@family.decomposition("linalg_cross")
def cross(a: Tensor, b: Tensor, dim: int = -1) -> Tensor:
    if a.ndim != b.ndim or a.size(dim) != 3 or b.size(dim) != 3:
        raise ValueError(f"dimension {dim} must have length 3 in both {list(a.shape)} and {list(b.shape)}")
    return (a.roll(-1, dim) * b.roll(1, dim) - a.roll(1, dim) * b.roll(-1, dim)).contiguous()


@family.decomposition("_trilinear")
def trilinear(a: Tensor, b: Tensor, c: Tensor, *lists: Any) -> Tensor:
    """Behind `bilinear` and its gradients. The lists hold the axes that a, b and c lack, and those to sum."""
    letters = string.ascii_lowercase[: a.ndim + len(lists[0])]
    *inputs, output = ("".join(s for i, s in enumerate(letters) if i not in axes) for axes in lists[:4])
    return _internals.einsum_left_to_right(f"{','.join(inputs)}->{output}", (a, b, c)).contiguous()


def _contract(a: Tensor, b: Tensor, a_dims: Sequence[int], b_dims: Sequence[int]) -> Tensor:
    """For a result of one element, as at batch size 1, torch would take a sum in place of the product."""
    a_dims, b_dims = (list(axes_of(x, dims)) if dims else [] for x, dims in ((a, a_dims), (b, b_dims)))
    sizes = [a.shape[dim] for dim in a_dims]
    if (
        not sizes
        or 0 in sizes
        or sizes != [b.shape[dim] for dim in b_dims]
        or not a.numel() == b.numel() == math.prod(sizes)
    ):
        return ORDINARY_ROUTE
    left, right = (
        x.movedim(dims, list(range(len(dims)))).reshape(-1) for x, dims in ((a, a_dims), (b, b_dims))
    )
    return (left[None] @ right[:, None]).view([1] * (a.ndim + b.ndim - 2 * len(sizes)))


def _into(out: Tensor | None, result: Tensor) -> Tensor:
    return result if out is None or result is ORDINARY_ROUTE else out.resize_(result.shape).copy_(result)


@replaces(torch.tensordot)
def tensordot(a: Tensor, b: Tensor, dims: Any = 2, out: Tensor | None = None) -> Tensor:
    if isinstance(dims, Tensor):
        dims = int(dims) if dims.numel() == 1 else dims.tolist()
    if isinstance(dims, int):
        dims = (range(-dims, 0), range(dims)) if dims <= min(a.ndim, b.ndim) else ((), ())
    return _into(out, _contract(a, b, *dims))


@replaces(torch.inner, Tensor.inner)
def inner(input: Tensor, other: Tensor, out: Tensor | None = None) -> Tensor:
    return _into(out, _contract(input, other, [-1], [-1]))


@replaces(torch.linalg.multi_dot)
def multi_dot(tensors: Sequence[Tensor], out: Tensor | None = None) -> Tensor:
    """Left to right. torch would pick the order by shape, so by batch size."""
    if len(tensors) < 3 or any(x.ndim != 2 for x in tensors[1:-1]):
        return ORDINARY_ROUTE
    product, last = functools.reduce(torch.matmul, tensors[:-1]), tensors[-1]
    if last.dtype is tensors[0].dtype:  # autocast may have narrowed the product
        last = last.to(product.dtype)
    return torch.linalg.multi_dot([product, last], out=out)


@replaces(torch.chain_matmul)
def chain_matmul(*matrices: Tensor, out: Tensor | None = None) -> Tensor:
    return multi_dot(matrices, out)


@replaces(torch.einsum)
def einsum(equation: Any, *operands: Any) -> Tensor:
    """Left to right. With opt_einsum installed, torch would pick the order by shape, so by batch size."""
    if not isinstance(equation, str):
        return ORDINARY_ROUTE
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    return _internals.einsum_left_to_right(equation, operands)
