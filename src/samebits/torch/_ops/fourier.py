"""Discrete Fourier transforms, behind `stft` and `torch.fft`: matrix products in float64, rounded once.

A short transform is one product. A long one is split into two shorter ones, by its length alone.
"""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from samebits._ops.table import Unsupported
from samebits.torch._table import COMPLEX, Family

family = Family("fourier")

_LONGEST_UNSPLIT = 512
_LARGEST_PRIME = 2048  # its matrix takes 128 MiB


def _roots(rows: int, columns: int, size: int, device: torch.device) -> Tensor:
    """exp(-2 pi i row column / size), exact on the axes."""
    turns = torch.arange(size, device=device)
    exponents = turns[:rows, None] * turns[:columns]
    angles = turns.double() * (-2 * math.pi / size)
    parts = torch.stack([angles.cos(), angles.sin()], -1)
    parts = parts.where(4 * turns[:, None] % size != 0, parts.round())
    return torch.view_as_complex(parts)[exponents % size]


@functools.lru_cache(maxsize=4)
def _matrix(size: int, device: torch.device) -> Tensor:
    """The transform, on interleaved real and imaginary parts."""
    roots = torch.view_as_real(_roots(size, size, size, device))
    turned = torch.stack([-roots[..., 1], roots[..., 0]], -1)
    return torch.stack([roots, turned], 1).view(2 * size, 2 * size)


def _transform(x: Tensor, kept: int | None = None) -> Tensor:
    """The first `kept` frequencies along the last axis of a float64 or complex128 tensor."""
    size = x.shape[-1]
    kept = kept or size
    short = 1 if size <= _LONGEST_UNSPLIT else max(n for n in range(1, math.isqrt(size) + 1) if size % n == 0)
    if short > 1:
        long = size // short
        columns = _transform(x.unflatten(-1, (long, short)).mT)
        twisted = columns * _roots(short, long, size, x.device)
        return _transform(twisted.mT).mT.flatten(-2)[..., :kept]
    if size > _LARGEST_PRIME:
        raise Unsupported(f"has no invariant kernel for a length with a prime factor above {_LARGEST_PRIME}")
    # On a GPU, a kept matrix could be read on another stream before it has been written.
    matrix = (_matrix if x.is_cpu else _matrix.__wrapped__)(size, x.device)[:, : 2 * kept]
    parts = torch.view_as_real(x).flatten(-2) @ matrix if x.is_complex() else x @ matrix[::2]
    return torch.view_as_complex(parts.unflatten(-1, (kept, 2)).contiguous())


def _over(x: Tensor, dims: Sequence[int], forward: bool, kept: int | None = None) -> Tensor:
    """One dim at a time, last first. The inverse is the conjugate of the conjugate's transform."""
    if x.dtype.to_real() not in (torch.float32, torch.float64):
        raise TypeError(f"cannot transform {x.dtype}")
    x = x.to(torch.complex128 if x.is_complex() else torch.float64)
    x = x if forward else x.conj_physical()
    for dim in reversed(dims):
        x, kept = _transform(x.movedim(dim, -1), kept).movedim(-1, dim), None
    return x if forward else x.conj_physical()


def _scaled(y: Tensor, sizes: Sequence[int], normalisation: int, dtype: torch.dtype) -> Tensor:
    count = math.prod(sizes)
    return (y / (1, math.sqrt(count), count)[normalisation]).to(dtype)


@family.decomposition("_fft_r2c")
def real_to_complex(x: Tensor, dims: Sequence[int], normalisation: int, onesided: bool) -> Tensor:
    y = _over(x, dims, True, x.shape[dims[-1]] // 2 + 1 if onesided else None)
    return _scaled(y, [x.shape[dim] for dim in dims], normalisation, x.dtype.to_complex())


@family.decomposition("_fft_c2c")
def complex_to_complex(x: Tensor, dims: Sequence[int], normalisation: int, forward: bool) -> Tensor:
    return _scaled(_over(x, dims, forward), [x.shape[dim] for dim in dims], normalisation, x.dtype)


@family.decomposition("_fft_c2r")
def complex_to_real(x: Tensor, dims: Sequence[int], normalisation: int, size: int) -> Tensor:
    last = dims[-1]
    half = _over(x, dims[:-1], False).narrow(last, 0, size // 2 + 1)
    whole = torch.cat([half, half.narrow(last, 1, (size - 1) // 2).flip(last).conj_physical()], last)
    y = _over(whole, [last], False).real
    return _scaled(y, [y.shape[dim] for dim in dims], normalisation, x.dtype.to_real()).contiguous()


COMPLEX.update(_fft_c2c=complex_to_complex, _fft_c2r=complex_to_real)
