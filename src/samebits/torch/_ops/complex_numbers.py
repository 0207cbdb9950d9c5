"""The arithmetic that spectra and rotary embeddings need, spelled out on real and imaginary parts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits.torch._ops.common import Dims, axes_of
from samebits.torch._table import COMPLEX, Family, Unsupported

family = Family("complex")

_DTYPES = (torch.complex64, torch.complex128)


@family.kernel("abs sgn", integers=True)
def _exact_unless_complex(x: Tensor) -> Tensor:
    return NotImplemented


@family.decomposition("polar")
def polar(size: Tensor, angle: Tensor) -> Tensor:
    return torch.complex(size * angle.cos(), size * angle.sin())


def _parts(x: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    """A real x has no imaginary part, rather than one of zeros."""
    if dtype not in _DTYPES:
        raise Unsupported(f"has no invariant kernel for {dtype}")
    if not (x.is_complex() if isinstance(x, Tensor) else isinstance(x, complex)):
        return torch.as_tensor(x, dtype=dtype.to_real()), None
    x = torch.as_tensor(x, dtype=dtype).resolve_conj()
    return x.real, x.imag


def _pair(a: Any, b: Any) -> tuple[Any, ...]:
    dtype = torch.result_type(a, b)
    return (*_parts(a, dtype), *_parts(b, dtype))


def _add(a: Any, b: Any, alpha: Any = 1) -> Tensor:
    p, q, r, s = _pair(a, b if alpha == 1 else b * alpha)
    return torch.complex(p + r, s if q is None else q if s is None else q + s)


def _multiply(a: Any, b: Any) -> Tensor:
    p, q, r, s = _pair(a, b)
    if q is None or s is None:
        return torch.complex(p * r, p * s if q is None else q * r)
    return torch.complex(p * r - q * s, p * s + q * r)


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is not None:
        raise TypeError("complex numbers cannot be rounded")
    p, q, r, s = _pair(a, b)
    if s is None:
        return torch.complex(p / r, q / r)
    size = r.hypot(s)  # dividing by it twice keeps the squares in range
    return _divide(_multiply(a, torch.complex(r / size, -s / size)), size)


def _unary(function: Callable[[Any, Any], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda z: function(*_parts(z, z.dtype))


def _reduce(how: Any, z: Tensor, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    return torch.complex(*(how(part, list(axes_of(z, dim)), keepdim) for part in _parts(z, dtype or z.dtype)))


COMPLEX.update(
    add=_add,
    sub=lambda a, b, alpha=1: _add(a, b, -alpha),
    mul=_multiply,
    div=_divide,
    abs=_unary(torch.hypot),
    angle=_unary(lambda real, imaginary: imaginary.atan2(real)),
    exp=_unary(lambda real, imaginary: polar(real.exp(), imaginary)),
    sgn=lambda z: (z / z.abs()).where(z != 0, 0),
    sum=partial(_reduce, torch.sum),
    mean=partial(_reduce, torch.mean),
)
