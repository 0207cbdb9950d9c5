"""Ops that make tensors."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits import _core
from samebits.torch._bridge import CPU, FLOATS
from samebits.torch._ops.common import Number
from samebits.torch._table import Family, Unsupported

family = Family("creation")

family.exact("""
    empty empty_like empty_strided empty_permuted new_empty new_empty_strided zeros zeros_like new_zeros
    ones ones_like new_ones full full_like new_full scalar_tensor eye fill fill_ zero zero_
    _efficientzerotensor _new_zeros_with_same_feature_meta
""")


def _steps(count: int, start: float, step: float) -> Tensor:
    """start + i * step in float64, for i from 0."""
    return _core.add(_core.multiply(torch.arange(count, device=CPU), step, None, _core.DType.float64), start)


@family.kernel("arange", integers=True)
def arange(*bounds: Number, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    if dtype is None and any(isinstance(bound, float) for bound in bounds):
        dtype = torch.get_default_dtype()
    if dtype not in FLOATS:
        return NotImplemented
    start, end, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if step == 0 or not math.isfinite(end - start) or (end - start) * step < 0:
        raise ValueError(f"cannot count from {start} to {end} in steps of {step}")
    return _steps(math.ceil((end - start) / step), start, step).to(dtype)


@family.kernel("linspace", integers=True)
def linspace(start: Any, end: Any, steps: int, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    if steps < 0:
        raise ValueError(f"the number of steps cannot be negative, as {steps} is")
    if any(x.is_complex() if isinstance(x, Tensor) else isinstance(x, complex) for x in (start, end)):
        raise Unsupported("has no invariant kernel for complex numbers")
    start, end = float(start), float(end)
    step = (end - start) / max(steps - 1, 1)
    # Each half counts from its own end, so that both ends are exact.
    first = max(steps // 2, min(steps, 1))
    values = torch.cat([_steps(first, start, step), _steps(steps - first, end, -step).flip(0)])
    return values.to(dtype or torch.get_default_dtype())


@family.decomposition("logspace", integers=True)
def logspace(
    start: Any, end: Any, steps: int, base: float = 10.0, dtype: torch.dtype | None = None, **_: Any
) -> Tensor:
    exponents = torch.linspace(start, end, steps, dtype=torch.float64)
    return torch.pow(base, exponents).to(dtype or torch.get_default_dtype())


def _window(name: str, shape: Callable[..., Tensor]) -> None:
    """`shape` takes float64 positions from 0 to 1, and the op's further arguments."""

    @family.decomposition(f"{name}_window", integers=True)
    def window(size: int, periodic: bool = True, *args: float, dtype: Any = None, **_: Any) -> Tensor:
        dtype = dtype or torch.get_default_dtype()
        if size < 0 or dtype not in FLOATS:
            raise ValueError(f"expected a length of at least 0 and a floating dtype, not {size} and {dtype}")
        if size <= 1:
            return torch.ones(size, dtype=dtype)
        return shape(torch.arange(size, dtype=torch.float64) / (size - 1 + periodic), *args).to(dtype)


def _wave(t: Tensor, periods: int = 1) -> Tensor:
    return (t * (2 * periods * math.pi)).cos()


_window("hann", lambda t: 0.5 - 0.5 * _wave(t))
_window("hamming", lambda t, alpha=0.54, beta=0.46: alpha - beta * _wave(t))
_window("blackman", lambda t: 0.42 - 0.5 * _wave(t) + 0.08 * _wave(t, 2))
_window("bartlett", lambda t: 1 - (2 * t - 1).abs())


def _with_out(name: str, overloads: str) -> None:
    """A factory's `out=` form takes no dtype, so it is not derived from the functional one."""

    @family.decomposition(" ".join(f"{name}.{overload}" for overload in overloads.split()), integers=True)
    def fill(*args: Any, out: Tensor, **options: Any) -> Tensor:
        result = getattr(torch, name)(*args, dtype=out.dtype, **options)
        return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


_with_out("arange", "out start_out")
_with_out("linspace", "out Tensor_Tensor_out Tensor_Scalar_out Scalar_Tensor_out")
_with_out("logspace", "out Tensor_Tensor_out Tensor_Scalar_out Scalar_Tensor_out")
_with_out("randn", "out generator_out")
_with_out("normal", "float_float_out")
