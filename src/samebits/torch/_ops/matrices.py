"""torch's rules for the arguments, results and failures of linear algebra, as the handlers need them."""

import torch
from torch import Tensor

from samebits.torch import _internals


def check_matrices(a: Tensor, *others: Tensor, square: bool = False) -> None:
    """Of the `others`, only the dtype."""
    if a.dtype not in (torch.float32, torch.float64):
        raise TypeError(f"expected matrices of float32 or float64, not {a.dtype}")
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        raise ValueError(f"expected {'square ' * square}matrices, not shape {list(a.shape)}")
    for other in others:
        if other.dtype is not a.dtype:
            raise TypeError(f"the tensors must have one dtype, not {a.dtype} and {other.dtype}")


def check_system(a: Tensor, b: Tensor, left: bool = True) -> None:
    """a x = b, or else x a = b."""
    check_matrices(a, b, square=True)
    if b.ndim < 2 or b.shape[-2 if left else -1] != a.shape[-1]:
        raise ValueError(f"cannot solve a system of shape {list(a.shape)} for {list(b.shape)}")


def holds_vectors(a: Tensor, b: Tensor) -> bool:
    """Whether torch reads b as one vector for each matrix of a."""
    return b.ndim == 1 or b.shape == a.shape[:-1]


def by_rows(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Rounded to `dtype`."""
    return x.to(dtype).contiguous()


def by_columns(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Rounded to `dtype`, and column-major, as stock has its matrices from LAPACK. Code views them so."""
    return by_rows(x.mT, dtype).mT


def status(info: Tensor, function: str, raises: bool) -> Tensor:
    """LAPACK's `info`. If it `raises`, a failure is torch's own error for that function."""
    info = by_rows(info, torch.int32)
    if raises:
        _internals.check_linalg_errors(info, function, is_matrix=info.ndim == 0)
    return info
