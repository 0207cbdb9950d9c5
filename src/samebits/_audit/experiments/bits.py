"""Comparing values by their bits. All NaNs, and all missing values, count as one."""

import sys
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# NumPy has no bfloat16. Its values travel as float32 with this tag, which keeps their ulps right.
BFLOAT16 = np.dtype(np.float32, metadata={"dropped_bits": 16})

_SPANS = 200


def as_array(value: Any) -> Array:
    """A NumPy view or copy of any framework's tensor, with every value exact. Masked ones are missing."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        value = value.detach() if value.layout is torch.strided else value.detach().to_dense()
        if value.dtype is torch.bfloat16:
            return value.float().numpy(force=True).view(BFLOAT16)
        return value.numpy(force=True)
    if isinstance(value, np.ma.MaskedArray) and not value.dtype.names and np.ma.is_masked(value):
        is_float = value.dtype.kind in "fc"
        return np.where(value.mask, np.nan if is_float else np.array(None), as_array(value.data))
    array = np.asarray(value)
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32).view(BFLOAT16)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _dropped_bits(array: Array) -> int:
    return array.dtype.metadata.get("dropped_bits", 0) if array.dtype.metadata else 0


def epsilon(array: Array) -> float:
    return float(np.finfo(array.dtype).eps) * 2 ** _dropped_bits(array)


def _is_missing(value: Any) -> bool:
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, float | np.floating | np.datetime64) and bool(value != value)


def missing(values: Array) -> Array:
    if values.dtype.kind in "fcmM":
        return np.isnan(values)
    if values.dtype.kind != "O":
        return np.zeros(values.shape, bool)
    return np.fromiter(map(_is_missing, values.flat), bool, values.size).reshape(values.shape)


def _objects_differ(a: Any, b: Any) -> bool:
    if _is_missing(a) or _is_missing(b):
        return _is_missing(a) != _is_missing(b)
    if isinstance(a, np.ndarray | list | tuple) or (isinstance(a, float) and isinstance(b, float)):
        return np.shape(a) != np.shape(b) or bool(differs(np.atleast_1d(a), np.atleast_1d(b)).any())
    return bool(a != b)


def differs(a: Array, b: Array) -> NDArray[np.bool_]:
    """Which elements differ. Arrays of two dtypes are compared by value."""
    kinds = {a.dtype.kind, b.dtype.kind}
    if "c" in kinds and kinds <= set("biufc"):
        return differs(a.real, b.real) | differs(a.imag, b.imag)
    if "f" in kinds and kinds <= set("biuf"):
        common = np.result_type(a, b)
        a, b = a.astype(common, copy=False), b.astype(common, copy=False)
        if common.itemsize > 8:  # long doubles hold unused bytes
            changed = (a != b) | (np.signbit(a) != np.signbit(b))
        else:
            changed = a.view(f"i{common.itemsize}") != b.view(f"i{common.itemsize}")
        return changed & ~(np.isnan(a) & np.isnan(b)) if changed.any() else changed
    if kinds in ({"M"}, {"m"}):
        return (a != b) & ~(np.isnat(a) & np.isnat(b))
    if kinds <= set("biu") or kinds in ({"U"}, {"S"}):
        return a != b
    a, b = a.astype(object, copy=False), b.astype(object, copy=False)
    changed = np.ones(a.shape, bool)
    if a.size and isinstance(a.flat[0], str):  # most text is equal, and NumPy finds that faster
        try:
            changed = a != b
        except (TypeError, ValueError):
            changed = np.ones(a.shape, bool)
    changed[changed] = [_objects_differ(*pair) for pair in zip(a[changed], b[changed], strict=True)]
    return changed


def by_row(changed: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.asarray(changed.any(axis=tuple(range(1, changed.ndim)))) if changed.ndim > 1 else changed


def ulps(a: Array, b: Array) -> NDArray[np.uint64]:
    """How many floats apart each pair is. Both arrays have one float dtype of up to 64 bits."""

    def ordered(x: Array) -> NDArray[np.int64]:
        bits = x.view(f"i{x.itemsize}").astype(np.int64)
        magnitude = (bits & (2 ** (8 * x.itemsize - 1) - 1)) >> _dropped_bits(a)
        return np.where(bits < 0, -magnitude, magnitude)

    low, high = np.minimum(ordered(a), ordered(b)), np.maximum(ordered(a), ordered(b))
    return high.view(np.uint64) - low.view(np.uint64)


def magnitude(values: Array) -> float:
    """A typical size of the finite values, from a sample of them."""
    sample = np.abs(values[:: max(1, len(values) // 2048)].astype(np.float64))
    sample = sample[np.isfinite(sample)]
    return float(sample.mean()) if sample.size else 0.0


def beyond_rounding(a: Array, b: Array) -> NDArray[np.bool_]:
    """Which elements differ in the upper half of their digits. It only words a finding, never hides one."""
    if a.dtype.kind != "f" or b.dtype.kind != "f":
        return differs(a, b)
    with np.errstate(all="ignore"):
        close = np.abs(a - b) <= epsilon(a) ** 0.5 * np.maximum(np.abs(a), magnitude(a))
    return differs(a, b) & ~(close & np.isfinite(a))


def scalar(value: Any) -> Any:
    if isinstance(value, np.datetime64):
        return np.datetime_as_string(value, unit="auto").item()
    return value.item() if isinstance(value, np.generic) and value.dtype.kind != "m" else value


class Gap(NamedTuple):
    """How two arrays differ, with the pair of values that are furthest apart."""

    changed: int
    size: int
    before: Any
    after: Any
    ulps: int | None
    rounding: bool

    def __str__(self) -> str:
        pair = f"{self.before!r} became {self.after!r}"
        if self.ulps is not None and (self.rounding or self.ulps < 10**6):
            pair += f" ({self.ulps:,} ulp{'' if self.ulps == 1 else 's'})"
        return pair if self.size == 1 else f"{self.changed:,} of {self.size:,} values differ; at worst {pair}"

    @property
    def fields(self) -> dict[str, Any]:
        """As a finding takes them."""
        return {"before": self.before, "after": self.after, "ulps": self.ulps}


def gap(a: Array, b: Array) -> Gap | None:
    a, b = np.atleast_1d(a), np.atleast_1d(b)
    changed = differs(a, b)
    if not changed.any():
        return None
    old, new = a[changed], b[changed]
    worst, distance = 0, None
    if a.dtype == b.dtype and a.dtype.kind == "f" and a.itemsize <= 8:
        finite = np.isfinite(old) & np.isfinite(new)
        if finite.any():
            with np.errstate(all="ignore"):
                worst = int(np.argmax(np.where(finite, np.abs(old - new), -1)))
            distance = int(ulps(old[worst : worst + 1], new[worst : worst + 1])[0])
    rounding = not beyond_rounding(a, b).any()
    return Gap(len(old), a.size, scalar(old[worst]), scalar(new[worst]), distance, rounding)


def spans(rows: Array) -> tuple[tuple[int, int], ...]:
    """Row numbers as (first, last) runs, joined across the gaps that a plot could not show."""
    if not len(rows):
        return ()
    present = np.zeros(int(rows.max(initial=0)) + 1, bool)
    present[np.maximum(rows, 0)] = True
    rows = np.flatnonzero(present)
    breaks = np.flatnonzero(np.diff(rows) > 1 + len(present) // _SPANS)
    return tuple(zip(rows[np.r_[0, breaks + 1]].tolist(), rows[np.r_[breaks, -1]].tolist(), strict=True))
