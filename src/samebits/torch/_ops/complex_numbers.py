"""The arithmetic that spectra and rotary embeddings need, spelled out on real and imaginary parts."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits._ops.table import Unsupported
from samebits.torch._bridge import CPU, HALVES, INTEGERS
from samebits.torch._devices import upload
from samebits.torch._ops.common import Dims, axes_of
from samebits.torch._table import COMPLEX, STOCK_IS_EXACT, Family, once_refused

family = Family("complex")

_DTYPES = (torch.complex64, torch.complex128)


@family.kernel("abs sgn", integers=True)
def _exact_unless_complex(x: Tensor) -> Tensor:
    return STOCK_IS_EXACT


@family.decomposition("polar")
def polar(size: Tensor, angle: Tensor) -> Tensor:
    return torch.complex(size * angle.cos(), size * angle.sin())


def _parts(x: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    """A real x has no imaginary part, rather than one of zeros."""
    if dtype not in _DTYPES:
        raise Unsupported(f"has no invariant kernel for {dtype}")
    device = x.device if isinstance(x, Tensor) else CPU
    if not (x.is_complex() if isinstance(x, Tensor) else isinstance(x, complex)):
        return torch.as_tensor(x, dtype=dtype.to_real(), device=device), None
    x = torch.as_tensor(x, dtype=dtype, device=device).resolve_conj()
    return x.real, x.imag


def _pair(a: Any, b: Any) -> tuple[Any, ...]:
    dtype = torch.result_type(a, b)
    return (*_parts(a, dtype), *_parts(b, dtype))


def _scaled(b: Any, alpha: Any, dtype: torch.dtype) -> Any:
    """b * alpha, where integers cannot wrap around, and nothing is rounded below the result's precision."""
    if isinstance(b, Tensor):
        if isinstance(alpha, complex):
            b = b.to(torch.promote_types(b.dtype, dtype))
        elif dtype is torch.complex128 or torch.result_type(b, alpha) in INTEGERS:
            b = b.to(torch.promote_types(b.dtype, torch.float64))
        elif b.dtype in HALVES:
            b = b.float()
    return b * alpha


def _add(a: Any, b: Any, alpha: Any = 1) -> Tensor:
    dtype = torch.result_type(a, b)
    p, q = _parts(a, dtype)
    r, s = _parts(b if alpha == 1 else _scaled(b, alpha, dtype), dtype)
    imaginary: Any = s if q is None else q if s is None else q + s
    real = p + r
    return torch.complex(real, upload(imaginary, real.device))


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


def _tanh(real: Tensor, imaginary: Tensor) -> Tensor:
    """(h + i t) / (1 + i h t), in a form that neither overflows nor cancels."""
    h, t, c = real.tanh(), imaginary.tan(), real.cosh()
    size = 1 + (h * t) * (h * t)
    return torch.complex(h * (1 + t * t) / size, t / c / c / size)


def _uniform_(z: Tensor, *bounds: float, **options: Any) -> Tensor:
    torch.view_as_real(z).uniform_(*bounds, **options)
    return z


def _normal_(z: Tensor, mean: float = 0.0, std: float = 1.0, **options: Any) -> Tensor:
    """Each part has half the variance."""
    torch.view_as_real(z).normal_(mean, std / math.sqrt(2), **options)
    return z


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
    tanh=_unary(_tanh),
    tanh_backward=lambda grad, y: grad * (-(y * y) + 1).conj(),
    uniform_=_uniform_,
    normal_=_normal_,
)
once_refused("tanh tanh_backward uniform_ normal_", on_complex=True)
