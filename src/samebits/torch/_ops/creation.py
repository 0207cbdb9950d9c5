"""Ops that make tensors."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits._ops import arithmetic
from samebits._ops.table import Unsupported
from samebits.torch._bridge import CPU, FLOATS, INTEGERS
from samebits.torch._casts import cast
from samebits.torch._devices import upload
from samebits.torch._ops.common import Number
from samebits.torch._table import STOCK_IS_EXACT, Family

family = Family("creation")

family.stock("""
    empty empty_like empty_strided empty_permuted new_empty new_empty_strided zeros zeros_like new_zeros
    ones ones_like new_ones full full_like new_full scalar_tensor eye fill fill_ zero zero_
    _efficientzerotensor _new_zeros_with_same_feature_meta
""")


def _steps(count: int, start: float, step: float, device: torch.device | None) -> Tensor:
    return arithmetic.steps_in_float64(torch.empty(0, device=device or CPU), start, step, count)


@family.kernel("arange", integers=True)
def arange(*bounds: Number, dtype: torch.dtype | None = None, device: Any = None, **_: Any) -> Tensor:
    if dtype is None and any(isinstance(bound, float) for bound in bounds):
        dtype = torch.get_default_dtype()
    if dtype not in FLOATS:
        return STOCK_IS_EXACT
    start, end, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if step == 0 or not math.isfinite(end - start) or (end - start) * step < 0:
        raise ValueError(f"cannot count from {start} to {end} in steps of {step}")
    return cast(_steps(math.ceil((end - start) / step), start, step, device), dtype)


def _bound(value: Any, dtype: torch.dtype | None) -> Number:
    """For an integer result, torch converts the two ends first, and refuses one that does not fit."""
    value = value.item() if isinstance(value, Tensor) else value
    if isinstance(value, complex):
        raise Unsupported("has no invariant kernel for complex numbers")
    if dtype in INTEGERS and dtype is not torch.bool:
        return torch.full((), value, dtype=dtype, device=CPU).item()
    return float(value)


@family.kernel("linspace", integers=True)
def linspace(
    start: Any, end: Any, steps: int, dtype: torch.dtype | None = None, device: Any = None, **_: Any
) -> Tensor:
    if steps < 0:
        raise ValueError(f"the number of steps cannot be negative, as {steps} is")
    dtype = dtype or torch.get_default_dtype()
    if steps < 2:
        first = [_bound(start, dtype) for _ in range(steps)]
        exact = torch.tensor(first, dtype=dtype if dtype in INTEGERS else torch.float64, device=CPU)
        return upload(cast(exact, dtype), device)
    start, end = float(_bound(start, dtype)), float(_bound(end, dtype))
    step = (end - start) / (steps - 1)
    # Each half counts from its own end, so that both ends are exact.
    half = steps // 2
    halves = [_steps(half, start, step, device), _steps(steps - half, end, -step, device).flip(0)]
    return cast(torch.cat(halves), dtype)


@family.decomposition("logspace", integers=True)
def logspace(
    start: Any,
    end: Any,
    steps: int,
    base: float = 10.0,
    dtype: torch.dtype | None = None,
    device: Any = None,
    **_: Any,
) -> Tensor:
    if steps > 1:
        start, end = _bound(start, dtype), _bound(end, dtype)
    exponents = torch.linspace(start, end, steps, dtype=torch.float64, device=device or CPU)
    return torch.pow(base, exponents).to(dtype or torch.get_default_dtype())


def _window(name: str, shape: Callable[..., Tensor]) -> None:
    """`shape` takes float64 positions from 0 to 1, and the op's further arguments."""

    @family.decomposition(f"{name}_window", integers=True)
    def window(
        size: int, periodic: bool = True, *args: float, dtype: Any = None, device: Any = None, **_: Any
    ) -> Tensor:
        dtype = dtype or torch.get_default_dtype()
        if size < 0 or dtype not in FLOATS:
            raise ValueError(f"expected a length of at least 0 and a floating dtype, not {size} and {dtype}")
        if size <= 1:
            return torch.ones(size, dtype=dtype, device=device or CPU)
        places = torch.arange(size, dtype=torch.float64, device=device or CPU)
        return shape(places / (size - 1 + periodic), *args).to(dtype)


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
        result = getattr(torch, name)(*args, dtype=out.dtype, device=out.device, **options)
        return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


_with_out("arange", "out start_out")
_with_out("linspace", "out Tensor_Tensor_out Tensor_Scalar_out Scalar_Tensor_out")
_with_out("logspace", "out Tensor_Tensor_out Tensor_Scalar_out Scalar_Tensor_out")
_with_out("randn", "out generator_out")
_with_out("normal", "float_float_out")
